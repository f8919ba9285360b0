"""The convolution as one sparse matrix A from x to y. Its transpose leads back."""

import math

import numpy as np

from ...geometry import Axis
from ...geometry.tables import is_transposed
from ..case import Case
from ..sheet import FILLER, Sheet, require_drawable
from ..terms import axis_meetings, names_of, roles_of
from .parts import ending, fold_words, ids_of, outside, padded_ids, padding_reason
from .products import Matrix, product_step

CAPTIONS = {
    "y": "Flatten {x} into x. Each row of the matrix A holds the kernel, placed over one window. "
    "A row times x is the cell of A x beside it, and A x is {y}, flattened.",
    "x": "Flatten {y} into y. Each row of the matrix A holds the kernel, placed over one window. "
    "y times a column is the cell of yᵀ A above it, and yᵀ A is {x}, flattened.",
    "w": "Flatten {y} into y and {x} into x. The gradient of the convolution's matrix is y xᵀ: each cell "
    "is the y beside it times the x above it. A weight stands in many cells, and its gradient is their sum.",
}


def sheet(case: Case, result: str) -> Sheet:
    """Every result has the same picture: x along the top, y down the side, and A between them."""
    names, side = names_of(case.op, result), roles_of(case.op, result).side
    x_plane, y_plane = (case.conv.geometry.extent(s) for s in "xy")
    width = case.shape(names["x"])[1] * math.prod(x_plane)
    require_drawable("the matrix", math.prod(case.shape(names["y"])[1:]), width)
    is_padded = case.conv.padding_mode != "zeros"
    x, y = (padded_ids if is_padded else ids_of)(case, names["x"]), ids_of(case, names["y"])
    titles = {"x": "xᵀ", "y": "y", "w": "A"} | {side: {"x": "yᵀ A", "y": "A x", "w": "y xᵀ"}[side]}
    filler = "no weight: no cell of the kernel joins these two"
    left = Matrix(titles["y"], "y", y.reshape(len(y), -1).T, (y_plane[-1], 0))
    top = Matrix(titles["x"], "x", x.reshape(len(x), -1), (0, x_plane[-1]))
    if is_padded:
        top = top._replace(filler=padding_reason(case), outside=outside(case, names["x"]).reshape(len(x), -1))
    middle = Matrix(titles["w"], "w", _matrix(case, names["w"]), (y_plane[-1], x_plane[-1]), filler)
    unbroken = titles[side].replace(" ", "\N{NO-BREAK SPACE}")
    caption = CAPTIONS[side].format(**names).replace(titles[side], unbroken)
    if is_transposed(case.op):
        caption += (
            f" (The matrix and vectors are those of conv{case.rank}d, which this operator runs backwards.)"
        )
    if len(x) > 1:
        caption += f" Each sample is a column of {titles['y']} and a row of {titles['x']}"
        caption += ", and their products are added." if side == "w" else "."
    if is_padded and np.any(case.conv.padding):
        caption += (
            f" {unbroken} includes the padding." if side == "x" else " x includes the padding's copies."
        )
    caption += fold_words(case, result)
    return ending(case, result, [product_step(case, result, caption, left, top, middle)])


def _matrix(case: Case, name: str) -> np.ndarray:
    """The weight in each cell of A: a row for each cell of a sample of y, and a column for each of x."""
    ids, geometry = ids_of(case, name), case.conv.geometry
    i, k, o = (np.ix_(*lines) for lines in zip(*map(_inside, geometry.axes), strict=True))
    ms, cs = len(ids) // geometry.groups, ids.shape[1]
    matrix = np.full((len(ids), *geometry.extent("y"), geometry.groups * cs, *geometry.extent("x")), FILLER)
    for m, c in np.ndindex(ids.shape[:2]):
        matrix[m, *o, m // ms * cs + c, *i] = ids[m, c, *k]
    return matrix.reshape(math.prod(matrix.shape[: 1 + case.rank]), -1)


def _inside(axis: Axis) -> np.ndarray:
    """The meetings that are not in the zero padding."""
    table = axis_meetings(axis)
    return table[:, (table[0] >= 0) & (table[0] < axis.x_size)]
