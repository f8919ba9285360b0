"""Faults that no case shows by its numbers alone: they depend on how the candidate is called."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from ..candidates.cases import SeededCase
from ..candidates.layouts import LAYOUTS
from ..candidates.trials import Subject, Trial

# Runs a case, and returns its trial if it shows the fault.
Probe: TypeAlias = Callable[[SeededCase], Trial | None]


def varied(trials: Sequence[Trial]) -> list[SeededCase]:
    """A few cases that ran through and take different paths: padding, say, often makes a contiguous copy."""

    def plainness(trial: Trial) -> tuple[int, int]:
        """An axis of size 1 has no layout to get wrong."""
        case = trial.case
        return sum(size == 1 for shape in case.shapes.values() for size in shape) + (
            not case.bias
        ), case.terms

    chosen: dict[str, SeededCase] = {}
    for trial in sorted(trials, key=plainness):
        if set(trial.verdicts.values()) <= {"right", "values"}:
            case = trial.case
            paths = {"pointwise": case.weight_size[2:] == (1, 1), "grouped": case.groups > 1}
            paths |= {"padded": "padding" in case.settings, "plain": True}
            chosen.setdefault(next(path for path in paths if paths[path]), case)
    cases = list(chosen.values())
    return cases if all(case.cost < 10**7 for case in cases) else cases[:1]


def first_failure(probes: Sequence[Probe], cases: Sequence[SeededCase]) -> tuple[Probe, Trial] | None:
    return next(((probe, trial) for probe in probes for case in cases if (trial := probe(case))), None)


def layout_failure(subject: Subject, cases: Sequence[SeededCase]) -> tuple[Probe, Trial] | None:
    """A layout that changes the results. Where one operand in that layout is enough, only that one has it."""
    for layout in LAYOUTS:
        names = ["grad_output", "input", "weight", "bias"]
        if subject.candidate.kind.startswith("module"):  # whose parameters only `.to(memory_format)` changes
            names = names[: 3 if layout == "channels_last" else 2]
        probes = [
            partial(_differs, subject, dict.fromkeys(some, layout), ()) for some in [names, *zip(names)]
        ]
        if found := first_failure(probes[:1], cases):
            return first_failure(probes[1:], [found[1].case]) or found
    return None


def frozen_failure(subject: Subject, cases: Sequence[SeededCase]) -> tuple[Probe, Trial] | None:
    """An operand that needs no gradient, as a first layer's input or a frozen weight, and spoils the rest."""
    if len(subject.candidate.results) == 1:
        return None
    probes = [partial(_differs, subject, {}, [name]) for name in ("input", "weight", "bias")]
    return first_failure(probes, sorted(cases, key=lambda case: not case.bias)[:1])


def _differs(
    subject: Subject, layouts: Mapping[str, str], frozen: Collection[str], case: SeededCase
) -> Trial | None:
    """The candidate is held against itself, so that this fault shows beside any other."""
    operands = case.operands(subject.candidate.dtype)
    layouts = {name: layout for name, layout in layouts.items() if name in operands}
    for name, layout in layouts.items():
        if layout == "expanded":
            operands[name] = np.full_like(operands[name], operands[name].flat[0])
    plain, changed = subject.trial(case, operands), subject.trial(case, operands, layouts, frozen)
    results = [result for result in changed.wrong if not _agree(plain, changed, result)]
    if results:
        again = subject.trial(case, operands)
        results = [
            result for result in results if plain.values(result) is not None and _agree(plain, again, result)
        ]
    return changed.only(results) if results else None


def _agree(first: Trial, second: Trial, result: str) -> bool:
    one, other = first.values(result), second.values(result)
    if one is None or other is None:
        return one is other
    limit = first.limit(result) * max(1, np.abs(np.nan_to_num(one)).max() / first.scale(result))
    return np.allclose(one, other, rtol=0, atol=limit, equal_nan=True)
