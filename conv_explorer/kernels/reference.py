"""The three primitives as plain loops: the specification that every other kernel is tested against.

All three visit the same terms and differ in one line: the side that is added to.
The index letters are explained in `algebra`.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numba.extending import register_jitable

from ..geometry import Geometry, x_position
from .cache import cached_jit

register_jitable(x_position)
kernel: Callable[[Callable[..., None]], Callable[..., None]] = partial(cached_jit, backend="reference")


@kernel
def gather(x: np.ndarray, w: np.ndarray, y: np.ndarray, geometry: Geometry) -> None:
    """Each cell of y collects the window of x that the kernel covers."""
    rows, cols, groups = geometry
    y[:] = 0
    for n, m, oh, ow in np.ndindex(y.shape):
        first = m // (w.shape[0] // groups) * w.shape[1]  # of m's group
        for c, kh, kw in np.ndindex(w.shape[1:]):
            ih, iw = x_position(rows, oh, kh), x_position(cols, ow, kw)
            if 0 <= ih < rows.x_size and 0 <= iw < cols.x_size:
                y[n, m, oh, ow] += x[n, first + c, ih, iw] * w[m, c, kh, kw]


@kernel
def scatter(y: np.ndarray, w: np.ndarray, x: np.ndarray, geometry: Geometry) -> None:
    """Each cell of y adds a scaled copy of the kernel to its window of x."""
    rows, cols, groups = geometry
    x[:] = 0
    for n, m, oh, ow in np.ndindex(y.shape):
        first = m // (w.shape[0] // groups) * w.shape[1]  # of m's group
        for c, kh, kw in np.ndindex(w.shape[1:]):
            ih, iw = x_position(rows, oh, kh), x_position(cols, ow, kw)
            if 0 <= ih < rows.x_size and 0 <= iw < cols.x_size:
                x[n, first + c, ih, iw] += y[n, m, oh, ow] * w[m, c, kh, kw]


@kernel
def correlate(x: np.ndarray, y: np.ndarray, w: np.ndarray, geometry: Geometry) -> None:
    """Each cell of y adds a scaled copy of its window of x to the kernel."""
    rows, cols, groups = geometry
    w[:] = 0
    for n, m, oh, ow in np.ndindex(y.shape):
        first = m // (w.shape[0] // groups) * w.shape[1]  # of m's group
        for c, kh, kw in np.ndindex(w.shape[1:]):
            ih, iw = x_position(rows, oh, kh), x_position(cols, ow, kw)
            if 0 <= ih < rows.x_size and 0 <= iw < cols.x_size:
                w[m, c, kh, kw] += x[n, first + c, ih, iw] * y[n, m, oh, ow]


@kernel
def sum_per_channel(y: np.ndarray, total: np.ndarray) -> None:
    """grad_bias: the bias was added to every cell of its channel."""
    total[:] = 0
    for n, m, oh, ow in np.ndindex(y.shape):
        total[m] += y[n, m, oh, ow]


KERNELS = {"gather": gather, "scatter": scatter, "correlate": correlate}


def _widened(array: np.ndarray) -> np.ndarray:
    """A contiguous copy in the widest type of its kind, in which a long serial sum stays accurate."""
    return np.array(array, {"f": np.float64, "c": np.complex128, "i": np.int64}[array.dtype.kind], order="C")


def run(
    primitive: str,
    first: np.ndarray,
    second: np.ndarray,
    out: np.ndarray,
    geometry: Geometry,
    bias: np.ndarray | None = None,
    algorithm: str = "auto",
) -> None:
    first, second = _widened(first), _widened(second)
    result = np.empty(out.shape, first.dtype)
    KERNELS[primitive](first, second, result, geometry)
    with np.errstate(all="ignore"):
        out[...] = result if bias is None else result + bias[:, None, None]


def channel_sum(y: np.ndarray, out: np.ndarray) -> None:
    y = _widened(y)
    total = np.empty(out.shape, y.dtype)
    sum_per_channel(y, total)
    with np.errstate(all="ignore"):
        out[...] = total
