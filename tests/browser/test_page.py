"""The exported page, opened from a file with no kernel and no network."""

import numpy as np
import pytest
from playwright.sync_api import expect

from conv_explorer.explorer.views import VIEWS
from conv_explorer.geometry.tables import RESULTS, rank_of
from tests.browser.explorer import example

pytestmark = pytest.mark.browser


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


def test_with_groups_a_channels_field_is_named_as_in_the_formula(opened):
    explorer = opened(example(preset="groups"))
    explorer.go_to("grad_input", (0, 3))
    script = "fields => fields.map(field => field.textContent + field.lastChild.value)"
    assert explorer.root.locator(".ce-index").evaluate_all(script) == ["m =2", "m =2", "c =1", "2·g+c =3"]
    explorer.root.locator('.ce-letters [data-letter="g"]').hover()
    expect(explorer.root.locator(".ce-index[data-named]")).to_have_text("2·g+c =")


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


def test_the_terms_name_their_cell_while_another_is_pointed_at(opened):
    explorer = opened(example(), "grad_input", (0, 0, 1, 2))
    explorer.cell("weight", (0, 0, 0, 0)).hover()
    assert explorer.text("terms").startswith("6 terms of grad_input[0,0,1,2]")
