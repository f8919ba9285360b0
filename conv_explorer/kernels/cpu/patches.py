"""Cutting one axis into patches.

Every `d`-th position of y meets only every `d`-th position of x, so a dilated convolution is `d`
undilated ones on interleaved lattices. A patch lies on one lattice.
"""

from dataclasses import dataclass, field
from itertools import pairwise
from math import gcd
from typing import NamedTuple

from ...geometry import Axis, ceil_div
from .native.records import Span


@dataclass(slots=True)
class Walk:
    """An axis as it looks from inside a patch."""

    axis: Axis
    x_step: int  # positions of the tensor per position of the patch
    y_step: int
    stride: int
    dilation: int
    tile: int = 1  # positions of y per site
    repeat: int = 1  # positions of y per step of the window
    sites: int = field(init=False)  # per lattice, at most
    all_sites: int = field(init=False)  # of all lattices, whose first few may have one position more
    lattices: int = field(init=False)
    window: int = field(init=False)  # the positions of x under one site
    shared: int = field(init=False)  # how many sites' worth of x a patch has in common with the next

    def __post_init__(self) -> None:
        (size, longer), step = divmod(self.axis.y_size, self.y_step), self.site_step(True)
        self.sites = ceil_div(size + (longer > 0), self.tile)
        self.all_sites = longer * self.sites + (self.y_step - longer) * ceil_div(size, self.tile)
        self.lattices, self.window = min(self.y_step, self.axis.y_size), self.reach(self.tile)
        self.shared = ceil_div(max(self.window - step, 0), step)

    def site_step(self, on_x: bool) -> int:
        """Positions from one site to the next."""
        return self.tile * self.stride // self.repeat if on_x else self.tile

    def reach(self, count: int) -> int:
        """How many positions of x lie under `count` positions of y."""
        return (count - 1) // self.repeat * self.stride + (self.axis.kernel - 1) * self.dilation + 1


def walk(axis: Axis, scattering: bool, on_lattices: bool) -> Walk:
    if axis.kernel == 1:  # what lies between the strides is never read, but scatter has to zero it
        return Walk(axis, 1, 1, axis.stride, 1, 1) if scattering else Walk(axis, axis.stride, 1, 1, 1, 1)
    step = axis.dilation if on_lattices else 1
    while scattering and gcd(step, axis.stride) > 1:  # or two lattices of y would write the same cells
        step //= gcd(step, axis.stride)
    return Walk(axis, step, step, axis.stride, axis.dilation // step, 1)


class Cut(NamedTuple):
    """The patches of one axis. Offsets count positions here, not bytes."""

    x: list[Span]
    y: list[Span]
    starts: list[int]  # the patches that don't add to an earlier one


def cut_for_reading(w: Walk, sites: int) -> Cut:
    """For gather and correlate: patches divide y, and overlap on x."""
    axis, x_spans, y_spans = w.axis, [], []
    for residue in range(w.lattices):
        for first, count in _pieces(0, ceil_div(axis.y_size - residue, w.y_step), sites, w.tile):
            o = residue + first * w.y_step
            corner, used = o // w.repeat * axis.stride - axis.padding, w.reach(count)
            lead = min(max(ceil_div(-corner, w.x_step), 0), used)
            stop = max(min(ceil_div(axis.x_size - corner, w.x_step), used), lead)
            y_span = _y_span(w, o, count)
            offset = corner + lead * w.x_step if stop > lead else 0
            x_spans.append(Span(offset, lead, stop - lead, w.reach(y_span.extent), 0, 0, y_span.sites))
            y_spans.append(y_span)
    return Cut(x_spans, y_spans, list(range(len(x_spans))))


def cut_for_writing(w: Walk, sites: int, strips: int = 1) -> Cut:
    """For scatter: patches cover all of x, and each adds to what the one before it wrote.

    x is first divided into `strips` that different threads can own. Positions of y that reach two
    strips are computed for both.
    """
    axis, step, cut = w.axis, w.x_step, Cut([], [], [])
    for x_residue in range(min(step, axis.x_size)):
        residue = (x_residue + axis.padding) * pow(axis.stride, -1, step) % step
        padding = (x_residue + axis.padding - residue * axis.stride) // step
        x_size, y_size = ceil_div(axis.x_size - x_residue, step), ceil_div(axis.y_size - residue, step)
        bounds = sorted({x_size * strip // strips for strip in range(strips + 1)})
        for begin, end in pairwise(bounds):
            low = max(ceil_div(begin + padding - w.reach(1) + 1, w.stride), 0)
            high = min((end - 1 + padding) // w.stride + 1, y_size)
            if high <= low:  # no window reaches this strip
                cut.starts.append(len(cut.x))
                cut.x.append(Span(x_residue + begin * step, 0, end - begin, end - begin, 0, 0, 0))
                cut.y.append(_y_span(w, 0, 0))
            written = begin
            for first, count in _pieces(low, high, sites, w.tile):
                y_span = _y_span(w, residue + first * step, count)
                corner = first * w.stride - padding
                reach = corner + w.reach(y_span.extent)
                start = min(max(corner, begin), written)
                stop = end if first + count == high else min(reach, end)
                left = min(corner, start)
                position = (
                    start - left,
                    stop - start,
                    max(reach, stop) - left,
                    written - start,
                    corner - left,
                )
                if start == written:
                    cut.starts.append(len(cut.x))
                cut.x.append(Span(x_residue + start * step, *position, y_span.sites))
                cut.y.append(y_span)
                written = stop
    return cut


def _y_span(w: Walk, offset: int, count: int) -> Span:
    sites = ceil_div(count, w.tile)
    return Span(offset, 0, count, sites * w.tile, 0, 0, sites)


def _pieces(start: int, stop: int, sites: int, tile: int) -> list[tuple[int, int]]:
    """`range(start, stop)` as (first, count) pieces of at most `sites` tiles, as equal as can be."""
    tiles = max(ceil_div(stop - start, tile), 0)
    pieces = ceil_div(tiles, sites)
    firsts = [start + tiles * piece // pieces * tile for piece in range(pieces)]
    return [(first, after - first) for first, after in pairwise([*firsts, stop])]
