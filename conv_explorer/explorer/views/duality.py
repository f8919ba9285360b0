"""The other operator, with input and grad_output exchanged, computes the same three results."""

import numpy as np

from ...geometry.tables import is_transposed
from ..case import Case
from ..sheet import Sheet, Step
from ..terms import PADDING, names_of, roles_of
from ..text import title
from .fillers import masked, sum_of_terms
from .parts import (
    collected,
    fold_words,
    ids_of,
    judged,
    outside,
    padded_ids,
    picked_ids,
    planes_words,
    rearranged,
    window_step,
)

DUAL_RESULTS = {"output": "grad_input", "grad_input": "output", "grad_weight": "grad_weight"}


def sheet(case: Case, result: str) -> Sheet:
    dual, ids, remark = _dual(case)
    counterpart, side = DUAL_RESULTS[result], roles_of(case.op, result).side
    names, dual_names = names_of(case.op, result), names_of(dual.op)
    operands = {
        dual_names[s]: masked(rearranged(case, "", name, s, ids[s])) for s, name in names.items() if s != side
    }

    def run_dual(*values: np.ndarray) -> np.ndarray:
        arrays = {name: array.astype(values[0].dtype) for name, array in dual.operands.items()}
        arrays.update(zip(operands, values, strict=True))
        return Case(dual.op, arrays, **case.options._asdict(), **dual.settings).kernel(counterpart)

    values = sum_of_terms(run_dual, *operands.values())
    ours = window_step(case, result, collected(case, result, values, ids[side]), title(case))
    theirs = window_step(dual, counterpart, values, title(dual))
    for panel in theirs.panels:  # so that each cell knows its twin
        assert panel.side is not None
        panel.tensor, panel.ids = names[panel.side], ids[panel.side]
        panel.filler = panel.filler or "added zero"
        if panel.side == "x" and panel.ids.shape != case.shape(panel.tensor):
            panel.outside, panel.filler = outside(case, panel.tensor), f"{case.op}'s padding"
    steps = [_input_first(step) if result == "grad_weight" else step for step in (ours, theirs)]
    bias = ", plus the bias" if result == "output" and "bias" in case.operands else ""
    headline = (
        f"{case.op}'s {result} is {dual.op}'s {counterpart}{bias}, with input and grad_output exchanged."
    )
    fold = fold_words(case, result)
    headline += remark + planes_words(case, result)
    headline += (
        f"{fold} Lines join the tensors that hold the same numbers{', before that addition' if fold else ''}."
    )
    return judged(case, steps, ours.panels[-1])._replace(headline=headline)


def _input_first(step: Step) -> Step:
    """With the names in the same order in both rows, the lines between them cross."""
    first, _, second, *rest = step.items
    return step if step.panels[0].title == "input" else step._replace(items=[second, "☆", first, *rest])


def _dual(case: Case) -> tuple[Case, dict[str, np.ndarray], str]:
    """The other operator's case, which cell of ours each cell of its sides is, and what was adjusted."""
    names = names_of(case.op)
    ids, remark = {side: ids_of(case, name) for side, name in names.items()}, ""
    settings = {name: case.settings[name] for name in ("stride", "dilation", "groups")}
    op = f"conv{'' if is_transposed(case.op) else '_transpose'}{case.rank}d"
    settings["padding"], after = zip(*case.conv.padding, strict=True)
    if case.conv.padding_mode != "zeros" or settings["padding"] != after:
        ids["x"], settings["padding"] = padded_ids(case, names["x"]), (0,) * case.rank
        remark = f" {op} has no such padding, so below, the padding is made part of the tensor."
    # What is left of x after the last window: whole strides, and a remainder.
    axes = case.conv.geometry.axes
    spare = [
        size + 2 * padding - axis.dilation * (axis.kernel - 1) - 1 - (axis.y_size - 1) * axis.stride
        for size, padding, axis in zip(ids["x"].shape[2:], settings["padding"], axes, strict=True)
    ]
    if not is_transposed(case.op):
        settings["output_padding"] = tuple(spare)
    elif any(extra := [cells // axis.stride for cells, axis in zip(spare, axes, strict=True)]):
        lines = (
            np.pad(np.arange(axis.y_size), (0, more), constant_values=PADDING)
            for more, axis in zip(extra, axes, strict=True)
        )
        ids["y"] = picked_ids(ids["y"], list(lines))
        remark = " output_padding leaves room for more windows, which get zeros."
    swapped = {"input": "grad_output", "grad_output": "input", "weight": "weight"}
    operands = {swapped[name]: rearranged(case, "", name, s, ids[s]).values for s, name in names.items()}
    return Case(op, operands, **case.options._asdict(), **settings), ids, remark
