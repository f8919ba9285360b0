"""What captions, notes and keys tell a reader."""

import numpy as np
import pytest
import torch
from torch import nn

import conv_explorer as ce
from conv_explorer.explorer.examples import Example
from conv_explorer.explorer.views import sheet_of


@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
def test_the_rule_for_the_zeros_gives_the_number_beside_it(mode):
    case = Example().changed(backend="reference", padding=1, padding_mode=mode).case({})
    caption = sheet_of(case, "convolution", "grad_input").steps[0].caption
    count, rule = ("1 zero", " − padding") if mode == "zeros" else ("2 zeros", "")
    assert f"{count} at the start" in caption
    assert f"at the start is dilation·(kernel − 1){rule}." in caption


@pytest.mark.parametrize(
    ("settings", "view", "result", "words"),
    [
        ({"stride": 2}, "terms", "grad_weight", "grad_output, its cells 2 apart,"),
        ({"dilation": 2}, "terms", "output", "weight, its cells 2 apart,"),
        ({"stride": (1, 2)}, "terms", "grad_weight", "grad_output, its columns 2 apart, over"),
        ({"stride": (3, 2)}, "terms", "grad_weight", "its rows 3 apart and its columns 2 apart,"),
        ({"dilation": 2}, "terms", "grad_weight", "over input, 2 cells at a time."),
        ({"stride": (1, 2)}, "terms", "output", "over input, 1 row or 2 columns at a time."),
        ({"padding": 1}, "stamp", "grad_input", "outside grad_input is dropped"),
        ({"bias": True}, "coverage", "output", "bias is not counted"),
        ({"batch": 2}, "matrix", "grad_weight", "products are added"),
        ({"batch": 2}, "matrix", "grad_input", "a column of y and a row of yᵀ A."),
        ({"in_channels": 2}, "convolution", "grad_input", "channel axes trade places"),
    ],
)
def test_a_caption_tells_what_a_setting_adds(settings, view, result, words):
    for changes in ({}, settings):
        case = Example().changed(backend="reference", **changes).case({})
        assert (words in sheet_of(case, view, result).steps[-1].caption) == bool(changes)


def test_a_figure_says_why_a_cell_is_undecided():
    w = np.ones((1, 1, 3, 3))
    w[0, 0, 0, 0] = np.nan
    story = ce.explain(np.ones((1, 1, 5, 5)), w, padding=1, backend="reference")
    for row in (0, 1):
        texts = story.figure("output", (0, 0, row, 3)).axes[0].texts
        assert any("lies over zero padding" in text.get_text() for text in texts) == (row == 0)


def test_a_made_up_grad_output_is_called_so(tmp_path):
    x, w, grad = (np.ones((1, 1, size, size)) for size in (4, 3, 2))
    assert "no grad_output" in ce.explore(x, w, backend="reference").scene["notes"][0]
    assert not ce.explore(x, w, grad_output=grad, backend="reference").scene["notes"]
    assert not ce.explore(backend="reference").scene["notes"]
    assert "no grad_output" in ce.explore(x, w, backend="reference").save(tmp_path / "a.svg").read_text()


@pytest.mark.parametrize("stride", [1, 2])
def test_a_saved_heat_map_explains_its_grey_lines(stride):
    story = ce.explain(np.ones((1, 1, 41, 41)), np.ones((1, 1, 3, 3)), stride=stride, backend="reference")
    axes = story.figure("grad_weight", (0, 0, 0, 0)).axes[0]
    assert any("grey rows" in text.get_text() for text in axes.texts) == (stride > 1)
    pixels = axes.images[0].get_array()
    assert np.array_equal(pixels[0, 0], pixels[1, 1]) == (stride == 1)


def test_a_receptive_field_names_its_layer_its_axes_and_its_pictures():
    model = nn.Sequential(nn.Conv2d(1, 1, 3, padding=1))
    field = ce.explore_model(model, torch.ones(1, 1, 32, 32)).field((0, 0, 0, 9))
    assert field.caption.startswith("output[0,0,0,9] of layer 0 ")
    assert "rows -1 to 1, columns 8 to 10. Part of the box lies outside" in field.caption
    assert all(f"{title}</b>" in field._repr_html_() for title in ("s input", "close-up of the box"))


@pytest.mark.parametrize(
    ("mode", "result", "words"),
    [
        ("zeros", "grad_input", "is dropped"),
        ("zeros", "output", "zero padding"),
        ("reflect", "grad_input", "reflect padding"),
    ],
)
def test_im2col_says_what_becomes_of_a_product_on_the_padding(mode, result, words):
    case = Example().changed(backend="reference", padding=1, padding_mode=mode).case({})
    assert any(words in panel.filler for panel in sheet_of(case, "im2col", result).panels if panel.place)


def test_a_forward_result_is_not_credited_to_autograd():
    case = Example().changed(backend="reference").case({})
    for result, oracle in (("output", "torch"), ("grad_input", "torch autograd")):
        sheet = sheet_of(case, "terms", result)
        assert sheet.labels[1] == oracle
        assert f"equals {oracle} in all" in sheet.verdict
