"""The micro-kernel's sums must stay in registers: a tile that spills runs at a quarter of its speed.

The code for other CPUs is only compiled and read here, never run.
"""

import inspect
import platform
import re

import pytest

from conv_explorer.kernels.cpu.machine import machine
from conv_explorer.kernels.cpu.native.microkernel import multiply
from tests.support import run_python

AVX2 = "+avx,+avx2,+fma"
AVX512 = f"{AVX2},+avx512f,+avx512vl,+avx512dq,+avx512bw"


def spilling_tiles():
    cpu, found = machine(), []
    compiled = inspect.getclosurevars(multiply).nonlocals["compiled"]
    for vectors in range(1, max(cpu.panel_vectors, 3) + 1):
        for rows in range(max(cpu.tile_rows(vectors) - 3, 3), cpu.tile_rows(vectors) + 1):
            variant = {"rows": rows, "vectors": vectors, "lanewise": False}
            code = compiled(4, cpu.vector_bytes // 4, **variant)._library.get_asm_str()
            loop = max(re.split(r"\n\.?LBB|\n\tj", code), key=lambda block: block.count("vfmadd"))
            assert loop.count("vfmadd") >= rows * vectors
            if any(re.search(r"[yz]mm", line) for line in loop.splitlines() if "(%rsp)" in line):
                found.append((rows, vectors))
    return found


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 CPUs")
@pytest.mark.parametrize(
    ("name", "features"),
    [("haswell", AVX2), ("znver3", AVX2), ("skylake-avx512", AVX512), ("znver4", AVX512)],
    ids=["haswell", "znver3", "skylake", "znver4"],
)
def test_no_tile_spills(name, features, tmp_path):
    code = """
        from tests.kernels.cpu.test_registers import spilling_tiles
        print(spilling_tiles())
    """
    result = run_python(code, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features, CONV_EXPLORER_CACHE=tmp_path)
    assert result.stdout.strip() == "[]"
