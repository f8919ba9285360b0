import subprocess

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import ROOT, environment

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_offline(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}})
    client.execute(env=environment(HF_HUB_OFFLINE=1))
    assert any(cell.get("outputs") for cell in notebook.cells)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_notebooks_are_committed_without_outputs():
    """Git's index is searched, since `make lab` saves outputs into the working copies."""
    command = ["git", "grep", "--cached", "--files-without-match", '"output_type"', "--", "notebooks/*.ipynb"]
    clean = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.splitlines()
    tracked = subprocess.check_output(
        ["git", "ls-files", "notebooks/*.ipynb"], cwd=ROOT, text=True
    ).splitlines()
    assert clean == tracked != []
