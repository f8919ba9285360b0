import numpy as np
import pytest
import torch
import torch.nn.functional as F

from conv_explorer.candidates.single import candidate_results
from tests.cases import Case
from tests.oracle import assert_results, make_operands

CASE = Case("conv2d", (2, 4, 6, 5), (6, 2, 3, 2), {"stride": 2, "padding": 1, "groups": 2})


def results_of(candidate, op="conv2d"):
    operands = make_operands(CASE)
    return operands, candidate_results(candidate, op, **operands, settings=CASE.settings)[0]


class ThreeValues(torch.autograd.Function):
    @staticmethod
    def forward(ctx, input, weight, bias, stride, padding, dilation, groups):
        ctx.save_for_backward(input, weight, bias)
        return F.conv2d(input, weight, bias, stride, padding, dilation, groups)

    @staticmethod
    def backward(ctx, grad_output):
        return ctx.saved_tensors


@pytest.mark.parametrize(
    "candidate",
    [
        F.conv2d,
        torch.nn.Conv2d,
        torch.nn.Conv2d(4, 6, (3, 2), 2, 1, groups=2),
        lambda x, w, b, stride, padding, groups: F.conv2d(x, w, b, stride, int(padding), 1, groups),
    ],
)
def test_each_kind_of_candidate_gives_all_results(candidate):
    operands, results = results_of(candidate)
    assert len(results) == 4
    assert_results(CASE, operands, results)


def test_a_gradient_function_gives_its_one_result():
    operands, results = results_of(torch.nn.grad.conv2d_weight, "conv2d_weight")
    assert_results(CASE, operands, {"grad_weight": results["grad_weight"]})
    assert results["grad_input"] == "conv2d_weight does not compute grad_input"


@pytest.mark.parametrize(
    ("candidate", "reason"),
    [
        (ThreeValues, "backward returned 3 values, but forward took 7 arguments"),
        (lambda *args: 1 / 0, "ZeroDivisionError"),
        (lambda *args: "no", "it is a str"),
        (lambda *args: F.conv2d(*args)[:1], "output has shape (1, 6, 3, 3)"),
        (lambda *args: F.conv2d(*args).detach(), "no grad_fn"),
        (lambda x, w, b: F.conv2d(x, w, b), "can't be given stride"),
    ],
)
def test_a_fault_becomes_the_reason_for_a_missing_result(candidate, reason):
    assert reason in results_of(candidate)[1]["grad_input"]


def test_a_function_on_arrays_gets_arrays():
    def on_arrays(x, w, b, *settings):
        return F.conv2d(*map(torch.from_numpy, (x, w, b)), *settings).numpy()

    results = results_of(on_arrays)[1]
    assert isinstance(results["output"], np.ndarray)
    assert "does not compute" in results["grad_weight"]
