"""A candidate on one call whose operands are given, as the explorer needs it. It is called as in a check."""

import random
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..geometry import compact, resolve
from ..geometry.tables import RESULTS
from .calling import SIGNATURES, Candidate
from .candidate import adapt, latest, unknown_parameters
from .cases import SETTINGS, Operands, SeededCase
from .isolation import undisturbed
from .options import space_of
from .outcomes import Absent, Outcome
from .recordings import RecordedCandidate
from .sketches import sketch_of
from .trials import Subject, works_in_float32


def candidate_results(
    candidate: Any,
    op: str,
    input: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None,
    grad_output: np.ndarray,
    settings: Mapping[str, Any],
) -> tuple[dict[str, np.ndarray | str], str]:
    """Each result for these operands as an array, or the reason why not; and its precision.

    `op` is one of `SIGNATURES`. There is no "grad_bias" without a bias.

    >>> import torch
    >>> ones = np.ones((1, 1, 2, 2))
    >>> results, _ = candidate_results(torch.conv2d, "conv2d", ones, ones, None, ones[..., :1, :1], {})
    >>> results["output"]
    array([[[[4.]]]])
    """
    adapted = latest.get((id(candidate), op)) or adapt(candidate, op)
    chosen = {name: settings[name] for name in SETTINGS if name in settings}
    conv = resolve(SIGNATURES[op][0], input.shape, weight.shape, **chosen)
    case = SeededCase(conv.op, conv.input_shape, weight.shape, bias=bias is not None, **chosen)
    operands = {"input": input, "weight": weight, "grad_output": grad_output, "bias": bias}
    given = {name: np.reshape(operands[name], shape) for name, shape in case.shapes.items()}  # type: ignore[arg-type]
    with undisturbed(0, adapted.device):
        outcome, precision = _outcome(adapted, case, given)

    def describe(name: str) -> np.ndarray | str:
        value = outcome.results.get(name)
        is_stopped = value is None and "output" in outcome.results and isinstance(describe("output"), str)
        if name not in adapted.results or (value is None and not is_stopped):
            return f"{adapted.name} does not compute {name}"
        if value is None:
            return f"the output must be right in shape first: {describe('output')}"
        if outcome.miscount and name != "output":
            return "backward returned {} values, but forward took {} arguments".format(*outcome.miscount)
        if outcome.positions and name != "output":
            return "backward returns the gradients in another order than forward takes its arguments"
        if isinstance(value, Absent):
            return value.reason
        if value.shape != case.shape_of(name):
            return f"{name} has shape {value.shape}, but must have shape {case.shape_of(name)}"
        return value if conv.batched or name in RESULTS[2:] else value[0]

    return {name: describe(name) for name in (RESULTS if case.bias else RESULTS[:3])}, precision


def _outcome(candidate: Candidate, case: SeededCase, operands: Operands) -> tuple[Outcome, str]:
    """With the precision that it is held to."""
    precision = candidate.precision or candidate.convention.dtype
    if isinstance(candidate, RecordedCandidate) and (outcome := candidate.replay(case, operands)):
        return outcome, precision
    if candidate.built_in.get("bias") and not case.bias:  # it can't do without one
        case = replace(case, bias=True)
        operands = operands | {"bias": np.zeros(case.shapes["bias"])}
    if refusal := _refusal(candidate, case):
        return Outcome(dict.fromkeys(RESULTS, Absent(refusal, "unsupported"))), precision
    if not candidate.precision and precision == "float64":
        subject = Subject(candidate, precision)
        precision = "float32" if works_in_float32(subject, [subject.trial(case)]) else precision
    return candidate.run(case, operands), precision


def _refusal(candidate: Candidate, case: SeededCase) -> str | None:
    """Why the candidate can't be asked for this case."""
    if candidate.op != case.op:
        return f"{candidate.name} computes {candidate.op}, not {case.op}"
    if unknown := unknown_parameters(candidate):
        return f"{candidate.name} has a parameter {unknown[0]!r}; give it a value with functools.partial"
    space = space_of(candidate, {})
    values = {name: getattr(case, name) for name in (*SETTINGS, "weight_size", "bias")} | case.sizes
    values |= {
        "plane": case.input_size[2:],
        "padding": (0,) * case.rank if case.padding == "valid" else case.padding,
    }
    is_free = {"padding_mode": "padding_mode" in candidate.takes, "bias": "output" not in candidate.results}
    for name, (fixed,) in space.choices.items():
        if values[name] != fixed and getattr(case, name, None) != fixed and not is_free.get(name):
            return f"{candidate.name} can't be given {name}: it has {name}={compact(fixed)!r}"
    for name in sorted(space.square):
        if isinstance(compact(values[name]), tuple):
            return f"{candidate.name} takes only a {name} that is the same along all axes"
    if space.same and (space.always_same or values["padding"] != (0,) * case.rank):
        sized = replace(space, choices={**space.choices, "input_size": [case.input_size]})
        own = next(sized.cases([sketch_of(case)], random.Random(0)), None)
        if own is None or own.conv.padding != case.conv.padding:
            here = f"; here that is padding={compact(own.padding)!r}" if own else ""
            return f'{candidate.name} pads only by "same", {space.same}{here}'
    return None
