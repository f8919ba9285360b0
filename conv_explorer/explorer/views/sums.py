"""The main view: the operands, and the result that the kernel computed from them."""

import numpy as np

from ..case import Case
from ..sheet import Sheet, Step, Window, planar
from ..terms import roles_of
from .parts import plain_panel, window_step


def sheet(case: Case, result: str) -> Sheet:
    shown, expected = case.shown(result), case.autograd(result)
    values = expected if isinstance(shown, str) else shown
    step = _bias_step(case, values) if result == "grad_bias" else window_step(case, result, values)
    final = step.panels[-1]
    if isinstance(shown, str):
        final.title = f"{result} by autograd"
        return Sheet([step], final, planar(expected), None, case.kernel_name, shown)
    comparison = case.compare(result, shown)
    final.marks = planar(comparison.marks)
    return Sheet([step], final, planar(expected), comparison, case.kernel_name)


def _bias_step(case: Case, values: np.ndarray) -> Step:
    roles = roles_of(case.op, "grad_bias")
    operand = plain_panel(case, "grad_output", roles.side)
    total = plain_panel(case, "grad_bias", roles.side, values)
    rows, cols = (np.arange(size)[:, None] * [1, 0] for size in case.shape("output")[2:])
    caption = (
        "The bias is added to every cell of its channel, so its gradient is a plain sum, with no kernel."
    )
    return Step(caption, ["Σ", operand, "=", total], Window(roles, [operand], total, rows, cols))
