import re
import subprocess

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import ROOT, environment

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
# The changes that a notebook's text invites, made as its widgets' controls would make them.
PLAY = {
    "01_gradients": [
        "explorer.stride = batched.stride = 2; sliders[0].value = sliders[1].value = 3; row.op = 'conv3d'",
        "batched.update(op='conv_transpose1d', bias=False, groups=2, stride=2, output_padding=1)",
        "batched.update(op='conv3d', padding=1, padding_mode='reflect')",
    ],
    "03_your_own_backward": ["runs['a fifth'] = clipped; right['a fifth'] = train(network(clipped), 25)"],
    "06_real_model": [
        "Image.new('LA', (9, 5), (90, 200)).save(path := 'own.png'); clean = photo(112); "
        "assert 0.3 < clean.mean() < 0.7; explorer.stride = 2; explorer.layer = 0"
    ],
    "02_transposed": ["board.kernel_size = 4; wrong.update(in_channels=2, stride=2)"],
}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_offline(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}})
    client.execute(env=environment(HF_HUB_OFFLINE=1))
    assert any(cell.get("outputs") for cell in notebook.cells)


@pytest.mark.full
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_any_cell_can_be_run_again_after_all_and_after_play(path, tmp_path):
    """Backwards, each cell meets whatever the later ones have left behind."""
    notebook = nbformat.read(path, as_version=4)
    backwards = [cell.source for cell in reversed(notebook.cells) if cell.cell_type == "code"]
    plays = PLAY.get(path.stem, [""])
    # Only a cell that names a widget can be touched by a further change to it.
    widgets = set(re.findall(r"(\w+)\.update", " ".join(plays[1:])))
    readers = [source for source in backwards if any(f"{name}." in source for name in widgets)]
    again = [plays[0], *backwards, *(source for play in plays[1:] for source in (play, *readers))]
    notebook.cells += map(nbformat.v4.new_code_cell, again)
    client = NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}})
    client.execute(env=environment(HF_HUB_OFFLINE=1))


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_notebooks_are_committed_without_outputs():
    """Git's index is searched, since `make lab` saves outputs into the working copies."""
    command = ["git", "grep", "--cached", "--files-without-match", '"output_type"', "--", "notebooks/*.ipynb"]
    clean = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.splitlines()
    tracked = subprocess.check_output(
        ["git", "ls-files", "notebooks/*.ipynb"], cwd=ROOT, text=True
    ).splitlines()
    assert clean == tracked != []


@pytest.mark.full
@pytest.mark.parametrize("name", [path.name for path in NOTEBOOKS])
def test_a_users_copy_of_a_released_notebook_runs(name, tmp_path):
    stored = subprocess.run(["git", "show", f"fd0def4:notebooks/{name}"], cwd=ROOT, capture_output=True)
    if stored.returncode:
        pytest.skip("that release is not in this checkout's history")
    notebook = nbformat.reads(stored.stdout.decode(), as_version=4)
    client = NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}})
    client.execute(env=environment(HF_HUB_OFFLINE=1))
    assert any(cell.get("outputs") for cell in notebook.cells)
