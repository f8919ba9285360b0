"""grad_bias: the sum of each channel."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numba.extending import register_jitable

from ..cache import cached_jit

FLOAT, FLOAT16, BFLOAT16 = range(3)


@register_jitable
def _value(cell: Any, kind: int) -> Any:
    """A half type comes as its bits, since Numba has neither."""
    if kind == BFLOAT16:
        return np.uint32(np.uint32(cell) << 16).view(np.float32)
    if kind == FLOAT16:
        bits = np.uint32(cell)
        top = 0x7F800000 if bits & 0x7C00 == 0x7C00 else 0  # Inf and NaN have the highest exponent in both
        moved = np.uint32((bits & 0x8000) << 16 | top | (bits & 0x7FFF) << 13).view(np.float32)
        return moved * np.float32(2.0**112)  # the difference between the exponents' biases
    return cell


def add_up(y: np.ndarray, kind: int, totals: np.ndarray) -> None:
    """Sum (outer, channels, inner) into float64 `totals`, along whichever axis is contiguous."""
    outer, channels, inner = y.shape
    if inner == 1:
        rows = y.reshape(outer, channels)
        for n in range(outer):
            for m in range(channels):
                totals[m] += _value(rows[n, m], kind)
        return
    for n in range(outer):
        for m in range(channels):
            total = 0.0
            for i in range(inner):
                total += _value(y[n, m, i], kind)
            totals[m] += total


_add_up = cached_jit(add_up, "cpu", fastmath={"reassoc"})


def channel_sum(y: np.ndarray, out: np.ndarray) -> None:
    """bfloat16 is given as uint16. The sums of half types are wanted in float32."""
    batch, channels = y.shape[:2]
    kind = {"float16": FLOAT16, "uint16": BFLOAT16}.get(y.dtype.name, FLOAT)
    y = y.view(np.uint16) if kind else y
    totals = np.zeros(channels)
    pixels = np.moveaxis(y, 1, -1)
    pieces: Iterable[np.ndarray]
    if pixels.flags.c_contiguous:
        pieces = [pixels.reshape(-1, channels, 1)]
    elif y.flags.c_contiguous:
        pieces = [y.reshape(batch, channels, -1)]
    else:  # a sample at a time, so that an expanded gradient is never copied whole
        pieces = (np.ascontiguousarray(sample).reshape(1, channels, -1) for sample in y)
    for piece in pieces:
        piece.flags.writeable = False  # one compilation for both kinds of array
        _add_up(piece, kind, totals)
    with np.errstate(over="ignore"):
        out[...] = totals
