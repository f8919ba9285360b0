"""What users have pickled or exported opens in every later release.

The files in tests/data/stored were written by `write`. They are never rewritten: a new format adds its own.
"""

import pickle

import pytest
import torch
from torch import nn

import conv_explorer as ce
from conv_explorer import recipes
from conv_explorer.autograd import rules as stored
from conv_explorer.autograd.primitives import OPERATORS
from tests.autograd.examples import assert_same
from tests.nn.models import outcome
from tests.nn.test_layers import Wide
from tests.support import ROOT

FOLDER = ROOT / "tests" / "data" / "stored"


def halved(call, g):
    return call.grad_bias(g) / 2


def write():
    torch.manual_seed(0)
    every_kind = [
        recipes.binary_weights() | recipes.compressed_activations(4),
        recipes.quantized_weights(4) | recipes.clipped_gradients(0.1, norm=True),
        recipes.feedback_alignment(torch.randn(4, 4, 1, 1)) | recipes.per_sample_gradients(len),
        recipes.masked_weights(torch.rand(4, 4, 1, 1) < 0.7),
        recipes.straight_through(torch.tanh),
        recipes.quantized_gradients(6) | ce.Rules(grad_bias=halved, needs=()),
    ]
    model = nn.Sequential(
        *(ce.nn.Conv2d(4, 4, 1, rules=rules) for rules in every_kind),
        ce.convert(Wide()),
        ce.nn.ConvTranspose2d(4, 2, 3, 2, backend="reference", algorithm="direct"),
    ).double()
    input = torch.randn(2, 4, 3, 3, dtype=torch.float64)
    with (FOLDER / f"model-{stored.FORMAT}.pt").open("xb") as file:
        torch.save({"model": model, "input": input, "outcome": outcome(model, input)}, file)


@pytest.mark.parametrize("version", range(1, stored.FORMAT + 1))
def test_a_model_of_each_format_opens_and_computes_what_it_did(version):
    kept = torch.load(FOLDER / f"model-{version}.pt", weights_only=False)
    assert_same(outcome(kept["model"], kept["input"]), kept["outcome"])
    assert (kept["model"][-1].backend, kept["model"][-1].algorithm) == ("reference", "direct")


@pytest.mark.parametrize(
    "value", [ce.Rules(grad_bias=halved), recipes.binary_weights(), ce.nn.Conv2d(1, 1, 1)]
)
def test_a_newer_format_asks_for_an_upgrade(value, monkeypatch):
    data = pickle.dumps(value)
    monkeypatch.setattr(stored, "FORMAT", stored.FORMAT - 1)
    with pytest.raises(RuntimeError, match="upgrade conv_explorer"):
        pickle.loads(data)


def test_the_operators_take_the_arguments_that_exported_programs_hold():
    x, w, bias = torch.arange(3.0).reshape(1, 1, 1, 3), torch.tensor([[[[1.0, 10.0]]]]), torch.tensor([0.5])
    settings = {"rows": [1, 1, 1, 1, 0, 1], "cols": [3, 2, 2, 2, 1, 1], "groups": 1}
    settings |= {"backend": "auto", "algorithm": "auto", "channels_last": False}
    operators = torch.ops.conv_explorer
    y = operators.gather(first=x, second=w, bias=bias, **settings)
    assert y.flatten().tolist() == [0.5, 21.5]
    assert operators.scatter(y, w, None, **settings).flatten().tolist() == [5, 21.5, 215]
    assert operators.correlate(x, y, None, **settings).flatten().tolist() == [21.5, 43]
    assert operators.channel_sum(y=y, backend="auto").tolist() == [22]
    assert len(OPERATORS) == 4
