"""The first rung: one thread for each cell of the result, which sums that cell's terms.

The reference loops add into many cells at once. Threads that did so would race, so here each primitive
is turned round to ask what one cell receives. The index letters are explained in `algebra`.
`total` starts as a Python number, so Numba sums in the widest type of the operands' kind.
"""

from numba import cuda

from ...geometry import Geometry, Shape, x_position
from .language import Array, device

position = device(x_position)


@device
def cell_of(thread: int, shape: Shape) -> Shape:
    """Neighbouring threads get neighbouring cells of a row, so that a warp reads memory in one piece."""
    rest, col = thread // shape[3], thread % shape[3]
    rest, row = rest // shape[2], rest % shape[2]
    return rest // shape[1], rest % shape[1], row, col


def gather(x: Array, w: Array, y: Array, geometry: Geometry) -> None:
    """A cell of y collects the window of x that the kernel covers."""
    (rows, cols), groups = geometry
    if cuda.grid(1) < y.size:
        n, m, oh, ow = cell_of(cuda.grid(1), y.shape)
        first = m // (w.shape[0] // groups) * w.shape[1]  # of m's group
        total = 0
        for c in range(w.shape[1]):
            for kh in range(rows.kernel):
                for kw in range(cols.kernel):
                    ih, iw = position(rows, oh, kh), position(cols, ow, kw)
                    if 0 <= ih < rows.x_size and 0 <= iw < cols.x_size:
                        total += x[n, first + c, ih, iw] * w[m, c, kh, kw]
        y[n, m, oh, ow] = total


def scatter(y: Array, w: Array, x: Array, geometry: Geometry) -> None:
    """A cell of x asks each tap for the window, if there is one, in which that tap lies on it."""
    (rows, cols), groups = geometry
    if cuda.grid(1) < x.size:
        n, channel, ih, iw = cell_of(cuda.grid(1), x.shape)
        group, c = channel // w.shape[1], channel % w.shape[1]
        count = w.shape[0] // groups  # of y's channels in a group
        total = 0
        for kh in range(rows.kernel):
            for kw in range(cols.kernel):
                oh = (ih - position(rows, 0, kh)) // rows.stride
                ow = (iw - position(cols, 0, kw)) // cols.stride
                whole = position(rows, oh, kh) == ih and position(cols, ow, kw) == iw
                if whole and 0 <= oh < rows.y_size and 0 <= ow < cols.y_size:
                    for m in range(group * count, (group + 1) * count):
                        total += y[n, m, oh, ow] * w[m, c, kh, kw]
        x[n, channel, ih, iw] = total


def correlate(x: Array, y: Array, w: Array, geometry: Geometry) -> None:
    """A cell of the kernel visits every window of every sample."""
    (rows, cols), groups = geometry
    if cuda.grid(1) < w.size:
        m, c, kh, kw = cell_of(cuda.grid(1), w.shape)
        first = m // (w.shape[0] // groups) * w.shape[1]  # of m's group
        total = 0
        for n in range(y.shape[0]):
            for oh in range(rows.y_size):
                for ow in range(cols.y_size):
                    ih, iw = position(rows, oh, kh), position(cols, ow, kw)
                    if 0 <= ih < rows.x_size and 0 <= iw < cols.x_size:
                        total += x[n, first + c, ih, iw] * y[n, m, oh, ow]
        w[m, c, kh, kw] = total


def add_bias(bias: Array, out: Array) -> None:
    if cuda.grid(1) < out.size:
        n, m, h, w = cell_of(cuda.grid(1), out.shape)
        out[n, m, h, w] += bias[m]


def channel_sum(y: Array, out: Array) -> None:
    m, total = cuda.grid(1), 0
    if m < out.size:
        for n in range(y.shape[0]):
            for oh in range(y.shape[2]):
                for ow in range(y.shape[3]):
                    total += y[n, m, oh, ow]
        out[m] = total


KERNELS = {"gather": gather, "scatter": scatter, "correlate": correlate}
