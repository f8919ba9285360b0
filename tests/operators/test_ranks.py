"""1-D and 3-D have all that 2-D has."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import func, nn

import conv_explorer as ce
from tests.cases import Case, random_cases, reported_cases
from tests.oracle import assert_matches_oracle, assert_results, make_operands, our_results, torch_forward

CASES = [
    Case("conv1d", (2, 4, 7), (6, 2, 3), {"stride": 2, "padding": 2, "groups": 2, "padding_mode": "reflect"}),
    Case("conv_transpose1d", (2, 4, 3), (4, 3, 3), {"stride": 2, "dilation": 2, "output_padding": 1}),
    Case("conv3d", (2, 2, 3, 4, 3), (2, 2, 2, 1, 3), {"padding": "same", "dilation": (1, 2, 1)}),
    Case("conv3d", (2, 2, 3, 2, 3), (2, 1, 2, 1, 3), {"padding": 1, "groups": 2, "padding_mode": "circular"}),
    Case("conv_transpose3d", (2, 2, 2, 3, 2), (2, 2, 3, 2, 1), {"stride": (2, 1, 3), "padding": (1, 0, 0)}),
]
every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.op)


def tensors(case, dtype=torch.float64):
    return {name: torch.tensor(array).to(dtype) for name, array in make_operands(case).items()}


def both(case):
    """Ours and torch's, as functions of input, weight and bias."""
    return lambda *a: getattr(ce, case.op)(*a, **case.settings), lambda *a: torch_forward(case, *a)


@pytest.mark.parametrize("backend", ["auto", "reference", "torch"])
@pytest.mark.parametrize("rank", [1, 3])
def test_random_cases_match_torch_batched_and_not(rank, backend):
    for index, case in enumerate(
        random_cases(60, rank, size=(40, 6)[rank // 2], channels=(1, 2, 5, 9), rank=rank)
    ):
        if index % 4 == 0 and case.layout == "contiguous":
            case = replace(case, input=case.input[1:])
        operands = make_operands(case, ("float32", "float64")[index % 2])
        if backend == "torch" or index % 3 == 0:
            operands = {
                name: a if a is None else torch.from_numpy(a).double() for name, a in operands.items()
            }
        assert_results(case, operands, our_results(case, operands, backend=backend))


@pytest.mark.parametrize("case", reported_cases("reported_ranks.json"), ids=lambda case: case.name)
def test_the_cases_that_others_got_wrong(case):
    assert_matches_oracle(case, "float32")


@every_case
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_and_an_empty_batch(case, dtype):
    for sized in (case, replace(case, input=(0, *case.input[1:]))):
        assert_results(sized, tensors(sized, dtype), our_results(sized, tensors(sized, dtype)))


@every_case
def test_derivatives_of_two_orders_in_both_modes(case):
    leaves = [tensor.requires_grad_() for tensor in tensors(case).values()][:3]
    assert torch.autograd.gradcheck(both(case)[0], leaves, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(both(case)[0], leaves, check_fwd_over_rev=True, fast_mode=True)


@every_case
def test_per_sample_gradients_directly_and_by_vmap(case):
    x, w, _, g = tensors(case).values()
    ours, theirs = (func.grad(lambda w, x, g, f=f: (f(x, w) * g).sum()) for f in both(case))
    ours = func.vmap(ours, (None, 0, 0))(w, x, g)
    theirs = torch.stack([theirs(w, *sample) for sample in zip(x, g, strict=True)])
    torch.testing.assert_close(ours, theirs)
    gradient = getattr(ce.grad, f"{case.op}_weight")
    for host in (np.asarray, torch.as_tensor):
        shares = gradient(host(x), w.shape, host(g), **case.settings, per_sample=True)
        torch.testing.assert_close(torch.as_tensor(shares), theirs)


@pytest.mark.parametrize("case", [CASES[0], CASES[-1]], ids=lambda case: case.op)
def test_a_call_compiles_and_exports_with_dynamic_shapes(case):
    (ours, theirs), leaves = both(case), [tensor.requires_grad_() for tensor in tensors(case).values()][:3]
    module = type("Wrapper", (nn.Module,), {"forward": lambda self, x, w, b: ours(x, w, b)})()
    exported = torch.export.export(module, tuple(leaves)).module()
    expected = torch.autograd.grad(theirs(*leaves).sin().sum(), leaves)
    for function in (exported, torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")):
        torch.testing.assert_close(torch.autograd.grad(function(*leaves).sin().sum(), leaves), expected)


def test_a_volume_comes_back_in_its_memory_format():
    x, w = torch.randn(2, 3, 4, 5, 6).to(memory_format=torch.channels_last_3d), torch.randn(4, 3, 2, 2, 2)
    assert ce.conv3d(x, w).is_contiguous(memory_format=torch.channels_last_3d)
    assert ce.conv3d(x.contiguous(), w).is_contiguous()
    assert ce.conv1d(torch.randn(2, 9, 3).mT, w[..., 0, 0]).is_contiguous()


@pytest.mark.parametrize(
    "case",
    [
        Case("conv1d", (1, 1, 60_000), (1, 1, 1024)),
        Case("conv1d", (2, 8, 9000), (8, 1, 3), {"dilation": 512, "padding": 512, "groups": 8}),
        Case("conv1d", (1, 32, 9000), (48, 32, 3), {"dilation": 512, "padding": 512}),
        Case("conv_transpose1d", (1, 16, 5000), (16, 8, 16), {"stride": 8, "padding": 4}),
        Case("conv3d", (1, 16, 20, 22, 21), (24, 16, 3, 3, 3), {"padding": 1}, layout="channels_last"),
        Case("conv3d", (1, 3, 12, 40, 41), (16, 3, 5, 7, 7), {"padding": 3, "stride": 2}),
    ],
    ids=lambda case: str(case.weight),
)
def test_layers_of_many_blocks_are_right(case):
    assert_matches_oracle(case, "float32")


def test_a_million_equal_terms_do_not_drift():
    x, g = np.full((1, 1, 10**6 + 4), 0.1, np.float32), np.full((1, 1, 10**6), 0.7, np.float32)
    np.testing.assert_allclose(ce.grad.conv1d_weight(x, (1, 1, 5), g), 70_000, rtol=1e-5)
    np.testing.assert_allclose(ce.conv1d(x[..., :9000], g[..., :8192]), 0.07 * 8192, rtol=1e-5)


@pytest.mark.parametrize("op", ["conv1d", "conv_transpose3d"])
def test_where_follows_our_operators_and_torchs(op):
    x = torch.ones(1, 2, *[3] * int(op[-2]))
    assert "conv_explorer::correlate" in ce.where(getattr(ce, op), x, x.transpose(0, 1)[:, [0, 0]]).backward
    assert f"ce.{op}" in str(ce.where(getattr(torch, op), x, x.transpose(0, 1)[:, [0, 0]]))


def test_the_rank_comes_from_the_function_and_not_from_the_operands():
    x = np.ones((2, 2, 5))
    assert ce.conv1d(x, np.ones((4, 2, 2))).shape == (2, 4, 4)
    assert ce.conv2d(x, np.ones((4, 2, 2, 2))).shape == (4, 1, 4)
    with pytest.raises(RuntimeError, match=r"input must be 5-D \(N, C, D, H, W\)"):
        ce.conv3d(x, np.ones((4, 2, 1, 1, 1)))
    assert ce.grad.bias(np.ones((3, 2, 5)), rank=1).tolist() == [15, 15]
    with pytest.raises(ValueError, match="rank must be"):
        ce.grad.bias(x, rank=4)


def test_convert_takes_other_ranks_on_request_and_says_so():
    layers = [nn.Conv3d(2, 3, 2), nn.ConvTranspose3d(3, 2, 2, 2), nn.Flatten(2), nn.LazyConv1d(3, 2)]
    model, x = nn.Sequential(*layers, nn.ConvTranspose1d(3, 1, 3, 2)), torch.randn(2, 2, 3, 3, 3)
    with pytest.warns(UserWarning, match=r"(?s)Conv3d .*ranks=\(2, 3\).*ranks=\(1, 2\)"):
        expected = ce.convert(model)(x)
    converted = pickle.loads(pickle.dumps(ce.convert(model, ranks=(1, 2, 3))))
    assert [type(layer).__module__ for layer in converted].count("conv_explorer.nn") == 4
    torch.testing.assert_close(converted(x), expected)
    assert converted[-1](torch.ones(3, 4), output_size=[10]).shape == (1, 10)
    with pytest.raises(ValueError, match="ranks must hold"):
        ce.convert(model, ranks=3)
