"""The matrices of Winograd's minimal filtering along one axis.

The sum over a tile, `sum(x[o + k] * w[k] * y[o])`, is the product of the polynomials `w` and `y`, paired
with `x`. That product is fixed by its values at `tile + taps - 1` points, so the sum is also

    sum over points of (X @ x) * (W @ w) * (Y @ y)

Each primitive leaves out one side: it takes the other two to the points, multiplies, and comes back by
the transposed matrix of the side that it left out.
"""

from functools import cache
from math import copysign, prod, sqrt
from typing import NamedTuple

import numpy as np

from .native.transforms import Matrix

# The finite points; the last point is infinity. The textbook 0, ±1, ±2 miss float32's tolerance.
POINTS = {
    4: (0.0, 1.0, -1.0),
    5: (1.5, -1.5, 0.375, -0.375),
    6: (0.0, sqrt(2), -sqrt(2), sqrt(0.5), -sqrt(0.5)),
}
LARGEST_TILE = 4  # with 5, data of a large mean misses the tolerance too


class Matrices(NamedTuple):
    x: Matrix
    w: Matrix
    y: Matrix


@cache
def matrices(tile: int, taps: int, short: bool = False) -> Matrices:
    """A `short` kernel lacks its last tap. It is 0 at infinity, so that point is left out."""
    if taps == 1:
        return Matrices(((1.0,),), ((1.0,),), ((1.0,),))
    points = POINTS[tile + taps - 1]
    x: list[list[float]] = []
    w: list[list[float]] = []
    y: list[list[float]] = []
    for point in points:
        others = [other for other in points if other != point]
        x.append([*np.poly(others)[::-1], 0.0])
        w.append([point**k / prod(point - other for other in others) for k in range(taps)])
        y.append([point**o for o in range(tile)])
    if short:
        x, w = [row[:-1] for row in x], [row[:-1] for row in w]
    else:
        x.append(list(np.poly(points)[::-1]))
        w.append([0.0] * (taps - 1) + [1.0])
        y.append([0.0] * (tile - 1) + [1.0])
    return Matrices(_tidy(x), _tidy(w), _tidy(y))


def transposed(matrix: Matrix) -> Matrix:
    return tuple(zip(*matrix, strict=True))


def _tidy(rows: list[list[float]]) -> Matrix:
    """Undo rounding, so that zeros, ones and equal entries can be recognised."""
    known = [0.0, 1.0]

    def snapped(value: float) -> float:
        known.append(abs(value))
        return copysign(next(size for size in known if abs(size - abs(value)) < 1e-12), value) + 0.0

    return tuple(tuple(snapped(float(value)) for value in row) for row in rows)
