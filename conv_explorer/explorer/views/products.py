"""What the two views that write a result as a matrix product share."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..case import Case
from ..sheet import PLACES, Panel, Product, Step, planar
from ..terms import names_of, roles_of
from .fillers import masked, sum_of_terms
from .parts import plain_panel, rearranged


class Matrix(NamedTuple):
    """The cells of one side, arranged as a matrix."""

    title: str
    side: str
    ids: np.ndarray
    tiles: tuple[int, int]
    filler: str = ""
    outside: np.ndarray | None = None  # as in `Panel`

    @property
    def T(self) -> "Matrix":
        outside = None if self.outside is None else self.outside.T
        return self._replace(title=f"{self.title}ᵀ", ids=self.ids.T, tiles=self.tiles[::-1], outside=outside)

    def looks(self, place: str) -> dict[str, Any]:
        """What its panel takes over."""
        outside = None if self.outside is None else planar(self.outside, 2)
        return {"filler": self.filler, "tiles": self.tiles, "outside": outside, "place": place}


def product_step(case: Case, result: str, caption: str, *matrices: Matrix) -> Step:
    """The operands, and then a matrix for each of `PLACES`. The result's is the others' product."""
    names, roles = names_of(case.op, result), roles_of(case.op, result)
    placed = {matrix.side: (place, matrix) for place, matrix in zip(PLACES, matrices, strict=True)}
    first, second = operands = [
        rearranged(case, m.title, names[side], None, m.ids, **m.looks(place))
        for side, (place, m) in placed.items()
        if side != roles.side
    ]
    place, made = placed[roles.side]
    indices = f"{PLACES[str(first.place)]},{PLACES[str(second.place)]}->{PLACES[place]}"
    multiply = partial(np.einsum, indices, dtype=np.float64)
    values = sum_of_terms(multiply, masked(first)[0, 0], masked(second)[0, 0])
    total = Panel(made.title, planar(values, 2), None, result, planar(made.ids, 2), **made.looks(place))
    sources = [plain_panel(case, name, side) for name, side in roles.operands.items()]
    return Step(caption, [*sources, "→", first, second, total], Product(operands, total))
