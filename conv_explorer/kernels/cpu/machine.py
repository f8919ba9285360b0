"""What the kernels know about the CPU, and the block sizes that follow from it."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numba
from llvmlite import binding

LINE = 64  # bytes in a cache line


class Machine(NamedTuple):
    name: str
    vector_bytes: int
    registers: int
    l2: int
    l3: int
    converts_float16: bool = False  # in one instruction. Numba links no routine to stand in for it
    multiplies_pairs: bool = False  # of bfloat16, at twice the rate of float32

    @property
    def panel_vectors(self) -> int:
        """The vectors in a row of the largest register tile: 2 with 16 registers, and 4 with 32."""
        return self.registers // 8

    @property
    def cached(self) -> int:
        """The bytes that one core can count on finding in some cache again."""
        return max(self.l2, 4 << 20)

    def tile_rows(self, vectors: int) -> int:
        """The height of a register tile.

        Beside the accumulators, registers must hold one row of B and a broadcast value. Eight rows hide
        the latency of two FMA units, and more would run out of address registers.
        """
        return min(8, (self.registers - vectors - 1) // vectors)


def features() -> set[str]:
    listed = numba.config.CPU_FEATURES
    if listed is None:
        listed = binding.get_host_cpu_features().flatten()
    return {feature[1:] for feature in listed.split(",") if feature.startswith("+")}


@cache
def machine() -> Machine:
    """The CPU that Numba compiles for. `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` can narrow it."""
    present = features()
    if "avx512f" in present:
        vector_bytes, registers = 64, 32
    elif "avx" in present or "avx2" in present:
        vector_bytes, registers = 32, 16
    else:
        vector_bytes, registers = 16, 16 if binding.get_process_triple().startswith("x86") else 32
    name = numba.config.CPU_NAME or binding.get_host_cpu_name()
    caches = _cache_size(2, 512 << 10), _cache_size(3, 32 << 20)
    pairs = {"avx512bf16", "sse4a"} <= present  # only AMD has the latter: no gain was measured elsewhere
    return Machine(name, vector_bytes, registers, *caches, "f16c" in present, pairs)


def _cache_size(level: int, default: int) -> int:
    for entry in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")):
        try:
            found, kind, size = ((entry / name).read_text().strip() for name in ("level", "type", "size"))
            if int(found) == level and kind != "Instruction":
                return max(int(size.removesuffix("K")) << 10, 16 << 10)
        except (OSError, ValueError):
            break
    return default
