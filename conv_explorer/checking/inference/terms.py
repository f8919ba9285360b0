"""Measuring which products a candidate adds to which cell, by calling it on operands that are mostly zero.

A result is linear in each of its two operands. So with a single 1 in one of them, and its own number in each
cell of the other, every cell of the result tells where its term came from.
"""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np

from ...candidates.cases import SeededCase
from ...geometry.tables import OPERATORS, PRIMITIVES

# From the two operands, by their sides, to the result. None: it gave no array with the right count of axes.
Routine: TypeAlias = Callable[[dict[str, np.ndarray]], np.ndarray | None]

_CLOSE = 1e-4  # float32 is within this on the few terms of a probe


class Terms(NamedTuple):
    """A row for each term, among those of the first sample and the first channels."""

    positions: dict[str, np.ndarray]  # for "x", "w" and "y": the term's position along each spatial axis
    factors: np.ndarray
    sound: np.ndarray  # the cells of the result's plane that these terms account for


def operands_of(case: SeededCase, result: str) -> dict[str, str]:
    """The name of the operand on each side that is read."""
    primitive, first, second = OPERATORS[case.op][result]
    return {PRIMITIVES[primitive].first: first, PRIMITIVES[primitive].second: second}


def filled_by(case: SeededCase, result: str) -> str:
    return PRIMITIVES[OPERATORS[case.op][result].primitive].result


def shapes_of(case: SeededCase, result: str) -> dict[str, tuple[int, ...]]:
    shapes = {side: case.shapes[name] for side, name in operands_of(case, result).items()}
    return shapes | {filled_by(case, result): case.shape_of(result)}


def measured_terms(routine: Routine, case: SeededCase, result: str) -> Terms | None:
    """None unless they reproduce most of what the routine gives for random operands."""
    shapes, (numbered, single) = shapes_of(case, result), operands_of(case, result)
    plane, kernel, rng = shapes[numbered][2:], shapes[single][2:], np.random.default_rng(case.seed)

    def run(first: np.ndarray, second: np.ndarray) -> np.ndarray | None:
        arrays = {side: np.zeros(shapes[side]) for side in (numbered, single)}
        arrays[numbered][0, 0], arrays[single][0, 0] = first, second
        got = routine(arrays)
        return got[0, 0] if got is not None and got.size else None

    first, second = rng.uniform(1, 2, plane), rng.uniform(1, 2, kernel)  # positive, to pass a ReLU
    if (got := run(first, second)) is None:
        return None
    numbers, rows, factors = np.arange(1.0, first.size + 1).reshape(plane), [], []
    rebuilt = np.zeros(got.shape)
    for at in np.ndindex(kernel):
        one = np.zeros(kernel)
        one[at] = 1
        counts, totals = run(np.ones(plane), one), run(numbers, one)
        if counts is None or totals is None or not counts.shape == totals.shape == got.shape:
            return None
        for cell in map(tuple, np.argwhere(np.isfinite(counts * totals) & (abs(counts) > _CLOSE))):
            if 1 <= (number := round(totals[cell] / counts[cell])) <= first.size:
                source = np.unravel_index(number - 1, plane)
                rebuilt[cell] += counts[cell] * first[source] * second[at]
                rows.append((source, at, cell))
                factors.append(counts[cell])
    sound = abs(got - rebuilt) <= _CLOSE * max(abs(rebuilt).max(), _CLOSE)
    kept = [i for i, row in enumerate(rows) if sound[row[2]]]
    if sound.mean() < 0.6 or not kept:
        return None
    sides = (numbered, single, filled_by(case, result))
    positions = dict(zip(sides, np.array(rows)[kept].swapaxes(0, 1), strict=True))
    return Terms(positions, np.array(factors)[kept], sound)


# A plane of x, of w and of y, each by its first two indices.
Wiring: TypeAlias = set[tuple[tuple[int, ...], ...]]


def measured_wiring(routine: Routine, case: SeededCase, result: str) -> Wiring | None:
    """Which planes of the operands meet in which plane of the result. None unless it is a sum of products."""
    shapes, sides = shapes_of(case, result), list(operands_of(case, result))
    rng, wiring = np.random.default_rng(case.seed), set()
    drawn = {side: rng.uniform(1, 2, shapes[side]) for side in sides}
    if (rest := routine(drawn)) is None or rest.shape[:2] != case.shape_of(result)[:2] or not rest.size:
        return None
    limit = _CLOSE * abs(rest).max()
    for planes in product(*(np.ndindex(shapes[side][:2]) for side in sides)):
        arrays, at = {side: np.zeros(shapes[side]) for side in sides}, dict(zip(sides, planes, strict=True))
        for side, plane in at.items():
            arrays[side][plane] = drawn[side][plane]
        if (got := routine(arrays)) is None or got.shape != rest.shape:
            return None
        rest = rest - got
        for target in np.argwhere(abs(got).reshape(*got.shape[:2], -1).max(2) > limit).tolist():
            wiring.add(tuple(at.get(side, tuple(target)) for side in "xwy"))
    return wiring if abs(rest).max() <= limit else None
