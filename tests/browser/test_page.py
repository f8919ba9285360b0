"""The exported page, opened from a file with no kernel and no network."""

import random
import re

import numpy as np
import pytest
from playwright.sync_api import expect

import conv_explorer as ce
from conv_explorer.explorer.digest import digest
from conv_explorer.explorer.views import VIEWS
from conv_explorer.geometry import resolve
from conv_explorer.geometry.tables import RESULTS, rank_of
from conv_explorer.operators.host import Host
from tests.browser.driver import new_page
from tests.browser.explorer import ExplorerOnPage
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


@pytest.fixture
def opened(browser, tmp_path):
    page, errors = new_page(browser, offline=True)
    requests = []
    page.on("request", lambda request: requests.append(request.url))

    def open_page(story, *arguments, **options):
        page.goto(story.save(tmp_path / "the page.html", *arguments, **options).as_uri())
        return ExplorerOnPage(page)

    yield open_page
    page.close()
    assert errors == []
    assert all(url.startswith("file:") for url in requests)


def example(**settings):
    return ce.explore(backend="reference", **settings).story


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


@pytest.mark.parametrize(
    "op",
    [
        "conv2d",
        "conv_transpose1d",
        *(
            pytest.param(op, marks=pytest.mark.full)
            for op in ("conv_transpose2d", "conv1d", "conv3d", "conv_transpose3d")
        ),
    ],
)
def test_every_view_of_every_result_works_without_a_kernel(opened, op):
    settings = {"stride": 2, "padding": 1, "dilation": (1, 1, 2)[-rank_of(op) :], "groups": 2, "bias": True}
    cell = (0, 0, *[1] * rank_of(op))
    story = example(op=op, input_size=3, kernel_size=2, batch=2, in_channels=2, out_channels=4, **settings)
    explorer = opened(story)
    for view in VIEWS:
        for result in RESULTS[:3]:
            explorer.open(view=view, result=result)
            explorer.cell(result, cell).hover()
            is_count = view == "coverage"
            products = [term for term in story.terms(result, cell) if len(term.factors) == 2]
            expected = len(products) if is_count else story.value(result)[cell]
            assert list(explorer.numbers().values()) == [expected] * 3, (view, result)


def test_the_pile_of_all_stamps_is_the_result(opened):
    story = example(stride=2, padding=1, padding_mode="circular", batch=2, out_channels=2, bias=True)
    explorer = opened(story, view="stamp")
    for result in RESULTS[:3]:
        explorer.open(result=result)
        explorer.root.get_by_title("Last stamp").click()
        pile = explorer.root.locator('[data-panel="the pile so far"] .ce-cell').all_text_contents()
        pile = np.float64(pile)
        if result == "grad_input":  # the pile has its padding, which is yet to be added
            pile = np.bincount(np.pad(np.arange(25).reshape(5, 5), 1, "wrap").ravel(), pile)
        assert pile.tolist() == story.value(result)[0, 0].ravel().tolist()
        explorer.root.get_by_title("First stamp", exact=True).click()


def test_a_click_pins_and_the_keyboard_moves_steps_and_lets_go(opened):
    story = example(batch=2)
    explorer = opened(story)
    keyboard = explorer.area.keyboard
    explorer.cell("grad_weight", (0, 0, 0, 0)).click()
    explorer.cell("grad_weight", (0, 0, 2, 2)).hover()
    assert explorer.marked("pinned") == {("grad_weight", (0, 0, 0, 0))}
    for key in ("ArrowRight", "ArrowDown", "ArrowRight", "ArrowRight"):
        keyboard.press(key)
    assert explorer.marked("pinned") == {("grad_weight", (0, 0, 1, 2))}

    terms = story.terms("grad_weight", (0, 0, 1, 2))
    for _ in range(12):  # on into the second sample
        keyboard.press(".")
    assert explorer.text("progress") == f"term 12 of 18, running sum {sum(t.product for t in terms[:12]):g}"
    assert explorer.marked("current") == {factor[:2] for factor in terms[11].factors}
    variables = " ".join(filter(None, explorer.root.locator(".ce-values").all_text_contents()))
    assert variables == "n=1 m=0 first=0 o=(0, 2) c=0 k=(1, 2) i=(1, 4) ◀ term 12"
    assert "w[m, c, *k] +=" in explorer.text("adds")
    keyboard.press("Escape")
    assert explorer.marked("pinned") == explorer.marked("current") == set()


def test_playing_runs_to_the_last_term_and_the_last_cell(opened):
    explorer = opened(example(input_size=(2, 3), kernel_size=2))
    explorer.root.get_by_title("Play the terms").click()
    expect(explorer.root.locator(".ce-progress").first).to_contain_text("term 2 of 2")
    explorer.root.get_by_title("Play the cells").click()
    for cell in ("0,0,0,0", "0,0,1,1"):
        expect(explorer.root.locator(".ce-subject")).to_have_text(f"grad_weight[{cell}]")
    expect(explorer.root.get_by_title("Play the cells")).to_have_text("▶ cells")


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


def test_a_wrong_kernel_shows_a_mismatch(opened, monkeypatch):
    right = Host.apply
    monkeypatch.setattr(Host, "apply", lambda *arguments: right(*arguments)[..., ::-1])
    explorer = opened(example())
    explorer.cell("grad_weight", (0, 0, 0, 0)).hover()
    numbers = explorer.numbers()
    assert numbers["terms"] == numbers["autograd"] != numbers["kernel"]
    assert explorer.verdict() == "mismatch"
    explorer.cell("grad_weight", (0, 0, 0, 1)).hover()
    assert explorer.verdict() == "match"
    for width in (390, 720):  # a long verdict must not push the grids from under the pointer
        explorer.area.set_viewport_size({"width": width, "height": 900})
        places = []
        for column in (0, 1):
            explorer.cell("grad_weight", (0, 0, 0, column)).hover()
            places.append(explorer.root.locator(".ce-sheet").bounding_box()["y"])
        assert places[0] == places[1]


def test_the_next_wrong_cell_is_not_the_one_on_show(opened, monkeypatch):
    right = Host.apply
    monkeypatch.setattr(Host, "apply", lambda *arguments: right(*arguments)[..., ::-1])
    explorer = opened(example())
    assert explorer.text("subject") == "grad_weight[0,0,0,0]"
    for cell in ("0,0,0,2", "0,0,1,0"):
        explorer.root.get_by_text("Next wrong cell").click()
        expect(explorer.root.locator(".ce-subject b")).to_have_text(f"grad_weight[{cell}]")


def test_a_phone_shows_the_whole_verdict_and_says_what_the_crosses_mean(opened, monkeypatch):
    right = Host.apply
    monkeypatch.setattr(Host, "apply", lambda *arguments: right(*arguments)[..., ::-1])
    explorer = opened(example())
    explorer.area.set_viewport_size({"width": 290, "height": 900})
    expect(explorer.root.locator('[data-panel="grad_weight"]')).to_contain_text("✗ Numba kernel is wrong")
    verdict = explorer.root.locator(".ce-verdict")
    assert verdict.evaluate("node => getComputedStyle(node, '::after').content") == '"✗ mismatch"'
    assert verdict.bounding_box()["width"] < 100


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


def test_with_groups_a_channels_field_is_named_as_in_the_formula(opened):
    explorer = opened(example(preset="groups"))
    explorer.go_to("grad_input", (0, 3))
    script = "fields => fields.map(field => field.textContent + field.lastChild.value)"
    assert explorer.root.locator(".ce-index").evaluate_all(script) == ["m =2", "m =2", "c =1", "2·g+c =3"]
    explorer.root.locator('.ce-letters [data-letter="g"]').hover()
    expect(explorer.root.locator(".ce-index[data-named]")).to_have_text("2·g+c =")


def test_the_bias_is_added_to_the_subtotals_and_a_count_has_no_charts(opened):
    story = example(in_channels=2, input_size=12, kernel_size=9, bias=True)
    explorer = opened(story, "output")
    assert "bias" not in explorer.text("terms")
    assert f"+ bias {story.value('bias')[0]:g}" in explorer.text("subtotals").replace("(", "")
    expect(explorer.root.locator(".ce-chart")).to_have_count(3)
    explorer.open(view="coverage")
    expect(explorer.root.locator(".ce-chart")).to_have_count(0)


def test_nan_and_inf_are_drawn_as_what_they_are(opened):
    x = np.array([[[[np.nan, np.inf, -np.inf, 1]]]])
    explorer = opened(ce.explain(x, np.ones((1, 1, 1, 1)), backend="reference"), "output")
    for column, text in enumerate(["NaN", "Inf", "-Inf", "1"]):
        cell = explorer.cell("output", (0, 0, 0, column))
        cell.hover()
        assert {cell.text_content(), *explorer.root.locator("[data-source]").all_text_contents()} == {text}
        assert explorer.verdict() == "match"


def test_a_long_sum_gets_the_digest_that_python_makes_and_a_large_view_offers_a_slice(opened):
    rng = np.random.default_rng(0)
    story = ce.explain(
        rng.standard_normal((9, 1, 70, 70)), rng.standard_normal((1, 1, 2, 2)), backend="reference"
    )
    explorer, found = opened(story, cell=(0, 0, 1, 0)), digest(story._case.sum("grad_weight", (0, 0, 1, 0)))
    assert explorer.numbers()["terms"] == pytest.approx(found.total, rel=1e-6)
    largest = explorer.root.locator("[data-term]")
    assert largest.evaluate_all("nodes => nodes.map(node => Number(node.dataset.term))") == list(
        found.largest
    )
    size = explorer.root.locator(".ce-chart canvas").evaluate("canvas => [canvas.height, canvas.width]")
    assert tuple(size) == found.contributions.shape

    for _ in range(3):
        explorer.root.get_by_title("Zoom in").first.click()
    largest.first.click()
    assert next(iter(found.largest.values())).factors[0][:2] in explorer.marked("current")

    explorer.open(view="matrix")
    assert "too large" in explorer.text("too-large")
    explorer.root.get_by_text("Show a slice").click()
    expect(explorer.root).to_contain_text("A slice:")
    assert explorer.verdict() == "match"


def test_the_controls_of_a_varied_page_work_on_a_phone(opened):
    story = example(op="conv1d")
    explorer = opened(story, vary={"kernel_size": [3, 9], "padding": [0, 1]})
    explorer.area.set_viewport_size({"width": 390, "height": 800})
    explorer.control("kernel_size").get_by_text("9").click()
    expect(explorer.root.get_by_role("alert")).to_contain_text("spans 9 cells")
    explorer.control("padding").get_by_text("1").click()
    explorer.shows("conv1d, padding=1")
    expect(explorer.root.get_by_role("alert")).to_have_count(0)
    expected = example(op="conv1d", kernel_size=9, padding=1).value("grad_weight")
    explorer.cell("grad_weight", (0, 0, 2)).click()
    assert list(explorer.numbers().values()) == [expected[0, 0, 2]] * 3
    explorer.open(result="grad_input")
    for view in VIEWS:
        explorer.open(view=view)
        assert explorer.area.evaluate("document.documentElement.scrollWidth") <= 390, view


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


@pytest.mark.parametrize(
    ("value", "cell", "terms"),
    [
        (-1234.5, "-1234.5", "3×(-1234.5)= -3703.5"),
        (50104, "50104", "3×50104= 150312"),
        (2.0001, "2.0", "3×2.0≈ 6.0003"),
        (200001, "2.0e5", "3×200001= 600003"),
    ],
)
def test_a_rounded_number_does_not_pass_for_an_exact_one(opened, value, cell, terms):
    story = ce.explain(np.float64([[[3]]]), np.float64([[[value]]]), op="conv1d", backend="reference")
    explorer = opened(story, "output")
    expect(explorer.cell("weight", (0, 0, 0))).to_have_text(cell)
    assert explorer.text("terms").endswith(terms)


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


def test_the_terms_name_their_cell_while_another_is_pointed_at(opened):
    explorer = opened(example(), "grad_input", (0, 0, 1, 2))
    explorer.cell("weight", (0, 0, 0, 0)).hover()
    assert explorer.text("terms").startswith("6 terms of grad_input[0,0,1,2]")


def test_the_map_of_contributions_follows_the_pointer_on_one_canvas(opened):
    x = np.random.default_rng(0).standard_normal((1, 1, 14, 14))
    story = ce.explain(x, np.ones((1, 1, 3, 3)), backend="reference")
    explorer = opened(story, "grad_weight")
    canvas = explorer.root.locator(".ce-chart canvas").element_handle()
    for cell in ((0, 0, 0, 2), (0, 0, 2, 0)):
        explorer.cell("grad_weight", cell).hover()
        pixels = canvas.evaluate("one => [...one.getContext('2d').getImageData(0, 0, 12, 12).data]")
        products = np.array([term.product for term in story.terms("grad_weight", cell)])
        assert pixels[3::4] == pytest.approx(235 * (abs(products) / abs(products).max()) ** 0.75, abs=1)
        assert canvas.evaluate("one => one.isConnected")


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


def test_an_undecided_cell_says_why_on_a_phone_too(opened):
    w = np.ones((1, 1, 3, 3))
    w[0, 0, 0, 0] = np.nan
    explorer = opened(ce.explain(np.ones((1, 1, 5, 5)), w, padding=1), "output")
    explorer.root.page.set_viewport_size({"width": 390, "height": 900})
    why = explorer.root.get_by_text("lies over zero padding")
    explorer.cell("output", (0, 0, 0, 3)).click()
    expect(why).to_be_visible()
    assert explorer.verdict() == "undecided"
    cell = explorer.cell("output", (0, 0, 2, 2))
    cell.click()
    expect(why).to_be_hidden()
    ink = """cell => {
        const text = new Range();
        text.selectNodeContents(cell);
        return text.getBoundingClientRect().width;
    }"""
    assert cell.text_content() == "NaN" and cell.evaluate(ink) <= cell.bounding_box()["width"] - 6


def test_padding_that_gives_a_term_has_the_colour_of_that_term(opened):
    explorer = opened(example(preset="reflect"), "output", (0, 0, 0, 0))
    first, partner = (
        explorer.root.locator(f'[data-panel="{name}"] .ce-cell').first for name in ("input", "weight")
    )
    assert first.get_attribute("data-pair") == partner.get_attribute("data-pair") == "1"
    expect(first).to_have_css(
        "background-color", partner.evaluate("one => getComputedStyle(one).backgroundColor")
    )


def test_the_equals_sign_says_when_other_planes_add_to_it(opened):
    explorer = opened(example(preset="batch"))
    for view, count in (("terms", 1), ("im2col", 0)):  # im2col's matrices hold every sample
        explorer.open(view=view)
        expect(explorer.root.locator('[data-sign="+ ⋯ ="]')).to_have_count(count)
        assert explorer.text("letters").count("planes that are not drawn") == count
