"""Remarks on how a candidate was called, and hints where a failure may lie in the call to `check`."""

from collections.abc import Sequence

import numpy as np

from ...candidates.candidate import PAIRS
from ...candidates.trials import TOLERANCES, Subject, Trial
from ..mistakes.models import listed


def remarks(subject: Subject, trials: Sequence[Trial], dtype: str | None) -> list[str]:
    """`dtype` is the one that the user asked for, if any."""
    candidate, notes = subject.candidate, []
    if dtype is None and subject.precision != "float64":
        how = "takes only" if candidate.dtype == subject.precision else "takes float64 but computes in"
        notes.append(
            f"It {how} {subject.precision}, so errors up to {TOLERANCES[subject.precision]:g} of a result's "
            "scale pass, and gradcheck, which needs float64, is left out."
        )
    if candidate.ints:
        names = listed([name for name in PAIRS if name in candidate.ints])
        notes.append(f"It takes {names} only as one int, so different values per axis are untested.")
    if not any(trial.wrong for trial in trials):
        return notes
    for parameter, setting in candidate.binding.misplaced:
        notes.append(f"Its parameter {parameter!r} stands where torch has {setting}, and gets that.")
    return notes + rounding_hint(trials) + _call_hints(subject, trials)


def rounding_hint(trials: Sequence[Trial]) -> list[str]:
    failures = [(trial, result) for trial in trials for result in trial.wrong]
    if failures and all(trial.verdicts[result] == "values" for trial, result in failures):
        worst = max(np.nan_to_num(np.abs(t.errors(r)), nan=np.inf).max() / t.scale(r) for t, r in failures)
        for dtype, tolerance in TOLERANCES.items():
            if worst <= tolerance:
                return [
                    f"No error exceeds what rounding to {dtype} leaves. "
                    f"If it computes in that, say dtype={dtype!r}."
                ]
    return []


def _call_hints(subject: Subject, trials: Sequence[Trial]) -> list[str]:
    candidate = subject.candidate
    first = candidate.results[0]
    hints = []
    if all(first in trial.wrong for trial in trials) and candidate.kind == "function":
        if not any(trial.verdicts[first] in ("values", "shape") for trial in trials):
            other = "numpy" if candidate.arrays == "torch" else "torch"
            hints.append(
                f"It gave no result at all. Is op the signature that it has, "
                f"and does it want arrays={other!r}?"
            )
    elif first == "output" and sum(first in trial.wrong for trial in trials) > 0.75 * len(trials):
        hints.append(
            f"It was held to {candidate.op}. If it is the other operator, or has settings built in, say so."
        )
    if candidate.op == "conv_transpose2d":
        refused = [trial.case for trial in trials if trial.verdicts.get("grad_weight") == "raised"]
        if refused and all(any(np.array(case.output_padding) >= case.stride) for case in refused):
            hints.append(
                "torch.nn.grad.conv2d_weight, with input and grad_output exchanged, refuses an "
                "output_padding that reaches the stride. "
                "conv_explorer.grad.conv_transpose2d_weight takes it."
            )
    return hints
