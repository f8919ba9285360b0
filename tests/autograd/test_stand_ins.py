"""Operands that are not quite tensors or arrays: fx's proxies, subclasses, and mocks."""

import pickle
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.fx import symbolic_trace

import conv_explorer as ce

X, W = (
    torch.randn(1, 2, 5, 4, generator=torch.Generator().manual_seed(0)),
    torch.arange(36.0).view(2, 2, 3, 3),
)
RULES = ce.recipes.binary_weights()
CALLS = {
    "conv2d": lambda x, w: ce.conv2d(x, w),
    "by keyword": lambda x, w: ce.conv2d(weight=w, input=x, padding="same", padding_mode="reflect"),
    "constant input": lambda x, w: ce.conv_transpose2d(X, w, stride=2),
    "traced setting": lambda x, w: ce.conv2d(x, w, padding=w.shape[2] // 2),
    "rules": lambda x, w: ce.conv2d(x, w, rules=RULES),
    "grad_input": lambda x, w: ce.grad.conv2d_input(x.shape, w, x, padding=1),
    "grad_weight": lambda x, w: ce.grad.conv_transpose2d_weight(x, w.shape, x, padding=1),
    "grad_bias": lambda x, w: ce.grad.bias(x),
}


@pytest.mark.parametrize("name", CALLS)
def test_fx_traces_our_functions_and_reopens_its_own_graph(name):
    traced = symbolic_trace(CALLS[name])
    for graph in (traced, pickle.loads(pickle.dumps(traced))):
        torch.testing.assert_close(graph(X, W + 1), CALLS[name](X, W + 1))


@pytest.mark.parametrize("rules", [None, RULES])
def test_a_traced_model_can_be_pickled_and_traced_again(rules):
    model = ce.convert(nn.Sequential(nn.Conv2d(2, 3, 3), nn.ConvTranspose2d(3, 2, 2)), rules=rules)
    reopened = pickle.loads(pickle.dumps(symbolic_trace(model)))
    torch.testing.assert_close(symbolic_trace(reopened)(X), model(X))


class Obliging(torch.Tensor):
    def __getattr__(self, name):
        return self


def test_a_subclass_of_tensor_comes_back_as_from_torch():
    x = X.as_subclass(Obliging)
    assert type(ce.conv2d(x, W)) is type(F.conv2d(x, W)) is Obliging
    torch.testing.assert_close(ce.conv2d(x, W).as_subclass(torch.Tensor), F.conv2d(X, W))


class Anything:
    def __getattr__(self, name):
        return self


@pytest.mark.parametrize("thing", [Anything(), mock.MagicMock()], ids=lambda thing: type(thing).__name__)
@pytest.mark.parametrize("function", ["conv2d", "explain", "plan"])
def test_an_object_that_answers_to_any_attribute_is_no_cuda_array(function, thing):
    with pytest.raises(TypeError, match=f"input is of type {type(thing).__name__}"):
        getattr(ce, function)(thing, thing)


def test_a_mask_is_not_dropped_in_silence():
    x = np.ma.masked_greater(X.numpy(), 1)
    with pytest.raises(TypeError, match=r"input\.filled"):
        ce.conv2d(x, W.numpy())
    np.testing.assert_array_equal(ce.conv2d(np.ma.array(x.data), W.numpy()), ce.conv2d(x.data, W.numpy()))


class Up(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = ce.nn.ConvTranspose2d(2, 2, 3, 2)

    def forward(self, x, skip):
        return self.up(x, output_size=skip.size())


def test_fx_traces_an_output_size_that_comes_from_another_tensor():
    model = Up()
    traced = pickle.loads(pickle.dumps(symbolic_trace(model)))
    for skip in (torch.empty(1, 2, 11, 10), torch.empty(1, 2, 12, 9)):
        assert traced(X, skip).shape == skip.shape
        torch.testing.assert_close(traced(X, skip), model(X, skip))
