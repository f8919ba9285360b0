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
    "02_transposed": ["board.kernel_size = 4; wrong.update(in_channels=2, stride=2)"],
    "04_check": ["assert not marked.scene['ok']; marked.stride = 3; assert marked.scene['ok']"],
    "06_real_model": [
        """
explorer.stride, explorer.layer = 2, 0
for mode, grey in {"L": 90, "LA": (90, 255), "RGBA": (90, 90, 90, 255), "I;16": 9000}.items():
    own = Image.new(mode, (9, 5), grey)
    own.putpixel((0, 0), {"I;16": 25500}.get(mode, grey))  # its brightest, outside the crop
    own.save(path := "own.png")
    assert photo(112).shape == (1, 3, 112, 112) and abs(photo(112).median() - 90 / 255) < 0.01, mode
Image.open(get_sample_data("grace_hopper.jpg")).convert("LA").resize((12, 9)).save(path)"""
    ],
}
# Those that it invites to its code, as the old text and the new; and what holds after them.
EDITS = {
    "03_your_own_backward": (
        {"runs = {": "runs = {'a fifth': clipped,", "steps=200": "steps=25"},
        "assert [len(shares) for shares in right.values()] == [25] * 5",
    ),
    "04_check": (
        {
            "g.sum(0) if": "g.sum((0, 2, 3)) if",
            "grad_weight, grad_bias\n": "grad_weight, grad_bias, None, None, None, None\n",
            "cols] = torch.tensordot": "cols] += torch.tensordot",
            "dx[:, :, pad:-pad, pad:-pad]": "dx[:, :, pad : dx.shape[2] - pad, pad : dx.shape[3] - pad]",
            "return conv2d_weight(g, weight_size, input, stride, padding, dilation, groups)": (
                "return exchanged(input, weight_size, g, stride, padding, output_padding, groups, dilation)"
            ),
            "weight.flip(2, 3)": "weight",
            "grad_input.detach() if": "grad_input if",
        },
        "assert marked.scene['ok'] and ce.check((conv_forward, conv_backward)).ok and ce.check(flipped).ok",
    ),
    "06_real_model": (
        {
            'get_sample_data("grace_hopper.jpg", asfileobj=False)': "'own.png'",
            "trained(epsilon=0.1, kernel=4)": "trained(epsilon=0, kernel=5, steps=20)",
        },
        "assert 0.1 < clean.mean() < 0.9",
    ),
}
# What a notebook says of code that is wrong on purpose. The reader may cure that, so no cell asserts it.
CLAIMS = {
    "04_check": """
assert ce.check(Counted).mistakes == ["bias-axes", "settings-dropped"]
assert torch.allclose(b.grad, g.sum((0, 1, 2)))
assert ce.check(stamping, "conv2d_input").mistakes == ["overwrite"]
assert ce.check(usual_advice, "conv_transpose2d_weight").wrong == {"grad_weight": "output_padding >= stride"}
assert ce.check(flipped).mistakes == ["kernel-flip"]
assert ce.check(Detached).warnings == ["second-order-lost"]"""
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
    if path.stem in EDITS:
        edits, outcome = EDITS[path.stem]
        sources = backwards[::-1]
        for old, new in edits.items():
            assert sum(old in source for source in sources) == 1, old
            sources = [source.replace(old, new) for source in sources]
        again += [*sources, outcome]
    notebook.cells += map(nbformat.v4.new_code_cell, [CLAIMS.get(path.stem, ""), *again])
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
