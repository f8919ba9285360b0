"""The three primitives as one sum over relabelled operands.

In each group, the tuned kernels compute

    out[n, f, i, j] = sum over c, kh, kw of source[n, c, h, w] * filter[f, c, kh, kw]

where `h` follows from `i` and `kh`, and `w` from `j` and `kw`, by a `Stepping`. That is `gather` as it
stands. The other two differ only in the strides and the walks, so no operand is ever rearranged:

                 source      filter      out         h
    gather       x[n, c]     w[f, c]     y[n, f]     i * stride + kh * dilation - padding
    scatter      y[n, c]     w[c, f]     x[n, f]     (i - kh * dilation + padding) / stride, if whole
    correlate    x[c, n]     y[c, f]     w[f, n]     i * dilation + kh * stride - padding
"""

from math import gcd
from typing import NamedTuple

from ...geometry import Axis, Geometry
from .language import Pointer, ceil_divide, device, divide, i32, smaller
from .views import Layout

FAR = 2**30  # a position that stays outside the source whatever real position is added to it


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
    """In cells: for the group, and for the four indices that the sum above gives the operand."""

    group: int
    outer: int
    inner: int
    row: int
    col: int


class Relabelled(NamedTuple):
    groups: int
    batch: int  # n
    filters: int  # f, per group
    channels: int  # c, per group
    rows: Stepping
    cols: Stepping
    source: CellStrides
    filter: CellStrides
    out: CellStrides
    biased: bool = False
    bias_stride: int = 0


def relabel(primitive: str, first: Layout, second: Layout, out: Layout, geometry: Geometry) -> Relabelled:
    """`primitive` as the one sum. `first` is always the source, and `second` the filter."""
    groups, swap = geometry.groups, primitive == "correlate"
    walks = _walk(primitive, geometry.rows), _walk(primitive, geometry.cols)
    if swap:
        counts = out.shape[1], out.shape[0] // groups, first.shape[0]
    else:
        counts = out.shape[0], out.shape[1] // groups, first.shape[1] // groups
    return Relabelled(
        groups,
        *counts,
        *walks,
        _grouped(first, 1, groups, swap=swap),
        _grouped(second, 1 if swap else 0, groups, swap=primitive != "gather"),
        _grouped(out, 0 if swap else 1, groups, swap=swap),
    )


def _grouped(layout: Layout, axis: int, groups: int, swap: bool) -> CellStrides:
    """The strides with `axis` cut into groups, and perhaps with the first two axes exchanged."""
    # An axis of size 1 may have any stride, even one that 32 bits can't hold.
    outer, inner, row, col = (stride * (size > 1) for size, stride in zip(*layout, strict=True))
    group = layout.shape[axis] // groups * layout.strides[axis] * (groups > 1)
    return CellStrides(group, inner, outer, row, col) if swap else CellStrides(group, outer, inner, row, col)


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
def offset(strides: CellStrides, group: int, outer: int, inner: int, row: int, col: int) -> int:
    plane = group * strides.group + outer * strides.outer + inner * strides.inner
    return i32(plane + row * strides.row + col * strides.col)


@device
def bias_of(bias: Pointer, p: Relabelled, group: int, f: int) -> float:
    return bias[i32((group * p.filters + f) * p.bias_stride)]


@device
def digits(index: int, count: int, height: int, width: int, interleaved: bool) -> tuple[int, int, int]:
    """Which of `count` planes, which row and which column. `interleaved` counts the planes fastest."""
    if interleaved:
        rest, plane = divide(index, count)
        row, col = divide(rest, width)
    else:
        rest, col = divide(index, width)
        plane, row = divide(rest, height)
    return plane, row, col
