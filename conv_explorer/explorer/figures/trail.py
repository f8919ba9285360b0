"""From a cell of a sheet to the cells that form it or that it reaches: what sums.js does in the browser."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..case import Case
from ..sheet import FILLER, PLACES, Panel, Product, Window
from ..terms import PADDING, Border, Index, Planes, axis_meetings


class Spot(NamedTuple):
    """A cell of a panel, in the planes in view. Positions in the padding are below 0 or past the end."""

    panel: Panel
    at: Index


class Moment(NamedTuple):
    """One frame: the cell whose sum is shown, the operand's cell whose reach is lit instead, and the step."""

    planes: Planes
    subject: Spot
    probe: Spot | None = None
    term: int | None = None
    stamp: int | None = None


def lead_of(case: Case, panel: Panel, planes: Planes) -> Index:
    lead = planes.lead(case.conv, panel.side) if panel.side else (0, 0)
    return min(lead[0], panel.values.shape[0] - 1), min(lead[1], panel.values.shape[1] - 1)


def source_of(panel: Panel, axis: int, positions: np.ndarray) -> np.ndarray:
    """The positions whose values stand at these."""
    return panel.frames[axis].sources[positions + panel.frames[axis].before] if panel.frames else positions


def sources_of(panel: Panel, cells: np.ndarray) -> Index:
    """The same for a row of positions for each cell, as an index into a plane."""
    return tuple(source_of(panel, axis, line) for axis, line in enumerate(cells.T))  # type: ignore[misc]


def copies(panel: Panel, at: Index) -> list[Index]:
    """A position, and those of the padding that stand for it."""
    if not panel.frames:
        return [at]
    lines = [
        np.flatnonzero(sources == p) - before for p, (before, sources) in zip(at, panel.frames, strict=True)
    ]
    return list(map(tuple, _multiplied(lines).tolist()))


def twins(case: Case, spot: Spot, other: Panel, planes: Planes) -> np.ndarray:
    """Where the spot's cell of its tensor stands in another panel: a row for each place."""
    if other is spot.panel:
        return np.array([spot.at])
    panel, sizes, lead = spot.panel, other.values.shape[2:], lead_of(case, other, planes)
    index = (*lead_of(case, panel, planes), *spot.at)
    flat = np.ravel_multi_index(index, panel.values.shape) if panel.ids is None else panel.ids[index]
    if other.tensor == panel.tensor and flat != FILLER:
        if other.ids is not None:
            return np.argwhere(other.ids[lead] == flat)
        if (found := np.unravel_index(flat, other.values.shape))[:2] == lead:
            return np.array([found[2:]])
    return np.empty((0, len(sizes)), int)


def _multiplied(lines: Sequence[np.ndarray]) -> np.ndarray:
    return np.stack(np.meshgrid(*lines, indexing="ij"), -1).reshape(-1, len(lines))


def through(
    case: Case, link: Window | Product, own: int, at: Index, planes: Planes, *, with_empty: bool = False
) -> list[np.ndarray]:
    """For each term that a cell of the link's panel `own` is in, its position in each of those panels.

    `with_empty` adds the products with padding or a filler, which are no terms.
    """
    panels = [*link.operands, link.result]
    if isinstance(link, Product):
        keys = [PLACES[str(panel.place)] for panel in panels]
        sizes = {
            key: n
            for pair, p in zip(keys, panels, strict=True)
            for key, n in zip(pair, p.values.shape[2:], strict=True)
        }
        settled = dict(zip(keys[own], at, strict=True))
        running = np.arange(next(size for key, size in sizes.items() if key not in settled))
        cells = [np.stack([running * 0 + settled.get(key, running) for key in pair], 1) for pair in keys]
    else:
        lines = []
        for axis, line in enumerate(link.axes):
            met = dict(zip("xwy", axis_meetings(line), strict=True))
            sources = [
                source_of(panel, axis, met[side]) for panel, side in zip(panels, link.sides, strict=True)
            ]
            kept = (sources[own] == at[axis]) & (with_empty | np.all(np.not_equal(sources, PADDING), 0))
            lines.append([met[side][kept] for side in link.sides])
        cells = [_multiplied(line) for line in zip(*lines, strict=True)]
    is_term = np.ones(len(cells[0]), bool)
    for panel, found in zip(panels, cells, strict=True):
        if panel.ids is not None and not with_empty:
            is_term &= panel.ids[lead_of(case, panel, planes)][sources_of(panel, found)] != FILLER
    return [found[is_term] for found in cells]


class Trail:
    """The sum that a link forms for a result's cell, in the order in which the player steps through it.

    Where several cells of the link's result are folded into that cell, they are the terms.
    """

    def __init__(
        self, case: Case, link: Window | Product, spot: Spot, planes: Planes, is_final: bool
    ) -> None:
        self.case, self.planes, self.bias = case, planes, link.bias if is_final else None
        found = twins(case, spot, link.result, planes)
        self.operands, self.cells, self.blocks = [link.result], [found], [planes]
        self.is_fold = len(found) != 1
        if not self.is_fold:
            self.operands = link.operands
            self.cells = through(case, link, len(link.operands), tuple(found[0]), planes)[:-1]
            self.blocks = planes.blocks(case.conv, link.roles) if isinstance(link, Window) else [planes]
        self.per_block = len(self.cells[0])
        self.first = self.blocks.index(planes) * self.per_block  # the first term of the planes in view

    def __len__(self) -> int:
        return len(self.blocks) * self.per_block + (self.bias is not None)

    def factors(self) -> list[np.ndarray]:
        """Each operand's factor of every term but the bias."""
        found = []
        for panel, cells in zip(self.operands, self.cells, strict=True):
            first, second = np.array([lead_of(self.case, panel, block) for block in self.blocks]).T[
                :, :, None
            ]
            found.append(panel.values[first, second, *sources_of(panel, cells)].astype(np.float64).ravel())
        return found

    def terms_with(self, factor: Spot) -> list[int]:
        """The terms of the planes in view that have this factor."""
        cells = self.cells[self.operands.index(factor.panel)]
        return (self.first + np.flatnonzero((cells == factor.at).all(1))).tolist()

    def added(self) -> list[float]:
        """The bias, if there is one."""
        return [self.bias.values[lead_of(self.case, self.bias, self.planes)].item()] if self.bias else []

    def running(self) -> np.ndarray:
        """The sum before the first term, and after each."""
        with np.errstate(all="ignore"):
            return np.cumsum(np.concatenate([[0], np.prod(self.factors(), 0), self.added()]))

    def planes_of(self, term: int) -> Planes:
        return (
            self.blocks[term // self.per_block] if term < len(self.blocks) * self.per_block else self.planes
        )


def stamp_count(case: Case, link: Window, planes: Planes) -> int:
    return len(planes.blocks(case.conv, link.roles)) * scaler_of(link).values[0, 0].size


def scaler_of(link: Window) -> Panel:
    """The operand whose cells scale the stamps."""
    return link.operands[link.sides.index("w" if link.result.side == "y" else "y")]


def stamp_at(case: Case, link: Window, planes: Planes, stamp: int) -> tuple[Planes, Spot]:
    """The planes and the scaling cell of a stamp."""
    scaler = scaler_of(link)
    block, place = divmod(stamp, scaler.values[0, 0].size)
    at = tuple(map(int, np.unravel_index(place, scaler.values.shape[2:])))
    return planes.blocks(case.conv, link.roles)[block], Spot(scaler, at)


def stamped(case: Case, link: Window, planes: Planes, stamp: int) -> tuple[list[Panel], np.ndarray]:
    """A stamp alone and the pile up to it, blank where no stamp has been, and the cells that it lands on.

    Where the result folds its padding, these two have yet to: their values include it.
    """
    result, own = link.result, link.operands.index(scaler_of(link))
    copied = link.operands[1 - own]
    frames = [Border(0, np.arange(size)) for size in result.values.shape[2:]]
    if result.folds and result.frames:
        frames = [Border(before, np.arange(len(sources))) for before, sources in result.frames]
    values = np.zeros((2, *(len(frame.sources) for frame in frames)))
    is_reached = np.zeros(values.shape, bool)
    if link.bias:
        values[1], is_reached[1] = link.bias.values[lead_of(case, link.bias, planes)].item(), True
    for number in range(stamp + 1):
        block, (scaler, at) = stamp_at(case, link, planes, number)
        cells = through(case, link, own, at, block)
        copy = copied.values[lead_of(case, copied, block)][sources_of(copied, cells[1 - own])].astype(
            np.float64
        )
        targets = tuple((cells[2] + [frame.before for frame in frames]).T)
        for which in (1, 0)[: 1 + (number == stamp)]:
            with np.errstate(all="ignore"):
                np.add.at(values[which], targets, copy * scaler.values[*lead_of(case, scaler, block), *at])
            is_reached[which][targets] = True
    ids = np.where(is_reached, 0, FILLER)[:, None, None]
    panels = [
        Panel(title, values[which][None, None], "y", "", ids[which], frames=frames, letters=result.letters)
        for which, title in enumerate(("this stamp", "the pile so far"))
    ]
    return panels, cells[2]
