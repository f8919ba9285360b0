"""What users have pickled or exported opens in every later release.

The files in tests/data/stored were written by `write`, run on the release that brought their format. They are
never rewritten: a new format adds its own.
"""

import pickle

import pytest
import torch
from torch import nn

import conv_explorer as ce
from conv_explorer import recipes
from tests.autograd.examples import assert_same
from tests.nn.models import outcome
from tests.support import ROOT, run_python

FOLDER = ROOT / "tests" / "data" / "stored"
ARGUMENTS = {
    "binary_weights": (False,),
    "clipped_gradients": (0.1, True, True),
    "compressed_activations": (4,),
    "feedback_alignment": (torch.linspace(-1, 1, 36).view(2, 2, 3, 3),),
    "masked_weights": (torch.ones(3, 3).tril(),),
    "per_sample_gradients": (len,),
    "quantized_gradients": (6,),
    "quantized_weights": (4,),
    "straight_through": (torch.tanh,),
}


class AllOperators(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = ce.nn.Conv2d(2, 4, (3, 2), (2, 1), (1, 0), (1, 2), groups=2, algorithm="direct")
        self.up = ce.nn.ConvTranspose2d(4, 2, (2, 3), 2, output_padding=(0, 1))

    def forward(self, input):
        y = self.up(self.conv(input))
        return y + ce.grad.bias(y).sum() + ce.grad.conv2d_weight(y, (2, 2, 2, 1), y[:, :, 1:]).sum()


def write(version):
    torch.manual_seed(0)
    input, model = torch.randn(2, 2, 6, 5, dtype=torch.float64), AllOperators().double()
    layers = {
        name: ce.nn.Conv2d(2, 2, 3, rules=getattr(recipes, name)(*arguments)).double()
        for name, arguments in ARGUMENTS.items()
    }
    ruled = nn.Sequential(layers["binary_weights"], model.conv, model.up)
    things = layers | {"fx graph": torch.fx.symbolic_trace(ruled)}
    kept = {name: (pickle.dumps(thing), outcome(thing, input)) for name, thing in things.items()}
    with (FOLDER / f"pickles-{version}.pt").open("xb") as file:
        torch.save({"input": input, "pickles": kept, "exported": outcome(model, input)}, file)
    program = torch.export.export(model, (input,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it names the writer's folders
    with (FOLDER / f"exported-{version}.pt2").open("xb") as file:
        torch.export.save(program, file)


@pytest.fixture(scope="module")
def kept():
    return torch.load(FOLDER / "pickles-1.pt")


@pytest.mark.parametrize("name", [*ARGUMENTS, "fx graph"])
def test_a_pickle_opens_and_computes_what_it_did(name, kept):
    data, expected = kept["pickles"][name]
    assert_same(outcome(pickle.loads(data), kept["input"]), expected)


def test_every_recipe_has_a_stored_pickle():
    assert set(recipes.__all__) == set(ARGUMENTS)


def test_an_exported_program_opens_in_a_new_process_and_stays_differentiable():
    run_python(f"""
        import torch, conv_explorer.nn
        from tests.autograd.examples import assert_same
        from tests.nn.models import outcome

        kept = torch.load({str(FOLDER / "pickles-1.pt")!r})
        program = torch.export.load({str(FOLDER / "exported-1.pt2")!r})
        assert len({{node.target for node in program.graph.nodes if "conv_exp" in str(node.target)}}) == 4
        assert_same(outcome(program.module(), kept["input"]), kept["exported"])
    """)
