"""One plane of a panel in matplotlib, on axes whose unit is one cell and whose y points down."""

import colorsys
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from matplotlib.patches import Rectangle

from ..case import MISMATCH, Case
from ..sheet import FILLER, Panel
from ..terms import PADDING, Planes
from ..text import number

INK, SOFT, LINE, ACCENT, ALARM = "#1c1c1c", "#666666", "#b8b8b8", "#2163c4", "#cf430d"
HEAT = LinearSegmentedColormap.from_list("heat", ["#2878eb", "white", "#f07d14"])
NON_FINITE = {"NaN": "#cd28cd", "Inf": "#ffe100", "-Inf": "#00e1e1"}
MAP_SIDE = 7  # of a plane that has too many cells for numbers
MAP_PIXELS = 1024  # more than such a map has in any picture
Cell = tuple[int, int]


def pair_colour(term: int) -> tuple[float, float, float]:
    """Neighbouring terms get hues far apart."""
    return colorsys.hls_to_rgb((210 + term * 137.5) % 360 / 360, 0.84, 0.7)


def write(axes: Axes, x: float, y: float, text: str, size: float = 10, **style: Any) -> None:
    style = {"ha": "center", "va": "center", "color": INK} | style
    axes.text(x, y, text, size=size, parse_math=False, **style)


def heat_image(values: np.ndarray) -> tuple[np.ndarray, str]:
    """The colours of a plane, and their key in words."""
    is_finite = np.isfinite(values)
    finite = np.where(is_finite, values, 0).astype(np.float64)
    scale = np.abs(finite).max(initial=0)
    image = HEAT(0.5 + 0.5 * np.sign(finite) * (np.abs(finite) / (scale or 1)) ** 0.75)
    key = f"blue {number(-scale, 2)} to orange {number(scale, 2)}"
    for (name, colour), word in zip(NON_FINITE.items(), ("magenta", "yellow", "cyan"), strict=True):
        found = np.isnan(values) if name == "NaN" else values == float(name)
        image[found] = to_rgba(colour)
        key += f"\n{word} {name}" if found.any() else ""
    return image, key


class Plane:
    """The plane with its padding. Positions are those of the tensor, so the padding's are below 0."""

    def __init__(self, case: Case, panel: Panel, planes: Planes) -> None:
        self.panel, shape = panel, panel.values.shape
        lead = planes.lead(case.conv, panel.side) if panel.side else (0, 0)
        self.lead = min(lead[0], shape[0] - 1), min(lead[1], shape[1] - 1)
        frames: Any = panel.frames or [(0, np.arange(size)) for size in shape[2:]]
        (self.top, self.row_sources), (self.left, self.col_sources) = frames
        rows, cols = self.row_sources[:, None], self.col_sources
        self.values = panel.values[self.lead][rows, cols].astype(np.float64)
        self.is_empty = (rows == PADDING) | (cols == PADDING)
        if panel.ids is not None:
            self.is_empty = self.is_empty | (panel.ids[self.lead][rows, cols] == FILLER)
        marks = np.zeros(shape[2:]) if panel.marks is None else panel.marks[self.lead]
        self.is_wrong = (marks[rows, cols] == MISMATCH) & ~self.is_empty
        is_short = self.values.size <= 1400 and all(len(_cell_text(v)) <= 3 for v in self.values.flat)
        self.has_numbers = max(self.values.shape) <= ((20 if panel.side else 40) if is_short else 10)
        self.cell_height = 1 if self.has_numbers else MAP_SIDE / max(self.values.shape)
        self.cell_width = self.cell_height * (1.4 if self.has_numbers and not is_short else 1)
        self.height, self.width = np.multiply(self.values.shape, (self.cell_height, self.cell_width))
        self.font = 11 if is_short else 8.5

    def cell_at(self, row: int, col: int) -> tuple[str, int]:
        """The tensor, and the flat index in it, of the cell that stands here."""
        panel, at = (
            self.panel,
            (*self.lead, self.row_sources[row + self.top], self.col_sources[col + self.left]),
        )
        flat = np.ravel_multi_index(at, panel.values.shape) if panel.ids is None else panel.ids[at]
        return panel.tensor, int(flat)

    def draw(self, axes: Axes, x: float, y: float, lit: Mapping[Cell, int], outlined: list[Cell]) -> None:
        """`lit` gives the term of each cell that is in the sum."""
        self._axes, self._corner = axes, (x, y)
        panel, middle = self.panel, x + self.width / 2
        lead = f"[{self.lead[0]},{self.lead[1]}]" if max(panel.values.shape[:2]) > 1 else ""
        write(
            axes,
            middle,
            y - 0.45,
            panel.title + (f"[{self.lead[1]}]" if "bias" in panel.tensor else lead),
            weight="bold",
        )
        (self._draw_numbers if self.has_numbers else self._draw_map)(lit)
        for cell in outlined:
            self._box(*cell, fill=False, edgecolor=INK, linewidth=2.2, zorder=4)

    def _box(self, row: int, col: int, rows: int = 1, cols: int = 1, **style: Any) -> tuple[float, float]:
        x = self._corner[0] + (col + self.left) * self.cell_width
        y = self._corner[1] + (row + self.top) * self.cell_height
        self._axes.add_artist(Rectangle((x, y), cols * self.cell_width, rows * self.cell_height, **style))
        return x, y

    def _draw_numbers(self, lit: Mapping[Cell, int]) -> None:
        panel, (height, width) = self.panel, self.panel.values.shape[2:]
        shades = heat_image(self.values)[0] * 0.6 + 0.4
        for at, value in np.ndenumerate(self.values):
            row, col = at[0] - self.top, at[1] - self.left
            is_ghost, term = (
                self.is_empty[at] or not (0 <= row < height and 0 <= col < width),
                lit.get((row, col)),
            )
            kinds = {note.kind for note in panel.notes if row in note.rows or col in note.cols}
            face = shades[at] if panel.shaded and not is_ghost else "white"
            x, y = self._box(
                row,
                col,
                facecolor=face if term is None else pair_colour(term),
                edgecolor="#dddddd" if is_ghost else LINE,
                linestyle=(0, (2, 2)) if is_ghost else "-",
                linewidth=0.8,
                hatch=None if is_ghost or not kinds else "..." if "added" in kinds else "///",
                zorder=1 if is_ghost else 2,
            )
            if not self.is_empty[at] or (
                panel.ids is not None and not panel.frames and (panel.side or value)
            ):
                style = {"color": SOFT, "style": "italic"} if is_ghost else {}
                write(self._axes, x + self.cell_width / 2, y + 0.56, _cell_text(value), self.font, **style)
            if term is not None and term < 99:
                write(self._axes, x + 0.07, y + 0.18, str(term + 1), 5.5, ha="left", color=SOFT)
            if self.is_wrong[at] and not is_ghost:
                self._box(row, col, fill=False, edgecolor=ALARM, linewidth=1.6, zorder=3)
                write(self._axes, x + self.cell_width - 0.17, y + 0.2, "✗", 8, color=ALARM)

    def _draw_map(self, lit: Mapping[Cell, int]) -> None:
        kept = tuple(slice(None, None, 1 + size // MAP_PIXELS) for size in self.values.shape)
        (x, y), (image, key) = self._corner, heat_image(np.where(self.is_empty[kept], 0, self.values[kept]))
        image[self.is_wrong[kept]] = to_rgba(INK)
        self._axes.imshow(image, extent=(x, x + self.width, y + self.height, y), interpolation="nearest")
        self._box(-self.top, -self.left, *self.values.shape, fill=False, edgecolor=LINE)
        key += "\nblack differs from autograd" if self.is_wrong.any() else ""
        write(self._axes, x + self.width / 2, y + self.height + 0.15, key, 7.5, va="top", color=SOFT)
        if lit:
            (top, left), (bottom, right) = np.min(list(lit), 0), np.max(list(lit), 0)
            self._box(top, left, bottom - top + 1, right - left + 1, fill=False, edgecolor=INK, linewidth=1.2)


def _cell_text(value: float) -> str:
    if not np.isfinite(value) or value == 0:
        return number(value)
    if not 0.01 <= abs(value) < 1e5:
        return f"{value:.0e}".replace("e-0", "e-").replace("e+0", "e").replace("+", "")
    return number(round(float(value), 2 if abs(value) < 10 else 1 if abs(value) < 100 else 0))
