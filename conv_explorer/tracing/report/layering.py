"""Laying out a directed acyclic graph in rows, in Sugiyama's way, so that no edge crosses a box."""

from collections.abc import Sequence
from graphlib import TopologicalSorter
from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple

GAP_ACROSS, GAP_DOWN = 22.0, 54.0
_SWEEPS = 6


class Box(NamedTuple):
    x: float  # of the centre
    top: float
    width: float
    height: float

    @property
    def bottom(self) -> float:
        return self.top + self.height


class Placement(NamedTuple):
    boxes: list[Box]
    lanes: list[list[Box]]  # for each edge, the gap that it passes through in each row between its ends
    rows: list[Box]  # for each box, the part of its row that it stands in
    width: float
    height: float


def lay_out(sizes: Sequence[tuple[float, float]], edges: Sequence[tuple[int, int]]) -> Placement:
    """Place boxes of the given widths and heights so that every edge points down."""
    ranks = _ranks(len(sizes), edges)
    slots = list(sizes)
    paths = []
    for source, target in edges:
        # An edge that skips rows gets a slot of no width in each, which keeps a lane free.
        skipped = range(ranks[source] + 1, ranks[target])
        paths.append([source, *range(len(slots), len(slots) + len(skipped)), target])
        ranks += skipped
        slots += [(0, 0)] * len(skipped)
    rows: list[list[int]] = [[] for _ in range(max(ranks) + 1)]
    for slot, rank in enumerate(ranks):
        rows[rank].append(slot)
    x = _across(rows, [width for width, _ in slots], [link for path in paths for link in pairwise(path)])

    heights = [max(slots[slot][1] for slot in row) for row in rows]
    tops = [0.0, *accumulate(height + GAP_DOWN for height in heights)]
    left = min(centre - width / 2 for centre, (width, _) in zip(x, slots, strict=True))
    cells = [Box(x[i] - left, tops[rank], slots[i][0], heights[rank]) for i, rank in enumerate(ranks)]
    return Placement(
        boxes=[cell._replace(height=height) for cell, (_, height) in zip(cells, sizes, strict=False)],
        lanes=[[cells[slot] for slot in path[1:-1]] for path in paths],
        rows=cells[: len(sizes)],
        width=max(cell.x + cell.width / 2 for cell in cells),
        height=tops[-1] - GAP_DOWN,
    )


def _ranks(count: int, edges: Sequence[tuple[int, int]]) -> list[int]:
    """The length of the longest path to each vertex."""
    above: dict[int, list[int]] = {vertex: [] for vertex in range(count)}
    for source, target in edges:
        above[target].append(source)
    ranks = [0] * count
    for vertex in TopologicalSorter(above).static_order():
        ranks[vertex] = max((ranks[source] + 1 for source in above[vertex]), default=0)
    return ranks


def _across(rows: list[list[int]], widths: list[float], links: list[tuple[int, int]]) -> list[float]:
    """Sweep down and up, moving each slot towards its neighbours in the row just placed."""
    above: list[list[int]] = [[] for _ in widths]
    below: list[list[int]] = [[] for _ in widths]
    first_link: dict[int, int] = {}
    for i, (upper, lower) in enumerate(links):
        above[lower].append(upper)
        below[upper].append(lower)
        first_link.setdefault(lower, i)
    x = [0.0] * len(widths)
    for sweep in range(_SWEEPS + 1):
        down = sweep % 2 == 0
        for row in rows if down else reversed(rows):
            neighbours = above if down else below
            wish = {slot: fmean([x[other] for other in neighbours[slot]] or [x[slot]]) for slot in row}
            if down:  # ties keep the order of a node's inputs
                row.sort(key=lambda slot: (wish[slot], first_link.get(slot, slot)))
            placed = _spread([wish[slot] for slot in row], [widths[slot] for slot in row])
            for slot, centre in zip(row, placed, strict=True):
                x[slot] = centre
    return x


def _spread(wishes: list[float], widths: list[float]) -> list[float]:
    """The centres nearest to `wishes` that keep the order and do not overlap (pool adjacent violators)."""
    offsets = [0.0, *accumulate((a + b) / 2 + GAP_ACROSS for a, b in pairwise(widths))]
    pools: list[list[float]] = []
    for wish, offset in zip(wishes, offsets, strict=True):
        pools.append([wish - offset])
        while len(pools) > 1 and fmean(pools[-2]) > fmean(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    starts = [start for pool in pools for start in [fmean(pool)] * len(pool)]
    return [start + offset for start, offset in zip(starts, offsets, strict=True)]
