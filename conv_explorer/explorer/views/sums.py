"""The main view: the operands, and the result that the kernel computed from them."""

import numpy as np

from ...geometry import UNIT
from ..case import Case
from ..sheet import Sheet, Step, Window, planar
from ..terms import names_of, roles_of
from ..text import by_axis, letters_of
from .parts import fold_words, plain_panel, planes_words, window_step

_AT_EACH_STOP = "At each stop, multiply the cells that meet and add: that is one cell of"
CAPTIONS = {
    "gather": f"Slide weight{{apart}} over {{x}}{{steps}}. {_AT_EACH_STOP} {{y}}.",
    "scatter": "Each cell of {y} adds a scaled copy of weight to a window of {x}. "
    "A cell there is the sum of what lands on it.",
    "correlate": f"Slide {{y}}{{apart}} over {{x}}{{steps}}. {_AT_EACH_STOP} {{w}}.",
}


def sheet(case: Case, result: str) -> Sheet:
    shown, expected = case.shown(result), case.autograd(result)
    values = expected if isinstance(shown, str) else case.ruled.get(result, shown)
    if result == "grad_bias":
        step = _bias_step(case, values)
    else:
        step = window_step(case, result, values, _caption(case, result))
    final = step.panels[-1]
    if isinstance(shown, str):
        final.title = f"{result} by torch"
        return Sheet([step], final, planar(expected, case.rank), None, case.kernel_name, shown)
    comparison = case.compare(result, shown)
    if result in case.ruled:
        final.title, ruled = f"{result}, by the rule", _beside_stock(values, expected)
        return Sheet([step], final, planar(expected, case.rank), comparison, "training gets", ruled=ruled)
    final.marks = planar(comparison.marks, case.rank)
    return Sheet([step], final, planar(expected, case.rank), comparison, case.kernel_name)


def _caption(case: Case, result: str) -> str:
    primitive = roles_of(case.op, result).primitive
    spacing, step = (case.settings[name] for name in ("dilation", "stride"))
    if primitive == "correlate":
        spacing, step = step, spacing
    spread = " and ".join(f"its {noun}s {count} apart" for count, noun in by_axis(spacing) if count > 1)
    moves = " or ".join(f"{count} {noun}{'s' * (count > 1)}" for count, noun in by_axis(step))
    apart, steps = f", {spread}," * bool(spread), f", {moves} at a time" * (max(step) > 1)
    caption = CAPTIONS[primitive].format(apart=apart, steps=steps, **names_of(case.op, result))
    return caption + fold_words(case, result) + planes_words(case, result)


def _beside_stock(ruled: np.ndarray, stock: np.ndarray) -> str:
    ruled = ruled.astype(np.float64)
    ours, theirs = np.linalg.norm(ruled), np.linalg.norm(stock)
    words = f"Training gets the rule's result, of norm {ours:.4g}. The stock result has norm {theirs:.4g}"
    if not 0 < ours * theirs < np.inf:
        return words
    angle = np.degrees(np.arccos(np.clip(np.vdot(ruled, stock) / (ours * theirs), -1, 1)))
    return f"{words}, and the angle between them is {angle:.1f}°"


def _bias_step(case: Case, values: np.ndarray) -> Step:
    roles = roles_of(case.op, "grad_bias")
    operand = plain_panel(case, "grad_output", roles.side)
    total = plain_panel(case, "grad_bias", roles.side, values)
    operand.letters = letters_of(case, roles.side, by_group=False)  # groups play no part here
    total.letters = operand.letters[:2]
    axes = [UNIT._replace(x_size=size, y_size=size) for size in case.shape("output")[2:]]  # as one tap
    caption = (
        "A bias is added to every cell of its channel, "
        "so its gradient is the sum of that channel of grad_output." + planes_words(case, "grad_bias")
    )
    return Step(caption, ["Σ", operand, "=", total], Window(roles, [operand], total, axes, "yw"))
