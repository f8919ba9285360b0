"""A candidate on one call whose operands are given, as the explorer needs it. It is called as in a check."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..geometry import compact, resolve
from ..geometry.settings import pair
from ..geometry.tables import RESULTS
from .calibration import calibrated, works_in_float32
from .candidate import PAIRS, SIGNATURES, Candidate, adapt
from .cases import DEFAULTS, Operands, SeededCase
from .isolation import undisturbed
from .outcomes import Absent, Outcome
from .trials import Subject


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
    adapted = adapt(candidate, op)
    case = _case_of(SIGNATURES[op][0], input.shape, weight.shape, bias is not None, settings)
    operands = {"input": input, "weight": weight, "grad_output": grad_output}
    operands |= {} if bias is None else {"bias": bias}
    names = RESULTS if case.bias else RESULTS[:3]
    if refusal := _refusal(adapted, case):
        return dict.fromkeys(names, refusal), "float64"
    with undisturbed(0, adapted.device):
        outcome, precision = _best_outcome(adapted, case, operands)

    def describe(name: str) -> np.ndarray | str:
        value = outcome.results.get(name)
        if name not in adapted.results or (value is None and not isinstance(describe("output"), str)):
            return f"{adapted.name} does not compute {name}"
        if value is None:
            return f"the output must be right in shape first: {describe('output')}"
        if outcome.miscount and name != "output":
            return "backward returned {} values, but forward took {} arguments".format(*outcome.miscount)
        if isinstance(value, Absent):
            return value.reason
        if value.shape != case.shape_of(name):
            return f"{name} has shape {value.shape}, but must have shape {case.shape_of(name)}"
        return value

    return {name: describe(name) for name in names}, precision


def _case_of(
    op: str, input_size: Any, weight_size: Any, bias: bool, settings: Mapping[str, Any]
) -> SeededCase:
    chosen = {name: settings[name] for name in DEFAULTS if name in settings}
    resolve(op, input_size, weight_size, **chosen)
    for name, value in chosen.items():
        chosen[name] = pair(name, value, 0) if name in PAIRS and not isinstance(value, str) else value
    return SeededCase(op, input_size, weight_size, bias=bias, **chosen)


def _refusal(candidate: Candidate, case: SeededCase) -> str | None:
    """Why the candidate can't be asked for this case."""
    if candidate.op != case.op:
        return f"{candidate.name} computes {candidate.op}, not {case.op}"
    free = candidate.binding.takes | (set() if "output" in candidate.results else {"bias"})
    for name, default in (DEFAULTS | {"bias": False}).items():
        fixed = candidate.built_in.get(name, default)
        if name not in free and getattr(case, name) != fixed and (name != "bias" or case.bias):
            return f"{candidate.name} can't be given {name}: it has {name}={compact(fixed)!r}"
    return None


def _best_outcome(candidate: Candidate, case: SeededCase, operands: Operands) -> tuple[Outcome, str]:
    """With the precision that it is held to. A function that can't take tensors may want arrays."""
    if candidate.precision:
        return candidate.run(case, operands), candidate.precision
    ways, tried = [candidate], []
    if candidate.kind == "function" and candidate.arrays == "torch":
        ways.append(replace(candidate, arrays="numpy", results=candidate.results[:1]))
    for way in ways:
        way = calibrated(way, [case], None)
        subject = Subject(way, way.dtype)
        rounds = way.dtype == "float64" and works_in_float32(subject, [subject.trial(case)])
        tried.append((way.run(case, operands), "float32" if rounds else way.dtype))
        if not any(isinstance(value, Absent) for value in tried[-1][0].results.values()):
            return tried[-1]
    return max(tried, key=lambda one: sum(isinstance(got, np.ndarray) for got in one[0].results.values()))
