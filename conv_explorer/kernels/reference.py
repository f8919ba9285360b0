"""The three primitives as plain loops: the specification that every other kernel is tested against.

All three visit the same terms and differ in one line: the side that is added to.
`o`, `k` and `i` are positions in y, the
kernel and x, with an entry per axis: (oh, ow) in 2-D. The index letters are explained in `geometry.tables`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numba.extending import overload, register_jitable

from ..geometry import Axis, Geometry, Shape, x_position
from .cache import cached_jit

register_jitable(x_position)
kernel: Callable[[Callable[..., None]], Callable[..., None]] = partial(cached_jit, backend="reference")


def x_cell(axes: tuple[Axis, ...], o: Shape, k: Shape) -> Shape:
    """Where position `o` of y and tap `k` meet x."""
    return (x_position(axes[0], o[0], k[0]), *x_cell(axes[1:], o[1:], k[1:])) if axes else ()


@overload(x_cell, strict=False)
def _x_cell(axes: Any, o: Any, k: Any) -> Any:
    """Numba must know the length of a tuple, so it unrolls that recursion while it compiles."""
    if len(axes) == 1:
        return lambda axes, o, k: (x_position(axes[0], o[0], k[0]),)
    return lambda axes, o, k: (x_position(axes[0], o[0], k[0]), *x_cell(axes[1:], o[1:], k[1:]))


@register_jitable
def inside(i: Shape, size: Shape) -> bool:
    """Whether a position lies in x, and not in its padding."""
    for axis in range(len(i)):  # noqa: SIM110
        if not 0 <= i[axis] < size[axis]:
            return False
    return True


@kernel
def gather(x: np.ndarray, w: np.ndarray, y: np.ndarray, geometry: Geometry) -> None:
    """Each cell of y collects the window of x that the kernel covers."""
    y[:] = 0
    for n, m in np.ndindex(y.shape[:2]):
        first = m // (w.shape[0] // geometry.groups) * w.shape[1]  # of m's group
        for o in np.ndindex(y.shape[2:]):
            for c in range(w.shape[1]):
                for k in np.ndindex(w.shape[2:]):
                    i = x_cell(geometry.axes, o, k)
                    if inside(i, x.shape[2:]):
                        y[n, m, *o] += x[n, first + c, *i] * w[m, c, *k]


@kernel
def scatter(y: np.ndarray, w: np.ndarray, x: np.ndarray, geometry: Geometry) -> None:
    """Each cell of y adds a scaled copy of the kernel to its window of x."""
    x[:] = 0
    for n, m in np.ndindex(y.shape[:2]):
        first = m // (w.shape[0] // geometry.groups) * w.shape[1]  # of m's group
        for o in np.ndindex(y.shape[2:]):
            for c in range(w.shape[1]):
                for k in np.ndindex(w.shape[2:]):
                    i = x_cell(geometry.axes, o, k)
                    if inside(i, x.shape[2:]):
                        x[n, first + c, *i] += y[n, m, *o] * w[m, c, *k]


@kernel
def correlate(x: np.ndarray, y: np.ndarray, w: np.ndarray, geometry: Geometry) -> None:
    """Each cell of y adds a scaled copy of its window of x to the kernel."""
    w[:] = 0
    for n, m in np.ndindex(y.shape[:2]):
        first = m // (w.shape[0] // geometry.groups) * w.shape[1]  # of m's group
        for o in np.ndindex(y.shape[2:]):
            for c in range(w.shape[1]):
                for k in np.ndindex(w.shape[2:]):
                    i = x_cell(geometry.axes, o, k)
                    if inside(i, x.shape[2:]):
                        w[m, c, *k] += x[n, first + c, *i] * y[n, m, *o]


@kernel
def sum_per_channel(y: np.ndarray, total: np.ndarray) -> None:
    """grad_bias: the bias was added to every cell of its channel."""
    total[:] = 0
    for n, m in np.ndindex(y.shape[:2]):
        for o in np.ndindex(y.shape[2:]):
            total[m] += y[n, m, *o]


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
        out[...] = result if bias is None else result + bias.reshape(-1, *[1] * geometry.rank)


def channel_sum(y: np.ndarray, out: np.ndarray) -> None:
    y = _widened(y)
    total = np.empty(out.shape, y.dtype)
    sum_per_channel(y, total)
    with np.errstate(all="ignore"):
        out[...] = total
