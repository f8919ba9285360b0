"""What the two views that write a result as a matrix product share."""

from typing import NamedTuple

import numpy as np

from ..case import Case
from ..sheet import PLACES, Panel, Product, Step, planar
from ..terms import names_of, roles_of
from .parts import plain_panel, rearranged


class Matrix(NamedTuple):
    """The cells of one side, arranged as a matrix."""

    title: str
    side: str
    ids: np.ndarray
    tiles: tuple[int, int]
    filler: str = ""

    @property
    def T(self) -> "Matrix":
        return self._replace(title=f"{self.title}ᵀ", ids=self.ids.T, tiles=self.tiles[::-1])


def product_step(case: Case, result: str, caption: str, *matrices: Matrix) -> Step:
    """The operands, and then a matrix for each of `PLACES`. The result's is the others' product."""
    names, roles = names_of(case.op, result), roles_of(case.op, result)
    placed = {matrix.side: (place, matrix) for place, matrix in zip(PLACES, matrices, strict=True)}
    first, second = operands = [
        rearranged(case, m.title, names[side], None, m.ids, filler=m.filler, tiles=m.tiles, place=place)
        for side, (place, m) in placed.items()
        if side != roles.side
    ]
    place, made = placed[roles.side]
    indices = f"{PLACES[str(first.place)]},{PLACES[str(second.place)]}->{PLACES[place]}"
    values = np.einsum(indices, first.values[0, 0], second.values[0, 0], dtype=np.float64)
    total = Panel(
        made.title,
        planar(values, 2),
        None,
        result,
        planar(made.ids, 2),
        made.filler,
        tiles=made.tiles,
        place=place,
    )
    sources = [plain_panel(case, name, side) for name, side in roles.operands.items()]
    return Step(caption, [*sources, "→", first, second, total], Product(operands, total))
