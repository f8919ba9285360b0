"""The kernels as compiled for NEON, run by qemu-user on conda-forge's Python for ARM."""

import shutil
import subprocess

import pytest

from tests.support import environment

LAYERS = """
import platform, numpy as np, conv_explorer as ce
from conv_explorer.kernels.cpu.machine import machine

assert platform.machine() == "aarch64" and machine()[1:3] == (16, 32)
rng, seen = np.random.default_rng(0), set()
for op, x, w, settings in [
    ("conv2d", (2, 16, 20, 21), (24, 16, 3, 3), {"padding": 1}),
    ("conv2d", (2, 32, 16, 16), (32, 32, 3, 3), {"padding": 1, "algorithm": "fastest"}),
    ("conv2d", (2, 3, 19, 20), (16, 3, 5, 5), {"stride": 2}),
    ("conv2d", (2, 12, 9, 10), (12, 1, 3, 3), {"stride": 2, "groups": 12}),
    ("conv1d", (1, 1, 900), (2, 1, 17), {}),
    ("conv_transpose3d", (1, 16, 3, 4, 5), (16, 16, 2, 3, 3), {"stride": 2}),
]:
    def results(**options):
        keywords = settings | options
        y = getattr(ce, op)(x, w, **keywords)
        g = np.cos(np.arange(y.size, dtype=np.float32)).reshape(y.shape)
        dx = getattr(ce.grad, op + "_input")(x.shape, w, g, **keywords)
        return y, dx, getattr(ce.grad, op + "_weight")(x, w.shape, g, **keywords)

    x, w = (rng.standard_normal(shape, np.float32) for shape in (x, w))
    seen |= {chosen.algorithm.split(" F(")[0] for chosen in ce.plan(x, w, op=op, **settings).values()}
    for got, expected in zip(results(), results(backend="reference")):
        assert np.abs(got - expected).max() <= 1e-5 * np.abs(expected).max(), (op, settings)
assert len(seen) >= 5, seen
"""


@pytest.mark.full
@pytest.mark.skipif(
    not (shutil.which("qemu-aarch64") and shutil.which("micromamba")), reason="needs qemu-user and micromamba"
)
def test_each_kind_of_layer_is_right_on_neon(tmp_path):
    prefix, packages = tmp_path / "arm", ["python=3.13", "numba", "platformdirs", "sysroot_linux-aarch64"]
    create = ["micromamba", "create", "--yes", "--quiet", "--platform=linux-aarch64", "--channel=conda-forge"]
    subprocess.run([*create, f"--prefix={prefix}", *packages], check=True)
    root = prefix / "aarch64-conda-linux-gnu" / "sysroot"
    variables = environment(NUMBA_CPU_NAME="neoverse-n1", NUMBA_CPU_FEATURES="+neon")
    command = ["qemu-aarch64", "-L", root, prefix / "bin" / "python", "-c", LAYERS]
    subprocess.run(command, env=variables, check=True, timeout=3600)
