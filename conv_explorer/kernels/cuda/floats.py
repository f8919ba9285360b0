"""How each float type lies in memory, and in which type it is summed.

A half type is a 16-bit integer to the kernels, which widen it as they read and round as they write. That
needs no support from Numba, no CUDA header and no particular GPU.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import float32, float64, uint16, uint32

from .assembly import instruction
from .language import device, u32
from .views import BFLOAT16

_from_bits = instruction("mov.b32", uint32, float32, lambda bits: np.uint32(bits).view(np.float32))
_to_bits = instruction("mov.b32", float32, uint32, lambda value: int(np.float32(value).view(np.uint32)))
_from_half = instruction(
    "cvt.f32.f16", uint16, float32, lambda bits: np.float32(np.uint16(bits).view(np.float16))
)
_to_half = instruction(
    "cvt.rn.f16.f32", float32, uint16, np.errstate(over="ignore")(lambda x: np.float16(x).view(np.uint16))
)


@device
def _from_bfloat(bits: int) -> float:
    return _from_bits(u32(u32(bits) << 16))


@device
def _to_bfloat(value: float) -> int:
    """The upper half of the bits, rounded to the nearest, and to the even one in a tie."""
    bits = _to_bits(value)
    rounded = u32(bits + u32(0x7FFF) + u32((bits >> 16) & 1)) >> 16
    return uint16(rounded) if value == value else uint16(0x7FC0)  # rounding could turn a NaN into a number


@device
def _same(value: float) -> float:
    return value


class Format(NamedTuple):
    name: str
    held: Any  # Numba's type for a cell that has been read, which fills a register,
    real: Any  # and for a sum
    widen: Callable[[Any], float]
    narrow: Callable[[float], Any]

    @property
    def is_half(self) -> bool:
        return self.held != self.real

    @property
    def sum_dtype(self) -> np.dtype:
        return np.dtype(self.real.name)

    def __str__(self) -> str:
        return self.name


FORMATS = {
    np.dtype(np.float32): Format("float32", float32, float32, _same, _same),
    np.dtype(np.float64): Format("float64", float64, float64, _same, _same),
    np.dtype(np.float16): Format("float16", uint32, float32, _from_half, _to_half),
    BFLOAT16: Format("bfloat16", uint32, float32, _from_bfloat, _to_bfloat),
}
