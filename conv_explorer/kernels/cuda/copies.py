"""Kernels that copy, for device arrays that come without a library to cast or to pad them."""

from numba import cuda

from .language import Array
from .simple import cell_of


def cast(source: Array, out: Array) -> None:
    if cuda.grid(1) < out.size:
        cell = cell_of(cuda.grid(1), out.shape)
        out[cell] = source[cell]


def conjugate(source: Array, out: Array) -> None:
    if cuda.grid(1) < out.size:
        cell = cell_of(cuda.grid(1), out.shape)
        out[cell] = source[cell].conjugate()


def collect(source: Array, out: Array, rows: Array, cols: Array) -> None:
    """`out[n, c, i, j]` sums the source over the positions `rows[i]` x `cols[j]`, leaving out those of -1.

    With one position each, that pads. With all the positions that copy a cell, it is padding's gradient.
    """
    if cuda.grid(1) < out.size:
        n, c, i, j = cell_of(cuda.grid(1), out.shape)
        total = 0
        for a in range(rows.shape[1]):
            for b in range(cols.shape[1]):
                if rows[i, a] >= 0 and cols[j, b] >= 0:
                    total += source[n, c, rows[i, a], cols[j, b]]
        out[n, c, i, j] = total
