"""Each recipe against a version in plain torch that shares no code with it."""

import pickle

import pytest
import torch
from torch import func

from conv_explorer import recipes
from tests.autograd.examples import (
    CONV,
    RANKED,
    assert_same,
    leaves,
    ours,
    results,
    saved_by,
    tensors,
    theirs,
)
from tests.cases import Case

every_operator = pytest.mark.parametrize("case", RANKED.values(), ids=RANKED)


def like_weight(case):
    return tensors(case, seed=9)["weight"]


def on_a_grid(tensor, bits):
    """The nearest of evenly spaced levels, found by search."""
    largest = tensor.abs().max().item()
    levels = torch.linspace(-largest, largest, 2**bits - 1, dtype=tensor.dtype)
    return levels[(tensor[..., None] - levels).abs().argmin(-1)]


def straight(transform):
    return lambda weight: weight + (transform(weight) - weight).detach()


def each_samples_gradient(case, operands):
    samples = [operands | {k: operands[k][n : n + 1] for k in ("input", "grad_output")} for n in (0, 1)]
    return torch.stack([results(theirs(case), sample)["grad_weight"] for sample in samples])


def penalised(function, case):
    """The gradients of a loss with a gradient penalty, which are of second order."""
    operands = leaves(case)
    first = torch.autograd.grad(function(*operands).sin().sum(), operands, create_graph=True)
    return torch.autograd.grad(sum(gradient.square().sum() for gradient in first), operands)


@every_operator
@pytest.mark.parametrize(
    ("rules", "used"),
    [
        (recipes.straight_through(torch.round), straight(torch.round)),
        (recipes.binary_weights(), straight(lambda weight: weight.sign() * weight.abs().mean())),
        (recipes.binary_weights(scale=False), straight(torch.sign)),
        (recipes.quantized_weights(2), straight(lambda weight: on_a_grid(weight, 2))),
        (recipes.quantized_weights(), straight(lambda weight: on_a_grid(weight, 8))),
        (recipes.masked_weights(torch.tensor([True, False])), lambda weight: weight * torch.tensor([1, 0])),
    ],
    ids=["round", "scaled sign", "sign", "2 bits", "8 bits", "mask"],
)
def test_changed_weights_match_to_second_order(rules, used, case):
    def plain(input, weight, bias):
        return theirs(case)(input, used(weight), bias)

    assert_same(results(ours(case, rules=rules), tensors(case)), results(plain, tensors(case)))
    torch.testing.assert_close(
        penalised(ours(case, rules=rules), case), penalised(plain, case), rtol=1e-9, atol=1e-9
    )


def test_a_binary_weight_of_zero_counts_as_plus_one():
    operands = tensors(CONV) | {"weight": torch.zeros(CONV.weight).double()}
    actual = results(ours(CONV, rules=recipes.binary_weights(scale=False)), operands)
    assert_same(actual, results(theirs(CONV), operands | {"weight": operands["weight"] + 1}))


def test_a_mask_may_change_in_place():
    mask = torch.ones(CONV.weight)
    function = ours(CONV, rules=recipes.masked_weights(mask))
    mask.zero_()
    assert not results(function, tensors(CONV))["grad_weight"].any()


@every_operator
def test_feedback_alignment_sends_the_error_through_the_feedback(case):
    operands, feedback = tensors(case), like_weight(case)
    expected = results(theirs(case), operands)
    expected["grad_input"] = results(theirs(case), operands | {"weight": feedback})["grad_input"]
    assert_same(results(ours(case, rules=recipes.feedback_alignment(feedback)), operands), expected)


@every_operator
@pytest.mark.parametrize("per_sample", [False, True])
@pytest.mark.parametrize(("limit", "norm"), [(2.0, False), (2.0, True), (1000, True)])
def test_clipped_gradients_match_torchs_clipping(limit, norm, per_sample, case):
    operands = tensors(case)
    expected = results(theirs(case), operands)
    shares = each_samples_gradient(case, operands) if per_sample else expected["grad_weight"][None]
    expected["grad_weight"] = (shares.renorm(2, 0, limit) if norm else shares.clip(-limit, limit)).sum(0)
    actual = results(ours(case, rules=recipes.clipped_gradients(limit, norm, per_sample)), operands)
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-7)  # renorm adds 1e-7 to the norm


@every_operator
def test_quantized_gradients_round_grad_output(case):
    operands = tensors(case)
    expected = results(theirs(case), operands | {"grad_output": on_a_grid(operands["grad_output"], 4)})
    expected["grad_bias"] = operands["grad_output"].transpose(0, 1).flatten(1).sum(1)
    assert_same(results(ours(case, rules=recipes.quantized_gradients(4)), operands), expected)


@every_operator
@pytest.mark.parametrize("bits", [8, 4, 2])
def test_compressed_activations_save_a_few_bits_a_cell_and_change_only_grad_weight(bits, case):
    operands, function = tensors(case), ours(case, rules=recipes.compressed_activations(bits))
    expected = results(theirs(case), operands)
    rounded = operands | {"input": on_a_grid(operands["input"], bits)}
    expected["grad_weight"] = results(theirs(case), rounded)["grad_weight"]
    assert_same(results(function, operands), expected)
    saved = saved_by(lambda: function(operands["input"], operands["weight"].requires_grad_()))
    scalars = 2 * 8  # the step, and the zero that ties the input to the graph
    assert sum(t.untyped_storage().nbytes() for t in saved) == operands["input"].numel() * bits // 8 + scalars


@pytest.mark.parametrize("shape", [(1, 1, 3, 3), (0, 1, 3, 3)])
@pytest.mark.parametrize("fill", [0.0, 3.0, torch.nan, torch.inf])
def test_compression_copes_with_odd_sizes_and_values(fill, shape):
    input, weight = torch.full(shape, fill), torch.ones(1, 1, 1, 1, requires_grad=True)
    rules = recipes.compressed_activations(2)
    ours(Case("conv2d", shape, weight.shape), rules=rules)(input, weight).sum().backward()
    assert weight.grad == input.sum() if input.sum().isfinite() else not weight.grad.isfinite()


@every_operator
def test_per_sample_gradients_are_handed_over_and_still_summed(case):
    operands, received = tensors(case), []
    actual = results(ours(case, rules=recipes.per_sample_gradients(received.append)), operands)
    assert_same(actual, results(theirs(case), operands))
    assert_same(received, [each_samples_gradient(case, operands)])


RECIPES = {
    "straight_through": recipes.straight_through(torch.round),
    "binary_weights": recipes.binary_weights(),
    "quantized_weights": recipes.quantized_weights(3),
    "feedback_alignment": recipes.feedback_alignment(like_weight(CONV)),
    "masked_weights": recipes.masked_weights(like_weight(CONV) > 0),
    "clipped_gradients": recipes.clipped_gradients(0.5, norm=True, per_sample=True),
    "quantized_gradients": recipes.quantized_gradients(3),
    "compressed_activations": recipes.compressed_activations(4),
    "per_sample_gradients": recipes.per_sample_gradients(len),
}


@pytest.mark.parametrize("name", recipes.__all__)
def test_a_recipe_can_be_pickled(name):
    twin = pickle.loads(pickle.dumps(RECIPES[name]))
    assert repr(twin).startswith(f"{name}(")
    assert_same(*(results(ours(CONV, rules=rules), tensors(CONV)) for rules in (twin, RECIPES[name])))


@pytest.mark.parametrize("name", recipes.__all__)
def test_a_recipe_works_under_vmap_and_autocast(name):
    function = ours(CONV, rules=RECIPES[name])
    input, weight, bias = leaves(CONV)
    shares = func.vmap(func.grad(lambda w, x: function(x, w, bias).sum()), (None, 0))(weight, input)
    assert_same(shares[1], torch.autograd.grad(function(input[1], weight, bias).sum(), weight)[0])
    half = tensors(CONV, torch.bfloat16)
    cast = results(torch.autocast("cpu", torch.bfloat16)(function), {k: t.float() for k, t in half.items()})
    assert_same({k: t.bfloat16() for k, t in cast.items()}, results(function, half))


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: recipes.straight_through("sign"), TypeError, "transform"),
        (lambda: recipes.quantized_weights(1), ValueError, "bits must be from 2 to 16"),
        (lambda: recipes.quantized_gradients(4.0), TypeError, "bits"),
        (lambda: recipes.compressed_activations(3), ValueError, "8, 4 or 2"),
        (lambda: recipes.clipped_gradients(0), ValueError, "limit"),
        (lambda: recipes.clipped_gradients(None), TypeError, "limit"),
        (lambda: recipes.masked_weights([1, 0]), TypeError, "mask must be a tensor"),
        (lambda: recipes.per_sample_gradients([]), TypeError, "receive"),
    ],
)
def test_bad_arguments_are_refused_at_once(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()
