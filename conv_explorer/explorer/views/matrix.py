"""The convolution as one sparse matrix A from x to y. Its transpose leads back."""

import math

import numpy as np

from ...geometry import Axis
from ..case import Case
from ..sheet import FILLER, Sheet, require_drawable
from ..terms import axis_meetings, names_of, roles_of
from .parts import ending, ids_of, padded_ids, rearranged
from .products import product_step

CAPTIONS = {
    "y": "Flatten {x} into a column x. Each row of A is the kernel laid over one window, with zeros "
    "elsewhere, so A x is {y}, flattened.",
    "x": "Flatten {y} into a column y. A is the matrix of conv2d, with one row for each window. Its "
    "transpose gives {x}: conv2d's grad_input and conv_transpose2d's output are this same product.",
    "w": "Flatten {y} into y and {x} into x. The gradient of the matrix A is y xᵀ. A weight stands in many "
    "cells of A, so its gradient is the sum over those cells; the pale cells hold no weight.",
}


def sheet(case: Case, result: str) -> Sheet:
    names, side = names_of(case.op, result), roles_of(case.op, result).side
    (rows, cols), _ = case.conv.geometry
    width = case.shape(names["x"])[1] * rows.x_size * cols.x_size
    require_drawable("the matrix", math.prod(case.shape(names["y"])[1:]), width)
    is_padded = case.conv.padding_mode != "zeros"
    x, y = (padded_ids if is_padded else ids_of)(case, names["x"]), ids_of(case, names["y"])
    ids = {"x": x.reshape(len(x), -1).T, "y": y.reshape(len(y), -1).T, "w": _matrix(case, names["w"])}
    tiles = {"x": (cols.x_size, 0), "y": (cols.y_size, 0), "w": (cols.y_size, cols.x_size)}
    filler = "no weight: no tap of the kernel joins these two cells"
    made = {
        s: rearranged(case, "A" if s == "w" else s, names[s], None, ids[s], filler=filler, tiles=tiles[s])
        for s in names
        if s != side
    }
    caption = CAPTIONS[side].format(**names)
    caption += " Each sample is a column." if len(x) > 1 else ""
    caption += " x includes the padding, whose cells are copies." if is_padded else ""
    return ending(case, result, [product_step(caption, made, result, ids[side], filler)])


def _matrix(case: Case, name: str) -> np.ndarray:
    """The weight in each cell of A. Rows are (m, oh, ow), and columns (c, ih, iw)."""
    ids, ((rows, cols), groups) = ids_of(case, name), case.conv.geometry
    (ih, kh, oh), (iw, kw, ow) = _inside(rows)[:, :, None], _inside(cols)
    ms, cs = len(ids) // groups, ids.shape[1]
    matrix = np.full((len(ids), rows.y_size, cols.y_size, groups * cs, rows.x_size, cols.x_size), FILLER)
    for m, c in np.ndindex(ids.shape[:2]):
        matrix[m, oh, ow, m // ms * cs + c, ih, iw] = ids[m, c, kh, kw]
    return matrix.reshape(math.prod(matrix.shape[:3]), -1)


def _inside(axis: Axis) -> np.ndarray:
    """The meetings that are not in the zero padding."""
    table = axis_meetings(axis)
    return table[:, (table[0] >= 0) & (table[0] < axis.x_size)]
