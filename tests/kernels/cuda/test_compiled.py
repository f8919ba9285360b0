"""What NVIDIA's compiler makes of the kernels. `pytest -s` prints the figures of the tiled ones."""

import re
import subprocess
import sys

import pytest

from conv_explorer.kernels.cuda.driver import MAX_REGISTERS
from tests.kernels.cuda import toolkit
from tests.support import ROOT, environment

# Every tuned float32 kernel, those that are shortest of registers in the other types, and one of each other.
USUAL = (
    r"^(tiled|strips|sums).*_float32_float32|^add_parts|^(sums_2_3|strips_4_True).*_float64|^tiled_32.*_float64"
    r"|^(strips_1_True|sums_1_4).*_bfloat16_|^(gather|scatter|correlate|add_bias|channel_sum)_complex64_5"
    r"|^(plain|conjugate|collect)_complex64|^convert_float32_float16"
)
TUNED = ("tiled", "strips", "sums", "add_parts")


@pytest.fixture(
    scope="module", params=[USUAL, pytest.param(".", marks=pytest.mark.full)], ids=["usual", "all"]
)
def ptx_folder(request, tmp_path_factory):
    folder, home = tmp_path_factory.mktemp("ptx"), toolkit.cuda_home(tmp_path_factory.mktemp("toolkit"))
    command = [sys.executable, "-m", "tests.kernels.cuda.compiling", folder, request.param]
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
    others = "gather scatter correlate add_bias channel_sum plain convert conjugate collect"
    for name, kernel in starting_with(kernels, *TUNED, *others.split()):
        assert kernel.registers > 0 and not re.search(r"\b(atom|red)\.", kernel.ptx), name


def test_tuned_kernels_stay_in_32_bits_and_in_registers(kernels):
    for name, (ptx, registers, local_bytes, _) in starting_with(kernels, *TUNED):
        assert "float64" in name or ".f64" not in ptx, name
        assert not re.search(r"\b(div|rem)\.[su]64", ptx), name
        assert local_bytes == 0 and ".local" not in ptx, name
        assert registers <= 128, name


def test_the_tiled_main_loop_mostly_multiplies(kernels):
    for name, kernel in starting_with(kernels, "tiled"):
        if "float64" in name:
            continue
        loop = kernel.main_loop()
        products, reads = loop.count("FFMA"), loop.count("LDS.128")
        print(f"{name}: {kernel.registers} registers, {products} FFMA and {reads} LDS.128 of {len(loop)}")
        fetches = [index for index, instruction in enumerate(loop) if instruction.startswith("LDG")]
        widenings = len(fetches) * ("float16" in name)  # one instruction for each cell of a half type
        assert products >= 0.7 * (len(loop) - widenings), name
        assert reads >= products / 16, name  # per term, a thread reads 4 x 4 cells for its 64 products
        assert max(fetches) < loop.index("FFMA"), f"{name} must ask for the next slabs before it multiplies"
