"""Sums that pass over a view's fillers. As zeros they would turn a NaN or an Inf beside them into NaN."""

import itertools
from collections.abc import Callable

import numpy as np

from ..sheet import FILLER, Panel

Route = Callable[[np.ndarray, np.ndarray], np.ndarray]


def masked(panel: Panel) -> np.ndarray:
    """Its values, with the fillers masked. The mask follows them through any rearranging."""
    return np.ma.array(panel.values, mask=False if panel.ids is None else panel.ids == FILLER)


def sum_of_terms(route: Route, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """What `route`, a sum of products, gives if masked cells are in no product.

    It runs on the finite cells. Then, on ones and zeros, it counts the products of each other kind.

    >>> row = np.ma.array([0.0, 2.0, 3.0], mask=[True, False, False])
    >>> [float(sum_of_terms(np.dot, row, np.array([np.nan, 1, last]))) for last in (1, -np.inf)]
    [5.0, -inf]
    """
    operands = np.ma.filled(first, 0), np.ma.filled(second, 0)
    if all(np.isfinite(operand).all() for operand in operands):
        return route(*operands)
    total = route(*(np.where(np.isfinite(operand), operand, 0) for operand in operands))
    for (a, where_a), (b, where_b) in itertools.product(_kinds(first), _kinds(second)):
        if not np.isfinite(a * b):
            with np.errstate(invalid="ignore"):
                total = np.where(route(where_a, where_b) > 0.5, total + a * b, total)
    return total


def _kinds(operand: np.ndarray) -> list[tuple[float, np.ndarray]]:
    """Which of -Inf, -1, 0, 1, Inf and NaN its cells are like, and where."""
    values, is_cell = np.ma.getdata(operand), ~np.ma.getmaskarray(operand)
    kinds = np.where(np.isfinite(values), np.sign(values), values)
    return [
        (float(kind), (np.isclose(kinds, kind, equal_nan=True) & is_cell).astype(np.float64))
        for kind in np.unique(kinds[is_cell])
    ]
