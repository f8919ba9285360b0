"""`check` with one and with three spatial axes."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import conv_explorer as ce

from . import courses

pytestmark = pytest.mark.parametrize("rank", [1, 3])


@pytest.mark.parametrize("kind", ["conv", "conv_transpose"])
def test_torchs_functions_and_layers_pass(rank, kind):
    op = f"{kind}{rank}d"
    layer = getattr(torch.nn, op.replace("conv", "Conv").replace("_t", "T"))
    for report in (ce.check(getattr(F, op), op), ce.check(layer), ce.check(layer(2, 3, 2, 2))):
        assert (report.verdict, report.to_dict()["op"]) == ("passed", op), report


@pytest.mark.parametrize(
    ("bug", "names"), [("", []), ("crop", ["empty-crop"]), ("rot90", ["flipped-channels"])]
)
def test_a_pair_is_diagnosed(rank, bug, names):
    report = ce.check(courses.pair(bug), f"conv{rank}d")
    assert (report.ok, report.mistakes) == (not bug, names), report


def test_a_gradient_is_diagnosed_and_pictured_and_its_snippet_runs(rank):
    right = getattr(torch.nn.grad, f"conv{rank}d_weight")

    def candidate(x, size, g, stride, padding, dilation, groups):
        return right(x, size, g, stride, padding, dilation, groups).flip(*range(2, rank + 2))

    report = ce.check(candidate, f"conv{rank}d_weight")
    assert report.mistakes == ["weight-grad-flipped"] and "data-cell" in report._repr_html_()
    with pytest.raises(AssertionError, match="not close"):
        exec(report.smallest.snippet, {"candidate": candidate})
    exec(report.smallest.snippet, {"candidate": right})


def test_a_cure_names_the_axes_of_this_rank(rank):
    report = ce.check(ce.Rules(grad_bias=lambda call, g: g.sum(0)), f"conv{rank}d")
    assert report.mistakes == ["bias-axes"]
    assert str((0, *range(2, rank + 2))) in report.to_dict()["findings"][0]["cure"]


def test_exported_cases_have_a_new_version_and_come_back(rank, tmp_path):
    ce.export_cases(path := tmp_path / "cases.npz", f"conv_transpose{rank}d_input")
    with np.load(path) as file:
        assert (file["version"], len(file["case000/stride"])) == (2, rank)
        columns = {
            key.replace("expected_", ""): file[key].reshape(-1, 1) for key in file if "expected" in key
        }
    assert ce.check_results(path, columns).ok
    assert ce.check_results(path, {key: 3 * a for key, a in columns.items()}).mistakes == ["constant-factor"]
