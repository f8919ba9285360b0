"""The object that `check` returns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...candidates.candidate import Candidate
from ...geometry import Shape, choice
from ...interrupts import load
from ...output.report import Block, Report
from ..mistakes.catalogue import MISTAKES
from ..recordings import recording
from . import page
from .findings import Failure, Finding, Findings
from .snippets import snippet


@dataclass(frozen=True, eq=False, repr=False)
class FailingCase:
    """One call that fails. `got` is None where the candidate gave no array."""

    op: str
    input_size: Shape
    weight_size: Shape
    settings: dict[str, Any]  # those that differ from torch's defaults
    input: np.ndarray
    weight: np.ndarray
    bias: np.ndarray | None
    grad_output: np.ndarray
    result: str
    expected: np.ndarray
    got: np.ndarray | None
    description: str
    snippet: str  # a program that runs by itself and shows the failure

    def __repr__(self) -> str:
        return f"# {self.description}\n{self.snippet}"


class CheckReport(Report):
    """What a check found. It prints as text, shows maps of the errors in Jupyter, and is true if `ok`.

    ok          whether it ran some case and failed none
    mistakes    the names of the mistakes found, the most likely first
    warnings    the names of findings that are no failure
    smallest    the smallest failing case, or None
    wrong       for each wrong result, the condition that triggers it, or "" if none does
    untested    the settings that the candidate can't be given
    angles      for each surrogate, its median angle to the true gradient in degrees
    """

    _look = "conv-check", __package__

    def __init__(self, findings: Findings, candidate: Candidate | None) -> None:
        self._findings, self._candidate = findings, candidate
        summaries = findings.summaries
        self.ok = findings.ok
        self.mistakes = [finding.name for finding in findings.mistakes]
        self.warnings = [finding.name for finding in findings.warnings]
        self.smallest = _failing_case(findings.smallest, candidate) if findings.smallest else None
        self.wrong = {result: summary.trigger for result, summary in summaries.items() if summary.wrong}
        self.untested = list(findings.untested)
        self.angles = {
            result: summary.angles.median for result, summary in summaries.items() if summary.angles
        }

    def raise_if_failed(self) -> None:
        """Raise an AssertionError with the whole report, for use in a test."""
        __tracebackhide__ = True  # pytest then shows the caller's line
        if not self.ok:
            raise AssertionError(str(self))

    def explore(self, result: str | None = None, cell: tuple[int, ...] | None = None) -> Any:
        """The explorer on a wrong cell: by default the worst one of the first result with wrong numbers."""
        from ...explorer import explore

        pictured = page.pictured(self._findings)
        if not pictured:
            raise ValueError(
                "there is no wrong cell to explore: no result of the right shape has wrong numbers"
            )
        result = choice("result", result or next(iter(pictured)), pictured)
        trial = pictured[result]
        operands = trial.operands
        return explore(
            operands["input"],
            operands["weight"],
            operands.get("bias"),
            grad_output=operands["grad_output"],
            op=trial.case.op,
            candidate=self._candidate or recording(trial, self._findings.subject),
            result=result,
            cell=cell or trial.worst_cell(result),
            **trial.case.settings,
        )

    def _data(self) -> dict[str, Any]:
        findings, smallest = self._findings, self.smallest
        shown = ("op", "input_size", "weight_size", "settings", "result", "description", "snippet")
        return {
            "candidate": findings.subject,
            "op": findings.op,
            "dtype": findings.dtype,
            "ok": self.ok,
            "cases": findings.cases,
            "mistakes": self.mistakes,
            "warnings": self.warnings,
            "findings": [_described(finding) for finding in (*findings.mistakes, *findings.warnings)],
            "results": {
                result: {"cases": s.ran, "wrong": s.wrong, "unexplained": s.unexplained}
                | {"trigger": s.trigger, "location": s.location, "angle": self.angles.get(result)}
                for result, s in findings.summaries.items()
            },
            "problems": findings.problems,
            "untested": self.untested,
            "unsupported": findings.unsupported,
            "notes": findings.notes,
            "smallest": smallest and {name: getattr(smallest, name) for name in shown},
        }

    def __bool__(self) -> bool:
        return self.ok

    def _blocks(self) -> Iterator[Block]:
        return page.blocks(self._findings, self.smallest.snippet if self.smallest else "")

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        """Jupyter adds the text and the HTML, which show where widgets don't run."""
        if not page.pictured(self._findings):
            return {}
        return load("checking.report.view").live_view(self._repr_html_(), self.explore)


def _described(finding: Finding) -> dict[str, Any]:
    cause, cure, _ = MISTAKES[finding.name]
    return finding._asdict() | {"cause": cause, "cure": cure}


def _failing_case(failure: Failure, candidate: Candidate | None) -> FailingCase:
    trial = failure.trial
    case, operands, got = trial.case, trial.operands, trial.outcome.results.get(failure.result)
    return FailingCase(
        case.op,
        case.input_size,
        case.weight_size,
        case.settings,
        operands["input"],
        operands["weight"],
        operands.get("bias"),
        operands["grad_output"],
        failure.result,
        trial.expected[failure.result],
        got if isinstance(got, np.ndarray) else None,
        f"{case}: {failure.complaint}",
        snippet(failure, candidate),
    )
