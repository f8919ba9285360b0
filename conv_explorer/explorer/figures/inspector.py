"""Below a figure's grids: the terms of its cell, or charts of them, and the three numbers."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..case import MATCH, MISMATCH, UNDECIDED
from ..digest import digest
from ..sheet import Sheet
from ..terms import Index, Sum, Term
from ..text import is_exact, number
from .layout import Placed
from .picture import ACCENT, ALARM, INK, SOFT, heat_image, pair_colour, write
from .trail import Trail

LETTER_WIDTH = 0.21  # of the 9-point monospaced font, in cells
DIGITS = 4  # of a factor
MOST_SUBTOTALS = 8  # as in inspector.js
WHY_UNDECIDED = (
    "Undecided: for this cell, a NaN or an Inf lies over zero padding. The terms skip the padding, "
    "but code that multiplies by its 0 gets NaN. torch's own backends do either."
)


def is_rounded(*factors: float) -> bool:
    return not all(is_exact(number(value, DIGITS), value) for value in factors)


def _label(*factors: float) -> str:
    return "×".join(f"({number(value, DIGITS)})" if value < 0 else number(value, DIGITS) for value in factors)


def _equation(term: Term) -> str:
    factors = [factor.value for factor in term.factors]
    sign = "≈" if is_rounded(*factors, term.product) else "="
    return f"{_label(*factors)} {sign} {number(term.product, DIGITS)}"


def chips(trail: Trail, term: int | None, framed: list[int], width: float, *, coloured: bool) -> Placed:
    """Every term. Grey are those after `term`, those of other planes, and all unless `coloured`."""
    labels = [*map(_label, *trail.factors()), *map(_label, trail.added())]
    if coloured:
        labels = [f"\xa0\xa0{label}" for label in labels]  # room for its number
    widths = [(len(label) + 3.5) * LETTER_WIDTH for label in labels]
    lines: list[list[int]] = [[]]
    for at, needed in enumerate(widths):
        if sum(widths[n] for n in lines[-1]) + needed > width - 1:
            lines.append([])
        lines[-1].append(at)

    def draw(axes: Axes, left: float, y: float) -> None:
        for line in lines:
            x, y = left + (width - sum(widths[n] for n in line)) / 2, y + 0.85
            for at in line:
                is_lit = coloured and trail.planes_of(at) == trail.planes and (term is None or at <= term)
                face = pair_colour(at) if is_lit else "#f2f2f2"
                box = {
                    "facecolor": face,
                    "boxstyle": "round,pad=0.25",
                    "edgecolor": INK if at in (term, *framed) else "none",
                }
                write(axes, x + widths[at] / 2, y - 0.3, labels[at], 9, family="monospace", bbox=box)
                write(axes, x, y - 0.3, "+" if at else "", 9)
                if coloured:
                    write(axes, x + 1.6 * LETTER_WIDTH, y - 0.4, str(at + 1), 6, ha="left", color=SOFT)
                x += widths[at]

    return Placed(width, 0.85 * len(lines), draw)


def subtotals(trail: Trail, summed: str, letter: str) -> str:
    """Which terms the grids show, if not all, and what each block adds. `letter` is written for `summed`."""
    if len(trail.blocks) == 1 or not trail.per_block:
        return ""
    with np.errstate(all="ignore"):
        sums = np.prod(trail.factors(), 0).reshape(len(trail.blocks), -1).sum(1)
    parts = [
        f"{number(value, DIGITS)} for {letter}={getattr(block, summed)}"
        for block, value in zip(trail.blocks, sums, strict=True)
    ]
    parts += [f"{number(bias, DIGITS)} from the bias" for bias in trail.added()]
    drawn = f"The grids show the terms for {letter}={getattr(trail.planes, summed)}."
    return f"{drawn} Subtotals: {', '.join(parts)}." if len(sums) <= MOST_SUBTOTALS else drawn


def charts(terms: Sum, letter: str, running: np.ndarray, term: int | None, width: float) -> Placed:
    """For a sum of too many terms to list. `letter` is that of its blocks."""
    found, share = digest(terms), (width - 2) / 3
    image, key = heat_image(found.contributions)
    order = f"laid out like the lit cells of {next(iter(terms.roles.operands))}"
    order += ", plane below plane" * (len(terms.lines) > 2)
    order += f"; summed over {letter}" * (len(found.subtotals) > 1)
    lines = [*key.splitlines(), *textwrap.wrap(order, 40)]

    def draw(axes: Axes, left: float, y: float) -> None:
        titles = ["contribution by position", f"subtotal by {letter}", "running sum"]
        boxes = [(left + 1 + column * share + 1.5, y + 0.9, share - 2, 3.4) for column in range(3)]
        plots = [axes.inset_axes(box, transform=axes.transData) for box in boxes]
        plots[0].imshow(image, interpolation="nearest", aspect="auto")
        plots[0].set(xticks=[], yticks=[], box_aspect=1)
        plots[0].set_xlabel("\n".join(lines), size=7.5, color=SOFT)
        steps = np.linspace(0, len(running) - 1, min(len(running), 200)).astype(int)
        subtotals, curve = (np.where(np.isfinite(v), v, np.nan) for v in (found.subtotals, running[steps]))
        if len(subtotals) > 1:
            plots[1].stairs(subtotals, np.arange(len(subtotals) + 1) - 0.5, fill=True, color=ACCENT)
            plots[1].xaxis.set_major_locator(MaxNLocator(5, integer=True))
        else:
            titles[1] = "largest terms"
            plots[1].set_axis_off()
            write(plots[1], 0.5, 0.5, "\n".join(map(_equation, found.largest.values())), 8, linespacing=1.7)
        plots[2].plot(steps, curve, color=ACCENT)
        if term is not None:
            plots[2].axvline(term + 1, color=INK, linewidth=1)
        for plot, title in zip(plots, titles, strict=True):
            plot.set_title(title, size=9)
            plot.tick_params(labelsize=7)

    return Placed(width, 4.7 + 0.4 * len(lines), draw)


def is_undecided(sheet: Sheet, index: Index, total: float) -> bool:
    """Zero padding gives no terms, so it may spoil torch's number and not their `total`."""
    mark = sheet.comparison.marks.reshape(sheet.expected.shape)[index] if sheet.comparison else None
    return bool(
        mark == UNDECIDED or (mark == MATCH and np.isnan(sheet.expected[index]) and not np.isnan(total))
    )


def numbers(sheet: Sheet, index: Index | None, running: np.ndarray, term: int | None) -> Placed:
    """`index` is the cell's in the sheet's result. A cell on the way to it has only its sum."""
    total, is_partial = running.item(-1), term is not None and term < len(running) - 2
    shown = (
        {"running sum": running.item(term + 1)}
        if term is not None and is_partial
        else {sheet.labels[0]: total}
    )
    verdict, colour = "", SOFT
    if index is not None:
        verdict, colour, expected = f"✗ {sheet.source} gave no result", ALARM, sheet.expected[index]
        if sheet.comparison:
            shown[sheet.source] = sheet.result.values[index]
            mark = sheet.comparison.marks.reshape(sheet.expected.shape)[index]
            agrees = np.isclose(total, expected, 0, sheet.comparison.limit, equal_nan=True)
            if is_undecided(sheet, index, total):
                verdict, colour = "undecided", SOFT
            elif not agrees or mark == MISMATCH:
                verdict = "✗ mismatch"
            elif sheet.ruled:
                verdict, colour = "training gets\nthe rule's result", SOFT
            else:
                verdict, colour = (
                    ("your code is\nnot judged here", SOFT) if sheet.unjudged else ("✓ match", ACCENT)
                )
        shown[sheet.labels[1]] = expected

    def draw(axes: Axes, x: float, y: float) -> None:
        for column, (label, value) in enumerate(shown.items()):
            write(axes, x + 5 * column + 2.5, y + 0.6, label, 9, color=SOFT)
            write(axes, x + 5 * column + 2.5, y + 1.3, number(value), 13, weight="bold")
        write(
            axes,
            x + 5 * len(shown) + 2.5,
            y + 1.3,
            "" if is_partial else verdict,
            11,
            color=colour,
            weight="bold",
        )

    return Placed(5 * (len(shown) + bool(verdict)), 2, draw)
