from functools import partial

import numpy as np
import pytest

from conv_explorer.explorer import text
from conv_explorer.explorer.case import MATCH, UNDECIDED, Case, as_arrays
from conv_explorer.explorer.examples import PRESETS, Example
from conv_explorer.explorer.sheet import FILLER, TooLarge
from conv_explorer.explorer.slicing import slice_of
from conv_explorer.explorer.terms import Planes
from conv_explorer.explorer.views import VIEWS, sheet_of
from conv_explorer.geometry.tables import RESULTS
from conv_explorer.operators.host import Host
from tests.cases import random_cases
from tests.oracle import assert_results, make_operands, torch_results

CASES = random_cases(120, seed=22, size=6, channels=(1, 2, 3), groups=(1, 1, 2, 3))
CASES += random_cases(40, seed=22, size=9, channels=(1, 2, 3), groups=(1, 1, 2, 3), rank=1)
CASES += random_cases(20, seed=22, size=3, channels=(1, 2), groups=(1, 1, 2), rank=3)


def explained(case, operands):
    return Case(case.op, as_arrays(**operands), backend="reference", **case.settings)


@pytest.mark.parametrize("view", [name for name in VIEWS if name != "coverage"])
def test_each_views_own_route_gives_autograds_results(view):
    refused = 0
    for case in CASES:
        operands = make_operands(case)
        try:
            sheets = {result: sheet_of(explained(case, operands), view, result) for result in RESULTS[:3]}
        except TooLarge:
            refused += 1
            continue
        assert_results(case, operands, {result: sheet.result.values for result, sheet in sheets.items()})
        assert all(sheet.comparison.ok for sheet in sheets.values())
        for panel in (panel for sheet in sheets.values() for panel in sheet.panels):
            if panel.ids is not None and panel.tensor in operands:  # each cell is what it claims to be
                is_cell = panel.ids != FILLER
                assert (panel.values[is_cell] == operands[panel.tensor].ravel()[panel.ids[is_cell]]).all()
    assert refused <= len(CASES) // 20


def test_coverage_counts_what_autograd_gives_for_ones():
    for case in CASES:
        operands = make_operands(case) | {"bias": None}
        expected = torch_results(case, operands, lambda tensor: tensor * 0 + 1)
        for result in RESULTS[:3]:
            sheet = sheet_of(explained(case, operands), "coverage", result)
            assert np.array_equal(sheet.result.values, expected[result]), case


@pytest.mark.parametrize("view", ["stamp", "im2col", "matrix", "coverage"])
def test_these_routes_do_not_lean_on_the_kernels(view, monkeypatch):
    monkeypatch.delattr(Host, "apply")
    assert all(sheet_of(PRESETS["groups"].settings.case({}), view, r).comparison.ok for r in RESULTS[:3])


@pytest.mark.parametrize("view", ["terms", "convolution", "duality"])
def test_a_wrong_kernel_is_a_mismatch(view, monkeypatch):
    right = Host.apply
    monkeypatch.setattr(Host, "apply", lambda *arguments: right(*arguments) * np.float32(1.001))
    sheet = sheet_of(Example().case({}), view, "grad_weight")
    assert not sheet.comparison.ok
    assert "differs from torch autograd" in sheet.verdict


@pytest.mark.parametrize(
    ("settings", "pattern"),
    [
        ({"kernel_size": 3}, "checkerboard"),
        ({"kernel_size": 4}, "Only the edges"),
        ({"kernel_size": (3, 4)}, "stripes"),
        ({"op": "conv_transpose1d"}, "ripple"),
        ({"kernel_size": 1}, "gaps"),
        ({"input_size": 2}, "overlap"),
        ({"input_size": 1, "output_padding": 1}, "Only the edges"),  # one solid block
    ],
)
def test_coverage_names_the_pattern_that_is_there(settings, pattern):
    case = Example().changed(**{"op": "conv_transpose2d", "stride": 2} | settings).case({})
    caption = sheet_of(case, "coverage", "output").steps[0].caption
    assert pattern in caption
    assert ("checkerboard" in caption) == (pattern == "checkerboard")


def test_coverage_blames_dilation_for_counts_that_dip():
    case = Example().changed(input_size=7, dilation=2).case({})
    sheet = sheet_of(case, "coverage", "grad_input")
    assert sheet.result.values[0, 0, 3].tolist() == [1, 1, 2, 1, 2, 1, 1]
    assert "Dilation leaves gaps" in sheet.steps[0].caption


@pytest.mark.parametrize(
    "settings", [{"kernel_size": 2, "padding": "same"}, {"padding": 1, "padding_mode": "reflect"}]
)
def test_duality_says_whose_padding_it_has_written_out(settings):
    sheet = sheet_of(Example().changed(**settings).case({}), "duality", "output")
    assert sheet.steps[1].caption == "conv_transpose2d"
    assert "has no such padding" in sheet.headline
    assert sheet.steps[1].panels[0].filler == "conv2d's padding"


def test_dualitys_headline_says_what_is_exchanged():
    assert (
        "with input and grad_output exchanged"
        in sheet_of(Example().case({}), "duality", "grad_weight").headline
    )


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("name", ["input", "weight", "grad_output"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_nan_and_inf_are_no_mismatch(view, name, value):
    for op in ("conv2d", "conv_transpose2d", "conv1d", "conv3d"):
        settings = Example().changed(op=op, stride=2, padding=1, backend="reference")
        operand = settings.case({}).operands[name].copy()
        operand.flat[0] = value
        for result in RESULTS:
            assert sheet_of(settings.case({name: operand}), view, result).comparison.ok, (op, result)


@pytest.mark.parametrize("view", ["stamp", "convolution", "im2col", "matrix", "duality"])
@pytest.mark.parametrize("specials", [[np.nan], [np.inf, -np.inf, 0]])
def test_a_nan_or_an_inf_spoils_only_the_cells_that_have_it_in_a_term(view, specials):
    rng, spoilt = np.random.default_rng(5), []
    for case in CASES[::4]:
        operands = as_arrays(**make_operands(case))
        for array in (operands[name] for name in rng.permutation(["input", "weight", "grad_output"])[:2]):
            array.flat[rng.integers(array.size, size=len(specials))] = specials
        shown = explained(case, operands)
        for result in RESULTS[:3]:
            try:
                sheet = sheet_of(shown, view, result)
            except TooLarge:
                continue
            # The reference kernel adds the terms one by one.
            np.testing.assert_allclose(
                sheet.result.values, shown.kernel(result), 1e-9, 1e-9, err_msg=str(case)
            )
            assert sheet.comparison.ok, (case, result)
            spoilt.append(1 - np.isfinite(sheet.result.values).mean())
    assert 0.1 < np.mean(spoilt) < 0.9


def test_the_verdict_counts_the_undecided_cells_among_all():
    weight = np.ones((1, 1, 3, 3), np.float32)
    weight[0, 0, 0, 0] = np.nan
    sheet = sheet_of(
        Example().changed(padding=1, backend="reference").case({"weight": weight}), "matrix", "output"
    )
    assert "in 16 of 25 cells; 9 undecided" in sheet.verdict


def test_a_nan_is_excused_only_where_it_meets_zero_padding():
    weight = np.ones((1, 1, 3, 3), np.float32)
    weight[0, 0, 0, 0] = np.nan
    case = Example().changed(padding=1).case({"weight": weight})
    marks = case.compare("output", np.zeros(case.shape("output"))).marks[0, 0]
    assert not np.isin(marks[1:, 1:], (MATCH, UNDECIDED)).any()
    assert not Example().case({}).compare("output", np.full((1, 1, 3, 3), np.nan)).ok


def test_a_slice_has_the_numbers_of_the_place_it_was_cut_from():
    for case in random_cases(60, seed=23, channels=(1,), groups=(1, 3)):
        whole = explained(case, make_operands(case) | {"bias": None})
        result = "output" if case.op == "conv2d" else "grad_input"
        n, m = (size - 1 for size in whole.shape(result)[:2])
        part, _ = slice_of(whole, Planes(n, m, 0), (0, 99))
        assert np.allclose(part.autograd(result)[0, 0], whole.autograd(result)[n, m, :3, -3:]), case


def test_a_slice_of_a_row_and_of_a_volume():
    for rank in (1, 3):
        whole = Example().changed(op=f"conv{rank}d", input_size=9, stride=2, padding=1).case({})
        part, _ = slice_of(whole, Planes(), (0,) * rank)
        assert np.array_equal(part.autograd("output"), whole.autograd("output")[..., *[slice(3)] * rank])


def test_the_snippet_rebuilds_the_case():
    draw = partial(random_cases, seed=24, size=4, channels=(1, 2), groups=(1, 2))
    for case in draw(30) + draw(5, rank=1) + draw(5, rank=3):
        operands = make_operands(case)
        for result, expected in torch_results(case, operands).items():
            code, printed = text.snippet(explained(case, operands), result), []
            exec(code, {"print": printed.append})
            assert printed[0].shape == expected.shape
            assert "randn" in code or np.allclose(printed[0].detach(), expected, rtol=1e-12, atol=1e-12)


def test_the_snippet_can_hold_nan_and_inf():
    case = Example().changed(input_size=(1, 2), kernel_size=1)
    code, scope = text.snippet(case.case({"input": np.array([[[[np.nan, -np.inf]]]])}), "grad_bias"), {}
    exec(code, scope)
    assert np.array_equal(scope["input"].detach(), [[[[np.nan, -np.inf]]]], equal_nan=True)


@pytest.mark.parametrize(
    ("view", "result", "signs"),
    [
        ("terms", "grad_input", "⊗"),
        ("convolution", "grad_input", "⋆"),
        ("matrix", "output", ""),
        ("im2col", "grad_weight", ""),
        ("duality", "output", "⋆"),
        ("duality", "grad_weight", "⋆☆"),
    ],
)
def test_the_key_explains_what_is_drawn(view, result, signs):
    case = Example().changed(backend="reference").case({})
    sheet = sheet_of(case, view, result)
    for wired in (False, True):
        named = [name for names, _ in text.key(case, result, sheet, wired) for name in names]
        assert "".join(name for name in named if not name.isalpha()) == ("" if wired else signs)
        assert {"ih", "iw"} <= set(named)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "Pad grad_output by 2 zeros at the start and 2 zeros at the end."),
        (
            {"stride": 2, "padding": 2},
            "Spread grad_output out, with 1 zero between its cells (stride − 1). Flip",
        ),
        ({"stride": (1, 2), "padding": 2}, "Spread grad_output out, with 1 column of zeros between"),
        ({"padding": (2, 0)}, "Pad grad_output by 2 columns of zeros at the start and 2 columns of"),
        ({"padding": 3}, "Crop grad_output by 1 cell at the start and 1 cell at the end."),
        ({"padding": 2}, "Flip the kernel."),
    ],
)
def test_the_convolutions_caption_names_only_what_happens(settings, words):
    case = Example().changed(backend="reference", **settings).case({})
    assert sheet_of(case, "convolution", "grad_input").steps[0].caption.startswith(words)
