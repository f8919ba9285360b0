"""The findings as the blocks of a report."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ...candidates.trials import Trial
from ...output.markup import Markup, join, tag
from ...output.report import Block, Code, Custom
from .error_maps import error_maps
from .findings import Findings, Summary
from .wording import headline, sections, standing, wrapped

_TONES = {"passed": "right", "failed": "wrong", "not run": "warning"}


def pictured(findings: Findings) -> dict[str, Trial]:
    """For each result that has wrong numbers, the trial whose maps are shown."""
    return {
        result: summary.example
        for result, summary in findings.summaries.items()
        if summary.example and summary.example.verdicts[result] == "values"
    }


def blocks(findings: Findings, snippet: str) -> Iterator[Block]:
    title, results = headline(findings), findings.summaries.items()
    lines = [wrapped(title, "", "  "), *(wrapped(standing(s), f"  {r:13}", " " * 15) for r, s in results)]
    top = tag("div", title, class_=f"headline {_TONES[findings.verdict]}")
    yield Custom(
        lambda: "\n".join(lines),
        lambda: join([top, tag("div", [_row(*r) for r in results], class_="results")]),
    )
    yield from sections(findings)
    yield from (Custom(html=partial(_maps, *shown)) for shown in pictured(findings).items())
    if failure := findings.smallest:
        label, case = "Smallest failing case: ", failure.trial.case
        parts = tag("summary", tag("b", label), case), tag("p", failure.complaint), tag("pre", snippet)
        text = [wrapped(f"{label}{case}", ""), wrapped(failure.complaint), "", Code(snippet).text()]
        yield Custom(lambda: "\n".join(text), lambda: tag("details", *parts))


def _row(result: str, summary: Summary) -> Markup:
    mark, tone = ("✓", "right")
    if summary.wrong:
        mark, tone = ("✗", "wrong")
    elif summary.surrogate or summary.hidden:
        mark, tone = ("≈" if summary.surrogate else "?", "warning")
    cells = (
        tag("span", mark, class_=f"mark {tone}"),
        " ",
        tag("b", result),
        " ",
        tag("span", standing(summary)),
    )
    return tag("div", *cells)


def _maps(result: str, trial: Trial) -> Markup:
    got, expected = np.asarray(trial.values(result)), trial.expected[result]
    maps = error_maps(result, expected, got, trial.wrong_cells(result), trial.worst_cell(result))
    opened = tag("div", class_="opened")  # the place of the explorer
    hint = tag("p", "Click a marked cell to see the terms that it should add up.", class_="hint")
    return tag("div", tag("p", tag("b", result), f" with {trial.case}"), maps, hint, opened, class_="picture")
