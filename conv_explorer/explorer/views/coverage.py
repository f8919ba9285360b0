"""How many terms each cell of a result receives."""

import math

import numpy as np

from ..case import Case
from ..sheet import Sheet
from ..terms import Planes, roles_of, term_counts
from .parts import window_step


def sheet(case: Case, result: str) -> Sheet:
    """Counts come from the meetings along each axis. Autograd counts too, when all operands are ones."""
    roles, shape, counting = roles_of(case.op, result), case.shape(result), case.counting()
    per_axis = (term_counts(case.conv, result, axis) for axis in (0, 1))
    plane = np.outer(*per_axis) * len(Planes().blocks(case.conv, roles))
    counts = np.broadcast_to(plane.astype(np.float64), shape)
    caption = "With every operand set to 1, each cell counts its own terms. " + _finding(case, result, plane)
    step = window_step(counting, result, counts, caption)
    final, comparison = step.panels[-1], counting.compare(result, counts)
    final.title, final.shaded, final.marks = f"terms per cell of {result}", True, comparison.marks
    return Sheet([step], final, counting.autograd(result), comparison, "the count")


def _finding(case: Case, result: str, plane: np.ndarray) -> str:
    least, most, dead = plane.min(), plane.max(), np.count_nonzero(plane == 0)
    if least == most:
        return f"Every cell gets the same number: {most:,}."
    text = f"Cells get from {least:,} to {most:,} terms."
    axes = case.conv.geometry.rows, case.conv.geometry.cols
    # Far from the edges, a position is reached by the taps that fall on its remainder modulo the stride.
    is_uneven = any(axis.kernel % axis.stride or math.gcd(axis.dilation, axis.stride) > 1 for axis in axes)
    if roles_of(case.op, result).side == "x" and is_uneven:
        text += " The taps don't fall evenly between the steps of the stride, which leaves a checkerboard."
    else:
        text += " Only the edges of the tensor make the difference."
    return text + (f" {dead:,} cells of each plane get none." if dead else "")
