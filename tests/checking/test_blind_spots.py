"""Broken fast paths are found, and what is said of them is true."""

from itertools import combinations, product
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

import conv_explorer as ce
from conv_explorer.checking import pace
from conv_explorer.checking.cases import wide

from . import calls

WIDE = True

FAST_PATHS = {
    "in_channels is a multiple of 8": lambda x, w: x.shape[1] % 8 == 0,
    "in_channels >= 9 and out_channels >= 9": lambda x, w: min(w.shape[:2]) > 8,
    "each side of the input >= 16": lambda x, w: min(x.shape[2:]) >= 16,
    "the kernel is 5×5": lambda x, w: w.shape[2:] == (5, 5),
    "the kernel is 7×7": lambda x, w: w.shape[2:] == (7, 7),
}


@pytest.mark.parametrize("path", FAST_PATHS)
def test_a_broken_fast_path_fails_with_its_trigger(path):
    def kernel(x, w, bias, stride, padding, dilation):
        return F.conv2d(x, w, bias, stride, padding, dilation) * (not FAST_PATHS[path](x, w))

    report = ce.check(kernel, budget=600)
    assert report.wrong["output"] == path, report
    assert FAST_PATHS[path](report.smallest.input, report.smallest.weight)


def test_a_broken_winograd_path_fails():
    def kernel(x, w, bias, stride, padding, dilation, groups):
        is_plain = w.shape[2:] == (3, 3) and stride == dilation == padding == (1, 1) and groups == 1
        is_large = min(*w.shape[:2], *x.shape[2:]) >= 16
        return F.conv2d(x, w, bias, stride, padding, dilation, groups) * (not (is_plain and is_large))

    assert ce.check(kernel, budget=600).verdict == "failed"


def test_every_pair_of_properties_is_in_some_case():
    rows = wide._covering()
    for one, other in combinations(wide.PROPERTIES, 2):
        assert {(row[one], row[other]) for row in rows} == set(
            product(*map(wide.PROPERTIES.get, (one, other)))
        )


def test_slow_code_is_told_what_was_not_reached(monkeypatch):
    now = [0.0]

    def slow(x, w):
        y = F.conv2d(x, w)
        now[0] += 1e-5 * w.numel() * y[:, 0].numel()
        return y

    monkeypatch.setattr(pace, "time", SimpleNamespace(monotonic=lambda: now[0]))
    report = ce.check(slow, budget=5)
    assert report.ok and report.not_reached and "budget=" in str(report)
    assert now[0] < 10


def test_a_trigger_agrees_with_the_evidence():
    report = ce.check(lambda x, w, stride, padding: F.conv2d(x[:, :8], w[:, :8], None, stride, padding))
    assert (report.wrong["output"], report.smallest.input_size[1]) == ("in_channels >= 9", 9)
    report = ce.check(
        lambda x, w: F.conv2d(x, w) + (w.shape[2:] == (1, 1)), settings={"kernel_size": [1, 3, 5]}
    )
    assert report.wrong["output"] == "the kernel is 1×1"


def test_a_mean_for_the_bias_is_not_blamed_on_the_width():
    report = ce.check(calls.function(grad_bias=lambda g: g.mean((0, 2, 3))))
    assert (report.mistakes, report.wrong) == (["batch-reduction"], {"grad_bias": ""})


def test_a_surrogate_keeps_the_name_of_a_wrong_shape():
    def signs(size, w, g, stride):
        return F.conv_transpose2d(g, w.sign(), stride=stride)

    assert ce.check(signs, "conv2d_input", surrogate=["grad_input"]).mistakes == ["output-padding-missing"]


def test_a_crop_that_is_empty_without_padding_is_named():
    def grad_input(size, w, g, padding):
        p = int(padding)
        return F.conv_transpose2d(g, w)[..., p:-p, p:-p]

    report = ce.check(grad_input, "conv2d_input")
    assert (report.mistakes, report.wrong) == (["empty-crop"], {"grad_input": "padding is 0"})


def test_the_cure_for_dropped_settings_mends_a_grad_weight_by_convolution():
    def dropped(x, size, g, stride, padding, dilation):
        return F.conv2d(x.transpose(0, 1), g.transpose(0, 1)).transpose(0, 1)[:, :, : size[2], : size[3]]

    cure = ce.check(dropped, "conv2d_weight").to_dict()["findings"][0]["cure"]
    assert "stride=dilation and dilation=stride" in cure and "[:, :, :kH, :kW]" in cure
    assert ce.check(calls.by_convolution, "conv2d_weight").ok


def test_a_large_padding_can_be_checked():
    settings = {"padding": 100, "kernel_size": 3, "in_channels": 3, "out_channels": 2, "batch": 1}
    assert ce.check(torch.conv2d, settings=settings | {"dilation": 1, "stride": 1, "groups": 1}).ok
