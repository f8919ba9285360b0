"""What NVIDIA's compiler makes of the kernels. `pytest -s` prints the figures of the tiled ones."""

import re
import subprocess
import sys

import pytest

from conv_explorer.kernels.cuda.launch import MAX_REGISTERS
from tests.kernels.cuda import toolkit
from tests.support import ROOT, environment


@pytest.fixture(scope="module")
def ptx_folder(tmp_path_factory):
    folder, home = tmp_path_factory.mktemp("ptx"), toolkit.cuda_home(tmp_path_factory.mktemp("toolkit"))
    command = [sys.executable, "-m", "tests.kernels.cuda.compiling", folder]
    variables = environment(CUDA_HOME=home, NUMBA_ENABLE_CUDASIM=0)
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module", params=["sm_80", "sm_90"])
def kernels(request, ptx_folder):
    paths = sorted(ptx_folder.glob(f"*.{request.param}.ptx"))
    return {path.stem: toolkit.assemble(path, request.param, MAX_REGISTERS) for path in paths}


def starting_with(kernels, *prefixes):
    assert all(any(name.startswith(prefix) for name in kernels) for prefix in prefixes)
    return [(name, kernel) for name, kernel in kernels.items() if name.startswith(prefixes)]


def test_every_kernel_compiles_and_none_adds_atomically(kernels):
    names = "tiled strips sums add_parts gather scatter correlate add_bias channel_sum cast conjugate collect"
    for name, kernel in starting_with(kernels, *names.split()):
        assert kernel.registers > 0 and not re.search(r"\b(atom|red)\.", kernel.ptx), name


def test_tuned_float32_kernels_stay_in_32_bits_and_in_registers(kernels):
    prefixes = [f"{kernel}-float32" for kernel in ("tiled", "strips", "sums", "add_parts")]
    for name, (ptx, registers, local_bytes, _) in starting_with(kernels, *prefixes):
        assert ".f64" not in ptx, name
        assert not re.search(r"\b(div|rem)\.[su]64", ptx), name
        assert local_bytes == 0 and ".local" not in ptx, name
        assert registers <= 128, name


def test_the_tiled_float32_main_loop_mostly_multiplies(kernels):
    for name, kernel in starting_with(kernels, "tiled-float32"):
        loop = kernel.main_loop()
        products, reads = loop.count("FFMA"), loop.count("LDS.128")
        print(f"{name}: {kernel.registers} registers, {products} FFMA and {reads} LDS.128 of {len(loop)}")
        assert products >= 0.7 * len(loop), name
        assert reads >= products / 16, name  # per term, a thread reads 4 x 4 cells for its 64 products
        fetches = [index for index, instruction in enumerate(loop) if instruction.startswith("LDG")]
        assert max(fetches) < loop.index("FFMA"), f"{name} must ask for the next slabs before it multiplies"
