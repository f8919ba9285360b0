"""The findings in words, which the terminal and the notebook share."""

import textwrap
from typing import NamedTuple

from ...output.markup import Markup, tag
from ...output.report import WIDTH, Cell
from ..mistakes.catalogue import advice
from ..mistakes.models import listed
from .findings import Finding, Findings, Summary


class Callout(NamedTuple):
    """A block of the report: a mistake, a failure or the notes."""

    tone: str  # "wrong", "warning" or "note"
    title: str
    lines: list[str]
    cure: str = ""

    def text(self) -> str:
        return "\n".join([self.title, *map(wrapped, self.lines + [f"Cure: {self.cure}"] * bool(self.cure))])

    def html(self) -> Markup:
        cure = tag("p", tag("b", "Cure: "), self.cure) if self.cure else None
        lines = [tag("p", line) for line in self.lines]
        return tag("div", tag("b", self.title), lines, cure, class_=f"section {self.tone}")

    def cells(self) -> list[Cell]:
        return []


def wrapped(text: str, first: str = "  ", later: str = "    ") -> str:
    return textwrap.fill(text, WIDTH, initial_indent=first, subsequent_indent=later, break_on_hyphens=False)


def headline(findings: Findings) -> str:
    if findings.obstacle:
        return f"NOT RUN: {findings.subject}, as {findings.op}"
    standard = (
        f"{findings.cases} {'case' if findings.cases == 1 else 'cases'} of {findings.op} in {findings.dtype}"
    )
    if findings.ok:
        return f"PASSED: {findings.subject}, on {listed([standard, *findings.passed])}"
    names = [finding.name for finding in findings.mistakes]
    return f"FAILED: {findings.subject}, on {standard}" + (f": {listed(names)}" if names else "")


def standing(summary: Summary) -> str:
    """How one result fared, in a line."""
    if summary.follows_output:
        return f"wrong in {summary.wrong} of {summary.ran} cases, but only because the output is"
    if summary.wrong:
        count = f"all {summary.ran}" if summary.wrong == summary.ran else f"{summary.wrong} of {summary.ran}"
        condition, hides = summary.trigger
        exception = "; a single tap or window can hide it" * hides
        return (
            f"wrong when {condition} ({count} cases{exception})" if condition else f"wrong in {count} cases"
        )
    if summary.hidden:
        reached = f"right in the {summary.ran} cases in which" if summary.ran else "unknown until"
        return f"{reached} backward runs to its end"
    if not summary.surrogate:
        return f"right in all {summary.ran} cases"
    if summary.angles is None:
        return "a surrogate of the right shape; it is zero, so it has no angle to the true one"
    median, least, most = (f"{angle:.1f}°" for angle in summary.angles)
    return f"a surrogate of the right shape, {median} from the true one (median; {least} to {most})"


def sections(findings: Findings) -> list[Callout]:
    if findings.obstacle:
        return [Callout("warning", "Why", findings.obstacle)]
    found = [_mistake("wrong", finding, findings) for finding in findings.mistakes]
    found += _unexplained(findings)
    found += [Callout("wrong", "Failure", [problem]) for problem in findings.problems]
    found += [_mistake("warning", finding, findings) for finding in findings.warnings]
    notes = [f"Called as: {findings.convention}."] if findings.orders else []
    notes += [f"Untested: {listed(findings.untested)}."] if findings.untested else []
    if missed := findings.not_reached:
        hung = any(finding.name == "hang" for finding in findings.mistakes)
        why = "after the hang" if hung else "within the time budget, which budget= raises"
        some = missed[0] if len(missed) == 1 else f"{len(missed)} cases, from [{missed[0]}] to [{missed[-1]}]"
        notes.append(f"Not reached {why}: {some}.")
    notes += [f"Not supported: {findings.unsupported}."] if findings.unsupported else []
    notes += findings.notes
    return found + [Callout("note", "Notes", notes)] * bool(notes)


def _mistake(tone: str, finding: Finding, findings: Findings) -> Callout:
    results: dict[str, list[str]] = {}
    for result, detail in finding.details.items():
        results.setdefault(detail, []).append(result)
    lines = [
        f"Seen{f' in {listed(names)}' * any(names)}: {detail[0].lower()}{detail[1:]}."
        for detail, names in results.items()
    ]
    lines += [f"{finding.evidence}."] if finding.evidence else []
    if finding.alternatives:
        lines.append(f"It would behave the same with {' or '.join(finding.alternatives)}.")
    cause, cure = advice(finding.name, findings.op, findings.orders)
    return Callout(tone, finding.name + " (a warning)" * (tone == "warning"), [cause, *lines], cure)


def _unexplained(findings: Findings) -> list[Callout]:
    found, told = [], set()
    for result, summary in findings.summaries.items():
        if not (summary.unexplained and summary.example) or summary.is_inferred or result in told:
            continue
        others = [] if summary.location else summary.example.shares_error(result)
        told.update(others)
        some = "" if summary.unexplained == summary.wrong else f"{summary.unexplained} of the failures of "
        lines = [f"Wrong cells: {summary.location}."] if summary.location else []
        lines.append(
            f"With {summary.example.case}, {'backward' if others else 'it'} {summary.example.symptom(result)}"
        )
        found.append(Callout("wrong", f"No known mistake explains {some}{listed([result, *others])}", lines))
    return found
