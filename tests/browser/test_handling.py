"""The explorer under a reader's hands, in real JupyterLab: nothing is lost, and nothing lies."""

import json
import re

import pytest
from PIL import Image
from playwright.sync_api import expect

from conv_explorer.explorer.views import VIEWS
from scripts.jupyterlab_driver import PANEL
from tests.browser.driver import Notebook, lab_server, write_notebook
from tests.browser.explorer import ExplorerOnPage

pytestmark = pytest.mark.browser

# As on a first run, where each kernel is announced before it is compiled.
CELL = """
import time
import conv_explorer as ce
from conv_explorer.explorer.case import Case
from conv_explorer.kernels.cache import on_compiling

def slow(self, result, kernel=Case.kernel):
    Case.kernel = kernel
    on_compiling.get()()
    time.sleep(1.5)
    return kernel(self, result)

Case.kernel = slow
shown = ce.explore(backend="reference")
shown"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("handling")
    write_notebook(folder / "one.ipynb", CELL)
    with lab_server(folder) as url:
        yield url


@pytest.fixture(scope="module")
def lab(browser, server):
    notebook = Notebook(browser, server, "one.ipynb", 1440, 900)
    notebook.page.evaluate("void window.jupyterapp.commands.execute('notebook:run-all-cells')")
    expect(notebook.page.get_by_role("status").filter(has_text="Compiling kernel 1")).to_be_visible()
    return notebook


@pytest.fixture
def explorer(lab):
    found = ExplorerOnPage(lab.outputs().first)
    found.root.locator(".ce-set-rank").get_by_text("2-D").click()
    found.choose("preset", "strided")
    found.shows("conv2d, stride=2, padding=1")
    found.choose("preset", "plain")
    found.shows("conv2d")
    yield found
    assert lab.errors == []


def tops(explorer, selector):
    script = """(root, selector) => [...root.querySelectorAll(selector)].map(
        part => part.getBoundingClientRect().y - root.getBoundingClientRect().y)"""
    return explorer.root.evaluate(script, selector)


def type_on(explorer, index, text):
    explorer.cell("input", index).click()
    explorer.area.page.keyboard.type(text)


def test_a_wait_for_the_compiler_shows_in_the_widget_and_leaves_nothing(lab, explorer):
    expect(lab.outputs().get_by_role("status")).to_have_count(0)
    lab.run("Case.kernel = slow")
    explorer.enter("stride", 2)
    expect(explorer.root.get_by_role("status")).to_contain_text("Compiling kernel 1")
    explorer.shows("conv2d, stride=2")
    expect(explorer.root.get_by_role("status")).to_have_count(0)


def test_the_picture_comes_first_and_a_setting_moves_nothing(explorer):
    def places():
        return [tops(explorer, part) for part in (".ce-set-stride", ".ce-comparison", ".ce-inspector")]

    before = places()
    assert tops(explorer, ".ce-cells")[0] <= 170
    for setting, value, title in (("stride", 2, "stride=2"), ("padding", 1, "stride=2, padding=1")):
        explorer.enter(setting, value)
        explorer.shows(f"conv2d, {title}")
        assert places() == before
    explorer.enter("padding", 10**7)
    expect(explorer.root.get_by_role("alert")).to_be_visible()
    assert places() == before
    numbers = explorer.root.locator(".ce-comparison").bounding_box()
    assert explorer.root.get_by_role("alert").bounding_box() == numbers  # and so over none of the picture


def test_another_operator_moves_neither_a_control_nor_the_picture(lab, explorer):
    explorer.control("groups")
    parts = explorer.root.locator(".ce-fold > *, .ce-comparison, .ce-sheet")
    places = "parts => parts.map(part => [part.offsetLeft, part.offsetTop])"
    for width in (390, 900, 1440):
        lab.page.set_viewport_size({"width": width, "height": 900})
        found = []
        for op in ("conv_transpose2d", "conv1d", "conv2d"):
            explorer.choose("op", op)
            explorer.shows(op)
            found.append(parts.evaluate_all(places))
        assert found[0] == found[1] == found[2], width
    explorer.root.get_by_title("All settings").click()  # the next tests want the fold closed


@pytest.mark.parametrize("width", [1440, pytest.param(900, marks=pytest.mark.full), 390])
def test_in_every_view_the_grids_and_the_numbers_are_near_the_top(lab, explorer, width):
    explorer.choose("preset", "flip")  # whose views are the tallest
    explorer.shows("conv2d, stride=2")
    lab.page.set_viewport_size({"width": width, "height": 900})
    expect(explorer.root.locator(".ce-views select")).to_be_visible(visible=width <= 900)
    for view in VIEWS:
        explorer.open(view=view)
        assert min(tops(explorer, ".ce-cells")) <= 170, view
        assert max(tops(explorer, "[data-source]")) <= 470, view
    lab.page.set_viewport_size({"width": 1440, "height": 900})


# The menus that are too narrow for one of their options.
CUT_MENUS = """root => [...root.querySelectorAll("select:not(.ce-set-save *)")].filter(menu => {
    const copy = menu.cloneNode(true);
    copy.style = "position: absolute; width: auto; max-width: none";
    menu.after(copy);
    const needed = copy.offsetWidth;
    copy.remove();
    return menu.offsetWidth && menu.offsetWidth < needed;
}).map(menu => menu.ariaLabel)"""


def test_at_any_width_the_settings_are_one_row_and_no_name_is_cut(lab, explorer):
    explorer.choose("preset", "output-padding")
    expect(explorer.root).to_have_attribute("data-op", "conv_transpose2d")
    if explorer.root.locator(".ce-fold").count():
        explorer.root.get_by_title("All settings").click()
    for width in (390, 700, 900, 1440):
        lab.page.set_viewport_size({"width": width, "height": 900})
        expect(explorer.root.locator(".ce-set-stride")).to_be_visible(visible=width >= 900)
        assert explorer.root.evaluate(CUT_MENUS) == [], width
        assert explorer.root.locator(".ce-main").bounding_box()["height"] < 30, width


def test_keys_on_a_control_stay_out_of_the_notebook(lab, explorer):
    for control in (explorer.control("preset").locator("select"), explorer.root.get_by_title("All settings")):
        control.focus()
        lab.page.keyboard.type("ddr")
    cells = lab.page.evaluate(f"{PANEL}.model.toJSON().cells")
    assert (cells[0]["cell_type"], cells[0]["source"]) == ("code", CELL)


def test_the_edit_box_lies_on_its_cell(lab, explorer):
    type_on(explorer, (0, 0, 1, 1), "7")
    cell, box = (
        explorer.cell("input", (0, 0, 1, 1)).bounding_box(),
        explorer.root.locator(".ce-edit").bounding_box(),
    )
    lab.page.keyboard.press("Escape")
    for start, size in (("x", "width"), ("y", "height")):
        assert box[start] + box[size] / 2 == pytest.approx(cell[start] + cell[size] / 2, abs=1)


def test_an_edit_survives_tab_and_a_click_and_can_be_undone(lab, explorer):
    cells = [(0, 0, 0, column) for column in range(3)]
    old = [explorer.cell("input", index).text_content() for index in cells]
    type_on(explorer, cells[0], ".5")
    lab.page.keyboard.press("Tab")
    expect(explorer.cell("input", cells[0])).to_have_text("0.5")
    type_on(explorer, cells[1], "nan")
    type_on(explorer, cells[2], "0.0012")  # whose click ends the edit before it
    expect(explorer.cell("input", cells[1])).to_have_text("NaN")
    lab.page.keyboard.press("Enter")
    expect(explorer.cell("input", cells[2])).to_have_text("0.0012")
    lab.page.keyboard.type("0.0014\n")
    expect(explorer.cell("input", cells[2])).to_have_text("0.0014")
    lab.page.keyboard.press("Control+z")
    expect(explorer.cell("input", cells[2])).to_have_text("0.0012")
    lab.page.keyboard.press("Control+z")
    expect(explorer.cell("input", cells[2])).to_have_text(old[2])
    explorer.choose("preset", "flip")
    expect(explorer.root.get_by_text("Reset 2 edits")).to_have_count(0)
    explorer.root.get_by_text("Undo").click()
    explorer.open(view="terms", result="grad_weight")
    explorer.root.get_by_text("Reset 2 edits").click()
    expect(explorer.cell("input", cells[0])).to_have_text(old[0])


def test_an_edit_does_not_clear_the_error_of_an_impossible_setting(lab, explorer):
    explorer.enter("kernel_size", 7)
    type_on(explorer, (0, 0, 4, 4), "77\n")
    expect(explorer.cell("input", (0, 0, 4, 4))).to_have_text("77")
    expect(explorer.root.get_by_role("alert")).to_contain_text("spans 7 cells")
    expect(explorer.control("kernel_size").locator("input")).to_have_value("7")
    explorer.root.get_by_text("Take back").click()
    expect(explorer.control("kernel_size").locator("input")).to_have_value("3")
    explorer.enter("groups", 2)
    expect(explorer.control("in_channels").locator("input")).to_have_value("2")


def test_the_cell_that_was_rested_on_stays_on_the_way_to_the_stepper_and_is_the_one_saved(lab, explorer):
    explorer.cell("grad_weight", (0, 0, 0, 1)).hover()
    lab.page.wait_for_timeout(600)
    explorer.root.evaluate(  # in one go, however slow the machine is
        """root => ["0,0,1,1", "0,0,2,1"].forEach(index => {
            const cell = root.querySelector(`[data-tensor=grad_weight][data-index="${index}"]`);
            cell.dispatchEvent(new MouseEvent("mouseover", {bubbles: true}));
            if (index === "0,0,2,1") cell.closest(".ce-grid").dispatchEvent(new MouseEvent("mouseleave"));
        })"""
    )
    before = tops(explorer, ".ce-stepper")[0]
    explorer.root.get_by_title("Next term").click()
    assert tops(explorer, ".ce-stepper")[0] == before
    assert explorer.text("subject") == "grad_weight[0,0,0,1]"
    with lab.page.expect_download() as download:
        explorer.choose("save", ".png")
    assert download.value.suggested_filename == "conv2d-grad_weight-terms.png"
    path = json.loads(lab.run("import json; print(json.dumps(str(shown.save('a.png').resolve())))"))
    assert Image.open(download.value.path()).tobytes() == Image.open(path).tobytes()
    assert lab.run("print(shown.selection['focus'], shown.selection['step'])") == "[2, 0, 1] 0\n"


def test_a_letter_lights_its_axis(explorer):
    explorer.root.locator('.ce-sum [data-letter="kw"]').first.hover()
    named = explorer.root.locator(".ce-ruler[data-named]")
    assert named.evaluate_all("rulers => rulers.map(one => one.closest('figure').dataset.panel)") == [
        "grad_weight"
    ]
    expect(named).to_have_class("ce-ruler ce-across")


def test_the_formula_reads_forwards_and_its_signs_and_letters_are_explained(explorer):
    key = explorer.root.locator(".ce-letters")
    expect(key).to_contain_text("⋆slide the second over the first")
    expect(key).to_have_css("color", explorer.root.evaluate("root => getComputedStyle(root).color"))
    explorer.choose("preset", "transposed")
    explorer.shows("conv_transpose2d, stride=2, padding=1")
    assert " input[n,c,ih,iw]" in explorer.text("formula")
    explorer.choose("preset", "depthwise")
    explorer.shows("conv2d, groups=3")
    assert "of input[n,m,oh+kh,ow+kw]" in explorer.text("formula")
    assert "//" not in explorer.text("formula")
    explorer.open(view="duality")
    assert "with input and grad_output exchanged" in explorer.text("headline")


def test_the_inspector_stays_legible_while_an_operand_is_held(explorer):
    explorer.cell("input", (0, 0, 1, 1)).click()
    opacities = explorer.root.locator(".ce-comparison, .ce-inspector > *").evaluate_all(
        "all => all.map(one => getComputedStyle(one).opacity)"
    )
    assert set(opacities) == {"1"}


@pytest.mark.parametrize("view", ["matrix", "im2col"])
def test_a_products_edges_are_in_line(explorer, view):
    for result in ("output", "grad_input", "grad_weight"):
        explorer.open(view=view, result=result)
        left, upper, middle = (
            explorer.root.locator(f'[data-place="{place}"] .ce-cells').bounding_box()
            for place in ("left", "top", "middle")
        )
        assert (left["y"], left["height"]) == (middle["y"], middle["height"])
        assert (upper["x"], upper["width"]) == (middle["x"], middle["width"])
        assert any(explorer.root.locator('[data-place="middle"] .ce-cell').all_text_contents())


def test_coverage_speaks_of_counts_and_its_key_has_them_all(explorer):
    explorer.open(view="coverage", result="grad_input")
    assert explorer.text("status").startswith("grad_input[0,0,2,2] gets 9 terms")
    assert explorer.root.locator(".ce-key > span").all_text_contents() == ["1", "2", "3", "4", "6", "9 terms"]
    assert "checkerboard" not in explorer.text("step")
    explorer.choose("preset", "checkerboard")
    expect(explorer.root.locator(".ce-step")).to_contain_text("leaves a checkerboard")
    explorer.enter("input_size", 1)  # one solid block
    expect(explorer.root.locator(".ce-step")).to_contain_text("Every cell gets the same number")


@pytest.mark.parametrize(("rank", "wires", "planes"), [(1, 10, 3), (3, 0, 7)])
def test_a_row_has_wires_and_a_volume_shows_all_terms_at_once(explorer, rank, wires, planes):
    explorer.root.locator(".ce-set-rank").get_by_text(f"{rank}-D").click()
    explorer.shows(f"conv{rank}d")
    assert explorer.root.locator(".ce-wires path").count() == wires
    assert explorer.root.locator(".ce-cells").count() == planes
    assert len(explorer.marked("lit")) == 2 * explorer.root.locator(".ce-terms .ce-term").count()
    for view in VIEWS:
        explorer.open(view=view)
        assert explorer.verdict() == "match"


def test_after_a_restart_it_says_so_and_pointing_works_and_a_reopened_notebook_has_a_picture(
    lab, explorer, browser, server
):
    lab.command("docmanager:save")
    lab.page.evaluate(f"{PANEL}.sessionContext.restartKernel()")
    expect(explorer.root.get_by_role("alert")).to_contain_text("run this cell again")
    expect(explorer.control("stride").locator("input")).to_be_disabled()
    alert = explorer.root.get_by_role("alert").bounding_box()
    numbers = explorer.root.locator(".ce-comparison").bounding_box()
    assert alert["y"] >= numbers["y"] + numbers["height"]
    explorer.cell("grad_weight", (0, 0, 0, 2)).click()
    assert explorer.text("subject").startswith("grad_weight[0,0,0,2]")
    assert explorer.verdict() == "match"

    output = (
        Notebook(browser, server, "one.ipynb").page.locator(".jp-OutputArea-output", has_text="widget").first
    )
    expect(output).to_have_css("content", re.compile(r'^url\("data:image/png'))
    assert output.bounding_box()["height"] > 300
    lab.errors[:] = [
        error for error in lab.errors if "Comm not found" not in error
    ]  # the new kernel's answer
