"""A selection as a static picture. It reads the selection as `Sheet.follow` in sheet.js does."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes

from .. import text
from ..case import Case
from ..selection import Selection, first_cell, require_small, sliced
from ..sheet import FILLER, Panel, Product, TooLarge
from ..terms import Index, Planes, roles_of
from ..views import is_wired, sheet_of
from . import inspector, layout
from .layout import Placed
from .lighting import PARTLY_LIT, Lighting
from .panels import Plane, legend_of
from .picture import ALARM, SOFT, UNPAIRED, Picture, write
from .trail import Moment, Spot, Trail, copies, lead_of, stamp_at, stamp_count, stamped

INCHES_PER_CELL = 0.36
NARROWEST, LINE_HEIGHT = 25, 0.55  # in cells
MOST_LISTED = 36  # terms; a longer sum gets charts


class Drawing:
    """Draws a sheet, as often as an animation needs it."""

    def __init__(self, case: Case, selection: Selection, notes: Sequence[str] = ()) -> None:
        self.view, self.result, self.slice = selection.shown_view, selection.result, ""
        try:
            if selection.sliced:
                require_small(case, self.view)
            self.sheet = sheet_of(case, selection.view, self.result)
        except TooLarge:
            if not selection.sliced:
                raise
            case, selection, self.slice = sliced(case, selection)
            self.sheet = sheet_of(case, self.view, self.result)
        self.case, self.selection, self.notes = case, selection, notes
        self.links: list[Any] = [step.link for step in self.sheet.steps if step.link]
        self.moment = self._selected()

    def _selected(self) -> Moment:
        case, selection, final = self.case, self.selection, self.sheet.result
        at = first_cell(case, self.sheet, selection)[2:] or (0,) * case.rank
        subject = (None if selection.cell else self._spot(selection.focus, True)) or Spot(final, at)
        moment = Moment(selection.planes, subject, self._spot(selection.held, False))
        if self.view != "stamp":
            is_term = selection.step is not None and selection.step < len(self.trail(moment))
            return moment._replace(term=selection.step if is_term else None)
        stamping = self.at_stamp(moment, selection.step or 0)
        if moment.probe or selection.cell or selection.focus:
            return stamping._replace(probe=moment.probe)
        return stamping

    def _spot(self, place: Index | None, is_result: bool) -> Spot | None:
        """The cell that the browser named, if this sheet has it."""
        if not place or place[0] >= len(self.sheet.panels):
            return None
        panel, at = self.sheet.panels[place[0]], place[1:]
        if len(at) != panel.values.ndim - 2 or not np.less(at, panel.values.shape[2:]).all():
            return None
        spot = Spot(panel, at)
        return (
            spot
            if self.is_cell(spot, self.selection.planes) and (panel.tensor == self.result) == is_result
            else None
        )

    def is_cell(self, spot: Spot, planes: Planes) -> bool:
        return (
            spot.panel.ids is None
            or spot.panel.ids[*lead_of(self.case, spot.panel, planes), *spot.at] != FILLER
        )

    def at_stamp(self, moment: Moment, stamp: int) -> Moment:
        planes, scaler = stamp_at(self.case, self.links[0], moment.planes, stamp)
        return moment._replace(planes=planes, probe=scaler, stamp=stamp)

    def trail(self, moment: Moment) -> Trail:
        """That of the link which forms the subject."""
        link = next((each for each in self.links if each.result is moment.subject.panel), self.links[0])
        return Trail(
            self.case, link, moment.subject, moment.planes, moment.subject.panel is self.sheet.result
        )

    def figure(self, moment: Moment | None = None) -> Picture:
        moment, case, sheet = moment or self.moment, self.case, self.sheet
        trail = self.trail(moment)
        lighting = Lighting(case, sheet, moment, trail, is_pinned=bool(self.selection.cell))
        shown = lighting.shown
        grids = self._grids(shown, moment, trail)
        self.width = max(NARROWEST, *(block.width + 1 for _, block in grids))
        title = f"{self.result} of {text.title(case)}"
        blocks = [self._words(title, 12, weight="bold"), self._words(sheet.headline, weight="bold")]
        blocks.append(self._words(self.slice and f"A slice: {self.slice}."))
        blocks += [block for caption, grid in grids for block in (self._words(caption), grid)]
        blocks += [self._words(sheet.steps[1].caption)] if self.view == "duality" else []
        patterns = [*legend_of(list(shown.values())), *[PARTLY_LIT] * lighting.is_partial]
        blocks += [self._words("; ".join(patterns), 8, color=SOFT), Placed(0, 0.2, lambda *_: None)]
        blocks += self._inspector(moment, trail)
        blocks += [self._words(note, 8.5, color=SOFT) for note in self.notes]
        blocks += [
            self._words(line, 8.5, family="monospace", color=SOFT) for line in text.formula(case, self.result)
        ]
        key = text.key(case, self.result, sheet, is_wired(case, self.view, self.result))
        meanings = (f"{', '.join(names)}: {words}".replace(" ", "\xa0") for names, words in key)
        blocks.append(self._words("     ".join(meanings), 7.5, color=SOFT))
        page = layout.joined(blocks, down=True)
        with style.context("default"):
            figure = Picture(figsize=(self.width * INCHES_PER_CELL, (page.height + 0.6) * INCHES_PER_CELL))
            figure.set_label(title)
            axes = figure.add_axes((0, 0, 1, 1))
            page.draw(axes, 0, 0.2)
            axes.set(xlim=(0, self.width), ylim=(page.height + 0.6, 0), aspect="auto")
            axes.set_axis_off()
        return figure

    def _words(self, words: str, size: float = 9, **look: Any) -> Placed:
        lines = textwrap.wrap(words, int((self.width - 1) / inspector.LETTER_WIDTH * 9 / size))
        height = LINE_HEIGHT * size / 9

        def draw(axes: Axes, x: float, y: float) -> None:
            for number, line in enumerate(lines):
                write(axes, x + self.width / 2, y + 0.2 + (number + 0.5) * height, line, size, **look)

        return Placed(self.width, len(lines) * height + 0.2 * bool(lines), draw)

    def _grids(self, shown: dict[Panel, Plane], moment: Moment, trail: Trail) -> list[tuple[str, Placed]]:
        """Each step with its caption."""
        case, steps = self.case, self.sheet.steps
        rows = [[shown[item] if isinstance(item, Panel) else item for item in step.items] for step in steps]
        if len(trail.blocks) > 1:  # the planes that aren't drawn add to the result too
            rows = [["+ ⋯ =" if item == "=" else item for item in row] for row in rows]
        if self.view == "duality":
            return [(steps[0].caption, layout.twinned(*rows))]
        if moment.stamp is not None:
            return [self._stamps(rows[0], moment, moment.stamp)]
        grids = []
        for step, items in zip(steps, rows, strict=True):
            if isinstance(step.link, Product):
                grids.append((step.caption, layout.product(items)))
            elif step.link and is_wired(case, self.view, self.result):
                grids.append(
                    (step.caption, layout.wired(items, None if moment.probe else trail, moment.term))
                )
            else:
                grids.append((step.caption, layout.row(items)))
        return grids

    def _stamps(self, items: list[Plane | str], moment: Moment, stamp: int) -> tuple[str, Placed]:
        """The stamp and the pile stand between the operands and the result."""
        case, link, planes = self.case, self.links[0], moment.planes
        panels, cells = stamped(case, link, planes, stamp)
        single, pile = (Plane(panel, (0, 0), link.result.values.shape[2:]) for panel in panels)
        scaler, at = stamp_at(case, link, planes, stamp)[1]
        is_paired = moment.probe == Spot(scaler, at)  # else the operands' colours are those of other terms
        single.lit = pile.lit = [
            (cells, np.arange(len(cells)) if is_paired else np.full(len(cells), UNPAIRED))
        ]
        for plane in (single, pile):
            plane.outlined = list(filter(plane.holds, copies(link.result, moment.subject.at)))
        index, count = (*lead_of(case, scaler, planes), *at), stamp_count(case, link, planes)
        caption = f"{self.sheet.steps[0].caption} Stamp {stamp + 1:,} of {count:,} is scaled by "
        caption += f"{text.cell_name(scaler.tensor, index)} = {text.number(scaler.values[index])}."
        caption += " It lands on the grey cells." * (not is_paired and len(cells) > 0)
        return caption, layout.row([*items[:3], "→", single, *items[3:-2], "→", pile, "⋯", items[-1]])

    def _inspector(self, moment: Moment, trail: Trail) -> list[Placed]:
        case, sheet, (panel, at) = self.case, self.sheet, moment.subject
        index, running = (*lead_of(case, panel, moment.planes), *at), trail.running()
        flat = np.ravel_multi_index(index, panel.values.shape) if panel.ids is None else panel.ids[index]
        cell = tuple(map(int, np.unravel_index(flat, case.shape(self.result))))
        name = text.cell_name(self.result, cell)
        if panel.ids is not None:
            name = text.cell_name(f"({panel.title})", tuple(np.add(at, panel.origin or 0).tolist()))
        heading = f"{name} has {len(trail):,} term{'' if len(trail) == 1 else 's'}"
        if len(trail) <= MOST_LISTED and inspector.is_rounded(*np.ravel(trail.factors()), *trail.added()):
            heading += ", shown rounded"
        if trail.is_fold and len(trail):
            heading += f" (cells of {trail.operands[0].title})"
        framed = []
        if 0 < len(trail) <= MOST_LISTED and moment.stamp is not None:
            framed = trail.terms_with(stamp_at(case, self.links[0], moment.planes, moment.stamp)[1])
            heading += " (framed: what this stamp adds)" if framed else " (this stamp adds none of them)"
        blocks = [self._words(heading, weight="bold")]
        if len(trail) <= MOST_LISTED:
            blocks.append(inspector.chips(trail, moment.term, framed, self.width, coloured=not moment.probe))
        elif panel is sheet.result:
            terms = (case.counting() if panel.shaded else case).sum(self.result, cell)
            blocks.append(
                inspector.charts(
                    terms, text.summed_letter(case, self.result), running, moment.term, self.width
                )
            )
        summed, letter = roles_of(case.op, self.result).summed, text.summed_letter(case, self.result)
        blocks.append(self._words(inspector.subtotals(trail, summed, letter), 8.5))
        blocks.append(
            inspector.numbers(sheet, index if panel is sheet.result else None, running, moment.term)
        )
        if panel is sheet.result and inspector.is_undecided(sheet, index, running.item(-1)):
            blocks.append(self._words(inspector.WHY_UNDECIDED, 8.5))
        return [
            *blocks,
            self._words(
                sheet.verdict, 8.5, color=SOFT if sheet.comparison and sheet.comparison.ok else ALARM
            ),
        ]
