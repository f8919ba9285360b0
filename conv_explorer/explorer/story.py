"""The object that `explain` returns."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..geometry import choice
from ..geometry.tables import RESULTS
from ..interrupts import load
from ..limits import require_at_most
from ..output.files import replacing
from . import text
from .bounds import require_viewable
from .case import Case
from .terms import Index, Planes, Term

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = (".png", ".svg", ".pdf", ".gif", ".html")
LONGEST_LIST = 2**22  # of terms, each of which takes about 600 bytes


class Story:
    """One convolution and its results: "output", "grad_input", "grad_weight" and "grad_bias"."""

    def __init__(self, case: Case, like: Any = None) -> None:
        """Values come back as the kind of thing that `like` is: a tensor, or else an array."""
        self._case = case
        self._like = like.new_empty(0) if hasattr(like, "new_empty") else None

    def value(self, name: str) -> Any:
        """A whole result by our kernel, or an operand: a tensor if the operands were, else an array."""
        case = self._case
        is_operand = choice("name", name, (*RESULTS, *case.operands)) in case.operands
        array = np.array((case.operands[name] if is_operand else case.kernel(name))[self._batch(name)])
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
        """A picture of how a cell is formed; by default, the middle one of the first plane."""
        return load("explorer.figures.sheets").figure_of(
            self._case, view, result, self._cell(result, cell), Planes()
        )

    def save(
        self,
        path: str | os.PathLike[str],
        result: str = "grad_weight",
        cell: Any = None,
        *,
        view: str = "terms",
    ) -> Path:
        """Write a picture (.png, .svg, .pdf), an animation (.gif) or an interactive page (.html).

        A GIF steps through the terms of `cell`, or without one through the cells of the first plane.
        If anything fails, a file that was at `path` stays as it was.
        """
        suffix, case = Path(path).suffix.lower(), self._case
        if suffix not in FORMATS:
            raise ValueError(f"cannot save {path}: its name must end in one of {', '.join(FORMATS)}")
        pinned = None if cell is None else case.cell(result, cell)
        with replacing(path) as file:
            if suffix == ".html":
                file.write(load("explorer.widget.page").page_of(case, view, result, pinned).encode())
            elif suffix == ".gif":
                load("explorer.figures.animation").write_gif(file, case, view, result, pinned)
            else:
                self.figure(result, pinned, view=view).savefig(file, format=suffix[1:], dpi=150)
        return Path(path).expanduser()

    def _cell(self, result: str, cell: Any) -> Index:
        """The cell that a picture is about."""
        require_viewable(self._case.conv)
        if cell is None:
            return self._case.cell_near(choice("result", result, RESULTS), Planes())
        return self._case.cell(result, cell)

    def _batch(self, name: str) -> Index:
        """The index that takes away the batch axis, where the user's tensor has none."""
        return (0,) if not self._case.conv.batched and name.endswith(("input", "output")) else ()

    def __repr__(self) -> str:
        formulas = (self.formula(result).replace("\n", "\n    ") for result in RESULTS)
        shapes = ", ".join(f"{name} {array.shape}" for name, array in self._case.operands.items())
        return "\n  ".join([f"{text.title(self._case)}; {shapes}", *formulas])

    def _repr_png_(self) -> bytes:
        return self.figure()._repr_png_()  # type: ignore[attr-defined]
