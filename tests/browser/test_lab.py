"""Several explorers in one notebook in real JupyterLab."""

import json

import pytest
from playwright.sync_api import expect

from conv_explorer.explorer.views import VIEWS
from conv_explorer.geometry.tables import RESULTS
from tests.browser.driver import Notebook, lab_server, write_notebook
from tests.browser.explorer import ExplorerOnPage

pytestmark = pytest.mark.browser

NAME = "<img src=x onerror=alert(1)> &amp; $a$ <b>"
CELLS = {
    "conv2d": "conv2d = ce.explore(stride=2, padding=1)",
    "conv_transpose2d": "conv_transpose2d = ce.explore(op='conv_transpose2d', input_size=3, stride=2)",
    "plain": "plain = ce.explore()",
    "wrong": """
def off_in_one_cell(input, weight_size, grad_output):
    result = torch.nn.grad.conv2d_weight(input, weight_size, grad_output)
    result[0, 1, 2, 0] += 1
    return result
wrong = ce.explore(candidate=off_in_one_cell, op="conv2d_weight", in_channels=2)""",
    "photo": """
pixels = torch.ones(1, 1, 384, 512)
pixels[0, 0, 380, 500] = 1000
photo = ce.explore(pixels, torch.ones(1, 1, 3, 3))""",
    "large": f"""
torch.manual_seed(0)
model = torch.nn.Sequential()
model.add_module("stem", torch.nn.Conv2d(1, 16, 3, stride=5))
model.add_module({NAME!r}, torch.nn.Conv2d(16, 16, 3, padding=1))
x = torch.randn(1, 1, 300, 280, requires_grad=True)
large = ce.explore_model(model, x, loss=lambda y: y.sin().sum(), layer=0)
model(x).sin().sum().backward()""",
}


@pytest.fixture(scope="module")
def lab(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    cells = (f"{code}\n{name}" for name, code in CELLS.items())
    write_notebook(folder / "all.ipynb", "import torch\nimport conv_explorer as ce", *cells)
    with lab_server(folder) as url:
        notebook = Notebook(browser, url, "all.ipynb")
        notebook.run_all()
        expect(notebook.page.locator(".conv-explorer")).to_have_count(len(CELLS))
        yield notebook


@pytest.fixture(autouse=True)
def console_shows_no_error(lab):
    yield
    errors, lab.errors[:] = list(lab.errors), []
    assert errors == []


def find(lab, name):
    return ExplorerOnPage(lab.outputs().nth(list(CELLS).index(name)))


def ask(lab, expression):
    return json.loads(lab.run(f"import json; print(json.dumps({expression}))"))


@pytest.mark.parametrize("op", ["conv2d", "conv_transpose2d"])
@pytest.mark.parametrize("view", VIEWS)
def test_each_view_agrees_with_autograd(lab, op, view):
    explorer = find(lab, op)
    for result in RESULTS[:3]:
        explorer.open(view=view, result=result)
        explorer.cell(result, (0, 0, 1, 2)).hover()
        products = ask(lab, f"[term.product for term in {op}.story.terms({result!r}, (0, 0, 1, 2))]")
        expected = len(products) if view == "coverage" else sum(products)
        assert list(explorer.numbers().values()) == [expected] * 3
        assert explorer.root.locator(".ce-lit").count() >= len(products)


def test_two_explorers_keep_apart_and_each_talks_with_python(lab):
    first, second = find(lab, "conv2d"), find(lab, "conv_transpose2d")
    lab.run("conv2d.view, conv2d.result, conv2d.cell = 'terms', 'grad_input', (0, 0, 4, 1)")
    second.open(view="terms", result="output")
    second.cell("output", (0, 0, 6, 6)).click()
    lab.page.keyboard.press("ArrowUp")
    assert first.marked("pinned") == {("grad_input", (0, 0, 4, 1))}
    assert second.marked("pinned") == {("output", (0, 0, 5, 6))}
    pins = (
        ask(lab, "[conv2d.cell, conv_transpose2d.cell]") for _ in range(200)
    )  # widgets have a thread of their own
    assert [[0, 0, 4, 1], [0, 0, 5, 6]] in pins
    lab.run("conv2d.cell = conv_transpose2d.cell = None")
    expect(lab.page.locator(".ce-tag")).to_have_count(0)


def test_pointing_makes_no_call_to_python(lab):
    def messages_to_widgets():
        return sum(way == "sent" and "comm_msg" in str(frame) for way, frame in lab.frames)

    explorer = find(lab, "plain")
    lab.run("")
    lab.frames.clear()
    cells = explorer.root.locator("[data-index]").all()
    for cell in cells[::3]:
        cell.hover()
    lab.run("")
    assert messages_to_widgets() == 0
    explorer.cell("grad_weight", (0, 0, 1, 1)).click()  # which Python does hear of
    lab.page.keyboard.press("Escape")
    lab.run("")
    assert messages_to_widgets() > 0


def test_an_impossible_setting_keeps_the_picture_and_says_why(lab):
    explorer = find(lab, "plain")
    case, alert = explorer.root.get_attribute("data-case"), explorer.area.get_by_role("alert")
    explorer.enter("kernel_size", 7)
    expect(alert).to_contain_text("spans 7 cells")
    assert explorer.root.get_attribute("data-case") == case
    explorer.control("split").click()
    explorer.enter("padding", 1)
    explorer.enter("padding", 2, axis=1)
    explorer.shows("conv2d, padding=(1, 2)")
    expect(alert).to_have_count(0)
    explorer.choose("preset", "plain")
    explorer.shows("conv2d")
    expect(explorer.control("padding").locator("input")).to_have_count(1)  # the axes are linked again


def test_an_edited_cell_changes_all_three_numbers(lab):
    explorer = find(lab, "plain")
    explorer.cell("grad_weight", (0, 0, 0, 0)).click()
    before = explorer.numbers()["autograd"]
    x, g = ask(lab, "[plain.story.value(name).item(0) for name in ('input', 'grad_output')]")
    for text in ("many", str(x + 10)):
        explorer.cell("input", (0, 0, 0, 0)).dblclick()
        lab.page.keyboard.type(text)
        lab.page.keyboard.press("Enter")
        expect(explorer.area.get_by_role("alert")).to_have_count(int(text == "many"))
    expect(explorer.cell("input", (0, 0, 0, 0))).to_have_text(f"{x + 10:g}")
    assert set(explorer.numbers().values()) == {before + 10 * g}
    lab.page.keyboard.press("1")  # which to JupyterLab would mean "make this cell a heading"
    expect(explorer.root.locator(".ce-edit")).to_have_value("1")
    lab.page.keyboard.press("Escape")
    assert lab.page.locator(".jp-MarkdownCell").count() == 0


def test_a_candidates_wrong_cell_is_marked_and_shown_first(lab):
    explorer = find(lab, "wrong")
    assert explorer.marked("wrong") == explorer.marked("pointed") == {("grad_weight", (0, 1, 2, 0))}
    numbers = explorer.numbers()
    assert numbers["terms"] == numbers["autograd"] == numbers["kernel"] - 1
    assert explorer.verdict() == "mismatch"
    explorer.go_to("grad_weight", (0, 0))
    assert explorer.marked("wrong") == set()
    explorer.root.get_by_text("Next wrong cell").click()
    expect(explorer.root.locator(".ce-pinned")).to_have_count(1)
    assert explorer.marked("pinned") == {("grad_weight", (0, 1, 2, 0))}
    explorer.open(view="stamp")
    assert explorer.text("verdict") == "your code is not judged in this view"
    assert "judged only in the Terms view, where it is wrong" in explorer.text("overall")
    assert "✓" not in explorer.root.text_content()


def test_a_plane_that_is_cut_to_a_window_lists_terms_that_it_has_and_follows_the_largest(lab):
    explorer = find(lab, "photo")
    assert "…" not in explorer.text("terms")
    explorer.root.locator("[data-term]").first.click()
    expect(explorer.root.locator(".ce-term.ce-current")).to_contain_text("1000×")


def test_a_real_layer_is_explored_one_plane_at_a_time_and_its_name_is_text(lab):
    explorer = find(lab, "large")
    lab.run("large.result, large.cell = 'grad_input', (0, 0, 291, 277)")  # past the first window
    expect(explorer.root.locator(".ce-subject b")).to_have_text("grad_input[0,0,291,277]")
    expected = ask(lab, "x.grad[0, 0, 291, 277].item()")
    assert list(explorer.numbers().values()) == pytest.approx([expected] * 3, rel=1e-3)

    layers = explorer.area.locator(".ce-set-layer select")
    assert layers.locator("option").nth(1).text_content().replace("\xa0", " ").startswith(NAME)
    layers.select_option(index=1)
    explorer.shows("conv2d, padding=1")
    explorer.go_to("grad_weight", (5, 7))
    explorer.cell("grad_weight", (5, 7, 2, 0)).hover()
    expected = ask(lab, "model[1].weight.grad[5, 7, 2, 0].item()")
    assert list(explorer.numbers().values()) == pytest.approx([expected] * 3, rel=1e-3)
    expect(explorer.root.locator(".ce-chart")).to_have_count(3)
    assert lab.page.locator(".jp-OutputArea img[src=x]").count() == 0

    explorer.open(view="im2col")
    explorer.root.get_by_text("Show a slice").click()
    expect(explorer.root).to_contain_text("weight[5, 7]")
    assert explorer.verdict() == "match"
