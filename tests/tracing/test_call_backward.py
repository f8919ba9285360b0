from itertools import count

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import conv_explorer as ce
from conv_explorer.tracing import NoDerivativeError


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def randn(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype)


def test_broadcasting_is_undone():
    x, y, g = randn(4, 1), randn(3), randn(4, 3)
    assert_close(
        ce.call_backward(torch.mul, x, y, grad_output=g), ((g * y).sum(1, keepdim=True), (g * x).sum(0))
    )


def test_complex_gradients_conjugate_the_other_operand():
    x, y, g = randn(3), randn(3, dtype=torch.complex128), randn(3, dtype=torch.complex128)
    assert_close(ce.call_backward(torch.mul, x, y, grad_output=g), ((g * y.conj()).real, g * x))


def test_the_ffts_backward_is_n_times_ifft():
    x, g = randn(8, dtype=torch.complex128), randn(8, dtype=torch.complex128)
    assert_close(ce.call_backward(torch.fft.fft, x, grad_output=g), (8 * torch.fft.ifft(g),))


def test_an_unused_output_has_none_for_its_gradient():
    x, g = randn(5), randn()
    assert_close(ce.call_backward(torch.var_mean, x, grad_output=(g, None))[0], g * (x - x.mean()) / 2)
    assert_close(ce.call_backward(torch.var_mean, x, grad_output=[None, 1.0])[0], torch.full_like(x, 0.2))
    assert ce.call_backward(torch.var_mean, x, grad_output=(None, None)) == (None,)


def test_indices_need_no_gradient():
    x, g = torch.tensor([[1.0, 3.0], [4.0, 2.0]]), torch.tensor([5.0, 7.0])
    for grad_output in (g, (g, None)):
        assert_close(
            ce.call_backward(torch.max, x, 1, grad_output=grad_output),
            (torch.tensor([[0, 5.0], [7, 0]]), None),
        )


def test_each_positional_argument_gets_one_entry():
    a, b, g = randn(2), randn(3), randn(5)
    for tensors in ([a, b], (a, b)):
        grads, dim = ce.call_backward(torch.cat, tensors, 0, grad_output=g)
        assert isinstance(grads, list) and dim is None
        assert_close(grads, [g[:2], g[2:]])
    assert ce.call_backward(torch.reshape, a, (1, 2), grad_output=randn(1, 2))[1] is None
    assert ce.call_backward(torch.index_select, b, 0, torch.tensor([0, 0]), grad_output=a)[1:] == (None, None)
    assert ce.call_backward(lambda x, unused: x.sum(), a, b)[1] is None


def test_keywords_go_to_the_function_even_one_called_fn():
    x, g = randn(3), randn(3)
    assert_close(
        ce.call_backward(lambda x, fn, w: fn(x) * w, x, fn=torch.exp, w=x, grad_output=g), (g * x.exp() * x,)
    )


def test_outputs_may_be_nested():
    x, g = randn(3), randn(3)
    found = ce.call_backward(lambda x: {"a": (2 * x, 3 * x), "b": x}, x, grad_output={"a": (None, g)})
    assert_close(found, (3 * g,))


def test_one_tensor_in_two_places_gets_each_places_share():
    x, g = randn(3), randn(3)
    assert_close(ce.call_backward(torch.sub, x, x, grad_output=g), (g, -g))


def test_nothing_of_the_callers_changes():
    model = torch.nn.Sequential(
        torch.nn.BatchNorm1d(3), torch.nn.Dropout(), torch.nn.ReLU(inplace=True)
    ).double()
    x, g = randn(4, 3).requires_grad_(), randn(4, 3)
    before, random = (
        {name: value.clone() for name, value in model.state_dict().items()},
        torch.get_rng_state(),
    )
    (found,) = ce.call_backward(model, x, grad_output=g)
    assert_close(model.state_dict(), before)
    assert torch.equal(torch.get_rng_state(), random)
    assert x.grad is None and model[0].weight.grad is None and not found.requires_grad
    assert_close(found, torch.autograd.grad(model(x), x, g)[0])


def test_an_in_place_operator_works_on_a_copy():
    x, g = torch.tensor([-1.0, 2.0]), torch.tensor([5.0, 7.0])
    assert ce.call_backward(torch.relu_, x, grad_output=g)[0].tolist() == [0, 7]
    assert x.tolist() == [-1, 2] and not x.requires_grad


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_it_works_where_gradients_are_off(mode):
    with mode():
        x, g = randn(3), randn(3)
        assert_close(ce.call_backward(torch.mul, x, 2 * x, grad_output=g), (2 * g * x, g * x))


def test_an_argument_that_must_not_have_a_gradient_gets_none():
    x, g, mean, var = randn(4, 3), randn(4, 3), randn(3), randn(3).exp()
    assert_close(
        ce.call_backward(F.batch_norm, x, mean, var, grad_output=g), (g / (var + 1e-5).sqrt(), None, None)
    )


def test_a_function_can_borrow_the_stock_backward_to_second_order():
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, y):
            ctx.save_for_backward(x, y)
            return torch.from_numpy(x.detach().numpy() * y.detach().numpy())

        @staticmethod
        def backward(ctx, grad):
            return ce.call_backward(torch.mul, *ctx.saved_tensors, grad_output=grad)

    x, y = randn(2, 3).requires_grad_(), randn(3).requires_grad_()
    assert torch.autograd.gradcheck(Product.apply, (x, y))
    assert torch.autograd.gradgradcheck(Product.apply, (x, y))
    (first,) = torch.autograd.grad(Product.apply(y, y).sum(), y, create_graph=True)
    assert_close(torch.autograd.grad(first.sum(), y)[0], torch.full_like(y, 2))


@pytest.mark.parametrize(
    ("fn", "grad_output", "error", "message"),
    [
        (torch.exp, torch.ones(3), RuntimeError, r"shape \(3,\), but the output has shape \(2, 3\)"),
        (torch.exp, 1.0, RuntimeError, r"shape \(\), but the output has shape \(2, 3\)"),
        (torch.exp, None, RuntimeError, r"needs a grad_output .* \(2, 3\)"),
        (torch.exp, np.ones((2, 3)), TypeError, "ndarray"),
        (torch.fft.fft, torch.ones(2, 3), RuntimeError, "dtype torch.float32, but .* torch.complex64"),
        (torch.var_mean, torch.ones(()), RuntimeError, "2 differentiable outputs"),
        (torch.var_mean, (1.0,), RuntimeError, "1 entries, but there are 2 outputs"),
        (torch.var_mean, (None, torch.ones(2)), RuntimeError, r"grad_output\[1\] has shape \(2,\)"),
        (torch.argmax, 1.0, NoDerivativeError, "argmax has no derivative"),
        (lambda x: x // 2, torch.ones(2, 3), NoDerivativeError, "no derivative.*floor_divide"),
        (
            lambda x: torch.from_numpy(x.numpy()),
            torch.ones(2, 3),
            NoDerivativeError,
            "cannot be differentiated",
        ),
        (lambda x: x @ x, torch.ones(2, 3), RuntimeError, "cannot be multiplied"),
        ("exp", torch.ones(2, 3), TypeError, "expected a function"),
    ],
    ids=count(),
)
def test_a_mistake_is_named(fn, grad_output, error, message):
    with pytest.raises(error, match=message):
        ce.call_backward(fn, torch.ones(2, 3), grad_output=grad_output)


def test_inputs_that_cannot_have_gradients_are_refused():
    with pytest.raises(NoDerivativeError, match="floating-point or complex"):
        ce.call_backward(torch.neg, torch.arange(3), grad_output=torch.ones(3))
    with pytest.raises(TypeError, match="NumPy"):
        ce.call_backward(torch.neg, np.ones(3), grad_output=torch.ones(3))


def test_requires_grad_picks_the_inputs_when_one_formula_is_unwritten():
    a, x, g = torch.ones(3), torch.rand(3), torch.ones(3)
    with pytest.raises(NoDerivativeError, match="set requires_grad"):
        ce.call_backward(torch.igamma, a, x, grad_output=g)
    assert_close(ce.call_backward(torch.igamma, a, x.requires_grad_(), grad_output=g), (None, (-x).exp()))
