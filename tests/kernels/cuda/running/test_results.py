from math import prod

import numpy as np
import pytest
import torch
from numba import cuda

import conv_explorer as ce
from conv_explorer.geometry import resolve
from conv_explorer.kernels.cuda import plan, primitives, simple
from conv_explorer.kernels.cuda.availability import status
from conv_explorer.kernels.cuda.tiling import Tile
from tests.cases import Case, random_cases, reported_cases
from tests.oracle import assert_matches_oracle, assert_results, make_operands, our_results, torch_results

ON_GPU = status().runs_on == "gpu"
PATHS = ["simple", "default", "tiled", "split", "stretches"]
RAGGED = Case("conv2d", (2, 4, 6, 5), (6, 2, 3, 2), {"stride": (2, 1), "padding": (1, 2), "groups": 2})
TRANSPOSED = Case("conv_transpose2d", (2, 3, 3, 2), (3, 2, 3, 4), {"stride": (2, 3), "padding": 1})
VOLUME = Case("conv3d", (1, 2, 3, 2, 3), (2, 2, 2, 2, 2), {"stride": (2, 1, 1), "padding": (1, 0, 1)})
SIGNAL = Case("conv_transpose1d", (2, 2, 9), (2, 2, 4), {"stride": 3, "padding": 2, "dilation": 2})
REPORTED = reported_cases() + reported_cases("reported_ranks.json")


def is_small(case, cells=1000):
    """For the simulator, whose threads are Python's."""
    output = resolve(case.op, case.input, case.weight, **case.settings).output_shape
    return max(prod(case.input), prod(case.weight), prod(output) // 2) <= cells


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("rank", [1, 2, 3], ids="{}d".format)
def test_random_geometries_match_the_oracle(rank, path, use):
    use(path)
    seed = PATHS.index(path)
    if ON_GPU:
        channels = (1, 1, 2, 3, 5, 9, 17, 33, 70, 130)[: 8 if rank == 3 else None]
        cases = random_cases(
            40, seed, size=(300, 19, 7)[rank - 1], channels=channels, groups=(1, 1, 2, 3), rank=rank
        )
    else:
        drawn = random_cases(
            200, seed, size=(12, 6, 4)[rank - 1], channels=(1, 1, 2, 3), groups=(1, 1, 2), rank=rank
        )
        cases = [case for case in drawn if is_small(case, 100)][: 4 if path in ("split", "stretches") else 8]
    for index, case in enumerate(cases):
        assert_matches_oracle(case, ("float32", "float64")[index % 2], index, backend="cuda")


@pytest.mark.parametrize("path", ["simple", "default", "tiled"])
@pytest.mark.parametrize("case", [c for c in REPORTED if ON_GPU or is_small(c)], ids=lambda c: c.name)
def test_cases_that_broke_other_libraries_match_the_oracle(case, path, use):
    use(path)
    assert_matches_oracle(case, "float32", backend="cuda")


@pytest.mark.parametrize("dtype, tile", [(dtype, tile) for dtype in plan.TILES for tile in plan.TILES[dtype]])
def test_each_shipped_tile_computes_ragged_cases(dtype, tile, use):
    use("tiled", tile)
    # Just over one tile of pixels and one slab of terms, and just under one tile of filters.
    case = Case(
        "conv2d",
        (1, tile.terms // 8, 3, tile.pixels // 3 + 1),
        (tile.filters - 3, tile.terms // 8, 3, 3),
        {"padding": 1},
    )
    operands = make_operands(case, dtype)
    output = ce.conv2d(operands["input"], operands["weight"], operands["bias"], padding=1, backend="cuda")
    assert_results(case, operands, {"output": output})


@pytest.mark.parametrize(
    "case, kernels",
    [
        (Case("conv2d", (1, 3, 11, 4), (3, 1, 4, 3), {"groups": 3, "padding": 1}), "strips strips sums"),
        (
            Case("conv2d", (2, 3, 9, 4), (3, 1, 2, 2), {"groups": 3}, layout="channels_last"),
            "strips strips sums",
        ),
        (Case("conv2d", (1, 2, 5, 3), (11, 2, 2, 2), {"stride": (2, 1)}), "strips strips sums"),
        (Case("conv2d", (1, 2, 3, 3), (17, 2, 2, 2)), "tiled strips tiled"),
        (Case("conv2d", (3, 1, 17, 60), (1, 1, 1, 1)), "strips strips sums add_parts"),
    ],
)
def test_layers_take_the_kernel_that_suits_them(case, kernels, launched):
    assert_matches_oracle(Case(**vars(case) | {"bias": False}), "float32", backend="cuda")
    assert launched == kernels.split()


@pytest.mark.filterwarnings("ignore:(?s).*(Grid size|Host array)")
def test_the_first_rung_can_be_launched_by_hand_as_in_the_notebook():
    x, w, y = np.arange(50.0).reshape(1, 2, 5, 5), np.arange(24.0).reshape(3, 2, 2, 2), np.empty((1, 3, 4, 4))
    cuda.jit(simple.gather)[3, 20](x, w, y, resolve("conv2d", x.shape, w.shape).geometry)
    np.testing.assert_array_equal(y[0], torch.conv2d(torch.tensor(x[0]), torch.tensor(w)))


def test_a_tile_is_cut_along_filters_and_pixels_and_terms(use, launched):
    use("split")
    assert_matches_oracle(Case("conv2d", (1, 9, 4, 5), (10, 9, 2, 1), bias=False), backend="cuda")
    assert launched == ["tiled", "add_parts"] * 3


@pytest.mark.parametrize("path", PATHS[:4])
@pytest.mark.parametrize("case", [TRANSPOSED, VOLUME, SIGNAL], ids=lambda case: case.op)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_infinity_reaches_exactly_the_cells_whose_sum_holds_it(case, path, use):
    use(path)
    operands = {name: np.abs(array) for name, array in make_operands(case).items()}
    marks = {name: np.zeros_like(array) for name, array in operands.items()}
    expected = dict.fromkeys(("output", "grad_input", "grad_weight", "grad_bias"), False)
    for name, results in [
        ("weight", ("output", "grad_input")),
        ("grad_output", ("grad_input", "grad_weight", "grad_bias")),
    ]:
        marks[name].flat[0] = 1
        reached = torch_results(case, operands | {name: marks[name], "bias": marks["bias"]})
        expected |= {result: expected[result] | (reached[result] != 0) for result in results}
    for name in ("weight", "grad_output"):
        operands[name].flat[0] = np.inf
    for name, result in our_results(case, operands, backend="cuda").items():
        assert not np.isnan(result).any(), name
        np.testing.assert_array_equal(np.isinf(result), expected[name], name)


@pytest.mark.parametrize("path", ["default", "split"])
def test_every_run_gives_the_same_bits(path, use):
    use(path)
    case = Case("conv2d", (16, 24, 30, 30), (40, 24, 3, 3)) if ON_GPU else RAGGED
    operands = make_operands(case, "float32")
    first, second = (our_results(case, operands, backend="cuda") for _ in range(2))
    assert all(first[name].tobytes() == second[name].tobytes() for name in first)


@pytest.mark.parametrize("dtype", ["int64", "complex64", "complex128"])
def test_integers_and_complex_numbers_are_exact(dtype):
    whole = {name: np.round(3 * array) for name, array in make_operands(TRANSPOSED).items()}
    unit = 1 if dtype == "int64" else 1j
    operands = {
        name: (array * (unit if name in ("input", "bias") else 1)).astype(dtype)
        for name, array in whole.items()
    }
    factors = {"output": unit, "grad_input": 1, "grad_weight": np.conj(unit), "grad_bias": 1}
    expected = torch_results(TRANSPOSED, whole)
    for name, result in our_results(TRANSPOSED, operands, backend="cuda").items():
        assert result.dtype == dtype
        np.testing.assert_array_equal(result, factors[name] * expected[name], name)


@pytest.mark.parametrize(
    "path, terms, kernels",
    [("default", 2100, "strips"), ("tiled", 2100, "tiled"), ("default", 2102, "strips add_parts")],
)
def test_float16_is_summed_in_float32(path, terms, kernels, use, launched, monkeypatch):
    use(path, Tile(4, 4, 1, 4, 4))
    monkeypatch.setattr(plan, "LONGEST_HALF", 2100)
    monkeypatch.setattr(plan, "WORKSPACE", 1)
    ones = np.ones((1, terms, 1, 1), np.float16)  # in float16, 2048 + 1 is 2048
    assert ce.conv2d(ones, ones, backend="cuda").item() == terms
    assert launched == kernels.split()


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_a_batch_beyond_32_bit_offsets_is_halved(dtype, monkeypatch, use, launched):
    use("default")
    monkeypatch.setattr(primitives, "LIMIT", 50)
    assert_matches_oracle(Case("conv2d", (3, 2, 5, 4), (2, 2, 2, 2)), dtype, backend="cuda")
    assert launched.count("strips") == 6


def test_a_sample_or_a_weight_beyond_32_bit_offsets_is_refused(monkeypatch, use):
    use("default")
    monkeypatch.setattr(primitives, "LIMIT", 50)
    with pytest.raises(RuntimeError, match=r"at most 50 cells.*\(2, 6, 6\)"):
        ce.conv2d(np.ones((2, 2, 6, 6)), np.ones((1, 2, 1, 1)), backend="cuda")
    with pytest.raises(RuntimeError, match=r"weight of under 25 cells.*\(1, 1, 5, 5\)"):
        ce.conv2d(np.ones((1, 1, 5, 5)), np.ones((1, 1, 5, 5)), backend="cuda")


def test_positions_beyond_32_bits_do_not_wrap_round():
    output = ce.conv2d(
        np.full((1, 1, 1), 3.0), np.ones((1, 1, 1, 1)), stride=2**31 - 1, padding=2**31 - 1, backend="cuda"
    )
    np.testing.assert_array_equal(output[0], [[0, 0, 0], [0, 3, 0], [0, 0, 0]])


@pytest.mark.parametrize("path", ["default", "tiled"])
def test_a_long_sum_of_equal_terms_stays_within_the_tolerance(path, use):
    """Equal terms all round the same way. Added one after another, these would miss it."""
    use(path, Tile(4, 4, 1, 4, 4))
    tenths = np.full((3, 1, 30, 30), 0.1, np.float32)
    result = ce.grad.conv2d_weight(tenths, (1, 1, 1, 1), np.ones_like(tenths), backend="cuda")
    assert result.item() == pytest.approx(270, rel=1e-5)
    assert tenths.ravel().cumsum()[-1] != pytest.approx(270, rel=2e-5)


@pytest.mark.parametrize("path", ["default", "tiled"])
def test_8192_equal_terms_of_an_output_stay_within_the_tolerance_without_a_workspace(
    path, use, launched, monkeypatch
):
    use(path, Tile(4, 4, 1, 4, 4))
    monkeypatch.setattr(plan, "WORKSPACE", 1)
    tenths = np.full((1, 8192, 1), 0.1, np.float32)
    assert ce.conv1d(tenths, np.ones_like(tenths), backend="cuda").item() == pytest.approx(819.2, rel=1e-5)
    assert len(launched) == 1 and tenths.ravel().cumsum()[-1] != pytest.approx(819.2, rel=5e-5)


@pytest.mark.parametrize("padding, kernel", [((500, 500, 200), "tiled"), ((500, 500, 600), "strips")])
def test_a_border_that_fills_32_bits_is_tiled_and_a_wider_one_is_not(padding, kernel, use, launched):
    use("tiled")
    case = Case(
        "conv3d", (1, 2, 13, 13, 57), (2, 2, 1, 2, 1), {"padding": padding, "stride": (253, 251, 114)}
    )
    operands = make_operands(case)
    output = ce.conv3d(
        operands["input"], operands["weight"], operands["bias"], **case.settings, backend="cuda"
    )
    assert_results(case, operands, {"output": output})
    assert launched[0] == kernel


if ON_GPU:

    @pytest.mark.parametrize("channels", [1, 20])
    def test_millions_of_positive_terms_stay_within_the_tolerance(channels):
        x, y = np.random.default_rng(0).random((2, 16, channels, 448, 448), np.float32)
        expected = np.einsum("nchw,nmhw->mc", x, y, dtype=np.float64, optimize=True)
        result = ce.grad.conv2d_weight(x, (channels, channels, 1, 1), y, backend="cuda")
        np.testing.assert_allclose(result[:, :, 0, 0], expected, rtol=1e-5)
        np.testing.assert_allclose(ce.grad.bias(y, backend="cuda"), y.sum((0, 2, 3), np.float64), rtol=1e-5)
