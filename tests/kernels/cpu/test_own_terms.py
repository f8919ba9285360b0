"""By default each cell depends on its own terms alone."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import conv_explorer as ce
from conv_explorer.bench import layers
from tests.cases import Case
from tests.oracle import make_operands, our_results, torch_results

LAYERS = [*layers.load(), *layers.load(layers.ODD)]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@st.composite
def real_layers(draw):
    layer, layout = draw(st.sampled_from(LAYERS)), draw(st.sampled_from(["contiguous", "channels_last"]))
    return Case(layer.op, (1, *layer.input[1:]), layer.weight, layer.settings, draw(st.booleans()), layout)


def check_cell_by_cell(case, density, seed):
    rng, operands = np.random.default_rng(seed), make_operands(case, "float32", seed)
    for array in filter(np.ndim, operands.values()):
        array *= rng.random(array.shape) < density
        array *= rng.random(array.shape[-2:]) < 0.5  # whole pixels, and whole taps
        array.flat[rng.integers(array.size, size=3)] = 1e9, -1e6, 1e-9
    expected, terms = torch_results(case, operands), torch_results(case, operands, torch.abs)
    for name, result in our_results(case, operands).items():
        assert (np.abs(result - expected[name]) <= 1e-4 * terms[name]).all(), name

    whole = {
        name: a if a is None else np.round(a) for name, a in make_operands(case, "float32", seed).items()
    }
    expected = torch_results(case, whole)
    for name, result in our_results(case, whole).items():
        np.testing.assert_array_equal(result, expected[name], err_msg=name)


@pytest.mark.parametrize("count", [12, pytest.param(300, marks=pytest.mark.full)])
def test_each_error_is_small_beside_the_cells_own_terms_and_small_integers_are_exact(count):
    cases = given(real_layers(), st.sampled_from([0.01, 0.1, 1.0]), st.integers(0, 1000))
    settings(max_examples=count)(cases(check_cell_by_cell))()


def test_a_sum_of_squares_is_never_negative():
    x = torch.zeros(2, 32, 40, 40)
    x[:, :, 11:25, 9:22] = torch.randn(2, 32, 14, 13)
    assert (ce.conv2d(x * x, torch.randn(32, 32, 3, 3) ** 2, padding=1) >= 0).all()


def test_a_causal_mask_sends_no_gradient_to_the_future():
    mask = torch.ones(64, 64, 3, 3)
    mask[:, :, 1, 2] = mask[:, :, 2] = 0
    x = torch.randn(1, 64, 32, 32, requires_grad=True)
    y = ce.conv2d(x, torch.randn(64, 64, 3, 3), padding=1, rules=ce.recipes.masked_weights(mask))
    y[0, :, 13, 13].sum().backward()
    assert x.grad.abs().sum((0, 1)).count_nonzero() == 5


def test_the_gradient_of_one_cell_covers_its_receptive_field_and_no_more():
    model = ce.convert(torch.nn.Sequential(*(torch.nn.Conv2d(64, 64, 3, padding=1) for _ in range(3))))
    x = torch.randn(1, 64, 32, 32, requires_grad=True)
    model(x)[0, 0, 14, 14].backward()
    assert x.grad.any(1).sum() == 49


def test_a_huge_cell_stays_in_its_windows():
    x, w = torch.randn(1, 64, 32, 32), torch.randn(64, 64, 3, 3)
    before = ce.conv2d(x, w, padding=1)
    x[0, 5, 13, 13] = -1e9
    assert (ce.conv2d(x, w, padding=1) != before).any(1).sum() == 9


def test_a_weight_that_meets_only_zeros_gets_no_gradient():
    x = torch.randn(8, 32, 20, 20)
    x[:, :8, 1:] = 0
    assert not ce.grad.conv2d_weight(x, (32, 32, 3, 3), torch.randn(8, 32, 20, 20), padding=1)[:, :8, 2].any()


def test_a_nan_weight_reaches_only_the_cells_whose_sum_holds_it():
    w = torch.ones(48, 1, 3, 3)
    w[0, 0, 0, 0] = torch.nan
    grad_input = ce.grad.conv2d_input((2, 48, 30, 35), w, torch.ones(2, 48, 28, 33), groups=48)
    assert grad_input.isnan().sum() == 2 * 28 * 33
