"""A view of one cell as a static picture."""

import io
import textwrap
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .. import text
from ..case import MISMATCH, UNDECIDED, Case
from ..digest import digest
from ..sheet import Panel, Product, Sheet, Step
from ..terms import Index, Planes, Sum, Term, roles_of
from ..views import sheet_of
from .panels import ACCENT, ALARM, INK, SOFT, Cell, Plane, heat_image, pair_colour, write

INCHES_PER_CELL = 0.36
NARROWEST, SIGN_WIDTH, LINE_HEIGHT = 25, 1.5, 0.55  # in cells
LETTER_WIDTH = 0.21  # of the 9-point monospaced font, in cells
MOST_LISTED = 27  # terms; a longer sum gets charts


class Picture(Figure):
    """A figure that shows in a notebook without pyplot, and is freed like any other object."""

    def _repr_png_(self) -> bytes:
        with io.BytesIO() as file:
            self.savefig(file, format="png", dpi=100)
            return file.getvalue()


def figure_of(case: Case, view: str, result: str, cell: Index, planes: Planes) -> Picture:
    return Drawing(case, sheet_of(case, view, result)).figure(cell, planes)


class Drawing:
    """Draws a sheet, as often as an animation needs it."""

    def __init__(self, case: Case, sheet: Sheet) -> None:
        self.case, self.sheet, self.result = case, sheet, sheet.result.tensor
        self.counted = case.counting() if sheet.result.shaded else case

    def figure(self, cell: Index, planes: Planes, term: int | None = None) -> Picture:
        """With `term`, the sum stops at that term, whose planes are shown."""
        case, sheet, roles = self.case, self.sheet, roles_of(self.case.op, self.result)
        terms, planes = self.counted.sum(self.result, cell), planes.showing(case.conv, roles, cell)
        blocks, per_block = planes.blocks(case.conv, roles), terms.products[0].size
        if term is not None:
            planes = blocks[min(term // max(per_block, 1), len(blocks) - 1)]
        rows = [
            [Plane(case, item, planes) if isinstance(item, Panel) else item for item in step.items]
            for step in sheet.steps
        ]
        self.width = max(NARROWEST, *(sum(map(_width, row)) + 1 for row in rows))
        with style.context("default"):
            figure = Picture()
            self.axes: Axes = figure.add_axes((0, 0, 1, 1))
            self.y = 0.4
            self._paragraph(f"{self.result} of {text.title(case)}", 12, weight="bold")
            for line in filter(None, text.formula(case, self.result)):
                self._paragraph(line, 8.5, family="monospace", color=SOFT)
            for step, row in zip(sheet.steps, rows, strict=True):
                self._step(step, row, cell, self._numbering(terms), blocks.index(planes) * per_block, term)
            self._terms(terms, cell, term)
            self._numbers(terms, cell, term)
            self.axes.set(xlim=(0, self.width), ylim=(self.y + 0.3, 0), aspect="auto")
            self.axes.set_axis_off()
            figure.set_size_inches(self.width * INCHES_PER_CELL, (self.y + 0.3) * INCHES_PER_CELL)
        return figure

    def _paragraph(self, words: str, size: float = 9, **style: Any) -> None:
        for line in textwrap.wrap(words, int((self.width - 1) / LETTER_WIDTH * 9 / size)):
            self.y += LINE_HEIGHT * size / 9
            write(self.axes, self.width / 2, self.y - LINE_HEIGHT / 2, line, size, **style)

    def _numbering(self, terms: Sum) -> dict[frozenset, int]:
        """The number of each listed term, by its cells: a view may meet them in another order."""
        return {
            frozenset(
                (name, int(np.ravel_multi_index(at, self.case.shape(name)))) for name, at, _ in term.factors
            ): number
            for number, term in enumerate(terms if len(terms) <= MOST_LISTED else ())
        }

    def _step(
        self,
        step: Step,
        row: list[Any],
        cell: Index,
        numbers: dict[frozenset, int],
        first: int,
        term: int | None,
    ) -> None:
        self.y += 0.25
        self._paragraph(step.caption)
        shown = {item.panel: item for item in row if isinstance(item, Plane)}
        flat = int(np.ravel_multi_index(cell, self.case.shape(self.result)))
        outlined = {
            panel: _places(plane, flat) if panel.tensor == self.result else []
            for panel, plane in shown.items()
        }
        lit: dict[Panel, dict[Cell, int]] = {panel: {} for panel in shown}
        if step.link:
            pairs = [pair for at in outlined[step.link.result] for pair in _pairs(step.link, shown, at)]
            if step.link.bias and numbers and term in (None, len(numbers) - 1):
                lit[step.link.bias][0, 0] = len(numbers) - 1
            for place, pair in enumerate(pairs, first):
                factors = list(zip(step.link.operands, pair, strict=True))
                number = numbers.get(frozenset(shown[panel].cell_at(*at) for panel, at in factors), place)
                for panel, position in factors:
                    if term is None or number <= term:
                        lit[panel][position] = number
                    if number == term:
                        outlined[panel].append(position)
        height = max(plane.height for plane in shown.values())
        x, middle = (self.width - sum(map(_width, row))) / 2, self.y + 1 + height / 2
        for item in row:
            if isinstance(item, Plane):
                left = x + (_width(item) - item.width) / 2
                item.draw(self.axes, left, middle - item.height / 2, lit[item.panel], outlined[item.panel])
            else:
                write(self.axes, x + SIGN_WIDTH / 2, middle, item, 16, color=SOFT)
            x += _width(item)
        self.y += height + (1.4 if all(plane.has_numbers for plane in shown.values()) else 2.2)

    def _terms(self, terms: Sum, cell: Index, last: int | None) -> None:
        name = text.cell_name(self.result, cell)
        self._paragraph(f"{name} has {len(terms):,} term{'' if len(terms) == 1 else 's'}", weight="bold")
        if len(terms) > MOST_LISTED:
            return self._charts(terms, last)
        labels = [_label(term) for term in terms]
        lines: list[list[int]] = [[]]
        widths = [(len(label) + 3.5) * LETTER_WIDTH for label in labels]
        for number, width in enumerate(widths):
            if sum(widths[n] for n in lines[-1]) + width > self.width - 1:
                lines.append([])
            lines[-1].append(number)
        for line in lines:
            self.y += 0.85
            x = (self.width - sum(widths[n] for n in line)) / 2
            for number in line:
                is_due = last is None or number <= last
                box = {
                    "facecolor": pair_colour(number) if is_due else "#f2f2f2",
                    "boxstyle": "round,pad=0.25",
                }
                box["edgecolor"] = INK if number == last else "none"
                write(
                    self.axes,
                    x + widths[number] / 2,
                    self.y - 0.3,
                    labels[number],
                    9,
                    family="monospace",
                    bbox=box,
                )
                write(self.axes, x, self.y - 0.3, "+" if number else "", 9)
                x += widths[number]

    def _charts(self, terms: Sum, last: int | None) -> None:
        found, share = digest(terms), (self.width - 2) / 3
        titles = ["contribution by position", f"subtotal by {terms.roles.summed}", "running sum"]
        boxes = [(1 + column * share + 1.5, self.y + 0.9, share - 2, 3.4) for column in range(3)]
        plots = [self.axes.inset_axes(box, transform=self.axes.transData) for box in boxes]
        image, key = heat_image(found.contributions)
        plots[0].imshow(image, interpolation="nearest")
        plots[0].set(xticks=[], yticks=[])
        plots[0].set_xlabel(key, size=7.5, color=SOFT)
        subtotals, curve = (np.where(np.isfinite(v), v, np.nan) for v in (found.subtotals, found.curve))
        if len(subtotals) > 1:
            plots[1].stairs(subtotals, np.arange(len(subtotals) + 1) - 0.5, fill=True, color=ACCENT)
            plots[1].xaxis.set_major_locator(MaxNLocator(5, integer=True))
        else:
            titles[1] = "largest terms"
            plots[1].set_axis_off()
            lines = (f"{_label(term)} = {text.number(term.product, 3)}" for term in found.largest.values())
            write(plots[1], 0.5, 0.5, "\n".join(lines), 8, linespacing=1.7)
        plots[2].plot(np.linspace(0, len(terms), len(curve)), curve, color=ACCENT)
        if last is not None:
            plots[2].axvline(last + 1, color=INK, linewidth=1)
        for plot, title in zip(plots, titles, strict=True):
            plot.set_title(title, size=9)
            plot.tick_params(labelsize=7)
        self.y += 5.1

    def _numbers(self, terms: Sum, cell: Index, last: int | None) -> None:
        sheet, at = self.sheet, cell if len(cell) == 4 else (0, *cell, 0, 0)
        is_partial = last is not None and last < len(terms) - 1
        numbers = (
            {"running sum": terms.running().item(last or 0)} if is_partial else {"sum of terms": terms.total}
        )
        verdict, colour = f"✗ {sheet.source} gave no result", ALARM
        if sheet.comparison:
            numbers[sheet.source] = sheet.result.values[at]
            mark, expected = sheet.comparison.marks.reshape(sheet.expected.shape)[at], sheet.expected[at]
            agrees = np.isclose(terms.total, expected, 0, sheet.comparison.limit, equal_nan=True)
            if mark == UNDECIDED or (mark != MISMATCH and not agrees and np.isnan(expected)):
                verdict, colour = "undecided", SOFT
            else:
                verdict, colour = (
                    ("✓ match", ACCENT) if agrees and mark != MISMATCH else ("✗ mismatch", ALARM)
                )
        numbers["torch autograd"] = sheet.expected[at]
        columns = self.width / 2 + (np.arange(len(numbers) + 1) - len(numbers) / 2) * 5
        for x, (label, value) in zip(columns, numbers.items(), strict=False):
            write(self.axes, x, self.y + 0.6, label, 9, color=SOFT)
            write(self.axes, x, self.y + 1.3, text.number(value), 13, weight="bold")
        write(
            self.axes,
            columns[-1],
            self.y + 1.3,
            "" if is_partial else verdict,
            11,
            color=colour,
            weight="bold",
        )
        self.y += 1.9
        self._paragraph(sheet.verdict, 8.5, color=SOFT if sheet.comparison and sheet.comparison.ok else ALARM)


def _label(term: Term) -> str:
    return "×".join(f"({text.number(v, 3)})" if v < 0 else text.number(v, 3) for *_, v in term.factors)


def _width(item: Plane | str) -> float:
    return max(item.width, 0.27 * len(item.panel.title) + 1) if isinstance(item, Plane) else SIGN_WIDTH


def _places(plane: Plane, flat: int) -> list[Cell]:
    """Where the cell of its tensor with this flat index stands in a plane."""
    panel = plane.panel
    if panel.ids is not None:
        return [(row, col) for row, col in np.argwhere(panel.ids[plane.lead] == flat).tolist()]
    *_, row, col = np.unravel_index(flat, panel.values.shape)
    return [(int(row), int(col))]


def _pairs(link: Any, shown: dict[Panel, Plane], at: Cell) -> list[list[Cell]]:
    """For each term of the cell `at` of a link's result, its position in each operand."""
    planes = [shown[panel] for panel in link.operands]
    if isinstance(link, Product):
        pairs = [[(at[0], t), (t, at[1])] for t in range(planes[0].values.shape[1])]
    else:
        total = shown[link.result]
        rows = link.rows[total.row_sources[link.rows[:, -1] + total.top] == at[0], :-1].tolist()
        cols = link.cols[total.col_sources[link.cols[:, -1] + total.left] == at[1], :-1].tolist()
        if not any(plane.has_numbers for plane in planes):  # only the box around them is drawn
            rows, cols = (
                rows[:: max(len(rows) // 32, 1)] + rows[-1:],
                cols[:: max(len(cols) // 32, 1)] + cols[-1:],
            )
        pairs = [list(zip(row, col, strict=True)) for row in rows for col in cols]
    return [
        pair
        for pair in pairs
        if not any(p.is_empty[row + p.top, col + p.left] for p, (row, col) in zip(planes, pair, strict=True))
    ]
