"""Choosing the experiments for one result. Each finding says what was measured."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from random import Random

import numpy as np

from ...candidates.cases import SeededCase
from ...candidates.sketches import Sketch, random_sketch, sketch_of
from ...candidates.space import Space
from ...candidates.trials import Trial
from ...geometry.tables import is_transposed
from ..mistakes.evidence import Hypothesis, Observation, fits, prediction
from ..mistakes.explanation import SEVERAL
from ..mistakes.sums import sum_of
from ..pace import PacedSubject
from ..report.findings import Finding
from .assumptions import UNIT_STRIDE, Assumption, needed, twins_of
from .structure import Claim, claims_of_terms, claims_of_wiring, worded
from .terms import Routine, measured_terms, measured_wiring, operands_of

_MOST_TWINNED, _MOST_MEASURED, _MOST_WIRED = 16, 8, 3  # failing cases
_MOST_COST = 10**5  # of such a case, in products
_MOST_CALLS = 120  # for one measurement
_OUT_OF_BOUNDS = re.compile(r"index (\d+) is out of bounds for \w+ \d+ with size (\d+)")


class Inquiry:
    """Into the failures of one result that the hypotheses leave unexplained."""

    def __init__(
        self, subject: PacedSubject, space: Space, result: str, hypotheses: Mapping[str, Hypothesis]
    ) -> None:
        self.subject, self.space, self.result = subject, space, result
        self.hypotheses, self.hypothesis = hypotheses, hypotheses.get(result, ())
        self._judged = [result]
        self._trials: dict[SeededCase, Trial] = {}
        self.explains_numbers = False  # and not just errors

    def findings(self, failures: Sequence[Trial]) -> list[Finding]:
        if any(model.alone for model in self.hypothesis):  # it leaves nothing of the right computation
            return []
        if any(map(self._is_clipped, [t for t in failures if t.verdicts[self.result] == "values"][:8])):
            return []  # whether a case passes is then down to its values
        failures = [t for t in failures if t.case.cost <= _MOST_COST and t.case.padding_mode == "zeros"]
        cases = _spread([trial.case for trial in failures], _MOST_TWINNED)
        errors = [trial for trial in failures if trial.verdicts[self.result] == "raised"]
        # An error that stops all gradients may stem from any, so none may be left wrong.
        self._judged = [
            self.result,
            *{other for trial in errors for other in trial.shares_error(self.result)},
        ]
        is_mended, assumed = self._are_right, self._needed(cases, self._are_right)
        found = []
        if not assumed or not all(a.name.endswith("-assumed") for a in assumed):
            narrow = [a for a in assumed if a.name.endswith("-assumed")]
            twins = [twin for t in failures for twin in twins_of(t.case, narrow, self.space)[:1]]
            found = self._measured(twins if narrow else [trial.case for trial in failures])
        self.explains_numbers = bool(found)
        if not assumed:
            cases = _spread([trial.case for trial in errors], _MOST_TWINNED)
            is_mended, assumed = self._runs, self._needed(cases, self._runs)
        for assumption in (a for a in assumed if a.name):
            rest = [other for other in assumed if other is not assumption]
            failing = [t.case for t in (errors if is_mended == self._runs else failures)]
            twins = [
                t for case in _spread(failing, 2 * _MOST_TWINNED) for t in twins_of(case, rest, self.space)
            ]
            broken = [t for t in dict.fromkeys(map(_key, twins)) if not is_mended(self._trial(t))]
            new = self._assumed(assumption, [*map(self._trial, broken)], found, is_mended == self._runs)
            self.explains_numbers |= (
                bool(new) and is_mended == self._are_right and all(a.name for a in assumed)
            )
            found += new
        return found

    def _is_clipped(self, trial: Trial) -> bool:
        """Whether a gradient is right for a grad_output that is small enough."""
        if self.result == "output" or trial.case.cost > _MOST_COST:
            return False
        operands = trial.operands | {"grad_output": trial.operands["grad_output"] / 1024}
        got, expected = (
            self.subject.trial(trial.case, operands).values(self.result),
            trial.expected[self.result],
        )
        return got is not None and bool(abs(1024 * got - expected).max() <= trial.limit(self.result))

    # Assumptions

    def _trial(self, case: SeededCase) -> Trial:
        if (case := _key(case)) not in self._trials:
            self._trials[case] = self.subject.trial(case)
        return self._trials[case]

    def _is_right(self, trial: Trial, result: str) -> bool:
        """Or wrong just as the mistakes that have been named predict."""
        verdict, hypothesis = trial.verdicts.get(result, "right"), self.hypotheses.get(result)
        if verdict in ("values", "shape", "raised") and hypothesis:
            return Observation(trial, result).is_explained_by(hypothesis)
        return verdict == "right"

    def _are_right(self, trial: Trial) -> bool:
        return all(self._is_right(trial, result) for result in self._judged)

    def _runs(self, trial: Trial) -> bool:
        return trial.verdicts.get(self.result) in ("right", "values", "shape")

    def _needed(self, cases: Sequence[SeededCase], is_mended: Callable[[Trial], bool]) -> list[Assumption]:
        if not cases:
            return []
        # An assumption must do for cases too that played no part in suggesting it.
        rng = Random(0)
        fresh = [Sketch(kernel_size=(5, 5)), *(random_sketch(rng, self.space.rank, True) for _ in range(5))]
        cases = [*cases, *(case for case in self.space.cases(fresh, rng) if case.cost <= _MOST_COST)]

        def are_mended(assumptions: Sequence[Assumption]) -> bool:
            count = 0
            for twin in (twin for case in cases for twin in twins_of(case, assumptions, self.space)):
                if self.subject.pace.is_overdue:
                    raise TimeoutError
                trial = self._trial(twin)
                if trial.supported and self.result in trial.verdicts:
                    if not is_mended(trial):
                        return False
                    count += 1
            return count >= SEVERAL

        try:
            return needed(are_mended, is_mended == self._runs)
        except TimeoutError:
            return []

    def _assumed(
        self, assumption: Assumption, broken: list[Trial], measured: list[Finding], only_runs: bool
    ) -> list[Finding]:
        """`broken` are the cases that fail for want of this assumption alone."""
        # Where a mistake that has been named makes the sizes clash, anything may come of it.
        broken = [
            trial
            for trial in broken
            if self.result in trial.wrong
            and fits(self.hypothesis, sum_of(trial.case, trial.operands, self.result))
        ]
        name, errors = assumption.name, [t for t in broken if t.verdicts.get(self.result) == "raised"]
        if name == "setting-mishandled":  # wrong numbers are for a measurement to explain
            setting = assumption.text.split()[0]
            told = [text.rpartition(", it ")[2] for finding in measured for text in finding.details.values()]
            is_told = any(
                f" {setting}" in text for text in told + [model.detail for model in self.hypothesis]
            )
            broken = [] if is_told else errors
        broken = errors if name == "bias-mishandled" else broken
        passing = [
            sketch_of(s.case) for s in self.subject.pace.sightings if s.verdicts.get(self.result) == "right"
        ]
        if name == "size-one-mishandled" and any(assumption.twins(sketch) != [sketch] for sketch in passing):
            return []  # a size of 1 does no harm by itself
        # What lies past a transposed convolution's last window was asked for, and not left over.
        if len(broken) < SEVERAL or (name == "exact-fit-assumed" and is_transposed(self.space.op)):
            return []
        example = min(errors or broken, key=lambda trial: trial.case.cost)
        if assumption is UNIT_STRIDE and all(map(self._indexes_by_position, errors)):
            name = "position-for-index"
        is_shared = bool(example.shares_error(self.result))
        symptom = f"{'backward' if is_shared else 'it'} {example.symptom(self.result)}"
        evidence = (
            f"{len(broken)} failing cases {'run' if only_runs else 'are mended'} once {assumption.text}"
        )
        return [
            Finding(name, {"" if is_shared else self.result: f"With {example.case}, {symptom}"}, evidence)
        ]

    def _indexes_by_position(self, trial: Trial) -> bool:
        """Whether the index that it complains of is the first window's position past the count of windows."""
        numbers = _OUT_OF_BOUNDS.search(trial.symptom(self.result))
        overruns = [(a.y_size + -a.y_size % a.stride, a.y_size) for a in trial.case.conv.geometry.axes]
        return bool(numbers and tuple(map(int, numbers.groups())) in overruns)

    # Measurements

    def _measured(self, cases: Sequence[SeededCase]) -> list[Finding]:
        if self.result == "grad_bias" or self.subject.precision not in ("float64", "float32"):
            return []
        sightings: dict[tuple[str, str], list[tuple[SeededCase, Claim]]] = {}
        for case, claim in (*self._claims_of_planes(cases), *self._claims_of_channels(cases)):
            sightings.setdefault((claim.name, claim.setting), []).append((case, claim))
        found = []
        for seen in (seen for seen in sightings.values() if len(seen) > 1):
            name, text = worded(seen)
            evidence = f"Its terms were measured one by one, and show this in {len(seen)} cases"
            found.append(Finding(name, {self.result: text}, evidence))
        return found

    def _claims_of_planes(self, cases: Sequence[SeededCase]) -> Iterator[tuple[SeededCase, Claim]]:
        """On twins with one sample and one channel, and with room along each axis."""
        sketches = [
            s._replace(batch=1, inputs=1, outputs=1, groups=1, kernel_size=kernel, windows=windows)
            for s in map(sketch_of, cases)
            for kernel, windows in [
                (s.kernel_size, s.windows),
                (tuple(k + 2 * (k == 1) for k in s.kernel_size), tuple(max(n, 4) for n in s.windows)),
                ((3,) * len(s.stride), (4,) * len(s.stride)),
            ]
            if min(*kernel, *windows) > 1
        ]
        for case in self._wrong_among(sketches, _MOST_MEASURED, lambda one, other: 2 * np.prod(other[2:])):
            own, known = (
                list(claims_of_terms(terms, case, self.result)) if terms else []
                for routine in (self._routine(case), self._modelled(case, self.hypothesis))
                for terms in [measured_terms(routine, case, self.result)]
            )
            is_open = not self.hypothesis or not any(claim.setting for claim in known)
            yield from ((case, c) for c in own if c not in known and (is_open or c.setting == "stride"))

    def _claims_of_channels(self, cases: Sequence[SeededCase]) -> Iterator[tuple[SeededCase, Claim]]:
        sketches = [s for s in map(sketch_of, cases) if max(s[:4]) > 1]
        for case in self._wrong_among(sketches, _MOST_WIRED, lambda one, other: np.prod(one[:2] + other[:2])):
            routines = self._routine(case), self._modelled(case, self.hypothesis), self._modelled(case, ())
            made, known, right = (measured_wiring(routine, case, self.result) for routine in routines)
            if made and right and known == right:
                yield from ((case, claim) for claim in claims_of_wiring(made, right, case, self.result))

    def _wrong_among(
        self, sketches: Sequence[Sketch], count: int, calls: Callable[..., int]
    ) -> Iterator[SeededCase]:
        """Cases with wrong numbers. `calls` counts those of a measurement, from the two operands' shapes."""
        cases = [
            case
            for case in dict.fromkeys(map(_key, self.space.cases(sketches, Random(0))))
            if calls(*(case.shapes[name] for name in operands_of(case, self.result).values())) <= _MOST_CALLS
        ]
        trials = (self._trial(case) for case in _spread(cases, 5 * count) if not self.subject.pace.is_overdue)
        wrong = [
            trial.case for trial in trials if self._runs(trial) and not self._is_right(trial, self.result)
        ]
        return (case for case in _spread(wrong, count) if not self.subject.pace.is_overdue)

    def _operands(self, case: SeededCase, sides: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        # The other operands are zero, unless a gradient has to get through a ReLU.
        is_gated = self.subject.candidate.convention.rectified and self.result != "output"
        others = {name: np.full(shape, float(is_gated)) for name, shape in case.shapes.items()}
        return others | {name: sides[side] for side, name in operands_of(case, self.result).items()}

    def _routine(self, case: SeededCase) -> Routine:
        def run(sides: dict[str, np.ndarray]) -> np.ndarray | None:
            got = self.subject.candidate.run(case, self._operands(case, sides)).results.get(self.result)
            return got.astype(float) if isinstance(got, np.ndarray) and got.ndim == case.rank + 2 else None

        return run

    def _modelled(self, case: SeededCase, hypothesis: Hypothesis) -> Routine:
        predict = partial(prediction, hypothesis)
        return lambda sides: predict(sum_of(case, self._operands(case, sides), self.result))


def _key(case: SeededCase) -> SeededCase:
    return replace(case, seed=0)


def _spread(cases: Sequence[SeededCase], count: int) -> list[SeededCase]:
    """At most `count`, evenly from the plainest to the most intricate."""
    ordered = sorted(cases, key=lambda case: (len(case.settings), case.cost))
    return ordered if len(ordered) <= count else [ordered[i * len(ordered) // count] for i in range(count)]
