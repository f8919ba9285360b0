"""The object that `explain` returns."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..geometry import choice
from ..geometry.tables import RESULTS
from ..interrupts import load
from ..limits import require_at_most
from . import text
from .exhibit import Exhibit
from .exporting import save
from .selection import Selection
from .terms import Index, Term

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LONGEST_LIST = 2**22  # of terms, each of which takes about 600 bytes


class Story:
    """One convolution and its results: "output", "grad_input", "grad_weight" and "grad_bias"."""

    def __init__(self, exhibit: Exhibit, like: Any = None) -> None:
        """Values come back as the kind of thing that `like` is: a tensor, or else an array."""
        self._exhibit, self._case = exhibit, exhibit.case
        self._like = like.new_empty(0) if hasattr(like, "new_empty") else None

    def value(self, name: str) -> Any:
        """A whole result, by our kernel or a layer's rule, or an operand: a tensor if the operands were."""
        case = self._case
        is_operand = choice("name", name, (*RESULTS, *case.operands)) in case.operands
        array = np.array((case.operands[name] if is_operand else case.value(name))[self._batch(name)])
        return array if self._like is None else self._like.new_tensor(array)

    def terms(self, result: str, cell: Any) -> list[Term]:
        """The terms whose products add up to a cell, in the order of the reference kernel's loops.

        Each has `factors`, which are `(name, index, value)`, and `product`. Zero padding gives no term.
        """
        terms = self._case.sum(result, self._case.cell(result, cell))
        require_at_most(LONGEST_LIST, len(terms), "the list would have {} terms", "`figure` sums them up")
        if self._case.conv.batched:
            return list(terms)
        return [
            Term(tuple(f._replace(index=f.index[len(self._batch(f.name)) :]) for f in term.factors))
            for term in terms
        ]

    def formula(self, result: str) -> str:
        """The sum behind every cell of a result, with the settings written in."""
        return "\n".join(filter(None, text.formula(self._case, choice("result", result, RESULTS))))

    def figure(self, result: str = "grad_weight", cell: Any = None, *, view: str = "terms") -> "Figure":
        """A picture of how a cell is formed; by default, of one in the middle."""
        selection = Selection.opening(self._case, view, result, cell)
        return load("explorer.figures.drawing").Drawing(self._case, selection, self._exhibit.notes).figure()

    def save(
        self,
        path: str | os.PathLike[str],
        result: str = "grad_weight",
        cell: Any = None,
        *,
        view: str = "terms",
        vary: Mapping[str, Iterable[Any]] | None = None,
    ) -> Path:
        """Write a picture (.png, .svg, .pdf), an animation (.gif) or an interactive page (.html).

        A GIF steps through the terms of `cell`, or without one through the cells of a plane; in the stamp
        view, through the stamps. With `vary`, such as `{"stride": [1, 2]}`, a page holds a case for each
        value. If anything fails, a file that was at `path` stays as it was.
        """
        return save(path, self._exhibit, Selection.opening(self._case, view, result, cell), vary)

    def _batch(self, name: str) -> Index:
        """The index that takes away the batch axis, where the user's tensor has none."""
        return (0,) if not self._case.conv.batched and name.endswith(("input", "output")) else ()

    def __repr__(self) -> str:
        formulas = (self.formula(result).replace("\n", "\n    ") for result in RESULTS)
        shapes = ", ".join(f"{name} {array.shape}" for name, array in self._case.operands.items())
        return "\n  ".join([f"{text.title(self._case)}; {shapes}", *formulas])

    def _repr_png_(self) -> bytes:
        return self.figure()._repr_png_()  # type: ignore[attr-defined]
