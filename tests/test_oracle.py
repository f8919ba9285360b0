"""`check` and the explorer have one judge."""

import json

import pytest
import torch
import torch.nn.functional as F

import conv_explorer as ce
from conv_explorer.oracle import TOLERANCES

SIZES = {"input_size": (2, 2, 6, 5), "weight_size": (3, 2, 3, 3)}


def off_by(factor, dtype):
    """It takes only `dtype`, and its largest cell is off by `factor` of itself."""

    def candidate(input, weight):
        assert input.dtype == dtype
        output = F.conv2d(input.double(), weight.double())
        return (output + factor * output.detach()).to(dtype)

    return candidate


@pytest.mark.parametrize("share", [0.6, 1.6])
@pytest.mark.parametrize("name", TOLERANCES["candidates"])
def test_check_and_the_explorer_agree_on_either_side_of_the_tolerance(name, share):
    dtype = getattr(torch, name)
    candidate = off_by(share * TOLERANCES["candidates"][name], dtype)
    torch.manual_seed(0)
    x, w = (torch.randn(size).to(dtype) for size in SIZES.values())
    explorer = ce.explore(x, w, candidate=candidate, result="output")
    assert explorer.scene["ok"] == ce.check(candidate, settings=SIZES).ok == (share < 1)
    assert "nothing to compare" not in explorer.scene["verdict"]


@pytest.mark.parametrize("factor", [1e-7, 1e-4])
def test_a_report_and_its_explorer_mark_the_same_cells(factor):
    report = ce.check(off_by(factor, torch.float64 if factor < 1e-6 else torch.float32), settings=SIZES)
    wrong = report._findings.summaries["output"].example.wrong_cells("output")
    assert report.explore().scene["wrong"] == torch.tensor(wrong).nonzero().tolist() != []


def test_every_report_gives_json():
    x = torch.ones(1, 1, 3, 3, requires_grad=True)
    reports = [ce.check(F.conv2d), ce.where(F.conv2d, x, x), ce.backward_of("conv2d"), ce.graph(x * x)]
    checked, trace, derivative, graph = (json.loads(json.dumps(report.to_dict())) for report in reports)
    assert checked["ok"] and trace["forward"][0] == "aten::conv2d" and graph["nodes"] == ["MulBackward0"]
    assert derivative["decomposition"][0]["node"] == "ConvolutionBackward0"
