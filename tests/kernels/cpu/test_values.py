"""Accuracy on the data of real training, and what NaN and Inf reach."""

import sys

import numpy as np
import pytest

import conv_explorer as ce
from conv_explorer.kernels.cpu.machine import machine
from tests.cases import Case
from tests.oracle import assert_results, channels_last, make_operands, our_results, torch_results
from tests.support import run_python

WINOGRAD = {
    "512 channels": Case("conv2d", (4, 512, 8, 8), (512, 512, 3, 3), {"padding": 1}),
    "large plane": Case("conv2d", (6, 32, 60, 52), (48, 32, 3, 3), {"padding": 1}, layout="channels_last"),
    "dilated": Case("conv2d", (2, 96, 24, 23), (64, 96, 3, 3), {"padding": 2, "dilation": 2}),
    "5x5": Case("conv2d", (4, 128, 14, 14), (64, 128, 5, 5), {"padding": 2}),
    "strided 3x3": Case("conv2d", (6, 256, 24, 24), (128, 256, 3, 3), {"padding": 1, "stride": 2}),
    "transposed 4x4": Case(
        "conv_transpose2d", (8, 256, 16, 16), (256, 128, 4, 4), {"padding": 1, "stride": 2}
    ),
}
DATA = {
    "normal": {},
    "after ReLU": {"input": lambda a: np.maximum(a, 0), "grad_output": lambda a: a * (np.abs(a) > 0.7)},
    "input of large mean": {"input": lambda a: a + 100},
    "all of large mean": dict.fromkeys(("input", "weight", "grad_output"), lambda a: a + 10),
}


def plan_of(case, operands):
    return ce.plan(operands["input"], operands["weight"], op=case.op, **case.settings, algorithm="fastest")


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("name", WINOGRAD)
def test_winograd_keeps_the_float32_tolerance(name, data):
    case = WINOGRAD[name]
    operands = make_operands(case, "float32")
    operands |= {key: change(operands[key]) for key, change in DATA[data].items()}
    assert any("Winograd" in chosen.algorithm for chosen in plan_of(case, operands).values())
    assert_results(case, operands, our_results(case, operands, algorithm="fastest"))


@pytest.mark.parametrize("channels", [1, 16])
def test_sums_of_millions_of_equal_terms_do_not_drift(channels):
    input = np.broadcast_to(np.float32(0.1), (64, channels, 226, 226))
    grad_output = np.broadcast_to(np.float32(0.7), (64, channels, 224, 224))
    count = 64 * 224 * 224
    grad_weight = ce.grad.conv2d_weight(input, (channels, channels, 3, 3), grad_output)
    np.testing.assert_allclose(grad_weight, 0.07 * count, rtol=1e-5)
    planes = [np.full((64, 2, 224, 224), value, np.float32) for value in (0.1, 0.7)]
    depthwise = ce.grad.conv2d_weight(planes[0], (2, 1, 3, 3), planes[1], padding=1, groups=2)
    np.testing.assert_allclose(depthwise[:, 0, 1, 1], 0.07 * count, rtol=1e-5)
    np.testing.assert_allclose(ce.grad.bias(grad_output), 0.7 * count, rtol=1e-6)


@pytest.mark.parametrize("size", [16, 64, 128, 181, 256])
def test_a_sum_of_equal_terms_keeps_the_tolerance_at_the_lengths_where_its_stages_are_full(size):
    values = np.random.default_rng(0).uniform(0.5, 2, (2, 1, 64, 1, 1)).astype(np.float32)
    input, grad_output = np.broadcast_to(values, (2, 2, 64, size, size))
    expected = 2 * size**2 * np.outer(values[1].astype(float), values[0])
    np.testing.assert_allclose(
        ce.grad.conv2d_weight(input, (64, 64, 1, 1), grad_output)[..., 0, 0], expected, rtol=1e-5
    )


@pytest.mark.parametrize("arrange", [np.ascontiguousarray, channels_last])
@pytest.mark.parametrize(
    "shape", [(200_000, 4, 1, 4), (8, 4, 64, 4096), (2, 4, 100_000, 3), (64, 20, 56, 56)]
)
def test_depthwise_sums_do_not_drift_however_the_terms_are_spread(shape, arrange):
    input, grad_output = (arrange(np.full(shape, value, np.float32)) for value in (0.1, 0.7))
    groups = shape[1]
    grad_weight = ce.grad.conv2d_weight(input, (groups, 1, 3, 3), grad_output, padding=1, groups=groups)
    np.testing.assert_allclose(grad_weight[:, 0, 1, 1], 0.07 * input.size / groups, rtol=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="protects pages with Linux's libc")
def test_depthwise_kernels_do_not_touch_the_pages_around_an_operand():
    """They load in place, with the lanes beyond a plane masked out. Touching one would be a crash."""
    run_python(
        """
        import ctypes, mmap
        import numpy as np
        import conv_explorer as ce

        def fenced(shape, order):
            size, page = 4 * np.prod(shape), mmap.PAGESIZE
            assert size % page == 0
            memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
            for fence in (memory[:page], memory[-page:]):
                assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), page, 0) == 0
            array = memory[page:-page].view(np.float32).reshape([shape[axis] for axis in order])
            array[...] = 1
            return array.transpose(np.argsort(order))

        weight = np.ones((256, 1, 3, 3), np.float32)
        for order in ([0, 1, 2, 3], [0, 2, 3, 1]):
            for stride, size in ((1, 13), (2, 7)):
                input, grad_output = fenced((64, 256, 13, 13), order), fenced((64, 256, size, size), order)
                settings = {"stride": stride, "padding": 1, "groups": 256}
                output = ce.conv2d(input, weight, **settings)
                grad_input = ce.grad.conv2d_input(input.shape, weight, grad_output, **settings)
                grad_weight = ce.grad.conv2d_weight(input, weight.shape, grad_output, **settings)
                assert len({result.sum(dtype=float) for result in (output, grad_input, grad_weight)}) == 1
        """
    )


UNPADDED = [
    Case("conv2d", (2, 32, 18, 18), (32, 32, 3, 3)),
    Case("conv2d", (2, 64, 18, 18), (64, 64, 3, 3), {"stride": 2}),
    Case("conv2d", (2, 3, 20, 21), (16, 3, 7, 7), {"stride": 2}),
    Case("conv2d", (2, 20, 12, 13), (20, 1, 3, 3), {"stride": 2, "groups": 20}, layout="channels_last"),
    Case("conv2d", (2, 48, 30, 35), (48, 1, 3, 3), {"groups": 48}),
    Case("conv2d", (2, 40, 9, 9), (2, 40, 3, 3)),
    Case("conv_transpose2d", (2, 64, 8, 8), (64, 64, 4, 4), {"stride": 2}),
]


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("algorithm", ["auto", "fastest"])
@pytest.mark.parametrize("operand", ["input", "weight", "grad_output"])
@pytest.mark.parametrize("case", UNPADDED, ids=lambda case: str(case.weight))
def test_a_nan_or_inf_reaches_exactly_the_cells_whose_sum_holds_it(case, operand, algorithm, poison):
    operands = make_operands(case, "float32")
    operands["weight"][0] = 0  # a zero must not hide it
    operands[operand][1, 0, 0, -1] = operands[operand][1, 0, 2, 1] = poison
    expected = torch_results(case, operands)
    assert not all(np.isfinite(result).all() for result in expected.values())
    for name, result in our_results(case, operands, algorithm=algorithm).items():
        np.testing.assert_allclose(result, expected[name], atol=1e-3, equal_nan=True, err_msg=name)


def test_the_direct_algorithm_is_exact_on_small_integers():
    case = WINOGRAD["large plane"]
    operands = {name: np.round(array) for name, array in make_operands(case, "float32").items()}
    expected = torch_results(case, operands)
    for name, result in our_results(case, operands, algorithm="direct").items():
        np.testing.assert_array_equal(result, expected[name], err_msg=name)


@pytest.mark.parametrize("name", ["large plane", "strided 3x3"])
@pytest.mark.parametrize("algorithm", ["auto", "fastest"])
def test_every_run_gives_the_same_bits(name, algorithm):
    case = WINOGRAD[name]
    operands = make_operands(case, "float32")
    first, *others = (our_results(case, operands, algorithm=algorithm) for _ in range(6))
    assert all(np.array_equal(first[key], other[key]) for other in others for key in first)


def test_denormal_weights_are_not_flushed():
    input, weight = np.full((1, 16, 8, 8), 1e30, np.float32), np.full((16, 16, 1, 1), 1e-41, np.float32)
    np.testing.assert_allclose(ce.conv2d(input, weight), 16e30 * float(weight.flat[0]), rtol=1e-6)


@pytest.mark.parametrize(
    "case",
    [
        Case("conv2d", (1, 2, 5, 6), (3, 2, 3, 3), {"dilation": 2**20, "padding": 2**20, "stride": 2}),
        Case("conv2d", (1, 2, 5, 6), (3, 2, 3, 3), {"dilation": 10**6, "padding": 10**6}),
        Case("conv2d", (1, 2, 5, 6), (3, 2, 3, 3), {"stride": 2**30}),
        Case("conv2d", (1, 2, 5, 6), (3, 2, 3, 3), {"stride": 10**6, "padding": 10**6}),
        Case("conv2d", (1, 1, 1, 30_000), (2, 1, 1, 301), {"padding": (0, 7)}),
        Case("conv2d", (1, 3, 70, 70), (2, 3, 64, 64)),
    ],
    ids=lambda case: f"{case.weight}{case.settings}",
)
def test_extreme_geometries_agree_with_the_reference(case):
    rng = np.random.default_rng(0)
    operands = {"input": rng.random(case.input), "weight": rng.random(case.weight), "bias": None}
    output = ce.conv2d(operands["input"], operands["weight"], **case.settings, backend="reference")
    operands["grad_output"] = rng.random(output.shape)
    expected = our_results(case, operands, backend="reference")
    for name, result in our_results(case, operands, backend="cpu").items():
        np.testing.assert_allclose(result, expected[name], rtol=1e-12, err_msg=name)


@pytest.mark.full
def test_a_tensor_past_two_to_the_31_elements():
    """The result takes 8.6 GB. The input is a view of overlapping windows, and takes almost nothing."""
    side = 46_400
    line = np.random.default_rng(0).integers(-9, 10, 2 * side).astype(np.float32)
    input = np.lib.stride_tricks.sliding_window_view(line, side)[None, None, :side]
    weight = np.array([[[[2.0, -3.0]]]], np.float32)
    output = ce.conv2d(input, weight)
    assert output.size > 2**31
    expected = 2 * line[:-1] - 3 * line[1:]
    for row in (0, side // 2, 46_300, side - 1):
        np.testing.assert_array_equal(output[0, 0, row], expected[row : row + side - 1])
    # Now the large tensor is read. Each value of `expected` stands on one diagonal of it.
    ones = np.broadcast_to(np.float32(1), output.shape)
    counts = np.convolve(np.ones(side), np.ones(side - 1))
    total = ce.grad.conv2d_weight(output, (1, 1, 1, 1), ones).item()
    assert total == pytest.approx(counts @ expected[: len(counts)], rel=1e-5)


@pytest.mark.skipif(machine().vector_bytes < 32, reason="this CPU has no masked load")
@pytest.mark.parametrize(("layout", "direction"), [("contiguous", "rows"), ("channels_last", "pixels")])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("operand", ["input", "grad_output"])
@pytest.mark.parametrize("column", [0, 5, -1])
def test_a_nan_does_not_wrap_around_the_edge_of_a_row(column, operand, stride, layout, direction):
    settings = {"padding": 1, "groups": 48, "stride": stride}
    case = Case("conv2d", (4, 48, 28, 27), (48, 1, 3, 3), settings, layout=layout)
    operands = make_operands(case, "float32")
    operands[operand][1, 2, 4, column] = np.nan
    assert plan_of(case, operands)["output"].algorithm == f"direct along {direction}"
    expected = our_results(case, operands, backend="reference")
    results = our_results(case, operands)
    if operand == "grad_output":  # where it meets the padding, either answer is allowed
        for gradients in (expected, results):
            gradients["grad_weight"][2, :, :, ::2] = 0
    for name, result in results.items():
        np.testing.assert_allclose(result, expected[name], atol=1e-4, equal_nan=True, err_msg=name)


@pytest.mark.parametrize("name", WINOGRAD)
@pytest.mark.parametrize("algorithm", ["auto", "fastest"])
def test_constant_operands_whose_rounding_errors_never_cancel(name, algorithm):
    case = WINOGRAD[name]
    values = {"input": 0.1, "weight": 0.3, "bias": 0.0, "grad_output": 0.7}
    operands = {
        key: np.full_like(array, values[key]) for key, array in make_operands(case, "float32").items()
    }
    assert_results(case, operands, our_results(case, operands, algorithm=algorithm))
