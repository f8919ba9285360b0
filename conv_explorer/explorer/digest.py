"""Thousands of terms in a form that can be read: subtotals, a map, the largest, and a curve."""

import math
from typing import NamedTuple

import numpy as np

from .terms import Sum, Term

# `digest` in the browser's `sums.js` gives the same where it has the operands.
LARGEST_TERMS, CURVE_POINTS, MAP_SIDE = 5, 200, 64


class Digest(NamedTuple):
    total: float
    subtotals: np.ndarray  # one per block
    contributions: (
        np.ndarray
    )  # over all blocks, a column for each meeting of the last axis; pooled to MAP_SIDE
    largest: dict[int, Term]  # by their place in the sum
    curve: np.ndarray  # the running sum at even steps


def digest(terms: Sum) -> Digest:
    products, running = terms.products, np.append(0, terms.running())
    with np.errstate(all="ignore"):
        table = products.reshape(len(products), math.prod(products.shape[1:-1]), products.shape[-1])
        subtotals, contributions = table.sum((1, 2)), table.sum(0)
        for axis, size in enumerate(contributions.shape):
            if size > MAP_SIDE:
                contributions = np.add.reduceat(contributions, range(0, size, -(-size // MAP_SIDE)), axis)
    sizes = np.nan_to_num(np.abs(products.ravel()), nan=np.inf, posinf=np.inf)
    count = min(LARGEST_TERMS, sizes.size)
    near_top = np.flatnonzero(sizes >= np.partition(sizes, -count)[-count]) if count else np.arange(0)
    places = near_top[np.argsort(-sizes[near_top], kind="stable")[:count]].tolist()
    largest = {place: terms.term(*map(int, np.unravel_index(place, products.shape))) for place in places}
    steps = np.arange(CURVE_POINTS + 1) * len(terms) // CURVE_POINTS
    return Digest(float(running[-1]), subtotals, contributions, largest, running[steps])
