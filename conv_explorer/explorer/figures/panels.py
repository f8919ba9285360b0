"""One plane of a panel in matplotlib, on axes whose unit is one cell and whose y points down."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Rectangle

from ..case import MISMATCH
from ..sheet import FILLER, Panel
from ..terms import PADDING, Border, Index, picked
from ..text import cell_text
from .picture import ALARM, INK, LINE, SOFT, UNPAIRED, heat_image, pair_colour, write
from .trail import copies, sources_of

MAP_SIDE = 7  # of a plane that has too many cells for numbers
MAP_PIXELS = 1024  # more than such a map has in any picture
MOST_NUMBERS, MOST_ACROSS, FEW_PLANES = 1400, 64, 3  # as in viewport.js
MOST_NUMBERED, MOST_STRIPES = 99, 6  # as in pairs.js
GAP = 0.4  # between the planes of a volume


class Plane:
    """A plane with its padding, held as depths, rows and columns whatever its rank.

    Positions are those of the tensor, so the padding's are below 0. `lit` pairs cells with their terms,
    and `met` has all that a sum passes over.
    """

    def __init__(self, panel: Panel, lead: Index, sizes: Index | None = None) -> None:
        """`sizes` are the tensor's, if the panel's values include the padding."""
        held = panel.values.shape[2:]
        self.panel, self.lead, self.sizes = panel, lead, sizes or held
        frames = panel.frames or [Border(0, np.arange(size)) for size in self.sizes]
        if panel.folds:  # its padding stays blank
            frames = [
                Border(before, np.where(sources == np.arange(len(sources)) - before, sources, PADDING))
                for before, sources in frames
            ]
        self.before, lines = zip(*frames, strict=True)
        shape = (1, 1, *map(len, lines))[-3:]
        self.values = picked(panel.values[lead], lines, 0).reshape(shape)
        ids = np.broadcast_to(0, held) if panel.ids is None else panel.ids[lead]
        self.is_empty = picked(ids, lines, FILLER).reshape(shape) == FILLER
        outside = np.broadcast_to(False, held) if panel.outside is None else panel.outside[lead]
        self.is_outside = picked(outside, lines, False).reshape(shape)
        marks = np.broadcast_to(0, held) if panel.marks is None else panel.marks[lead]
        self.is_wrong = picked(marks, lines, 0).reshape(shape) == MISMATCH
        self.lit: list[tuple[np.ndarray, np.ndarray]] = []
        self.met: list[Index] = []
        self.outlined: list[Index] = []
        fits = shape[0] * shape[2] <= MOST_ACROSS and self.values.size <= MOST_NUMBERS
        self.count = shape[0] if fits else min(shape[0], FEW_PLANES)
        is_few = self.count * shape[1] * shape[2] <= MOST_NUMBERS
        sample = np.unique(self.values)[:: 1 + self.values.size // 10**4] if is_few else np.empty(0)
        letters = max((4 if np.isnan(value) else len(cell_text(value)) for value in sample), default=0)
        self.stretch = 1 if letters <= 3 else 1.4 if letters <= 5 else 1.8
        room = MOST_ACROSS if panel.place else 40 if len(self.sizes) == 1 else 20
        self.has_numbers = is_few and shape[2] * self.stretch <= room and shape[1] <= 50
        side = MAP_SIDE * (2 if len(self.sizes) == 1 else 1) / max(shape[1:])
        self.cell = (self.stretch, 1.0) if self.has_numbers else (side, 1.0 if len(self.sizes) == 1 else side)
        self.corner = (0.0, 0.0)

    @property
    def width(self) -> float:
        return self.count * (self.values.shape[2] * self.cell[0] + GAP) - GAP

    @property
    def height(self) -> float:
        return self.values.shape[1] * self.cell[1]

    @property
    def title(self) -> str:
        panel = self.panel
        if "bias" in panel.tensor:
            return f"{panel.title}[{self.lead[1]}]"
        return panel.title + (f"[{self.lead[0]},{self.lead[1]}]" if max(panel.values.shape[:2]) > 1 else "")

    def legend(self) -> list[str]:
        """What the patterns of its cells mean."""
        if not self.has_numbers:
            meanings: dict[str, object] = {
                "grey rows and columns in a box: skipped": self._skipped().any(),
                "matrices: blue below zero, orange above": self.panel.place,  # no room for a key of their own
            }
            return [words for words, is_there in meanings.items() if is_there]
        panel, lit = self.panel, self._terms().values()
        hatches = {self._hatch(np.array(at)) for at in np.ndindex(self.sizes)} if panel.notes else set()
        is_ghost = self.is_empty | self.is_outside
        has_ghosts = panel.filler and (is_ghost.any() or self.values.size > math.prod(self.sizes))
        look = "dashed" if not panel.place else "faint" if self.values[is_ghost].any() else "blank"
        meanings = {
            f"{look}: {panel.filler.partition(':')[0]}": has_ghosts,
            "hatched: in no term": "///" in hatches,
            "dotted: added by output_padding": "..." in hatches,
            "striped: in several terms": any(len(terms) > 1 for terms in lit),
            "grey: gives no term": bool(self._idle()),
            "grey: padding that is added to the framed cell": bool(self._folded()),
        }
        return [words for words, is_there in meanings.items() if is_there]

    def holds(self, at: Index) -> bool:
        return not self.is_empty[self._offset(at)]

    def _idle(self) -> set[Index]:
        """The offsets of the empty cells that the sum passes over."""
        return {self._offset(at) for at in self.met if not self.holds(at)}

    def _folded(self) -> set[Index]:
        """The offsets of the padding that is added to the cell in hand."""
        cells = self.outlined if self.panel.folds and not self._terms() else []
        return {self._offset(copy) for at in cells for copy in copies(self.panel, at) if copy != at}

    def _skipped(self) -> np.ndarray:
        """The cells of the box around what is lit whose row or column has nothing lit, as in heat.js."""
        skipped = np.zeros(self.values.shape, bool)
        lit = np.concatenate([np.empty((0, len(self.sizes)), int), *(cells for cells, _ in self.lit)])
        offsets = np.pad(lit + self.before, ((0, 0), (3 - len(self.sizes), 0)))
        for depth in self.depths:
            rows, cols = (np.unique(line) for line in offsets[offsets[:, 0] == depth, 1:].T)
            if len(rows):
                skipped[depth, rows[0] : rows[-1] + 1, cols[0] : cols[-1] + 1] = True
                skipped[depth, *np.ix_(rows, cols)] = False
        return skipped

    def light(self, cells: np.ndarray, terms: np.ndarray) -> None:
        """A cell of the padding lights the cell that it copies too."""
        self.lit += [(found, terms) for found in (cells, np.transpose(sources_of(self.panel, cells)))]

    def _terms(self) -> dict[Index, list[int]]:
        """The terms of each lit cell, by its offset."""
        found: dict[Index, set[int]] = {}
        for cells, terms in self.lit:
            for at, term in zip(cells, terms, strict=True):
                found.setdefault(self._offset(at), set()).add(int(term))
        return {offset: sorted(terms) for offset, terms in found.items()}

    def _offset(self, at: Iterable[int]) -> Index:
        """Where a position is in `values`."""
        return (0, 0, *(int(position + before) for position, before in zip(at, self.before, strict=True)))[
            -3:
        ]

    @property
    def depths(self) -> range:
        """The planes of a volume that are drawn: if not all fit, those around what is lit."""
        marked = [cells[len(cells) // 2] for cells, _ in self.lit if len(cells)] + self.outlined
        first = self._offset(marked[-1])[0] - self.count // 2 if marked else 0
        first = max(0, min(first, len(self.values) - self.count))
        return range(first, first + self.count)

    def corner_of(self, offset: Index) -> tuple[float, float]:
        depth, row, col = offset
        x = (depth - self.depths[0]) * (self.values.shape[2] * self.cell[0] + GAP) + col * self.cell[0]
        return self.corner[0] + x, self.corner[1] + row * self.cell[1]

    def middle_of(self, at: Iterable[int]) -> float:
        return self.corner_of(self._offset(at))[0] + self.cell[0] / 2

    def draw(self, axes: Axes, x: float, y: float) -> None:
        """The cells, without the title."""
        self._axes, self.corner = axes, (x, y)
        (self._draw_numbers if self.has_numbers else self._draw_map)()
        for offset in map(self._offset, self.outlined):
            if offset[0] in self.depths:
                self._box(offset, fill=False, edgecolor=INK, linewidth=2.2, zorder=4)
        if len(self.sizes) == 3 and math.prod(self.sizes) > 1:
            letter = self.panel.letters[2] if len(self.panel.letters) > 2 else "plane"
            first = self.panel.origin[0] if self.panel.origin else -self.before[0]
            for depth in self.depths:
                middle = self.corner_of((depth, 0, 0))[0] + self.values.shape[2] * self.cell[0] / 2
                write(axes, middle, y + self.height + 0.3, f"{letter}={first + depth}", 7.5, color=SOFT)

    def _box(self, offset: Index, rows: int = 1, cols: int = 1, **style: Any) -> tuple[float, float]:
        corner = self.corner_of(offset)
        self._axes.add_artist(Rectangle(corner, cols * self.cell[0], rows * self.cell[1], **style))
        return corner

    def _draw_numbers(self) -> None:
        panel, (width, _), depths = self.panel, self.cell, self.depths
        shades, key = heat_image(self.values, 7)
        is_blank = not panel.side and not self.values[self.is_empty].any()  # so a matrix's pattern shows
        lit = {offset: [UNPAIRED] for offset in self._idle() | self._folded()} | self._terms()
        for place, value in np.ndenumerate(self.values[depths[0] : depths[-1] + 1]):
            offset = (place[0] + depths[0], *place[1:])
            at = np.subtract(offset[3 - len(self.sizes) :], self.before)
            is_padding, terms = not ((at >= 0) & (at < self.sizes)).all(), lit.get(offset, [])
            is_ghost = self.is_empty[offset] or self.is_outside[offset] or is_padding
            hatch = None if is_ghost else self._hatch(at)
            face = shades[offset] * 0.6 + 0.4 if panel.shaded and not is_ghost else "white"
            x, y = self._box(
                offset,
                facecolor="none" if terms else face,
                edgecolor="#dddddd" if is_ghost and panel.place else LINE,
                linestyle=(0, (2, 2))
                if is_padding or (is_ghost and panel.filler and not panel.place)
                else "-",
                linewidth=0.8,
                hatch=hatch,
                zorder=1 if is_ghost else 2,
            )
            is_written = panel.ids is not None and not panel.frames and panel.tensor and not is_blank
            if not self.is_empty[offset] or is_written:
                style: dict[str, Any] = (
                    {"color": INK if terms else "#999999", "style": "italic"} if is_ghost else {}
                )
                if hatch and not terms and not panel.shaded:  # a dot or a stroke would pass for a sign
                    style["bbox"] = {"facecolor": "white", "edgecolor": "none", "pad": 1}
                write(
                    self._axes, x + width / 2, y + 0.56, cell_text(value), 11 if width == 1 else 8.5, **style
                )
            self._draw_terms(x, y, terms)
            if self.is_wrong[offset] and not is_ghost:
                self._box(offset, fill=False, edgecolor=ALARM, linewidth=1.6, zorder=3)
                write(self._axes, x + width - 0.17, y + 0.2, "✗", 8, color=ALARM)
        if panel.shaded:
            self._draw_key(key)

    def _hatch(self, at: np.ndarray) -> str | None:
        kinds = {
            note.kind
            for note in self.panel.notes
            if any(p in line for p, line in zip(at, note.lines, strict=True))
        }
        return "..." if "added" in kinds else "///" if kinds else None

    def _draw_terms(self, x: float, y: float, terms: list[int]) -> None:
        """Behind a cell a stripe for each of its terms, and along its edges their numbers, as in pairs.js."""
        width = self.cell[0] / max(len(terms[:MOST_STRIPES]), 1)
        for at, term in enumerate(terms[:MOST_STRIPES]):
            stripe = Rectangle((x + at * width, y), width, 1, facecolor=pair_colour(term), zorder=0.5)
            self._axes.add_artist(stripe)
        numbers = [str(term + 1) for term in terms if 0 <= term < MOST_NUMBERED]
        if numbers and len(terms) > min(len(numbers), 4):
            numbers[3:] = ["…"]
        for level, line in ((0.18, numbers[:2]), (0.88, numbers[2:])):
            if line:
                write(self._axes, x + 0.07, y + level, ",".join(line), 5.5, ha="left", color=SOFT)

    def _draw_map(self) -> None:
        depths, (_, rows, cols) = self.depths, self.values.shape
        kept = (
            slice(depths[0], depths[-1] + 1),
            *(slice(None, None, 1 + n // MAP_PIXELS) for n in (rows, cols)),
        )
        images, key = heat_image(
            np.where(self.is_empty[kept], 0, self.values[kept]), 7 if self.panel.shaded else 2
        )
        skipped = self._skipped()[kept]
        images[skipped] = 0.4 * images[skipped] + 0.6 * np.array(to_rgba("#888888"))
        images[self.is_wrong[kept]] = to_rgba(INK)
        lit = np.concatenate([np.empty((0, len(self.sizes)), int), *(cells for cells, _ in self.lit)])
        for depth, image in zip(depths, images, strict=True):
            x, y = self._box((depth, 0, 0), rows, cols, fill=False, edgecolor=LINE)
            self._axes.imshow(
                image, extent=(x, x + cols * self.cell[0], y + self.height, y), interpolation="nearest"
            )
            here = lit[lit[:, 0] + self.before[0] == depth] if len(self.sizes) == 3 else lit
            if len(here):
                first, last = self._offset(here.min(0)), self._offset(here.max(0))
                self._box(
                    first,
                    last[1] - first[1] + 1,
                    last[2] - first[2] + 1,
                    fill=False,
                    edgecolor=INK,
                    linewidth=1.2,
                )
        if self.panel.place is None:
            self._draw_key(key + ("\nblack differs from torch" if self.is_wrong.any() else ""))

    def _draw_key(self, key: str) -> None:
        below = self.corner[1] + self.height + (0.6 if len(self.sizes) == 3 else 0.15)
        write(self._axes, self.corner[0] + self.width / 2, below, key, 7.5, va="top", color=SOFT)


def legend_of(planes: list[Plane]) -> list[str]:
    """Each pattern once. One that has several meanings says where it has which."""
    found = {words: plane.panel.title for plane in planes for words in plane.legend()}
    looks = [words.partition(":")[0] for words in found]
    return [
        f"{words} (in {title})" if looks.count(look) > 1 else words
        for look, (words, title) in zip(looks, found.items(), strict=True)
    ]
