import json

import pytest
import torch
import torch.nn.functional as F
from playwright.sync_api import expect

import conv_explorer as ce
from conv_explorer.bench import checking
from tests.browser.driver import Notebook, chromium, lab_server, write_notebook
from tests.browser.explorer import ExplorerOnPage

from . import calls, zoo


@pytest.fixture(scope="module")
def report():
    candidate, options = zoo.looped_input("no dilation")
    return ce.check(candidate, **options)


def test_the_text_says_what_when_why_and_how_to_mend(report):
    text = " ".join(str(report).split())
    for words in ("grad_input wrong when dilation > 1", "without dilation", "Cure:", "Smallest failing case"):
        assert words in text
    assert json.loads(json.dumps(report.to_dict()))["mistakes"] == ["settings-dropped"]


def test_only_a_failure_raises_or_is_false(report):
    with pytest.raises(AssertionError, match="settings-dropped"):
        report.raise_if_failed()
    passed = ce.check(F.conv2d)
    passed.raise_if_failed()
    assert (bool(report), bool(passed)) == (False, True)


def test_a_candidates_words_stay_text_in_html():
    def candidate(*args):
        raise ValueError("<script>alert(1)</script>")

    candidate.__name__ = "<img src=x>"
    html = ce.check(candidate)._repr_html_()
    assert "<script" not in html
    assert "<img" not in html
    assert "&lt;script&gt;" in html


def test_the_explorer_opens_on_a_cell_that_is_wrong(report):
    explorer = report.explore()
    assert explorer.result == "grad_input"
    assert f'data-cell="{",".join(map(str, explorer.cell))}"' in report._repr_html_()


def test_each_click_shows_the_reports_own_numbers_whatever_the_last_explorer_was_set_to():
    noisy = calls.function(lambda size, *a, **k: torch.randn(size, dtype=torch.float64), returned=3)
    report = ce.check(noisy)
    report._repr_mimebundle_()
    listener, trial = report._listener, report._findings.summaries["grad_input"].example
    for _ in range(2):
        listener._open(None, {"result": "grad_input", "cell": [0, 0, 0, 0]}, [])
        assert (listener.explorer._exhibit.case.shown("grad_input") == trial.values("grad_input")).all()
        listener.explorer.update(stride=3)


def test_the_benchmark_reaches_the_verdicts_that_it_is_meant_to_time(monkeypatch):
    monkeypatch.setattr(checking, "_JOBS", dict(list(checking._JOBS.items())[:4]))
    result = checking.run(rounds=1)
    verdicts = ["passes", "kernel-flip", "return-count, bias-axes, settings-dropped", "fails"]
    assert [row["verdict"] for row in result["checks"]] == verdicts
    assert "kernel-flip" in checking.table(result)


NOTEBOOK = """
import torch, conv_explorer as ce
def negated(size, w, g, **settings):
    return -torch.nn.grad.conv2d_input(size, w, g, **settings)
ce.check(negated, "conv2d_input")
"""


@pytest.mark.browser
def test_a_click_on_a_wrong_cell_opens_its_terms(tmp_path):
    write_notebook(tmp_path / "check.ipynb", NOTEBOOK)
    with lab_server(tmp_path) as url, chromium() as browser:
        notebook = Notebook(browser, url, "check.ipynb", height=600)
        notebook.run_all()
        cell = notebook.page.locator("[data-report] button").nth(3)
        got = float(cell.get_attribute("title").rpartition(" = ")[2])
        expect(notebook.page.locator(".conv-check .hint")).to_be_visible()
        cell.click()
        explorer = ExplorerOnPage(notebook.outputs().first)
        numbers = explorer.numbers()
        assert numbers == pytest.approx({"kernel": got, "terms": -got, "autograd": -got}, rel=1e-3)
        expect(explorer.root).to_be_in_viewport()
        assert notebook.errors == []

        notebook.command("docmanager:save")
        cells = json.loads((tmp_path / "check.ipynb").read_text("utf-8"))["cells"]
        assert {kind for output in cells[0]["outputs"] for kind in output["data"]} == {
            "text/html",
            "text/plain",
        }
