"""`call.state`, `call.module`, buffers by name, and `then`."""

import copy
import pickle
import weakref

import pytest
import torch
from torch import func, nn
from torch.utils.checkpoint import checkpoint

import conv_explorer as ce
from conv_explorer import recipes
from tests.autograd.examples import CONV, RANKED, STOCK, assert_same, leaves, ours, results, tensors, theirs

every_operator = pytest.mark.parametrize("case", RANKED.values(), ids=RANKED)
COIN = recipes.straight_through(lambda weight: torch.randn_like(weight))


def by_autograd(function, x):
    output = function(x.requires_grad_())
    return output, *torch.autograd.grad(output.sum(), x)


def by_vjp(function, x):
    output, backward = func.vjp(function, x)
    return output, *backward(torch.ones_like(output))


WAYS = {
    "eager": by_autograd,
    "checkpoint": lambda f, x: by_autograd(lambda x: checkpoint(f, x, use_reentrant=False), x),
    "vjp": by_vjp,
    "vmap": lambda f, x: func.vmap(lambda x: by_vjp(f, x), randomness="different")(x),
    "compile": lambda f, x: by_autograd(torch.compile(f, backend="aot_eager", fullgraph=True), x),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize(
    "rules", [COIN, COIN.then(STOCK), STOCK.then(COIN)], ids=["alone", "first", "second"]
)
def test_a_random_transform_is_drawn_once_for_forward_and_backward(rules, way):
    weight = torch.ones(1, 1, 1, 1)
    output, gradient = way(lambda x: ce.conv2d(x, weight, rules=rules).mul_(1), torch.ones(2, 1, 1, 1))
    assert torch.equal(output, gradient) and (output != 1).all()


def test_each_call_has_its_own_state_whose_tensors_autograd_frees():
    kept, seen = [], []

    def forward(call):
        call.state.update(number=len(kept), nest=[call.input + 1])
        kept.append(weakref.ref(call.state["nest"][0].untyped_storage()))
        return call.forward()

    def grad_bias(call, g):
        seen.append(call.state["number"])
        assert_same(call.state["nest"], [call.input + 1])
        return call.grad_bias(g)

    function = ours(CONV, rules=ce.Rules(forward=forward, grad_bias=grad_bias))
    first, second = function(*leaves(CONV)), function(*leaves(CONV, seed=1))
    first.sum().backward()
    assert seen == [0] and kept[0]() is None and kept[1]() is not None and second.requires_grad


@pytest.mark.parametrize(
    "apply", [ce.convert, ce.intercept, lambda m, rules: None], ids=["convert", "intercept", "fx"]
)
def test_a_named_mask_follows_its_layer(apply):
    model = nn.Sequential(nn.Conv2d(1, 1, (1, 2), bias=False))
    nn.init.ones_(model[0].weight)
    model[0].register_buffer("mask", torch.tensor([1.0, 0.0]))
    if apply(model, rules=recipes.masked_weights("mask")) is None:
        model = torch.fx.symbolic_trace(ce.convert(model, rules=recipes.masked_weights("mask")))
    x, twin = torch.tensor([[[1.0, 10.0]]]).double(), copy.deepcopy(model.double())
    twin.load_state_dict(twin.state_dict() | {"0.mask": torch.tensor([0.0, 1.0])})
    assert (model(x).item(), twin(x).item()) == (1, 10)
    func.functional_call(model, {"0.mask": torch.tensor([0.0, 2.0])}, x).backward()
    assert next(model.parameters()).grad.flatten().tolist() == [0, 20]


def test_named_feedback_is_the_layers_buffer_and_a_missing_one_is_named():
    layer, x = ce.nn.Conv1d(1, 1, 1, rules=recipes.feedback_alignment("feedback")), torch.ones(1, 1)
    with pytest.raises(RuntimeError, match="Conv1d has no buffer 'feedback'"):
        by_autograd(layer, x)
    layer.register_buffer("feedback", torch.full((1, 1, 1), 7.0))
    assert by_autograd(layer, x)[1].item() == 7
    with pytest.raises(RuntimeError, match="runs in none that is known"):
        ours(CONV, rules=recipes.masked_weights("mask"))(*leaves(CONV))


@every_operator
@pytest.mark.parametrize("per_sample", [False, True])
def test_clipping_after_a_mask_measures_the_masked_gradient(case, per_sample):
    operands, mask = tensors(case), tensors(case, seed=3)["weight"] > 0
    rules = recipes.masked_weights(mask).then(recipes.clipped_gradients(0.5, True, per_sample))

    def plain(samples):
        some = operands | {name: operands[name][samples] for name in ("input", "grad_output")}
        return results(lambda x, w, b: theirs(case)(x, w * mask, b), some)

    shares = [plain(n)["grad_weight"] for n in ([[0], [1]] if per_sample else [[0, 1]])]
    expected = plain([0, 1]) | {"grad_weight": sum(0.5 * share / share.norm() for share in shares)}
    assert_same(results(ours(case, rules=pickle.loads(pickle.dumps(rules))), operands), expected)


def test_chains_of_weight_changes_apply_from_the_last_to_the_first():
    operands, mask, feedback = tensors(CONV), torch.tensor([1.0, 0.0]), tensors(CONV, seed=4)["weight"]
    shift, rounding = recipes.straight_through(lambda w: w + 0.3), recipes.straight_through(torch.round)
    masking, aligning = recipes.masked_weights(mask), recipes.feedback_alignment(feedback)
    expected = results(theirs(CONV), operands | {"weight": (operands["weight"] * mask + 0.3).round()})
    expected["grad_weight"] = expected["grad_weight"] * mask
    for rules in (rounding.then(shift).then(masking), rounding.then(shift.then(masking))):
        assert_same(results(ours(CONV, rules=rules), operands), expected)
    through_rounded = results(theirs(CONV), operands | {"weight": feedback.round()})["grad_input"]
    assert_same(results(ours(CONV, rules=rounding.then(aligning)), operands)["grad_input"], through_rounded)


def test_two_packs_in_a_chain_both_act():
    def scaling(factor):
        return ce.Rules(pack=lambda _, tensor: tensor, unpack=lambda _, tensor: factor * tensor)

    found = results(ours(CONV, rules=scaling(2).then(scaling(3))), tensors(CONV))
    assert_same(found["grad_weight"], 6 * results(theirs(CONV), tensors(CONV))["grad_weight"])


def test_rules_that_hold_floats_compile_with_dynamic_shapes():
    torch.compiler.reset()
    for limit in (0.1, 0.2):
        rules = recipes.clipped_gradients(limit)
        model = ce.convert(nn.Sequential(nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1)), rules=rules)
        compiled = torch.compile(model, backend="aot_eager", dynamic=True, fullgraph=True)
        compiled(9 * torch.rand(2, 3, 5, 4)).square().sum().backward()
        assert model[1].weight.grad.abs().max() == limit
    assert not torch._dynamo.config.specialize_float
