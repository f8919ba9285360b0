"""The package as a stranger gets it: in a clean environment, outside the checkout."""

import os
import subprocess
import sys
import zipfile

import pytest

from tests.browser.driver import Notebook, chromium, lab_server
from tests.browser.explorer import ExplorerOnPage
from tests.support import ROOT

USE = """
import numpy as np, torch, conv_explorer as ce
assert "site-packages" in ce.__file__
assert ce.conv2d(np.ones((1, 2, 3, 3)), np.ones((1, 2, 2, 2))).tolist() == [[[[8.0, 8.0], [8.0, 8.0]]]]
assert ce.check(ce.conv_transpose2d, "conv_transpose2d").ok
"""
MINE = "import torch\ndef conv(input, weight):\n    return 2 * torch.nn.functional.conv2d(input, weight)\n"


def run(*command, cwd=None, status=0):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}", cwd=ROOT)
    (path,) = folder.glob("*.whl")
    return path


def test_the_wheel_holds_the_notebooks_and_all_that_the_package_reads(wheel):
    package = [
        path for path in (ROOT / "conv_explorer").rglob("*") if path.is_file() and path.suffix != ".pyc"
    ]
    expected = {path.relative_to(ROOT).as_posix() for path in package}
    expected |= {f"conv_explorer/notebooks/{path.name}" for path in (ROOT / "notebooks").glob("*.ipynb")}
    assert "conv_explorer/py.typed" in expected
    assert expected <= set(zipfile.ZipFile(wheel).namelist())


@pytest.mark.full
@pytest.mark.browser
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_works_from_an_empty_folder(source, wheel, tmp_path):
    """`PYTHON` and `TORCH` choose the interpreter and the torch, as they do for `make env`."""
    run(os.environ.get("PYTHON", sys.executable), "-m", "venv", tmp_path / "env")
    python, command = tmp_path / "env/bin/python", tmp_path / "env/bin/conv-explorer"
    package = wheel if source == "wheel" else f"git+{ROOT.as_uri()}"
    run(python, "-m", "pip", "install", os.environ.get("TORCH", "torch==2.13.0"), package)

    (empty := tmp_path / "empty").mkdir()
    run(python, "-c", USE, cwd=empty)
    assert "derivatives.yaml" in run(command, "where", "MulBackward0", cwd=empty)
    (empty / "mine.py").write_text(MINE)
    assert "constant-factor" in run(command, "check", "mine.py:conv", cwd=empty, status=1)
    with lab_server(empty, python) as url, chromium() as browser:
        notebook = Notebook(browser, url, "01_gradients.ipynb")
        notebook.run_all()
        explorer = ExplorerOnPage(notebook.outputs().first)
        explorer.cell("grad_weight", (0, 0, 1, 2)).hover()
        assert len(set(explorer.numbers().values())) == 1
        assert explorer.verdict() == "match"
        assert notebook.errors == []
