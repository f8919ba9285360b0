"""float16 and bfloat16 are converted while they are packed, and each cell is rounded once."""

import tracemalloc

import numpy as np
import pytest
import torch

import conv_explorer as ce
from conv_explorer.kernels.cpu.machine import machine
from tests.cases import Case, random_cases
from tests.oracle import make_operands, our_results, torch_results

LARGE = [
    Case("conv2d", (2, 3, 150, 141), (16, 3, 7, 7), {"stride": 2, "padding": 3}),
    Case("conv_transpose2d", (1, 40, 70, 61), (40, 24, 5, 5), {"stride": 3, "dilation": 2}),
    Case("conv2d", (4, 64, 30, 31), (64, 1, 3, 3), {"groups": 64, "padding": 1}, layout="channels_last"),
    Case("conv_transpose3d", (1, 8, 12, 20, 21), (8, 4, 3, 3, 3), {"stride": (1, 2, 5)}),
]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_a_result_is_the_exact_sum_rounded_once(dtype):
    """Sums of whole numbers are exact in float32, and have more digits than a half type holds."""
    for case in [*LARGE, *random_cases(40, seed=5)]:
        whole = {k: a if a is None else torch.tensor(9 * a).round() for k, a in make_operands(case).items()}
        expected = torch_results(case, whole)
        for name, result in our_results(
            case, {k: t if t is None else t.to(dtype) for k, t in whole.items()}
        ).items():
            assert torch.equal(result, torch.tensor(expected[name]).float().to(dtype)), (name, case)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_every_value_comes_through_and_is_rounded_as_by_torch(dtype):
    values = torch.arange(-(2**15), 2**15).short().view(dtype).view(1, 1, -1)
    for factor in (1.0, 1.5, 0.7):
        weight = torch.full((1, 1, 1), factor, dtype=dtype)
        expected = (values.float() * weight.float()).to(dtype)
        torch.testing.assert_close(ce.conv1d(values, weight), expected, rtol=0, atol=0, equal_nan=True)
    summed = ce.grad.bias(values.view(1, -1, 1, 1))
    torch.testing.assert_close(summed, values.flatten(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("scales", [(2.0**-131, 2.0**100), (2.0**100, 2.0**-131), (2.0**-66, 2.0**-66)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_faint_bfloat16_operands_are_not_taken_for_zero(scales, layout):
    """The CPU's instruction for pairs of bfloat16 would flush them, or their products."""
    x, w = (torch.zeros(16, 16, 8, 8).bfloat16().to(memory_format=layout) for _ in range(2))
    x[-1, -1, -1, -1], w[-1, -1, -1, -1] = scales
    results = (
        ce.conv2d(x, w),
        ce.conv_transpose2d(x, w, stride=8),
        ce.grad.conv2d_weight(x, (16, 16, 1, 1), w),
    )
    assert [result.double().sum().item() for result in results] == [scales[0] * scales[1]] * 3


@pytest.mark.skipif(not machine().converts_float16, reason="this CPU has no instruction for it")
def test_no_float32_copy_is_made():
    x, w = np.ones((8, 16, 128, 128), np.float16), np.ones((1, 16, 1, 1), np.float16)
    y = ce.conv2d(x, w)
    ce.grad.conv2d_weight(x, w.shape, y), ce.grad.bias(x)
    tracemalloc.start()
    ce.grad.conv2d_weight(x, w.shape, ce.conv2d(x, w))
    ce.grad.bias(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4
