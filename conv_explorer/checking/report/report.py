"""The object that `check` returns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...candidates.calling import Candidate
from ...candidates.recordings import recording
from ...geometry import Shape, choice
from ...interrupts import load
from ...output.markup import Markup, tag
from ...output.report import Block, Report
from ..mistakes.catalogue import advice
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

    verdict     "passed", "failed", or "not run" if it could not be called
    ok          whether it passed
    convention  how it was called, in one line
    mistakes    the names of the mistakes found, the most likely first
    warnings    the names of findings that are no failure
    smallest    the smallest failing case, or None
    wrong       for each wrong result, the condition that triggers it, or "" if none does
    untested    the settings that the candidate can't be given
    not_reached the cases for which there was no time
    angles      for each surrogate, its median angle to the true gradient in degrees
    """

    _look = "conv-check", __package__

    def __init__(self, findings: Findings, candidate: Candidate | None) -> None:
        self._findings, self._candidate = findings, candidate
        summaries = findings.summaries
        self.verdict, self.ok, self.convention = findings.verdict, findings.ok, findings.convention
        self.not_reached = list(findings.not_reached)
        self._listener: Any = None
        self.mistakes = [finding.name for finding in findings.mistakes]
        self.warnings = [finding.name for finding in findings.warnings]
        self.smallest = _failing_case(findings.smallest, candidate) if findings.smallest else None
        self.wrong = {result: summary.trigger.text for result, summary in summaries.items() if summary.wrong}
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
            candidate=recording(trial, self._findings.subject, self._candidate),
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
            "verdict": self.verdict,
            "convention": self.convention,
            "cases": findings.cases,
            "mistakes": self.mistakes,
            "warnings": self.warnings,
            "findings": [
                _described(finding, findings) for finding in (*findings.mistakes, *findings.warnings)
            ],
            "results": {
                result: {"cases": s.ran, "wrong": s.wrong, "unexplained": s.unexplained}
                | {"trigger": s.trigger.text, "location": s.location, "angle": self.angles.get(result)}
                for result, s in findings.summaries.items()
            },
            "problems": findings.obstacle + findings.problems,
            "not_reached": self.not_reached,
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
        """HTML and no widget, which would be lost with the kernel. Jupyter adds the text."""
        if not page.pictured(self._findings):
            return {}
        self._listener = self._listener or load("checking.report.view").ReportListener(self.explore)
        return {"text/html": tag("div", Markup(self._repr_html_()), data_report=self._listener.report)}


def _described(finding: Finding, findings: Findings) -> dict[str, Any]:
    cause, cure = advice(finding.name, findings.op, findings.orders)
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
