"""How many terms each cell of a result receives."""

import math
from functools import reduce

import numpy as np

from ..case import Case
from ..sheet import Sheet
from ..terms import Planes, roles_of, term_counts
from .parts import fold_words, planes_words, window_step


def sheet(case: Case, result: str) -> Sheet:
    """Counts come from the meetings along each axis. Autograd counts too, when all operands are ones."""
    roles, shape, counting = roles_of(case.op, result), case.shape(result), case.counting()
    per_axis = [term_counts(case.conv, result, axis) for axis in range(case.rank)]
    plane = reduce(np.multiply.outer, per_axis) * len(Planes().blocks(case.conv, roles))
    counts = np.broadcast_to(plane.astype(np.float64), shape)
    caption = f"With every operand set to 1, each cell counts its own terms.{fold_words(case, result)} "
    caption += _finding(case, result, per_axis, plane)
    if result == "output" and "bias" in case.operands:
        caption += " The bias is not counted."
    step = window_step(counting, result, counts, caption + planes_words(case, result))
    final, comparison = step.panels[-1], counting.compare(result, counts)
    final.title, final.shaded, final.marks = f"terms per cell of {result}", True, comparison.marks
    return Sheet([step], final, counting.autograd(result), comparison, "the count")


def _finding(case: Case, result: str, per_axis: list[np.ndarray], plane: np.ndarray) -> str:
    least, most, dead = plane.min(), plane.max(), np.count_nonzero(plane == 0)
    if least == most:
        return f"Every cell gets the same number: {most:,}."
    text = f"Cells get from {least:,} to {most:,} terms."
    # Far from the edges, a position is reached by the taps that fall on its remainder modulo the stride.
    scattered = [
        (axis, counts)
        for axis, counts in zip(case.conv.geometry.axes, per_axis, strict=True)
        if roles_of(case.op, result).side == "x"
    ]
    uneven = [
        counts
        for axis, counts in scattered
        if axis.y_size > 1 and (axis.kernel % axis.stride or math.gcd(axis.dilation, axis.stride) > 1)
    ]
    dilated = [counts for axis, counts in scattered if axis.dilation > 1]
    dips = [dip for dip in map(_dips, uneven) if len(dip)]
    if any(dip.min() == 0 for dip in dips):
        text += " The kernel's steps leave gaps between the cells that it reaches."
    elif dips:
        pattern = "a checkerboard" if len(dips) > 1 else "stripes" if case.rank > 1 else "a ripple"
        text += f" The windows overlap unevenly, which leaves {pattern}."
    elif any(len(set(counts[counts > 0])) > 1 for counts in uneven):
        text += " Those where windows overlap get more."
    elif any(len(_dips(counts)) for counts in dilated):
        text += " Dilation leaves gaps in each window, and near the edges its neighbours fill them unevenly."
    else:
        text += " Only the edges of the tensor make the difference."
    cells = "1 cell gets" if dead == 1 else f"{dead:,} cells get"
    return text + (f" In each channel, {cells} none." if dead else "")


def _dips(counts: np.ndarray) -> np.ndarray:
    """The counts that have a greater one on each side."""
    walls = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    return counts[counts < walls]
