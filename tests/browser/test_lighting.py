"""Which cells an exported page lights and marks, and how."""

import random
import re

import numpy as np
import pytest
from playwright.sync_api import expect

import conv_explorer as ce
from conv_explorer.geometry import resolve
from conv_explorer.geometry.tables import RESULTS
from tests.browser.explorer import example
from tests.cases import random_cases
from tests.oracle import make_operands, torch_results

pytestmark = pytest.mark.browser

# Points at a cell, opens each subtotal in turn, and gathers what is lit and what the numbers are.
POINT_AT = """([tensor, index]) => {
    const all = selector => [...document.querySelectorAll(selector)];
    const cell = document.querySelector(`[data-tensor="${tensor}"][data-index="${index}"]`);
    cell.dispatchEvent(new MouseEvent("mouseover", {bubbles: true}));
    const lit = () => all("[data-index].ce-lit").map(({dataset}) => `${dataset.tensor} ${dataset.index}`);
    const found = lit();
    for (let block = 0; block < all("[data-block]").length; block++) {
        all("[data-block]")[block].click();
        found.push(...lit());
    }
    return [found, all("[data-source]").map(node => Number(node.dataset.value))];
}"""


def shows_every_plane(case):
    sizes = resolve(case.op, case.input, case.weight, **case.settings).padded_plane
    return len(sizes) < 3 or (sizes[0] * sizes[2] <= 64 and np.prod(sizes) <= 1400)


def label(name, index):
    return f"{name} {','.join(map(str, index))}"


@pytest.mark.parametrize(
    ("count", "rank"), [(8, 2), (4, 1), (3, 3), pytest.param(200, 2, marks=pytest.mark.full)]
)
def test_the_lit_cells_are_exactly_those_of_the_terms(opened, count, rank):
    rng = random.Random(0)
    cases = random_cases(20 * count, seed=count, size=5, channels=(1, 2, 3), groups=(1, 1, 2), rank=rank)
    for case in [case for case in cases if shows_every_plane(case)][:count]:
        operands = make_operands(case)
        story = ce.explain(**operands, op=case.op, **case.settings, backend="reference")
        expected, explorer = torch_results(case, operands), None
        for result, values in expected.items():
            lead = tuple(map(rng.randrange, values.shape[:2]))
            cells = [(*lead, *position) for position in np.ndindex(values.shape[2:])]
            explorer = explorer or opened(story, result)
            explorer.go_to(result, lead)
            for cell in rng.sample(cells, min(len(cells), 5)):
                lit, numbers = explorer.area.evaluate(POINT_AT, [result, label("", cell).strip()])
                factors = [factor for term in story.terms(result, cell) for factor in term.factors]
                assert set(lit) == {label(name, index) for name, index, _ in factors}, (case, result, cell)
                assert numbers == pytest.approx([values[cell]] * 3, abs=1e-11)


@pytest.mark.parametrize("settings", [{"padding_mode": "reflect"}, {"op": "conv_transpose2d"}])
def test_an_operand_lights_exactly_the_cells_whose_terms_hold_it(opened, settings):
    story = example(input_size=(3, 4), kernel_size=(3, 2), stride=(1, 2), padding=1, **settings)
    explorer = opened(story)
    for result in RESULTS[:3]:
        explorer.open(result=result)
        reach = {}
        for cell in np.ndindex(story.value(result).shape):
            for name, index, _ in (factor for term in story.terms(result, cell) for factor in term.factors):
                reach.setdefault((name, label("", index).strip()), set()).add(label(result, cell))
        for operand, cells in reach.items():
            assert set(explorer.area.evaluate(POINT_AT, list(operand))[0]) == cells


def test_special_cells_are_marked_and_say_why(opened):
    explorer = opened(example(input_size=(1, 4), kernel_size=1, stride=2), "grad_input")
    assert explorer.marked("dead") == {("grad_input", (0, 0, 0, 1)), ("grad_input", (0, 0, 0, 3))}
    for column, reason in ((1, "step over it"), (3, "the last window ends before it")):
        explorer.cell("grad_input", (0, 0, 0, column)).hover()
        assert reason in explorer.text("status")
    settings = {"input_size": (1, 2), "kernel_size": (1, 3), "padding": (0, 1), "output_padding": (0, 1)}
    explorer = opened(example(op="conv_transpose2d", stride=2, **settings), "output")
    assert explorer.marked("added") == {("output", (0, 0, 0, 3))}
    explorer.root.locator(".ce-cell.ce-ghost").first.hover()
    assert "Cropped by padding" in explorer.text("status")


def test_terms_have_colours_only_while_the_grids_show_their_pairs(opened):
    explorer = opened(example())
    chips = explorer.root.locator(".ce-term")
    colours = "chips => new Set(chips.map(chip => getComputedStyle(chip).backgroundColor)).size"
    explorer.cell("input", (0, 0, 1, 1)).hover()
    assert chips.evaluate_all(colours) == 1
    explorer.cell("grad_weight", (0, 0, 0, 0)).click()
    assert chips.evaluate_all(colours) == 9
    explorer.area.mouse.move(0, 0)
    assert "move the pin" in explorer.text("status")


def test_a_stamp_has_colours_only_while_the_operands_show_its_pairs(opened):
    explorer = opened(example(), "grad_input", view="stamp")
    stamp = explorer.root.locator('[data-panel="this stamp"]')
    colours = "chips => new Set(chips.map(chip => getComputedStyle(chip).backgroundColor)).size"
    for tensor, pairs, chips in (("grad_output", 9, 1), ("weight", 0, 1), ("grad_input", 0, 9)):
        explorer.cell(tensor, (0, 0, 2, 2)).hover()
        expect(stamp.locator("[data-pair]")).to_have_count(pairs)
        expect(stamp.locator(".ce-landed")).to_have_count(9 - pairs)
        assert explorer.root.locator(".ce-term").evaluate_all(colours) == chips


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_a_gradients_padding_holds_no_copies_and_a_stamp_lands_on_it(opened, mode):
    story = example(preset="reflect", padding_mode=mode)
    explorer = opened(story, "grad_input")
    for view in ("duality", "coverage", "terms", "stamp"):
        explorer.open(view=view)
        padding = explorer.root.locator('[data-panel$="grad_input"] .ce-cell.ce-ghost')
        assert padding.all_text_contents() == [""] * 20
        padding.first.hover()
        assert "what lands on this padding is added to it" in explorer.text("status")
    explorer.cell("grad_output", (0, 0, 0, 0)).hover()
    copy = story.value("grad_output")[0, 0, 0, 0] * story.value("weight")
    stamp = explorer.root.locator('[data-panel="this stamp"] .ce-lit')
    expect(stamp).to_have_text([f"{value:g}" for value in copy.ravel()])


@pytest.mark.parametrize(("mode", "cell"), [("reflect", (0, 0, 1, 1)), ("replicate", (0, 0, 0, 0))])
def test_a_cell_in_several_terms_has_the_number_of_each(opened, mode, cell):
    story, expected = example(preset="reflect", padding_mode=mode), {}
    for number, term in enumerate(story.terms("grad_input", cell), 1):
        for name, index, _ in term.factors:
            expected.setdefault((name, index), []).append(str(number))
    explorer = opened(story, "grad_input", cell)
    for place, numbers in expected.items():
        assert explorer.cell(*place).get_attribute("data-pair").replace(",", " ").split() == numbers
    assert explorer.marked("shared") == {place for place, numbers in expected.items() if len(numbers) > 1}
    explorer.open(view="duality")  # the other operator has the same products, on several cells
    upper, lower = (
        step.locator("[data-pair]").evaluate_all("all => all.map(one => [one.textContent, one.dataset.pair])")
        for step in explorer.root.locator(".ce-step").all()
    )
    assert upper == lower and len(lower) == len(expected)
    total = story.value("grad_input")[cell]
    assert f"land on 4 framed cells, which add up to {total:g}." in explorer.text("status")


@pytest.mark.parametrize("preset", ["plain", "reflect", "batch"])
def test_the_framed_terms_add_up_to_the_framed_cells_of_the_stamp(opened, preset):
    explorer = opened(example(preset=preset), "grad_input", (0, 0, 1, 1), view="stamp")
    expect(explorer.cell("grad_output", (0, 0, 0, 0))).to_have_class(re.compile("ce-twin"))
    for _ in range(4):
        chips = explorer.root.locator(".ce-term.ce-current").evaluate_all(
            "all => all.map(one => one.lastChild.textContent)"
        )
        cells = explorer.root.locator('[data-panel="this stamp"] .ce-explained').all_text_contents()
        products = [np.prod(np.float64(re.findall(r"-?\d+", chip))) for chip in chips]
        assert sorted(products) == sorted(float(cell) for cell in cells)
        assert ("adds none" in explorer.text("terms")) != bool(products)
        explorer.root.get_by_title("Next stamp").click()


def test_written_out_padding_is_marked_and_keeps_the_tensors_indices(opened):
    story = example(preset="reflect", padding=(1, 2))
    explorer = opened(story, view="convolution")
    for result, title in (("grad_input", "the convolution"), ("output", "input, padded")):
        explorer.open(result=result)
        panel = explorer.root.locator(f'[data-panel="{title}"]').last
        expect(panel.locator(".ce-cell.ce-ghost")).to_have_count(6 * 8 - 4 * 4)
        expect(panel.locator(".ce-across span")).to_have_text([str(at) for at in range(-2, 6)])
        expect(panel.locator(".ce-foot")).to_have_text("reflect padding")
        panel.locator(".ce-cell").first.hover()
        assert re.search(r"\[-1,-2\].* lies in the padding.*input\[0,0,1,2\]", explorer.text("status"))


@pytest.mark.parametrize("mode", ["zeros", "reflect"])
def test_an_operand_reaches_the_same_cells_in_every_view(opened, mode):
    story = example(stride=2, padding=1, padding_mode=mode)
    explorer = opened(story)
    for result, operand in (("output", "input"), ("grad_input", "weight"), ("grad_weight", "grad_output")):
        factor, cells = (operand, (0, 0, 0, 1)), np.ndindex(story.value(result).shape)
        terms = [(cell, term) for cell in cells for term in story.terms(result, cell)]
        terms = [(cell, [one[:2] for one in term.factors]) for cell, term in terms]
        reached = {(result, cell) for cell, factors in terms if factor in factors}
        partners = {one for _, factors in terms if factor in factors for one in factors} - {factor}
        for view in ("terms", "convolution", "im2col", "matrix"):
            explorer.open(view=view, result=result)
            explorer.cell(*factor).hover()
            assert (explorer.marked("lit"), explorer.marked("partner")) == (reached, partners), (view, result)
            assert f"reaches {len(reached)} cell" in explorer.text("status"), (view, result)


def test_light_that_stops_short_says_so(opened):
    explorer = opened(example(input_size=13), "grad_weight", view="im2col")
    assert "Only the first 100" in explorer.text("status")
    explorer.open(result="output")
    assert "Only the first" not in explorer.text("status")


def test_the_pinned_cell_keeps_a_frame_while_an_operand_is_pointed_at(opened):
    explorer = opened(example(), "grad_input", (0, 0, 1, 2))
    explorer.cell("weight", (0, 0, 0, 0)).hover()
    assert explorer.marked("explained") == {("grad_input", (0, 0, 1, 2))}


def test_padding_that_gives_a_term_has_the_colour_of_that_term(opened):
    explorer = opened(example(preset="reflect"), "output", (0, 0, 0, 0))
    first, partner = (
        explorer.root.locator(f'[data-panel="{name}"] .ce-cell').first for name in ("input", "weight")
    )
    assert first.get_attribute("data-pair") == partner.get_attribute("data-pair") == "1"
    expect(first).to_have_css(
        "background-color", partner.evaluate("one => getComputedStyle(one).backgroundColor")
    )
