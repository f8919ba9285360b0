"""The numbers, sums and verdicts on an exported page."""

import numpy as np
import pytest
from playwright.sync_api import expect

import conv_explorer as ce
from conv_explorer.explorer.digest import digest
from conv_explorer.operators.host import Host
from tests.browser.explorer import example

pytestmark = pytest.mark.browser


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


def test_the_equals_sign_says_when_other_planes_add_to_it(opened):
    explorer = opened(example(preset="batch"))
    for view, count in (("terms", 1), ("im2col", 0)):  # im2col's matrices hold every sample
        explorer.open(view=view)
        expect(explorer.root.locator('[data-sign="+ ⋯ ="]')).to_have_count(count)
        assert explorer.text("letters").count("planes that are not drawn") == count
