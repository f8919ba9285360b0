"""Which cells of a figure light up for the cell in hand: what lighting.js does in the browser."""

import numpy as np

from ..case import Case
from ..sheet import Panel, Product, Sheet, Window
from ..terms import Index
from .panels import Plane
from .trail import Moment, Spot, Trail, lead_of, stamp_at, through, twins

MOST_TRACED = 100  # cells that are followed one by one from a rearranged copy
PARTLY_LIT = f"only the first {MOST_TRACED} cells are traced to the other grids"


class Lighting:
    """`shown` has each panel's plane, lit. `listed` is the sum whose terms stand below the grids."""

    def __init__(self, case: Case, sheet: Sheet, moment: Moment, listed: Trail, *, is_pinned: bool) -> None:
        self.case, self.final, self.moment, self.planes = case, sheet.result, moment, moment.planes
        self.links = [step.link for step in sheet.steps if step.link]
        self.shown = {panel: Plane(panel, lead_of(case, panel, self.planes)) for panel in sheet.panels}
        self.is_partial = False
        self._outline(is_pinned)
        for link in self.links:
            if moment.probe:
                self._reach(link, moment.probe)
            else:
                self._sum(link, listed)
        self._origins()

    def _traced(self, cells: np.ndarray) -> np.ndarray:
        self.is_partial |= len(cells) > MOST_TRACED
        return cells[:MOST_TRACED]

    def _outline(self, is_pinned: bool) -> None:
        moment, link = self.moment, self.links[0]
        spot, others = moment.probe or moment.subject, [moment.subject] * is_pinned
        for panel, plane in self.shown.items():
            plane.outlined += map(tuple, self._traced(twins(self.case, spot, panel, self.planes)))
        if moment.stamp is not None and isinstance(link, Window):
            others = [moment.subject, stamp_at(self.case, link, self.planes, moment.stamp)[1]]
        for other in others:
            self.shown[other.panel].outlined += [other.at] * (other != spot)

    def _origins(self) -> None:
        """What is lit in a rearranged copy lights up in the tensor that it was made from too, and in the
        step that made it."""
        linked = [panel for link in self.links for panel in link.operands]
        for copy in (panel for panel in linked if panel.ids is not None and not panel.frames):
            for panel in (panel for panel in self.shown if panel not in linked):
                if panel.title == copy.title:
                    self.shown[panel].lit += self.shown[copy].lit
                    self.shown[panel].met += self.shown[copy].met
                elif panel.ids is None and panel.tensor == copy.tensor:
                    self._copied(copy, panel)

    def _copied(self, copy: Panel, origin: Panel) -> None:
        for cells, terms in self.shown[copy].lit:
            found = [twins(self.case, Spot(copy, tuple(at)), origin, self.planes) for at in cells]
            for place in self._traced(np.flatnonzero(list(map(len, found)))):
                self.shown[origin].lit.append((found[place], np.full(len(found[place]), terms[place])))

    def _sum(self, link: Window | Product, listed: Trail) -> None:
        shown, subject, term = self.shown, self.moment.subject, self.moment.term
        trail = Trail(self.case, link, subject, self.planes, subject.panel is self.final)
        terms = trail.first + np.arange(trail.per_block)
        is_due = terms <= (len(trail) if term is None else term)
        if (trail.is_fold, trail.per_block) != (listed.is_fold, listed.per_block):
            self._regrouped(link, listed)
            return
        if trail.is_fold:
            shown[link.result].outlined.clear()
            for place, at in enumerate(self._traced(trail.cells[0][is_due])):
                met = through(self.case, link, 2, tuple(at), self.planes)
                for panel, cells in zip(link.operands, met, strict=False):
                    shown[panel].lit.append((cells, np.full(len(cells), terms[place])))
        elif isinstance(link, Window):
            self._met(link, tuple(twins(self.case, subject, link.result, self.planes)[0]))
        for panel, cells in zip(trail.operands, trail.cells, strict=True):
            shown[panel].light(cells[is_due], terms[is_due])
            shown[panel].outlined += map(tuple, cells[terms == term])
        if trail.bias and term in (None, len(trail) - 1):
            shown[trail.bias].lit.append((np.zeros((1, self.case.rank), int), np.array([len(trail) - 1])))

    def _regrouped(self, link: Window | Product, listed: Trail) -> None:
        """Where padding is folded into the result, Duality's rows group the same products differently."""
        terms = listed.first + np.arange(listed.per_block)
        is_due = terms <= (len(listed) if self.moment.term is None else self.moment.term)
        for panel, cells in zip(link.operands, listed.cells, strict=True):
            self.shown[panel].light(cells[is_due], terms[is_due])

    def _met(self, link: Window, at: Index) -> None:
        """The whole window, of which padding and inserted zeros give no term."""
        met = through(self.case, link, len(link.operands), at, self.planes, with_empty=True)
        for panel, cells in zip(link.operands, met, strict=False):
            if self.shown[panel].has_numbers:
                self.shown[panel].met += map(tuple, cells)

    def _reach(self, link: Window | Product, probe: Spot) -> None:
        panels, count = [*link.operands, link.result], 0
        if probe.panel is link.bias:
            every = np.argwhere(np.ones(self.final.values.shape[2:]))
            self.shown[self.final].lit.append((every, np.zeros(len(every))))
        for own, operand in enumerate(link.operands):
            for at in self._traced(twins(self.case, probe, operand, self.planes)):
                met = through(self.case, link, own, tuple(at), self.planes)
                for panel, cells in zip(panels, met, strict=True):
                    if panel is not operand:
                        self.shown[panel].light(cells, count + np.arange(len(cells)))
                count += len(met[0])
        if all(each.result is not self.final for each in self.links):
            self._copied(link.result, self.final)
