import copy
import pickle
import warnings
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad, gradcheck, gradgradcheck

import conv_explorer as ce
from tests.autograd.examples import (
    BACKENDS,
    BOTH,
    CASES,
    CONV,
    RANKED,
    REFLECTED,
    SAME,
    STOCK,
    assert_same,
    leaves,
    ours,
    results,
    saved_by,
    tensors,
    theirs,
)
from tests.cases import random_cases
from tests.oracle import assert_results

GRADIENTS = ("grad_input", "grad_weight", "grad_bias")
IN_TORCH = ce.Rules(
    forward=lambda call: getattr(F, call.op)(call.input, call.weight, call.bias, **call.settings)
)
AS_IT_IS = ce.Rules(
    pack=lambda name, tensor: {"data": tensor.clone(), "n": 1}, unpack=lambda name, p: p["data"]
)


def doubled(name, **keywords):
    return ce.Rules(**{name: lambda call, g: 2 * getattr(call, name)(g)}, **keywords)


def in_numpy(call, g):
    arrays = call.weight.detach().numpy(), g.detach().numpy()
    return torch.from_numpy(getattr(ce.grad, f"{call.op}_input")(call.input_size, *arrays, **call.settings))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "rules", [STOCK, IN_TORCH, AS_IT_IS, ce.Rules()], ids=["stock", "torch", "pack", "none"]
)
def test_rules_that_change_nothing_match_the_oracle(rules, backend):
    for case in [*random_cases(40, seed=6), *CASES.values()]:
        operands = tensors(case)
        assert_results(case, operands, results(ours(case, backend=backend, rules=rules), operands))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", GRADIENTS)
@pytest.mark.parametrize("case", (CASES | RANKED).values(), ids=CASES | RANKED)
def test_a_rule_changes_its_own_gradient_and_no_other(case, name, backend):
    expected = results(theirs(case), tensors(case))
    expected[name] = 2 * expected[name]
    assert_same(results(ours(case, backend=backend, rules=doubled(name)), tensors(case)), expected)


@pytest.mark.parametrize("case", BOTH.values(), ids=BOTH)
def test_a_forward_from_outside_torch_gets_the_stock_backward(case):
    def forward(call):
        arrays = (np.from_dlpack(tensor) for tensor in (call.input, call.weight, call.bias))
        return torch.from_numpy(getattr(ce, call.op)(*arrays, **call.settings) + 1)

    expected = results(theirs(case), tensors(case))
    expected["output"] = expected["output"] + 1
    assert_same(results(ours(case, rules=ce.Rules(forward=forward)), tensors(case)), expected)


@pytest.mark.parametrize("case", BOTH.values(), ids=BOTH)
def test_stock_pieces_take_replacement_operands(case):
    operands, other = tensors(case), tensors(case, seed=1)
    rules = ce.Rules(
        forward=lambda call: call.forward(input=other["input"], weight=other["weight"], bias=None),
        grad_input=lambda call, g: call.grad_input(g, weight=other["weight"]),
        grad_weight=lambda call, g: call.grad_weight(g, input=other["input"]),
    )
    expected = results(
        theirs(case), other | {"bias": 0 * other["bias"], "grad_output": operands["grad_output"]}
    )
    assert_same(results(ours(case, rules=rules), operands), expected)


@pytest.mark.parametrize(
    ("case", "input_size", "padding"),
    [
        (CONV, (2, 4, 5, 4), (1, 2)),
        (replace(CONV, input=CONV.input[1:]), (1, 4, 5, 4), (1, 2)),
        (SAME, (2, 2, 5, 8), (0, 0)),
        (replace(SAME, weight=(3, 2, 3, 5)), (2, 2, 4, 5), (1, 2)),
        (REFLECTED, (2, 2, 8, 5), (0, 0)),
    ],
)
def test_a_rule_sees_a_batched_input_and_padding_as_a_pair(case, input_size, padding):
    calls = []
    rules = ce.Rules(forward=lambda call: calls.append(call) or call.forward())
    assert_same(results(ours(case, rules=rules), tensors(case)), results(theirs(case), tensors(case)))
    assert (calls[0].input.shape, calls[0].input_size) == (input_size, input_size)
    assert calls[0].settings["padding"] == padding
    assert str(input_size) in repr(calls[0])


@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize("how", ["frozen", "autograd.grad", "inputs="])
def test_a_rule_runs_only_when_its_gradient_is_needed(position, how):
    ran = []
    rules = ce.Rules(**{n: lambda call, g, n=n: ran.append(n) or getattr(call, n)(g) for n in GRADIENTS})
    operands = [t.requires_grad_(how != "frozen" or i == position) for i, t in enumerate(leaves(CONV))]
    loss = ours(CONV, rules=rules)(*operands).sum()
    if how == "autograd.grad":
        torch.autograd.grad(loss, operands[position])
    else:
        loss.backward(inputs=None if how == "frozen" else [operands[position]])
    assert ran == [GRADIENTS[position]]


@pytest.mark.parametrize(
    ("rules", "trainable", "expected"),
    [
        (None, "input bias", "weight"),
        (None, "weight", "input"),
        (None, "bias", ""),
        (IN_TORCH, "input bias", "weight"),
        (doubled("grad_weight"), "input", "weight"),
        (doubled("grad_input"), "input", "input weight bias"),
        (doubled("grad_input", needs={"weight"}), "input", "weight"),
        (doubled("grad_input", needs={"weight"}), "input weight", "input weight"),
        (replace(STOCK, needs={"grad_input": ["weight"]}), "input", "weight"),
        (replace(STOCK, needs={"grad_input": ["weight"]}), "bias", "input weight bias"),
    ],
)
def test_only_what_is_needed_is_saved(rules, trainable, expected):
    operands = {name: t.requires_grad_(name in trainable) for name, t in list(tensors(CONV).items())[:3]}
    saved = saved_by(lambda: ours(CONV, rules=rules)(**operands))
    assert [tensor.shape for tensor in saved] == [operands[name].shape for name in expected.split()]


@pytest.mark.parametrize("watched", [False, True])
@pytest.mark.parametrize(
    ("rules", "trainable"),
    [(None, False), (IN_TORCH, False), (AS_IT_IS, True)],
    ids=["stock", "forward", "pack"],
)
def test_an_input_that_is_not_saved_is_freed(rules, trainable, watched):
    leaf, weight, bias = leaves(CONV)
    input = leaf + 1
    memory = weakref.ref(input.untyped_storage())
    with torch.autograd.profiler.profile(enabled=watched):  # which sends the call through the dispatcher
        output = ours(CONV, rules=rules)(input, weight.requires_grad_(trainable), bias)
    del input
    assert memory() is None and output.requires_grad


def test_a_tensor_that_outlived_its_transform_is_an_ordinary_operand():
    kept = []
    torch.func.grad(lambda input: kept.append(input + 1) or input.sum())(leaves(CONV)[0].detach())
    _, weight, bias = leaves(CONV)
    gradients = [
        torch.autograd.grad(function(kept[0], weight, bias).sum(), weight)
        for function in (theirs(CONV), ours(CONV), ours(CONV, rules=STOCK))
    ]
    assert_same(gradients[1:], gradients[:1] * 2)


def test_reading_an_operand_that_needs_left_out_says_so():
    with pytest.raises(RuntimeError, match=r"call\.weight.*add 'weight' to the `needs`"):
        results(ours(CONV, rules=doubled("grad_input", needs={"input"})), tensors(CONV))


def test_pack_may_leave_torch_and_runs_only_for_what_is_saved():
    packed = []

    def pack(name, tensor):
        packed.append(name)
        return tensor.numpy().tobytes(), tensor.shape

    rules = ce.Rules(pack=pack, unpack=lambda _, p: torch.tensor(np.frombuffer(p[0])).reshape(p[1]))
    assert_same(results(ours(CONV, rules=rules), tensors(CONV)), results(theirs(CONV), tensors(CONV)))
    input, weight, bias = leaves(CONV)
    ours(CONV, rules=rules)(input, weight.detach(), bias)
    with torch.no_grad():
        ours(CONV, rules=rules)(input, weight, bias)
    assert packed == ["input", "weight", "weight"]


@pytest.mark.parametrize("rules", [STOCK, IN_TORCH, AS_IT_IS], ids=["stock", "torch", "pack"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize("case", BOTH.values(), ids=BOTH)
def test_rules_in_torch_operations_stay_differentiable(case, dtype, rules):
    function, inputs, forward_mode = ours(case, rules=rules), leaves(case, dtype), rules is not STOCK
    assert gradcheck(function, inputs, fast_mode=True, check_forward_ad=forward_mode, check_batched_grad=True)
    assert gradgradcheck(function, inputs, fast_mode=True, check_fwd_over_rev=forward_mode)


@pytest.mark.parametrize("loss", [torch.sum, lambda output: output.square().sum()], ids=["linear", "square"])
def test_a_rule_outside_torch_gives_first_derivatives_and_refuses_second_ones(loss):
    input, weight, bias = leaves(CONV)
    output = ours(CONV, rules=ce.Rules(grad_input=in_numpy))(input, weight, bias)
    (gradient,) = torch.autograd.grad(loss(output), input, create_graph=True)
    assert_same(gradient, torch.autograd.grad(loss(theirs(CONV)(input, weight, bias)), input)[0])
    with pytest.raises(RuntimeError, match="derivative of the grad_input rule"):
        torch.autograd.grad(gradient.square().sum(), weight)


def test_a_rule_outside_torch_refuses_a_tangent_on_grad_output():
    input, weight, bias = leaves(CONV)
    output = ours(CONV, rules=ce.Rules(grad_input=in_numpy))(input, weight, bias)
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="derivative of the grad_input rule"):
        torch.autograd.grad(output, input, forward_ad.make_dual(output.detach(), torch.ones_like(output)))


def test_a_parameter_inside_a_forward_rule_is_reported():
    gain = torch.ones((), requires_grad=True)
    with pytest.warns(UserWarning, match="will get none"):
        ours(CONV, rules=ce.Rules(forward=lambda call: gain * call.forward()))(*leaves(CONV))
    with warnings.catch_warnings(action="error"):
        ours(CONV, rules=ce.Rules(forward=lambda call: gain.detach() * call.forward()))(*leaves(CONV))


def test_the_output_of_a_forward_rule_may_be_changed_in_place():
    rules = ce.Rules(forward=lambda call: call.forward().mT.contiguous().mT)
    expected = results(lambda *operands: theirs(CONV)(*operands).relu_(), tensors(CONV))
    assert_same(
        results(lambda *operands: ours(CONV, rules=rules)(*operands).relu_(), tensors(CONV)), expected
    )


@pytest.mark.parametrize("rules", [None, STOCK])
def test_changing_a_saved_operand_before_the_backward_is_an_error(rules):
    input, weight, bias = leaves(CONV)
    output = ours(CONV, rules=rules)(input, weight, bias)
    weight.detach().zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


@pytest.mark.parametrize(
    ("spoil", "found"),
    [
        (lambda t: t[None], r"shape \(1, "),
        (lambda t: t.float(), "torch.float32"),
        (lambda t: t.to("meta"), "on meta"),
        (lambda t: None, "None"),
        (lambda t: t.numpy(), "type ndarray and shape"),
    ],
    ids=["shape", "dtype", "device", "None", "array"],
)
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("forward", "2, 6, 3, 6"),
        ("grad_input", "2, 4, 5, 4"),
        ("grad_weight", "6, 2, 3, 2"),
        ("grad_bias", "6,"),
        ("unpack", "2, 4, 5, 4"),
    ],
)
def test_a_wrong_result_names_the_rule_and_both_shapes(name, shape, spoil, found):
    if name == "unpack":
        rules = ce.Rules(pack=lambda name, tensor: tensor, unpack=lambda name, tensor: spoil(tensor))
    else:
        rules = ce.Rules(**{name: lambda call, *g: spoil(getattr(call, name)(*g))})
    message = (
        rf"the {name} rule returned .*{found}.* must be a tensor of shape \({shape}\) and dtype torch.float64"
    )
    with pytest.raises(RuntimeError, match=message):
        results(ours(CONV, rules=rules), tensors(CONV))


def test_a_replacement_of_the_wrong_shape_never_reaches_a_kernel():
    rules = ce.Rules(grad_input=lambda call, g: call.grad_input(g, weight=call.weight[:1]))
    with pytest.raises(
        RuntimeError, match=r"given a tensor of shape \(1, 2, 3, 2\).*\(6, 2, 3, 2\)"
    ) as caught:
        results(ours(CONV, rules=rules), tensors(CONV))
    assert "the grad_input rule of a conv2d" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: ce.Rules(grad_weight=3), TypeError, "grad_weight rule must be a function"),
        (lambda: ce.Rules(pack=print), ValueError, "pair"),
        (lambda: ce.Rules(needs="weight"), TypeError, "set of names"),
        (lambda: ce.Rules(needs={"wieght"}), ValueError, "'wieght'"),
        (lambda: ce.Rules(needs={"forward": {"weight"}}), ValueError, "'forward'"),
        (lambda: STOCK | doubled("grad_bias"), ValueError, "both replace grad_bias"),
        (lambda: ours(CONV, rules={})(*leaves(CONV)), TypeError, "rules must be a conv_explorer.Rules"),
        (
            lambda: ce.conv2d(np.ones((1, 1, 1)), np.ones((1, 1, 1, 1)), rules=STOCK),
            TypeError,
            "need tensors",
        ),
    ],
)
def test_bad_rules_are_refused_at_once(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()


def test_combined_rules_have_the_pieces_and_the_needs_of_both():
    rules = doubled("grad_input", needs={"weight"}) | doubled("grad_weight", needs={"input"})
    expected = results(theirs(CONV), tensors(CONV))
    expected |= {name: 2 * expected[name] for name in ("grad_input", "grad_weight")}
    assert_same(results(ours(CONV, rules=rules), tensors(CONV)), expected)
    input, weight, _ = leaves(CONV)
    assert [t.shape for t in saved_by(lambda: ours(CONV, rules=rules)(input, weight.detach()))] == [
        CONV.weight
    ]


def test_rules_of_named_functions_can_be_copied_and_pickled():
    rules = ce.Rules(grad_input=in_numpy, needs=["weight"])
    for twin in (copy.deepcopy(rules), pickle.loads(pickle.dumps(rules))):
        assert (twin.grad_input, twin.needs, repr(twin)) == (
            in_numpy,
            {"weight"},
            "Rules(grad_input=in_numpy)",
        )
