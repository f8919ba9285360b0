"""Where a step's planes stand in a figure: in a row, as a product, or as rows joined by wires."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from ..sheet import PLACES
from ..text import cell_text
from .panels import MAP_SIDE, Plane
from .picture import ACCENT, INK, SOFT, pair_colour, write
from .trail import Trail

SIGN_WIDTH, TITLE_HEIGHT, WIDEST_ROW = 1.5, 1.0, 44  # in cells
MOST_WIRED, PRODUCT_WIDTH = 9, 1.9


class Placed(NamedTuple):
    """Something to draw with its top left corner at a point."""

    width: float
    height: float
    draw: Callable[[Axes, float, float], None]


def joined(blocks: Sequence[Placed], *, down: bool = False) -> Placed:
    """Side by side or one below the other, and centred the other way."""
    width = (max if down else sum)(block.width for block in blocks)
    height = (sum if down else max)(block.height for block in blocks)

    def draw(axes: Axes, x: float, y: float) -> None:
        for block in blocks:
            block.draw(
                axes, x + (width - block.width) / 2 * down, y + (height - block.height) / 2 * (not down)
            )
            x, y = (x, y + block.height) if down else (x + block.width, y)

    return Placed(width, height, draw)


def _block(item: Plane | str, title_below: bool = False) -> Placed:
    if isinstance(item, str):
        size = 26 if item == "⋆" else 16  # the star's glyph is small
        room = SIGN_WIDTH + 0.4 * len(item[1:])
        return Placed(room, 0, lambda axes, x, y: write(axes, x + room / 2, y, item, size, color=SOFT))
    has_key = item.panel.shaded or not item.has_numbers
    width, margin = max(item.width, 0.27 * len(item.title) + 1, 4.5 * has_key), TITLE_HEIGHT + 0.5 * has_key

    def draw(axes: Axes, x: float, y: float) -> None:
        item.draw(axes, x + (width - item.width) / 2, y + margin)
        level = y + 2 * margin + item.height - 0.5 if title_below else y + margin - 0.45
        write(axes, x + width / 2, level, item.title, weight="bold")

    return Placed(width, item.height + 2 * margin, draw)


def row(items: Sequence[Plane | str], *, wraps: bool = True) -> Placed:
    lines: list[list[Placed]] = [[]]
    for at, item in enumerate(items):
        following = sum(_block(each).width for each in items[at : at + 2])
        if (
            wraps
            and isinstance(item, str)
            and sum(block.width for block in lines[-1]) + following > WIDEST_ROW
        ):
            lines.append([])
        lines[-1].append(_block(item))
    return joined([joined(line) for line in lines], down=True)


def product(items: Sequence[Plane | str]) -> Placed:
    """The operands, then the three matrices with their edges in line, then the result."""
    planes = {item.panel.place: item for item in items if isinstance(item, Plane) and item.panel.place}
    left, top, middle = (planes[place] for place in PLACES)
    has_numbers, stretch = (
        all(p.has_numbers for p in planes.values()),
        max(p.stretch for p in planes.values()),
    )
    side = 2 * MAP_SIDE / max(max(plane.sizes) for plane in planes.values())
    for plane in planes.values():
        rows, cols = plane.sizes
        plane.has_numbers = has_numbers
        plane.cell = (stretch, 1) if has_numbers else (max(side, 0.5 / cols), max(side, 0.5 / rows))
    gap, indent = 0.35, max(1.3 - left.width, 0)

    def draw(axes: Axes, x: float, y: float) -> None:
        x, y = x + indent, y + TITLE_HEIGHT
        right, low = x + left.width + gap, y + top.height + gap
        left.draw(axes, x, low)
        top.draw(axes, right, y)
        middle.draw(axes, right, low)
        write(axes, x + left.width, low - 0.45, left.title, weight="bold", ha="right")
        write(axes, right + top.width / 2, y - 0.45, top.title, weight="bold")
        write(axes, right + top.width / 2, low + middle.height + 0.5, middle.title, weight="bold")

    matrices = Placed(
        indent + left.width + gap + middle.width, top.height + gap + middle.height + 2 * TITLE_HEIGHT, draw
    )
    sources = joined([_block(item) for item in items[: items.index("→")]], down=True)
    after = items[max(map(items.index, planes.values())) + 1 :]
    return joined([sources, _block("→"), matrices, *map(_block, after)])


def wired(items: Sequence[Any], trail: Trail | None, term: int | None) -> Placed:
    """The two rows of factors, with lines to the products between them, and then the result."""
    first, _, second, *rest = items
    numbers: Sequence[int] = ()
    if trail is not None and len(trail.operands) == 2:
        within = term - trail.first if term is not None and 0 <= term - trail.first < trail.per_block else 0
        start = trail.first + within - within % MOST_WIRED
        numbers = range(start, min(start + MOST_WIRED, trail.first + trail.per_block))
    width = PRODUCT_WIDTH * len(numbers) * max(first.stretch, second.stretch)
    rows = joined(
        [_block(first), Placed(width, 1.8, lambda *_: None), _block(second, title_below=True)], down=True
    )

    def draw(axes: Axes, x: float, y: float) -> None:
        rows.draw(axes, x, y)
        if trail is None or not numbers:
            return
        upper, lower = first.corner[1] + first.height, second.corner[1]
        level, room, (a, b) = (upper + lower) / 2, width / len(numbers), trail.factors()
        for place, number in enumerate(numbers):
            middle, is_current = x + (rows.width - width) / 2 + (place + 0.5) * room, number == term
            for plane, cells, start, end in zip(
                (first, second), trail.cells, (upper, lower), (-0.3, 0.3), strict=True
            ):
                source = plane.middle_of(cells[number - trail.first]), start
                curve(
                    axes, source, (middle, level + end), pair_colour(number, 0.55), 2.6 if is_current else 1.2
                )
            box = {
                "facecolor": pair_colour(number),
                "boxstyle": "round",
                "edgecolor": INK if is_current else "none",
            }
            with np.errstate(all="ignore"):
                write(axes, middle, level, cell_text(a[number] * b[number]), 9, bbox=box)
            write(axes, middle - room / 2, level, "+" if place else "", 9)

    return joined([rows._replace(draw=draw), *map(_block, rest)])


def twinned(upper: Sequence[Plane | str], lower: Sequence[Plane | str]) -> Placed:
    """Two rows, with a line between each two planes that hold the same numbers."""
    rows = row(upper, wraps=False), row(lower, wraps=False)
    both = joined([rows[0], Placed(0, 1.6, lambda *_: None), rows[1]], down=True)

    def draw(axes: Axes, x: float, y: float) -> None:
        both.draw(axes, x, y)
        twins = {item.panel.tensor: item for item in lower if isinstance(item, Plane)}
        for plane in upper:
            if isinstance(plane, Plane) and (twin := twins.get(plane.panel.tensor)):
                start = plane.corner[0] + plane.width / 2, plane.corner[1] + plane.height + 0.6
                curve(axes, start, (twin.corner[0] + twin.width / 2, twin.corner[1] - 0.85), ACCENT, 1.6)

    return both._replace(draw=draw)


def curve(
    axes: Axes, start: tuple[float, float], end: tuple[float, float], colour: Any, width: float
) -> None:
    half = (start[1] + end[1]) / 2
    path = Path([start, (start[0], half), (end[0], half), end], [Path.MOVETO, *[Path.CURVE4] * 3])
    axes.add_artist(PathPatch(path, fill=False, edgecolor=colour, linewidth=width))
