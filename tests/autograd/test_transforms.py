"""Forward mode, torch.func, autocast, meta tensors and checkpointing, each against torch's result."""

import itertools

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import conv_explorer as ce
from tests.autograd.examples import (
    BOTH,
    CASES,
    CONV,
    DOUBLED,
    STOCK,
    assert_same,
    doubled_in_torch,
    leaves,
    ours,
    results,
    saved_by,
    tensors,
    theirs,
)
from tests.oracle import assert_results

ALL = (0, 1, 2)
FORWARD_ONLY = ce.Rules(forward=lambda call: call.forward())
PACKED = ce.Rules(pack=lambda name, tensor: [tensor * 2], unpack=lambda name, packed: packed[0] / 2)


def loss_of(function):
    return lambda *operands: function(*operands).sin().sum()


def plain(case, seed=0):
    return tuple(operand.detach() for operand in leaves(case, seed=seed))


REVERSE = {
    "grad": lambda f: func.grad(loss_of(f), ALL),
    "jacrev": lambda f: func.jacrev(f, ALL),
    "jacrev of jacrev": lambda f: func.jacrev(func.jacrev(loss_of(f), ALL), ALL),
    "vmap of grad": lambda f: func.vmap(func.grad(loss_of(f), ALL), (0, None, None)),
    "grad of vmap": lambda f: func.grad(loss_of(func.vmap(f, (0, None, None))), ALL),
    "vjp": lambda f: lambda *operands: func.vjp(f, *operands)[1](f(*operands).cos()),
    "backward of vmap": lambda f: (
        lambda *operands: torch.autograd.functional.vjp(loss_of(func.vmap(f, (0, None, None))), operands)
    ),
    "vectorized jacobian": lambda f: (
        lambda *operands: torch.autograd.functional.jacobian(f, operands, vectorize=True)
    ),
}
FORWARD = {
    "jacfwd": lambda f: func.jacfwd(f, ALL),
    "jacfwd of the bias": lambda f: func.jacfwd(f, 2),
    "jacfwd of vmap": lambda f: func.jacfwd(func.vmap(f, (0, None, None)), 1),
    "hessian": lambda f: func.hessian(loss_of(f), ALL),
    "jacfwd of jacfwd": lambda f: func.jacfwd(func.jacfwd(loss_of(f), 0), 1),
    "jacrev of jacfwd": lambda f: func.jacrev(func.jacfwd(loss_of(f), 1), 0),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
@pytest.mark.parametrize("name", REVERSE | FORWARD)
def test_a_transform_gives_torchs_result(name, case):
    transform = (REVERSE | FORWARD)[name]
    assert_same(transform(ours(case))(*plain(case)), transform(theirs(case))(*plain(case)))


@pytest.mark.parametrize("case", BOTH.values(), ids=BOTH)
@pytest.mark.parametrize("name", REVERSE)
def test_reverse_mode_honours_gradient_rules(name, case):
    expected = REVERSE[name](doubled_in_torch(case))(*plain(case))
    assert_same(REVERSE[name](ours(case, rules=DOUBLED))(*plain(case)), expected)


@pytest.mark.parametrize("rules", [FORWARD_ONLY, PACKED], ids=["forward", "pack"])
@pytest.mark.parametrize("name", REVERSE | FORWARD)
def test_every_transform_takes_rules_that_leave_the_gradients_stock(name, rules):
    transform = (REVERSE | FORWARD)[name]
    assert_same(transform(ours(CONV, rules=rules))(*plain(CONV)), transform(theirs(CONV))(*plain(CONV)))


@pytest.mark.parametrize("name", FORWARD)
def test_forward_mode_refuses_a_gradient_rule(name):
    with pytest.raises(NotImplementedError, match=r"can't honour the grad_\w+ rule"):
        FORWARD[name](ours(CONV, rules=STOCK))(*plain(CONV))


def test_a_rule_outside_torch_under_vmap_is_named():
    rules = ce.Rules(forward=lambda call: torch.from_numpy(call.forward().numpy()))
    with pytest.raises(RuntimeError) as caught:
        func.vmap(ours(CONV, rules=rules), (0, None, None))(*plain(CONV))
    assert "forward rule" in caught.value.__notes__[0] and "torch operations" in caught.value.__notes__[0]


@pytest.mark.parametrize("rules", [None, STOCK])
@pytest.mark.parametrize("case", BOTH.values(), ids=BOTH)
@pytest.mark.parametrize(
    "axes", [a for a in itertools.product((None, 0, -1), repeat=3) if a != (None,) * 3][::2]
)
def test_vmap_over_any_operands_equals_a_loop(axes, case, rules):
    calls = [
        [plain(case, 0 if axis is None else seed)[i] for i, axis in enumerate(axes)] for seed in range(3)
    ]
    stacked = [same[0] if a is None else torch.stack(same, a) for a, *same in zip(axes, *calls, strict=True)]
    mapped = func.vmap(func.grad_and_value(loss_of(ours(case, rules=rules)), ALL), axes)(*stacked)
    for index, operands in enumerate(calls):
        gradients, loss = func.grad_and_value(loss_of(theirs(case)), ALL)(*operands)
        assert_same([each[index] for each in (*mapped[0], mapped[1])], [*gradients, loss])


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
@pytest.mark.parametrize("dual", [(0,), (1,), (2,), ALL])
def test_dual_tensors_carry_torchs_tangent(dual, case):
    with forward_ad.dual_level(), torch.no_grad():
        pairs = enumerate(zip(plain(case), plain(case, seed=1), strict=True))
        operands = [forward_ad.make_dual(*pair) if i in dual else pair[0] for i, pair in pairs]
        assert_same(*(forward_ad.unpack_dual(f(case)(*operands)) for f in (ours, theirs)))


def test_functionalize_and_linearize_see_the_operator():
    operands, tangents = plain(CONV), plain(CONV, seed=1)
    assert_same(func.functionalize(ours(CONV))(*operands), theirs(CONV)(*operands))
    assert_same(
        func.linearize(ours(CONV), *operands)[1](*tangents), func.jvp(theirs(CONV), operands, tangents)[1]
    )


@pytest.mark.parametrize("rules", [None, STOCK])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_autocast_computes_in_its_dtype_and_returns_gradients_in_the_operands(case, dtype, rules):
    operands = tensors(case, dtype)
    mixed = operands | {name: operands[name].float() for name in ("weight", "bias")}
    with torch.autocast("cpu", dtype):
        actual, expected = results(ours(case, rules=rules), mixed), results(theirs(case), mixed)
        assert ours(case, rules=rules)(*leaves(case)).dtype == torch.float64
    assert {name: t.dtype for name, t in actual.items()} == {name: t.dtype for name, t in expected.items()}
    assert_results(case, operands, {name: result.to(dtype) for name, result in actual.items()})


def test_under_autocast_a_rule_may_mix_in_float32():
    mask = torch.ones(CONV.weight)
    rules = ce.Rules(
        grad_input=lambda call, g: call.grad_input(g, weight=call.weight * mask),
        grad_weight=lambda call, g: call.grad_weight(g) * mask,
    )
    operands = tensors(CONV, torch.float32)
    cast = torch.autocast("cpu", torch.bfloat16)
    assert_same(results(cast(ours(CONV, rules=rules)), operands), results(cast(ours(CONV)), operands))


@pytest.mark.parametrize("rules", [None, STOCK])
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_meta_tensors_give_torchs_shapes(case, rules):
    operands = {name: tensor.to("meta") for name, tensor in tensors(case).items()}
    actual, expected = results(ours(case, rules=rules), operands), results(theirs(case), operands)
    assert [(t.shape, t.dtype, t.device) for t in actual.values()] == [
        (t.shape, t.dtype, t.device) for t in expected.values()
    ]


def test_a_default_device_does_not_move_the_result():
    operands = tensors(CONV)
    with torch.device("meta"):
        actual = results(ours(CONV), operands)
    assert_same(actual, results(theirs(CONV), operands))


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("rules", [None, DOUBLED, DOUBLED | PACKED], ids=["stock", "rules", "packed"])
@pytest.mark.parametrize("case", BOTH.values(), ids=BOTH)
def test_checkpointing_saves_nothing_inside_and_gives_torchs_gradients(case, rules, reentrant):
    actual, expected = leaves(case), leaves(case)

    def checkpointed():
        def inner(input, weight, bias):
            return loss_of(ours(case, rules=rules))(input.sin(), weight, bias)

        return checkpoint(inner, *actual, use_reentrant=reentrant)

    assert {t.data_ptr() for t in saved_by(checkpointed) if t.numel()} <= {t.data_ptr() for t in actual}
    checkpointed().backward()
    loss_of(doubled_in_torch(case) if rules else theirs(case))(expected[0].sin(), *expected[1:]).backward()
    assert_same([t.grad for t in actual], [t.grad for t in expected])


@pytest.mark.parametrize("rules", [None, STOCK, PACKED])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_nothing_is_recorded_where_gradients_are_off(mode, rules):
    operands = leaves(CONV)
    with mode():
        output = ours(CONV, rules=rules)(operands[0] + 0, *operands[1:])
    assert not output.requires_grad
    assert_same(output, theirs(CONV)(*operands))
