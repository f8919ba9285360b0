"""The first rung: one thread for each cell of the result, which sums that cell's terms.

The reference loops add into many cells at once. Threads that did so would race, so here each primitive
is turned round to ask what one cell receives. `i` is a position of x, `o` one of y and `k` a tap, each a
tuple with a number per axis. `total` starts as a Python number, so Numba sums in the widest type of the
operands' kind.
"""

from collections.abc import Callable

from numba import cuda

from ...geometry import Axis, Geometry, Shape, x_position
from .language import Array, device


def y_position(axis: Axis, i: int, k: int) -> int:
    """The window in which tap `k` lies on position `i` of x, or -1 if it falls between two."""
    reach = i + axis.padding - k * axis.dilation
    return reach // axis.stride if reach % axis.stride == 0 else -1


def _along_each_axis(function: Callable[[Axis, int, int], int]) -> Callable[..., Shape]:
    """Numba builds no tuple in a loop. It keeps only the branch for the rank that it compiles for."""
    one = device(function)

    @device
    def each(axes: tuple[Axis, ...], at: Shape, k: Shape) -> Shape:
        if len(axes) == 1:
            return (one(axes[0], at[0], k[0]),)
        if len(axes) == 2:
            return one(axes[0], at[0], k[0]), one(axes[1], at[1], k[1])
        return one(axes[0], at[0], k[0]), one(axes[1], at[1], k[1]), one(axes[2], at[2], k[2])

    return each


in_x, in_y = _along_each_axis(x_position), _along_each_axis(y_position)


@device
def holds(shape: Shape, position: Shape) -> bool:
    found = True
    for axis in range(len(position)):
        found &= 0 <= position[axis] < shape[2 + axis]
    return found


@device
def positions(shape: Shape) -> int:
    """How many cells one channel has."""
    count = 1
    for size in shape[2:]:
        count *= size
    return count


@device
def cell_of(thread: int, shape: Shape) -> Shape:
    """Neighbouring threads get neighbouring cells of a row, so that a warp reads memory in one piece."""
    rest, last = thread // shape[-1], thread % shape[-1]
    rest, second = rest // shape[-2], rest % shape[-2]
    if len(shape) == 3:
        return rest, second, last
    rest, third = rest // shape[-3], rest % shape[-3]
    if len(shape) == 4:
        return rest, third, second, last
    return rest // shape[1], rest % shape[1], third, second, last


def gather(x: Array, w: Array, y: Array, geometry: Geometry) -> None:
    """A cell of y collects the window of x that the kernel covers."""
    if cuda.grid(1) < y.size:
        cell = cell_of(cuda.grid(1), y.shape)
        n, m, o = cell[0], cell[1], cell[2:]
        first = m // (w.shape[0] // geometry.groups) * w.shape[1]  # of m's group
        total = 0
        for index in range(positions(w.shape)):
            k = cell_of(index, w.shape)[2:]
            i = in_x(geometry.axes, o, k)
            if holds(x.shape, i):
                for c in range(w.shape[1]):
                    total += x[(n, first + c) + i] * w[(m, c) + k]
        y[cell] = total


def scatter(y: Array, w: Array, x: Array, geometry: Geometry) -> None:
    """A cell of x asks each tap for the window, if there is one, in which that tap lies on it."""
    if cuda.grid(1) < x.size:
        cell = cell_of(cuda.grid(1), x.shape)
        n, group, c, i = cell[0], cell[1] // w.shape[1], cell[1] % w.shape[1], cell[2:]
        count = w.shape[0] // geometry.groups  # of y's channels in a group
        total = 0
        for index in range(positions(w.shape)):
            k = cell_of(index, w.shape)[2:]
            o = in_y(geometry.axes, i, k)
            if holds(y.shape, o):
                for m in range(group * count, (group + 1) * count):
                    total += y[(n, m) + o] * w[(m, c) + k]
        x[cell] = total


def correlate(x: Array, y: Array, w: Array, geometry: Geometry) -> None:
    """A cell of the kernel visits every window of every sample."""
    if cuda.grid(1) < w.size:
        cell = cell_of(cuda.grid(1), w.shape)
        m, c, k = cell[0], cell[1], cell[2:]
        first = m // (w.shape[0] // geometry.groups) * w.shape[1]  # of m's group
        total = 0
        for index in range(positions(y.shape)):
            o = cell_of(index, y.shape)[2:]
            i = in_x(geometry.axes, o, k)
            if holds(x.shape, i):
                for n in range(y.shape[0]):
                    total += x[(n, first + c) + i] * y[(n, m) + o]
        w[cell] = total


def add_bias(bias: Array, out: Array) -> None:
    if cuda.grid(1) < out.size:
        cell = cell_of(cuda.grid(1), out.shape)
        out[cell] += bias[cell[1]]


def channel_sum(y: Array, out: Array) -> None:
    m, total = cuda.grid(1), 0
    if m < out.size:
        for n in range(y.shape[0]):
            for index in range(positions(y.shape)):
                o = cell_of(index, y.shape)[2:]
                total += y[(n, m) + o]
        out[m] = total


KERNELS = {"gather": gather, "scatter": scatter, "correlate": correlate}
