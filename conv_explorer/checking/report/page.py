"""The findings as HTML."""

from functools import cache
from pathlib import Path

import numpy as np

from ...output.markup import Markup, tag
from ..trials import Trial
from .error_maps import error_maps
from .findings import Findings, Summary
from .wording import Section, headline, sections, standing


def pictured(findings: Findings) -> dict[str, Trial]:
    """For each result that has wrong numbers, the trial whose maps are shown."""
    return {
        result: summary.example
        for result, summary in findings.summaries.items()
        if summary.example and summary.example.verdicts[result] == "values"
    }


def as_html(findings: Findings, snippet: str | None) -> Markup:
    rows = [_row(result, summary) for result, summary in findings.summaries.items()]
    parts = [tag("div", headline(findings), class_=f"headline {'right' if findings.ok else 'wrong'}")]
    parts += [tag("div", rows, class_="results"), *map(_section, sections(findings))]
    parts += [_maps(result, trial) for result, trial in pictured(findings).items()]
    if findings.smallest:
        title = tag("summary", tag("b", "Smallest failing case: "), findings.smallest.trial.case)
        parts.append(tag("details", title, tag("p", findings.smallest.complaint), tag("pre", snippet)))
    return tag("div", tag("style", _style()), parts, class_="conv-check tex2jax_ignore mathjax_ignore")


@cache
def _style() -> Markup:
    return Markup(Path(__file__).with_name("report.css").read_text(encoding="utf-8"))


def _row(result: str, summary: Summary) -> list[Markup]:
    mark, tone = ("✓", "right")
    if summary.wrong:
        mark, tone = ("✗", "wrong")
    elif summary.surrogate or summary.hidden:
        mark, tone = ("≈" if summary.surrogate else "?", "warning")
    return [tag("span", mark, class_=f"mark {tone}"), tag("b", result), tag("span", standing(summary))]


def _section(section: Section) -> Markup:
    cure = tag("p", tag("b", "Cure: "), section.cure) if section.cure else None
    lines = [tag("p", line) for line in section.lines]
    return tag("div", tag("b", section.title), lines, cure, class_=f"section {section.tone}")


def _maps(result: str, trial: Trial) -> Markup:
    got, expected = np.asarray(trial.values(result)), trial.expected[result]
    maps = error_maps(result, expected, got, trial.wrong_cells(result), trial.worst_cell(result))
    hint = tag("p", "Click a marked cell to see the terms that it should add up.", class_="hint")
    return tag("div", tag("p", tag("b", result), f" with {trial.case}"), maps, hint, class_="picture")
