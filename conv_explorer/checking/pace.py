"""The time that a check may take, its progress bar, and its memory of every case that ran."""

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

from ..candidates.calling import PLAIN, Twist
from ..candidates.cases import Operands, SeededCase
from ..candidates.trials import Subject, Trial
from .progress import progress_bar
from .report.patterns import Sighting


class Pace:
    def __init__(self, budget: float, name: str) -> None:
        self.budget, self.start = budget, time.monotonic()
        self.sightings: list[Sighting] = []
        self._timings: list[tuple[tuple[int, ...], float]] = []
        self.bar = progress_bar(name)

    @property
    def left(self) -> float:
        """Seconds for looking for a failure. Describing one may take as long again."""
        return self.start + self.budget - time.monotonic()

    @property
    def is_overdue(self) -> bool:
        return self.left < -self.budget

    def expect(self, cases: int) -> None:
        self.bar.total = self.bar.n + cases

    def note(self, trial: Trial, seconds: float, is_drawn: bool) -> None:
        if trial.has("hang"):  # waiting for the timeout is not charged to the budget
            self.start += seconds
        elif trial.has("right", "values"):
            self._timings.append((_work(trial.case), seconds))
        # Small whole numbers may be right by chance.
        if is_drawn and trial.twist == PLAIN and (trial.wrong or not trial.case.integers):
            self.sightings.append(Sighting.of(trial))
        self.bar.total = self.bar.total and max(self.bar.total, self.bar.n + 1)
        self.bar.update()

    def begin_again(self, trials: list[Trial]) -> None:
        """After the standard has changed, by which the cases so far were judged."""
        self.sightings = [Sighting.of(trial) for trial in trials]

    def estimate(self, case: SeededCase) -> float:
        """Seconds at most. Whatever its loops run over, each case so far bounds the time of another."""
        work = _work(case)
        bounds = (took * max(a / b for a, b in zip(work, done, strict=True)) for done, took in self._timings)
        return min(bounds, default=0.0)


def _work(case: SeededCase) -> tuple[int, ...]:
    return (
        1,
        case.terms,
        case.conv.unfolded,
        *(math.prod(case.shapes[name]) for name in ("input", "grad_output")),
    )


@dataclass(frozen=True, kw_only=True)
class PacedSubject(Subject):
    pace: Pace

    def trial(self, case: SeededCase, operands: Operands | None = None, twist: Twist = PLAIN) -> Trial:
        start = time.monotonic()
        trial = super().trial(case, operands, twist)
        self.pace.note(trial, time.monotonic() - start, is_drawn=operands is None)
        return trial

    def has_time_for(self, case: SeededCase) -> bool:
        """A case that is merely slow must not be taken for a hang."""
        worker = self.candidate.worker
        return self.pace.estimate(case) < min(self.pace.left, worker.timeout / 3 if worker else math.inf)

    @contextlib.contextmanager
    def hurried(self) -> Iterator[None]:
        with self.candidate.worker.hurried() if self.candidate.worker else contextlib.nullcontext():
            yield
