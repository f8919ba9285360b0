"""ONNX, `unconvert`, counting FLOPs, and what `convert` says of slips."""

import copy
import warnings

import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.nn.utils.parametrizations import weight_norm
from torch.utils.flop_counter import FlopCounterMode

import conv_explorer as ce
from conv_explorer import recipes
from tests.autograd.examples import RANKED, STOCK, assert_same, ours, results, tensors, theirs
from tests.autograd.interception.models import sample, zoo
from tests.support import run_python

BINARY = recipes.binary_weights()


def convert(model, rules):
    return ce.convert(model, rules=rules, ranks=(1, 2, 3))


def layers():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 4, (3, 2), padding="same"),
        nn.ConvTranspose2d(4, 2, 3, 2, 1, 1, groups=2),
        nn.Flatten(2),
        nn.Conv1d(2, 2, 3, padding=1, padding_mode="reflect", bias=False),
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize(
    ("make", "apply", "rules"),
    [
        (layers, convert, BINARY.then(recipes.clipped_gradients())),
        (zoo, ce.intercept, BINARY),
        pytest.param(layers, convert, None, marks=pytest.mark.full),
    ],
    ids=["converted", "intercepted", "no rules"],
)
def test_an_onnx_export_has_plain_nodes_and_the_same_output(make, apply, rules, dynamo, tmp_path):
    model, x, path = make().float().eval(), sample().float(), str(tmp_path / "model.onnx")
    stock = model(x)
    apply(model, rules=rules)
    height = {"dynamic_shapes": [{2: "height"}]} if dynamo else {"dynamic_axes": {"x": {2: "height"}}}
    torch.onnx.export(model, (x,), path, input_names=["x"], dynamo=dynamo, **height)
    graph = onnx.load(path).graph
    assert {node.domain for node in graph.node} == {""}
    assert {"Conv", "ConvTranspose"} <= {node.op_type for node in graph.node}
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for input in (x, sample(10).float()):
        torch.testing.assert_close(torch.tensor(session.run(None, {"x": input.numpy()})[0]), model(input))
    assert rules is None or not torch.allclose(model(x), stock, atol=0.01)


@pytest.mark.parametrize("apply", [convert, ce.intercept])
def test_unconvert_refuses_to_drop_a_forward_rule_and_bakes_it_on_request(apply):
    model = layers().double()
    before = [(type(module), set(vars(module))) for module in model.modules()]
    apply(model, rules=BINARY.then(recipes.masked_weights(torch.tensor(0.5))))
    expected = model(sample())
    with pytest.raises(ValueError, match=r"forward rule of 0, binary_weights.*bake=True"):
        ce.unconvert(model)
    assert ce.unconvert(model, bake=True) is model
    assert [(type(module), set(vars(module))) for module in model.modules()] == before
    assert_same(model(sample()), expected)


class Subclass(nn.Conv2d):
    pass


def test_unconvert_gives_back_subclasses_lazy_and_parametrized_layers():
    model = nn.Sequential(Subclass(3, 3, 1), weight_norm(nn.Conv2d(3, 3, 1)), nn.LazyConv2d(2, 1)).double()
    ce.unconvert(ce.convert(model, rules=recipes.clipped_gradients()))(sample())
    nn.utils.parametrize.remove_parametrizations(model[1], "weight")
    assert [type(layer) for layer in model] == [Subclass, nn.Conv2d, nn.Conv2d]


def tied():
    pair = nn.Sequential(nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1))
    pair[1].weight = pair[0].weight
    return pair


@pytest.mark.parametrize(
    ("last", "rules", "reason"),
    [
        (None, ce.Rules(forward=lambda call: 2 * call.forward()), "does more"),
        (None, ce.Rules(forward=lambda call: call.forward().relu_()), "does more"),
        (None, ce.Rules(forward=lambda call: call.forward(input=call.input.round())), "does more"),
        (None, recipes.straight_through(torch.randn_like), "another weight on each call"),
        (lambda: weight_norm(nn.Conv2d(3, 3, 1)), BINARY, "computed"),
        (tied, BINARY, "shared"),
    ],
)
def test_what_cannot_be_baked_is_refused_before_anything_changes(last, rules, reason):
    model = nn.Sequential(nn.Conv2d(3, 3, 1), last() if last else nn.Conv2d(3, 3, 1))
    ce.convert(model, rules=lambda name, _: BINARY if name == "0" else rules)
    state = copy.deepcopy(model.state_dict())
    with pytest.raises(ValueError, match=f"can't be baked: .*{reason}"):
        ce.unconvert(model, bake=True)
    assert_same(model.state_dict(), state)
    assert model[0].rules is BINARY


@pytest.mark.parametrize("options", [{}, {"rules": STOCK}], ids=["stock", "rules"])
@pytest.mark.parametrize("case", RANKED.values(), ids=RANKED)
def test_flops_are_counted_as_torch_counts_its_own(case, options):
    counts, operands = [], tensors(case)
    for function in (theirs(case), ours(case, **options)):
        with FlopCounterMode(display=False) as counter:
            results(function, operands)
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1] > 0


def test_flops_are_counted_in_the_first_call_of_a_process():
    run_python("""
        import torch, conv_explorer as ce
        from torch.utils.flop_counter import FlopCounterMode
        with FlopCounterMode(display=False) as counter:
            ce.conv2d(torch.ones(2, 3, 8, 8, device="meta"), torch.ones(8, 3, 3, 3, device="meta"))
        assert counter.get_total_flops() == 31104
    """)


def test_converting_again_without_rules_warns():
    model = convert(layers(), BINARY)
    with warnings.catch_warnings(action="error"):
        convert(model, STOCK)
    with pytest.warns(UserWarning, match="dropped the rules of 0, 1, 3"):
        convert(model, None)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("converted_first", [True, False])
def test_quantizing_a_converted_model_warns(converted_first):
    model = nn.Sequential(nn.Conv2d(1, 1, 1))
    model.qconfig = None if converted_first else quantization.get_default_qat_qconfig()
    with pytest.warns(UserWarning, match="unquantized. Use ce.intercept"):
        ce.convert(model)
        if converted_first:
            model.qconfig = quantization.get_default_qat_qconfig()
            quantization.prepare_qat(model)
