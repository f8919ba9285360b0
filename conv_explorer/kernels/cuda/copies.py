"""Kernels that copy, for device memory that comes without a library to cast or to pad it."""

import numpy as np
from numba import cuda

from . import launch
from .floats import FORMATS, Format
from .language import Array, Kernel, family
from .simple import cell_of
from .views import Layout, Queue, View, dense

AXES = 5  # every copy is launched with this many, so that one compilation serves all ranks


def plain(source: Array, out: Array) -> None:
    if cuda.grid(1) < out.size:
        cell = cell_of(cuda.grid(1), out.shape)
        out[cell] = source[cell]


def conjugate(source: Array, out: Array) -> None:
    if cuda.grid(1) < out.size:
        cell = cell_of(cuda.grid(1), out.shape)
        out[cell] = source[cell].conjugate()


@family
def converter(given: Format, written: Format) -> Kernel:
    widen, narrow = given.widen, written.narrow

    def convert(source: Array, out: Array) -> None:
        if cuda.grid(1) < out.size:
            cell = cell_of(cuda.grid(1), out.shape)
            out[cell] = narrow(widen(source[cell]))

    return convert


def collect(source: Array, out: Array, depth: Array, rows: Array, cols: Array) -> None:
    """`out[n, c, d, i, j]` sums the source over `depth[d]` x `rows[i]` x `cols[j]`, leaving out each -1.

    With one position each, that pads, in any dtype. With all the positions that copy a cell, it is
    padding's gradient, in any dtype but the half types.
    """
    if cuda.grid(1) < out.size:
        n, c, d, i, j = cell_of(cuda.grid(1), out.shape)
        total = 0
        for a in range(depth.shape[1]):
            for b in range(rows.shape[1]):
                for e in range(cols.shape[1]):
                    if depth[d, a] >= 0 and rows[i, b] >= 0 and cols[j, e] >= 0:
                        total += source[n, c, depth[d, a], rows[i, b], cols[j, e]]
        out[n, c, d, i, j] = total


def fill(
    queue: Queue, source: View, out: View, kernel: Kernel = plain, tables: tuple[View, ...] = ()
) -> View:
    """Run one of these kernels, or convert if the dtypes differ. Returns `out`."""
    if source.dtype != out.dtype:
        kernel = converter(FORMATS[source.dtype], FORMATS[out.dtype])
    launch.per_cell(queue, kernel, out.layout.size, (_with_all_axes(source), _with_all_axes(out), *tables))
    return out


def cast(queue: Queue, source: View, dtype: np.dtype, channels_last: bool = False) -> View:
    return fill(queue, source, queue.empty(dense(source.shape, channels_last), dtype))


def _with_all_axes(view: View) -> View:
    """Axes of size 1 are added after the channels."""
    (shape, strides), more = view.layout, AXES - len(view.shape)
    return view.laid_out(Layout(shape[:2] + (1,) * more + shape[2:], strides[:2] + (0,) * more + strides[2:]))
