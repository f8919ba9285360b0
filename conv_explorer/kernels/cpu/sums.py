"""grad_bias: the sum of each channel."""

from collections.abc import Iterable

import numpy as np

from ..cache import cached_jit


def add_up(y: np.ndarray, totals: np.ndarray) -> None:
    """Sum (outer, channels, inner) into float64 `totals`, along whichever axis is contiguous."""
    outer, channels, inner = y.shape
    if inner == 1:
        rows = y.reshape(outer, channels)
        for n in range(outer):
            for m in range(channels):
                totals[m] += rows[n, m]
        return
    for n in range(outer):
        for m in range(channels):
            total = 0.0
            for i in range(inner):
                total += y[n, m, i]
            totals[m] += total


_add_up = cached_jit(add_up, "cpu", fastmath={"reassoc"})


def channel_sum(y: np.ndarray, out: np.ndarray) -> None:
    batch, channels = y.shape[:2]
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
        _add_up(piece, totals)
    with np.errstate(over="ignore"):
        out[...] = totals
