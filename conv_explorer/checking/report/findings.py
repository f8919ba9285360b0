"""What a check found, as data, and how it follows from the trials."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ...candidates.axes import AxisOrders
from ...candidates.trials import FATAL, Trial
from ...geometry.tables import RESULTS
from ..mistakes.catalogue import MISTAKES, name_of
from ..mistakes.explanation import Explanation, is_accounted_for
from .patterns import Sighting, Trigger, location


class Finding(NamedTuple):
    """A mistake from the catalogue."""

    name: str
    details: dict[str, str]  # per result, what exactly was seen; "" stands for the call as a whole
    evidence: str = ""
    alternatives: tuple[str, ...] = ()  # other mistakes that give the same numbers


class Angles(NamedTuple):
    """Between a surrogate and the true gradient, in degrees, over the cases."""

    median: float
    least: float
    most: float


@dataclass
class Summary:
    """How one result fared."""

    ran: int
    wrong: int = 0
    unexplained: int = 0  # of those that are wrong, by the mistakes that were named
    open: list[Trial] = field(default_factory=list)  # the unexplained ones
    is_inferred: bool = False  # experiments have named a mistake in those
    hidden: int = 0  # further cases, in which backward raised on account of another gradient
    follows_output: bool = False  # it is the true gradient of a wrong output
    trigger: Trigger = field(default_factory=Trigger)
    location: str = ""
    example: Trial | None = None  # a failing trial that shows the fault well
    surrogate: bool = False
    angles: Angles | None = None


class Failure(NamedTuple):
    """A failing trial, and the result at which to look."""

    trial: Trial
    result: str
    complaint: str


@dataclass
class Findings:
    subject: str
    op: str
    dtype: str
    convention: str
    orders: AxisOrders | None = None  # the candidate's, in which a cure is worded
    obstacle: list[str] = field(default_factory=list)  # why it was not run
    cases: int = 0
    summaries: dict[str, Summary] = field(default_factory=dict)
    mistakes: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # failures that have no name and belong to no result
    passed: list[str] = field(default_factory=list)  # the further checks that it passed
    untested: list[str] = field(default_factory=list)  # settings that it can't be given
    unsupported: str = ""  # the cases that it refuses
    not_reached: list[str] = field(default_factory=list)  # what the time did not allow
    blamed: set[str] = field(default_factory=set)  # gradients that have faults of their own
    notes: list[str] = field(default_factory=list)
    smallest: Failure | None = None

    @property
    def verdict(self) -> str:
        failed = self.mistakes or self.problems or any(s.wrong for s in self.summaries.values())
        return "not run" if self.obstacle else "failed" if failed else "passed"

    @property
    def ok(self) -> bool:
        return self.verdict == "passed"

    def counts(self, seen: Sighting, result: str) -> bool:
        """Whether a trial says anything about a result."""
        reached = seen.verdicts.get(result, "unsupported") != "unsupported"
        return reached and (result in self.blamed or not self.blamed.intersection(seen.sharers[result]))

    def add_mistake(self, finding: Finding) -> None:
        """One that has been found in another result too gets the new details."""
        found = {known.name: known for known in self.mistakes}
        known = found.get(finding.name, finding)
        new = {result: text for result, text in finding.details.items() if result not in known.details}
        found[finding.name] = known._replace(details=known.details | new)
        self.mistakes = [found[name] for name in MISTAKES if name in found]

    def summarise(self, trials: Sequence[Trial], explanations: dict[str, Explanation]) -> None:
        self.cases = sum(trial.supported for trial in trials)
        # One error stops all the gradients of a backward. It counts against those with faults of their own.
        self.blamed = {
            result
            for result, explanation in explanations.items()
            if result != "output"
            and (
                explanation.hypothesis
                or any(result in t.wrong and not t.shares_error(result) for t in trials)
            )
        }
        for result in RESULTS:
            reached = [t for t in trials if t.verdicts.get(result, "unsupported") != "unsupported"]
            judged = [trial for trial in reached if self.counts(Sighting.of(trial), result)]
            if reached:
                self.summaries[result] = _summary(result, judged, explanations) if judged else Summary(0)
                self.summaries[result].hidden = len(reached) - len(judged)
        for finding in _named(explanations):
            self.add_mistake(finding)


def _summary(result: str, trials: list[Trial], explanations: dict[str, Explanation]) -> Summary:
    failing = [trial for trial in trials if result in trial.wrong]
    summary = Summary(len(trials), len(failing), surrogate=result in trials[0].surrogate)
    if summary.surrogate:
        summary.angles = angles_of(result, trials)
    if not failing:
        return summary
    observations = explanations[result].observations
    explained = {id(seen.trial) for seen in observations if is_accounted_for(seen, explanations)}
    # What a backward didn't return is missing on that account.
    explained |= {id(t) for t in failing if t.outcome.miscount and t.verdicts[result] == "missing"}
    explained |= {id(trial) for trial in failing if trial.verdicts[result] in FATAL}
    following = {id(trial) for trial in failing if trial.follows_from_output(result)}
    if len(following) == len(failing):
        return replace(summary, follows_output=True)
    explained |= following
    unexplained = [trial for trial in failing if id(trial) not in explained]
    summary.unexplained, summary.open = len(unexplained), unexplained
    summary.example = min(unexplained or failing, key=lambda trial: _obscurity(trial, result))
    if numbers := [trial for trial in unexplained or failing if trial.verdicts[result] == "values"]:
        summary.location = location(numbers, result)
    return summary


def _obscurity(trial: Trial, result: str) -> tuple[int, ...]:
    """Wrong numbers say more than an error, and a plane with some room says more than a single row."""
    plane = trial.expected[result].shape[-2:]
    kind = {"values": 0, "shape": 1}.get(trial.verdicts[result], 2)
    return kind, not 3 <= min(plane) <= max(plane) <= 9, len(trial.case.settings), trial.case.terms


def angles_of(result: str, trials: list[Trial]) -> Angles | None:
    degrees = []
    for trial in trials:
        got, expected = trial.values(result), trial.expected[result]
        if got is not None and np.isfinite(got).all() and got.any() and expected.any():
            one, other = (values / np.linalg.norm(values) for values in (got.astype(float), expected))
            # Unlike the arccos of a cosine, this is accurate near 0 and 180 degrees.
            degrees.append(
                np.degrees(2 * np.arctan2(np.linalg.norm(one - other), np.linalg.norm(one + other)))
            )
    return Angles(*(float(f(degrees)) for f in (np.median, np.min, np.max))) if degrees else None


def _named(explanations: dict[str, Explanation]) -> list[Finding]:
    details: dict[str, dict[str, list[str]]] = {}
    support: dict[str, dict[int, bool]] = {}  # per trial, whether it gave numbers
    alternatives: dict[str, dict[str, None]] = {}
    for result, explanation in explanations.items():
        names = {name_of(model) for model in explanation.hypothesis}
        rivals = [[*map(name_of, rival)] for rival in explanation.rivals]
        for model in explanation.hypothesis:
            name = name_of(model)
            details.setdefault(name, {}).setdefault(result, []).append(model.detail)
            support.setdefault(name, {}).update(
                {id(s.trial): not s.error for s in explanation.support(model)}
            )
            others = (other for rival in rivals if name not in rival for other in rival if other not in names)
            alternatives.setdefault(name, {}).update(dict.fromkeys(others))
    findings = []
    for name, per_result in details.items():
        numbers, errors = sum(support[name].values()), sum(not gave for gave in support[name].values())
        counts = [f"the numbers of {numbers}"] * bool(numbers) + [f"the error of {errors}"] * bool(errors)
        evidence = f"A model of this mistake predicts {' and '.join(counts)} failing cases"
        texts = {result: ". ".join(dict.fromkeys(found)) for result, found in per_result.items()}
        findings.append(Finding(name, texts, evidence, tuple(alternatives[name])))
    return findings
