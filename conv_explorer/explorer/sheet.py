"""A view of one result as data: steps, each a row of panels with the sum that joins them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..geometry import Axis
from .case import MISMATCH, UNDECIDED, Comparison
from .terms import Border, Roles

FILLER = -1  # in `Panel.ids`: a cell that is no cell of the tensor
# The most cells of an array that a view builds, and of one of its sides. A browser draws that at once.
LARGEST_PANEL, LONGEST_SIDE = 300_000, 8192
# What the rows and the columns of a matrix run over, by where it stands. Equal letters are drawn in line.
PLACES = {"left": "it", "top": "tj", "middle": "ij"}


class TooLarge(ValueError):
    """The view would have to build an array that is too large to draw."""


def require_drawable(what: str, *shape: int) -> None:
    if math.prod(shape) > LARGEST_PANEL or max(shape) > LONGEST_SIDE:
        raise TooLarge(f"{what} would have {' × '.join(f'{n:,}' for n in shape)} cells, too many to draw")


class Note(NamedTuple):
    """Something to know about all cells at some positions along the axes of a panel."""

    kind: str  # "dead" or "added"
    reason: str
    lines: list[np.ndarray]  # the positions, for each axis


@dataclass(eq=False)
class Panel:
    """Two leading axes, which choose the plane that is drawn. One of size 1 serves every plane."""

    title: str
    values: np.ndarray
    side: str | None  # whose plane is drawn; None for a matrix, which has only one
    tensor: str  # the operand or result that the cells belong to
    ids: np.ndarray | None = None  # each cell's flat index in the tensor; None if this is the tensor
    filler: str = ""  # what a FILLER or a padding cell is; a legend shows the part before a colon
    frames: list[Border] | None = None  # the padding to draw around the plane
    folds: bool = False  # its padding holds no copies: what lands there is added to a cell inside
    outside: np.ndarray | None = None  # of a rearranged panel: its cells that lie in a padding mode's padding
    origin: tuple[int, ...] = ()  # of a panel with its padding written out: the index of its first cell
    notes: list[Note] = field(default_factory=list)
    marks: np.ndarray | None = None  # as in `Comparison`
    tiles: tuple[int, int] = (0, 0)  # of a matrix: a line is drawn after so many rows, and columns
    shaded: bool = False  # colour shows the value, even where numbers fit
    letters: tuple[str, ...] = ()  # of the leading axes and, unless it is rearranged, of the others
    place: str | None = None  # of a matrix in its product: one of `PLACES`

    @property
    def has_outside(self) -> bool:
        return self.outside is not None and bool(self.outside.any())


class Window(NamedTuple):
    """`result` sums `operands` over windows, as `roles` says.

    `sides` says which side of `axes` each operand is, and then the result.
    """

    roles: Roles
    operands: list[Panel]
    result: Panel
    axes: Sequence[Axis]
    sides: str
    bias: Panel | None = None


class Product(NamedTuple):
    """`result` sums the products of `operands` over the index that their places share and its own lacks."""

    operands: list[Panel]
    result: Panel
    bias: Panel | None = None


class Step(NamedTuple):
    caption: str
    items: list[Panel | str]  # a string is a sign between panels
    link: Window | Product | None = None

    @property
    def panels(self) -> list[Panel]:
        return [item for item in self.items if isinstance(item, Panel)]


class Sheet(NamedTuple):
    steps: list[Step]
    result: Panel  # what this view's own route arrives at
    expected: np.ndarray  # by autograd
    comparison: Comparison | None  # None if a candidate gave nothing to compare
    source: str  # who computed `result`
    remark: str = ""  # why there is no comparison
    headline: str = ""
    unjudged: str = ""  # says so if there is a candidate, which this view does not run
    ruled: str = ""  # in place of a verdict, where a rule gives this result

    @property
    def panels(self) -> list[Panel]:
        return [panel for step in self.steps for panel in step.panels]

    @property
    def oracle(self) -> str:
        """Who computed `expected`."""
        return "torch" if self.result.tensor == "output" else "torch autograd"

    @property
    def verdict(self) -> str:
        if self.comparison is None:
            return f"nothing to compare: {self.remark}"
        if self.ruled and self.comparison.ok:
            return self.ruled
        marks = self.comparison.marks
        wrong, undecided = (int((marks == mark).sum()) for mark in (MISMATCH, UNDECIDED))
        if wrong:
            text = f"{self.source} differs from {self.oracle} in {wrong:,} of {marks.size:,} cells"
        else:
            cells = "its one cell" if marks.size == 1 else f"all {marks.size:,} cells"
            cells = f"{marks.size - undecided:,} of {marks.size:,} cells" if undecided else cells
            text = f"{self.source} equals {self.oracle} in {cells}"
        if undecided:
            text += f"; {undecided:,} undecided, where NaN or Inf meets zero padding"
        return f"{text}. {self.unjudged}" if self.unjudged else text

    @property
    def labels(self) -> tuple[str, str]:
        """Of the first and the last of the three numbers."""
        return (
            ("listed terms", "torch on ones")
            if self.result.shaded
            else ("sum of terms", "stock, by torch" if self.ruled else self.oracle)
        )


def planar(array: np.ndarray, rank: int) -> np.ndarray:
    """An array as a panel holds it: a bias has one cell per plane, and a matrix one plane."""
    if array.ndim == 1:
        return array.reshape(1, -1, *[1] * rank)
    return array[None, None] if array.ndim == 2 else array
