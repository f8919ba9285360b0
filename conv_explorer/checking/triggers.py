"""Putting a trigger to the test, on fresh cases on both sides of its boundary."""

import random
from collections.abc import Iterator
from typing import Any

from ..candidates.cases import SeededCase
from ..candidates.sketches import Sketch, random_sketch, sketch_of
from ..candidates.space import SWEEP_TERMS, Space
from .cases.shrinking import shrink, size_of
from .pace import PacedSubject
from .report.findings import Findings
from .report.patterns import Sighting, Trigger, trigger

_ROUNDS = 5
_RANDOM_CASES = 12


def tested_trigger(subject: PacedSubject, space: Space, findings: Findings, result: str) -> Trigger:
    """A condition that has withstood a round of cases which played no part in choosing it, or none."""
    rng, proposed, shrunk = random.Random(0), None, set()
    for _ in range(_ROUNDS):
        judged = [seen for seen in subject.pace.sightings if findings.counts(seen, result)]
        failing = [seen.case for seen in judged if seen.verdicts[result] != "right"]
        passing = [seen.case for seen in judged if seen.verdicts[result] == "right"]
        # A threshold that is still too high is good enough to go on with.
        found = trigger(failing, passing, provisional=proposed is None)
        if not found.text or (proposed and found.text == proposed.text):
            return found
        proposed, smallest = found, min(failing, key=size_of)
        if smallest not in shrunk:

            def failure(case: SeededCase) -> Any:
                trial = subject.trial(case)
                return (
                    trial if findings.counts(Sighting.of(trial), result) and result in trial.wrong else None
                )

            start = failure(smallest)
            smallest = shrink(start, failure, space, subject.pace).case if start else smallest
            shrunk.add(smallest)
        terms = 0
        for case in space.cases(_around(sketch_of(smallest), space.rank, rng), rng):
            terms += case.cost
            if subject.pace.is_overdue:
                return Trigger()
            if terms < SWEEP_TERMS // 4:
                subject.trial(case)
    return Trigger()


def _around(failing: Sketch, rank: int, rng: random.Random) -> Iterator[Sketch]:
    """One step from the smallest failure in each direction: as it is, and with all else drawn afresh."""
    for name, value in failing._asdict().items():
        steps: list[Any] = [not value] if isinstance(value, bool) else []
        least = 0 if name in ("padding", "extra") else 1
        if type(value) is int:
            steps = [n for n in (value - 1, value + 1, 2 * value) if n >= least]
        elif isinstance(value, tuple):
            moved = [(*value[:a], value[a] + d, *value[a + 1 :]) for a in range(rank) for d in (-1, 1)]
            steps = [step for step in (*moved, tuple(n + 2 for n in value)) if min(step) >= least]
        yield from (failing._replace(**{name: step}) for step in steps)
        yield from (random_sketch(rng, rank, roomy=True)._replace(**{name: v}) for v in (value, *steps[:1]))
    yield from (random_sketch(rng, rank) for _ in range(_RANDOM_CASES))
