"""The three primitives as one sum over relabelled operands.

In each group, the tuned kernels compute

    out[n, f, z, i, j] = sum over c, kd, kh, kw of source[n, c, d, h, w] * filter[f, c, kd, kh, kw]

where `h` follows from `i` and `kh` by a `Stepping`, and likewise `d` and `w`. That is `gather` as it
stands. The other two differ only in the strides and the walks, so no operand is ever rearranged:

                 source      filter      out         h
    gather       x[n, c]     w[f, c]     y[n, f]     i * stride + kh * dilation - padding
    scatter      y[n, c]     w[c, f]     x[n, f]     (i - kh * dilation + padding) / stride, if whole
    correlate    x[c, n]     y[c, f]     w[f, n]     i * dilation + kh * stride - padding

An image has a depth of 1. A signal is one column, since the kernels give a thread cells below one another.
"""

from math import gcd
from typing import NamedTuple

from ...geometry import UNIT, Axis, Geometry
from .language import Pointer, ceil_divide, device, divide, i32, smaller
from .views import Layout

Term = tuple[int, int, int, int]  # a channel, and a tap of each axis


class Stepping(NamedTuple):
    """One spatial axis.

    In `scatter`, only every `period`-th tap gives a whole `h`, and which ones depends on `i % stride`.
    So the positions of out fall into `phases` sets, each a small gather with taps of its own.
    """

    size: int  # of out
    source_size: int
    taps: int
    shift: int
    step: int  # in source, from one position of a phase to the next
    tap_step: int  # in source, from one tap of a phase to the next
    phases: int = 1
    period: int = 1
    dilation: int = 1


class CellStrides(NamedTuple):
    """In cells: for the group, and for the five indices that the sum above gives the operand."""

    group: int
    outer: int
    inner: int
    depth: int
    row: int
    col: int

    @property
    def spatial(self) -> tuple[int, int, int]:
        return self.depth, self.row, self.col

    @property
    def along(self) -> int:
        """Of the innermost spatial axis that has more than one cell."""
        return self.col or self.row or self.depth


class Relabelled(NamedTuple):
    groups: int
    batch: int  # n
    filters: int  # f, per group
    channels: int  # c, per group
    depth: Stepping
    rows: Stepping
    cols: Stepping
    source: CellStrides
    filter: CellStrides
    out: CellStrides
    biased: bool = False
    bias_stride: int = 0

    @property
    def walks(self) -> tuple[Stepping, Stepping, Stepping]:
        return self.depth, self.rows, self.cols

    @property
    def is_deep(self) -> bool:
        return self.depth != _walk("gather", UNIT)


def relabel(primitive: str, first: Layout, second: Layout, out: Layout, geometry: Geometry) -> Relabelled:
    """`primitive` as the one sum. `first` is always the source, and `second` the filter."""
    groups, swap, places = geometry.groups, primitive == "correlate", _places(geometry)
    depth, rows, cols = (
        _walk("gather", UNIT) if at is None else _walk(primitive, geometry.axes[at]) for at in places
    )
    if swap:
        counts = out.shape[1], out.shape[0] // groups, first.shape[0]
    else:
        counts = out.shape[0], out.shape[1] // groups, first.shape[1] // groups

    def grouped(layout: Layout, axis: int, swap: bool) -> CellStrides:
        """The strides with `axis` cut into groups, and perhaps with the first two axes exchanged."""
        # An axis of size 1 may have any stride, even one that 32 bits can't hold.
        outer, inner, *spatial = (stride * (size > 1) for size, stride in zip(*layout, strict=True))
        group = layout.shape[axis] // groups * layout.strides[axis] * (groups > 1)
        leads = (inner, outer) if swap else (outer, inner)
        return CellStrides(group, *leads, *(0 if at is None else spatial[at] for at in places))

    source, filter = grouped(first, 1, swap), grouped(second, int(swap), primitive != "gather")
    return Relabelled(groups, *counts, depth, rows, cols, source, filter, grouped(out, int(not swap), swap))


def _places(geometry: Geometry) -> list[int | None]:
    """The axes that serve as depth, rows and columns. One that changes nothing is left out."""
    kept: list[int | None] = [
        index for index, axis in enumerate(geometry.axes) if axis._replace(stride=1, dilation=1) != UNIT
    ]
    return kept if len(kept) == 3 else [None, *kept, None, None][:3]


def _walk(primitive: str, axis: Axis) -> Stepping:
    x_size, y_size, kernel, stride, padding, dilation = axis
    if primitive == "gather":
        return Stepping(y_size, x_size, kernel, -padding, stride, dilation)
    if primitive == "correlate":
        return Stepping(kernel, x_size, y_size, -padding, dilation, stride)
    common = gcd(stride, dilation)
    return Stepping(
        x_size, y_size, kernel, padding, 1, -dilation // common, stride, stride // common, dilation
    )


class Phase(NamedTuple):
    """Positions `first + q * phases` of out and taps `first_tap + t * period` of the filter.

    They meet the source at `origin + q * step + t * tap_step`.
    """

    first: int
    size: int
    first_tap: int
    taps: int
    origin: int


@device
def phase_of(walk: Stepping, first: int) -> Phase:
    """The phase that starts at position `first` of out. One that no tap reaches has `taps == 0`."""
    if walk.phases == 1:
        return Phase(first, walk.size, i32(0), walk.taps, walk.shift)
    size = ceil_divide(walk.size - first, walk.phases)
    ahead, remainder = divide(first + walk.shift, walk.phases)
    for tap in range(smaller(walk.period, walk.taps)):
        back, tap_remainder = divide(tap * walk.dilation, walk.phases)
        if tap_remainder == remainder:
            return Phase(first, size, i32(tap), ceil_divide(walk.taps - tap, walk.period), i32(ahead - back))
    return Phase(first, size, i32(0), i32(0), i32(0))


@device
def without_depth(p: Relabelled) -> Relabelled:
    """The same problem, if it is not deep. From these constants the compiler drops all work on the depth."""
    zero, one = i32(0), i32(1)
    depth = Stepping(one, one, one, zero, one, one, one, one, one)
    counts, strides = (p.groups, p.batch, p.filters, p.channels), (p.source, p.filter, p.out)
    return Relabelled(*(counts + (depth, p.rows, p.cols) + strides + (p.biased, p.bias_stride)))


@device
def offset(strides: CellStrides, group: int, outer: int, inner: int, depth: int, row: int, col: int) -> int:
    volume = group * strides.group + outer * strides.outer + inner * strides.inner
    return i32(volume + depth * strides.depth + row * strides.row + col * strides.col)


@device
def bias_of(bias: Pointer, p: Relabelled, group: int, f: int) -> float:
    return bias[i32((group * p.filters + f) * p.bias_stride)]


@device
def digits(
    index: int, count: int, depth: int, height: int, width: int, interleaved: bool
) -> tuple[int, int, int, int]:
    """Which of `count` volumes, and where in it. `interleaved` counts the volumes fastest.

    An index beyond the last cell gives a volume beyond the last, or if `interleaved`, a plane.
    """
    rest, volume = divide(index, count) if interleaved else (i32(index), i32(0))
    rest, col = divide(rest, width)
    plane, row = divide(rest, height)
    if not interleaved:
        volume, plane = divide(plane, depth)
    return volume, plane, row, col
