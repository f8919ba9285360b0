"""The manual's examples run, and its links lead somewhere."""

import inspect
import re

import pytest

import conv_explorer as ce
from tests.support import ROOT, run_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_examples_run_from_top_to_bottom(page, tmp_path):
    script = tmp_path / "example.py"
    script.write_text("\n".join(EXAMPLE.findall(page.read_text("utf-8"))), "utf-8")
    code = (
        f"import os, runpy; os.chdir({str(tmp_path)!r}); runpy.run_path({str(script)!r}, run_name='__main__')"
    )
    run_python(code, MPLBACKEND="Agg", HF_HUB_OFFLINE=1)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_that_exist(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_exists_and_is_on_the_api_page():
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    modules = {"ce": ce, "ce.grad": ce.grad, "ce.nn": ce.nn}
    names = [(prefix, name) for prefix, module in modules.items() for name in module.__all__]
    assert all(hasattr(modules[prefix], name) for prefix, name in names)
    assert [
        name for prefix, name in names if f"{prefix}.{name}" not in page and f"ce.{name}" not in page
    ] == []


def written(name, function):
    whole = inspect.signature(function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in whole.parameters.values()]
    return name + str(whole.replace(parameters=bare, return_annotation=whole.empty)).replace("'", '"')


def signatures():
    """Those of the other ranks are left out, as the page gives them by those of 2-D."""
    modules = {"ce": ce, "ce.grad": ce.grad, "ce.nn": ce.nn, "ce.recipes": ce.recipes}
    return [
        written(f"{prefix}.{name}", getattr(module, name))
        for prefix, module in modules.items()
        for name in module.__all__
        if callable(getattr(module, name))
        and not re.search("[13]d", name)
        and not (prefix == "ce.nn" and name in ce.__all__)
    ]


def test_the_api_page_has_every_public_signature():
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [signature for signature in signatures() if signature not in page] == []
