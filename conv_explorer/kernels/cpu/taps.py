"""Which taps are multiplied together, and which terms are left out because they lie on the padding.

On a 7x7 plane, 18% of a padded 3x3 kernel's terms are zeros. Along an axis that is taken *apart*, each tap
has a product of its own, over just the sites at which it meets x.
"""

from math import prod
from typing import NamedTuple

from ...geometry import ceil_div
from .patches import Walk

MOST_PIECES = 128  # each is a partial sum, and more of those would cost accuracy


class AxisTaps(NamedTuple):
    """Along one axis: the taps that meet one phase of a site, and their positions in its window."""

    phase: int
    taps: range
    positions: range

    def meetings(self, w: Walk) -> list[int]:
        """For each tap, the sites of the whole axis at which it meets x."""
        a, sites = w.axis, ceil_div(w.axis.y_size, w.repeat)
        starts = [a.padding - position * w.x_step for position in self.positions]
        return [
            max(min(ceil_div(a.x_size + start, a.stride), sites) - max(ceil_div(start, a.stride), 0), 0)
            for start in starts
        ]


class Apart(NamedTuple):
    axes: tuple[int, ...]
    kept: float  # the share of all terms that is still multiplied

    def pieces(self, taps: tuple[AxisTaps, ...]) -> int:
        return prod([len(taps[axis].taps) for axis in self.axes])


TOGETHER = Apart((), 1.0)


def ways_apart(walks: tuple[Walk, ...], taps: list[list[AxisTaps]]) -> list[Apart]:
    """No axis; the one with the most padding; that and the next; and so on."""
    shares = []
    for axis, (w, phases) in enumerate(zip(walks, taps, strict=True)):
        if 1 < w.axis.kernel <= MOST_PIECES:
            counts = [count for phase in phases for count in phase.meetings(w)]
            shares.append((sum(counts) / (len(counts) * ceil_div(w.axis.y_size, w.repeat)), axis))
    ways = [TOGETHER]
    for share, axis in sorted(shares):
        way = Apart((*ways[-1].axes, axis), ways[-1].kept * share)
        if share < 1 and prod([walks[each].axis.kernel for each in way.axes]) <= MOST_PIECES:
            ways.append(way)
    return ways
