"""Every view at every width, on an exported page."""

import io
import itertools

import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect

import conv_explorer as ce
from conv_explorer.explorer.views import VIEWS
from conv_explorer.geometry.tables import RESULTS
from tests.browser.driver import new_page
from tests.browser.explorer import ExplorerOnPage

pytestmark = pytest.mark.browser

# What lies over something else, sticks out, scrolls, is too small to read, or starts too far down.
FAULTS = """async root => {
    for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
    const all = selector => [...root.querySelectorAll(selector)].filter(part => part.offsetWidth);
    const boxes = all(`.ce-cells, .ce-panel figcaption > *, .ce-depth, .ce-index, .ce-locator > *,
        .ce-twin-name, .ce-foot > *, .ce-step > p, .ce-number, .ce-subject > *, .ce-verdict,
        .ce-tabs :is(button, select)`)
        .flatMap(part => [...part.getClientRects()].map(box => [part, box]));
    const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1;
    const {left, right, top} = root.getBoundingClientRect();
    const name = part => `${part.className} ${part.textContent.slice(0, 20)}`;
    const start = Math.min(...all(".ce-cells").map(part => part.getBoundingClientRect().top - top));
    return [
        ...boxes.flatMap(([part, box], at) => boxes.slice(0, at).filter(([, other]) => meet(box, other))
            .map(([other]) => `${name(part)} is over ${name(other)}`)),
        ...boxes.filter(([, box]) => box.left < left - 1 || box.right > right + 1)
            .map(([part]) => `${name(part)} sticks out`),
        ...all(".ce-rows").filter(part => part.scrollWidth > part.clientWidth + 1).map(() => "a row scrolls"),
        ...all(".ce-number b").filter(part => part.scrollWidth > part.parentNode.clientWidth + 1)
            .map(part => `${name(part)} is cut`),
        ...all(".ce-numbers, .ce-ruler, .ce-number b")
            .filter(part => parseFloat(getComputedStyle(part).fontSize) < 10)
            .map(part => `${name(part)} is tiny`),
        ...(all(".ce-product:not(:has(.ce-twin))").length ? ["no cell in hand"] : []),
        ...(start > 170 ? [`the grids start at ${start}`] : []),
    ];
}"""
PHONE = 290  # the page's margins leave the 274 px that JupyterLab does on a phone


@pytest.fixture
def opened(browser, tmp_path, request):
    page, errors = new_page(browser, offline=True, has_touch=getattr(request, "param", "") == "touch")

    def open_page(*operands, width, **settings):
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(ce.explore(*operands, backend="reference", **settings).save(tmp_path / "a.html").as_uri())
        return ExplorerOnPage(page)

    yield open_page
    page.close()
    assert errors == []


@pytest.mark.full
@pytest.mark.parametrize(
    ("preset", "op"),
    [
        ("batch", "conv2d"),
        ("reflect", "conv2d"),
        ("groups", "conv2d"),
        ("groups", "conv3d"),
        ("transposed", "conv_transpose1d"),
        ("output-padding", "conv_transpose2d"),
        (None, "conv1d"),
        (None, "conv2d"),
    ],
)
def test_nothing_collides_scrolls_or_is_tiny(opened, preset, op):
    rng = np.random.default_rng(0)
    shapes = ((2, 2, 16), (3, 2, 5)) if op == "conv1d" else ((2, 3, 9, 12), (4, 3, 3, 3))
    own = [] if preset else [rng.standard_normal(shape) for shape in shapes]
    explorer, found = opened(*own, width=PHONE, preset=preset, op=op), {}
    for width, view, result in itertools.product((PHONE, 390, 600, 736, 1440), VIEWS, RESULTS[:3]):
        explorer.area.set_viewport_size({"width": width, "height": 900})
        explorer.open(view=view, result=result)
        found[width, view, result] = explorer.root.evaluate(FAULTS)
    assert {where: parts for where, parts in found.items() if parts} == {}


@pytest.mark.parametrize("width", [PHONE, 900])
def test_a_row_of_products_fits_and_moves_no_grid(opened, width):
    x, w = (np.random.default_rng(0).standard_normal(shape) for shape in ((1, 1, 16), (1, 1, 5)))
    explorer, places = opened(x, w, width=width, op="conv1d"), []
    assert explorer.root.evaluate(FAULTS) == []
    products = explorer.root.locator(".ce-products")
    expect(products).to_contain_text(f"{12 - products.locator('b').count()} more terms")
    for tensor in ("grad_weight", "grad_output"):  # the second has no products to show
        explorer.cell(tensor, (0, 0, 4)).hover()
        places.append(explorer.cell("grad_weight", (0, 0, 2)).bounding_box()["x"])
    assert places[0] == places[1]


def test_wires_join_terms_that_are_in_view_and_follow_a_moved_row(opened):
    explorer = opened(np.ones((1, 1, 30)), np.ones((1, 1, 3)), width=390, op="conv1d")
    wires, products = explorer.root.locator(".ce-wires path"), explorer.root.locator(".ce-products b")
    expect(wires).to_have_count(2 * products.count())
    first, title = (
        explorer.root.locator(f'[data-panel="grad_output"] {part}') for part in (".ce-cells", "b")
    )
    assert first.bounding_box()["y"] < title.bounding_box()["y"]  # no wire crosses its name
    before = wires.first.get_attribute("d")
    miniature = explorer.root.locator('[data-panel="grad_output"] .ce-miniature')
    miniature.click(position={"x": miniature.bounding_box()["width"] - 1, "y": 5})
    expect(wires.first).not_to_have_attribute("d", before)


def test_a_large_product_shows_numbers_around_the_cell_in_hand_and_moves_by_its_box(opened):
    explorer = opened(width=PHONE, preset="groups", view="matrix")
    values = ce.explore(preset="groups", backend="reference").story.value("grad_input")
    top = explorer.root.locator('[data-place="top"]')
    for cell in ((0, 0, 0, 0), (0, 0, 3, 3)):
        explorer.cell("grad_input", cell).click()
        expect(top.locator(".ce-twin")).to_have_text(f"{values[cell]:g}")
    assert explorer.root.evaluate(FAULTS) == []

    miniature = explorer.root.locator(".ce-miniature:visible")
    expect(explorer.root.locator(".ce-locator:visible")).to_contain_text("11 of the 64 columns of A")
    miniature.click(position={"x": miniature.bounding_box()["width"] - 1, "y": 5})
    last = [f"{value:g}" for value in values.ravel()[-11:]]
    expect(top.locator(".ce-cell")).to_have_text(last)
    explorer.root.locator('[data-place="left"] .ce-cell').first.hover()  # it reaches only columns out of view
    expect(top.locator(".ce-cell")).to_have_text(last)

    explorer.area.set_viewport_size({"width": 736, "height": 900})
    expect(top.locator(".ce-cell")).to_have_count(28)
    explorer.open(view="im2col", result="output")
    assert explorer.root.evaluate(FAULTS) == []


@pytest.mark.parametrize(("channels", "boxes"), [(4, 1), (32, 2)])
def test_every_cut_axis_of_a_product_is_named_and_has_a_box(opened, channels, boxes):
    explorer = opened(width=390, preset="groups", out_channels=channels, view="im2col", result="output")
    note, miniatures = (explorer.root.locator(f".ce-{part}:visible") for part in ("locator", "miniature"))
    expect(note).to_contain_text("3 of the 4 columns of")
    expect(note).to_contain_text("of the 36 rows")
    assert ("18 of the 32 rows" in note.inner_text()) == (boxes == 2)
    expect(miniatures).to_have_count(boxes)
    assert explorer.root.evaluate(FAULTS) == []
    for miniature in miniatures.all():
        box = miniature.bounding_box()
        miniature.click(position={"x": box["width"] - 1, "y": box["height"] - 1})
    last = ce.explore(preset="groups", out_channels=channels, backend="reference").story.value("output")
    expect(explorer.root.locator('[data-place="middle"] .ce-cell').last).to_have_text(f"{last.ravel()[-1]:g}")


def test_long_numbers_stay_inside_their_cells(opened):
    crowded = """root => [...root.querySelectorAll(".ce-numbers .ce-cell")].filter(cell => {
        const text = document.createRange();
        text.selectNodeContents(cell);
        return text.getBoundingClientRect().width > cell.offsetWidth - 3;
    }).map(cell => cell.textContent)"""
    rng = np.random.default_rng(0)
    for scales in ((1e-7, 1e-4), (1e-60, 1e-60), (3, 1e4)):
        x, w = rng.normal(0, scales[0], (1, 2, 4, 4)), rng.normal(0, scales[1], (2, 2, 3, 3))
        explorer = opened(x, w, result="output", width=390)
        for view in ("terms", "stamp", "im2col", "matrix"):
            explorer.open(view=view)
            assert explorer.root.evaluate(crowded) == [], (scales, view)


def test_long_numbers_a_long_name_and_the_tabs_fit_on_both_sides_of_every_change_of_layout(opened):
    values = [-3.0177674e-6, -0.0012412345, -1.2345678e-100, 123456789012345]
    x, w = np.reshape(values, (1, 1, 1, 1, 4)), np.ones((1, 1, 1, 1, 1))
    explorer = opened(w, x, op="conv_transpose3d", grad_output=x, result="output", width=PHONE)
    for at, value in enumerate(values):
        explorer.cell("output", (0, 0, 0, 0, at)).click()
        assert list(explorer.numbers().values()) == pytest.approx([value] * 3, rel=1e-4, abs=0)
        assert explorer.root.evaluate(FAULTS) == [], value
    explorer.cell("output", (0, 0, 0, 0, 0)).click()
    assert "e-\N{WORD JOINER}6" in explorer.text("status")  # no line ends there
    explorer.open(result="grad_weight")
    explorer.cell("grad_weight", (0, 0, 0, 0, 0)).click()
    for width in (edge + side for edge in (680, 790, 830, 880, 920) for side in (19, 20)):  # with the margins
        explorer.area.set_viewport_size({"width": width, "height": 900})
        assert explorer.root.evaluate(FAULTS) == [], width


@pytest.mark.parametrize("opened", ["touch"], indirect=True)
def test_a_map_of_equal_values_has_the_one_colour_of_its_key_and_a_finger_moves_it(opened):
    explorer = opened(np.ones((1, 1, 31, 31)), np.ones((1, 1, 3, 3)), result="output", width=736)
    panel = explorer.root.locator('[data-panel="input"]')
    cells, key = (
        np.array(Image.open(io.BytesIO(panel.locator(part).screenshot())).convert("RGB"), int)
        for part in (".ce-cells", ".ce-swatch")
    )
    assert np.abs(cells[3:60, 3:-3] - key[4, 4]).max() <= 2  # above what is lit

    panel.get_by_title("Zoom in").tap()
    first, box = panel.locator(".ce-across span").first, panel.locator(".ce-cells").bounding_box()
    before, touch = int(first.inner_text()), explorer.area.context.new_cdp_session(explorer.area)
    for kind, columns in (("touchStart", 8), ("touchMove", 6), ("touchMove", 4), ("touchEnd", 4)):
        point = {"x": box["x"] + box["width"] * columns / 16, "y": box["y"] + 40}
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    expect(first).to_have_text(str(before + 4))
    assert explorer.marked("pinned") == set()
    explorer.cell("input", (0, 0, 15, 15)).tap()
    assert explorer.marked("pinned") == {("input", (0, 0, 15, 15))}


def test_where_duality_has_no_room_for_lines_it_names_the_twins(opened):
    explorer = opened(width=PHONE, preset="strided", view="duality", result="output")
    names, headline = explorer.root.locator(".ce-twin-name:visible"), explorer.root.locator(".ce-headline")
    expect(names).to_have_text(["= input above", "= weight above", "= output above"])
    assert "Lines" not in headline.inner_text()
    assert explorer.root.evaluate(FAULTS) == []
    explorer.area.set_viewport_size({"width": 736, "height": 900})
    expect(names).to_have_count(0)
    expect(explorer.root.locator(".ce-twins")).to_be_visible()
    assert "Lines" in headline.inner_text()


@pytest.mark.parametrize(("blocks", "skips"), [(1, False), (30, True)])
def test_the_columns_of_a_survey_have_names_that_keep_apart(browser, blocks, skips):
    class Block(torch.nn.Conv1d):
        def forward(self, x):
            return x + super().forward(self.inner(x)) if skips else super().forward(self.inner(x))

    model = torch.nn.Sequential(*(Block(2, 2, 1) for _ in range(blocks)))
    torch.manual_seed(0)
    for block in model:
        block.reset_parameters()
        block.inner = torch.nn.Conv1d(2, 2, 1)
    survey = ce.survey(model, torch.randn(1, 2, 4))
    page, _ = new_page(browser, offline=True)
    page.set_content(survey._repr_html_())
    assert ("any parallel branch" in page.locator(".ce-legend").inner_text()) == skips
    for width in (PHONE, 736):
        page.set_viewport_size({"width": width, "height": 900})
        names, edge = page.locator(".ce-names span:visible").all(), 0
        assert len(names) >= min(2 * blocks, 10)
        for name in names:
            box, text = name.bounding_box(), name.inner_text().removeprefix("layer ")
            number = [row.name for row in survey.layers].index(text)
            column = page.locator(f'[data-layer="{number}"]').bounding_box()
            assert box["x"] + box["width"] / 2 == pytest.approx(column["x"] + column["width"] / 2, abs=1)
            assert box["x"] >= edge
            edge = box["x"] + box["width"]
    page.close()


@pytest.mark.parametrize(("op", "width"), [("conv3d", 900), ("conv2d", PHONE)])
def test_the_smallest_cells_keep_their_pair_numbers(opened, op, width):
    cells = opened(width=width, op=op, padding=2, result="grad_weight").root.locator("[data-pair]")
    sizes = cells.evaluate_all(
        "all => all.map(one => parseFloat(getComputedStyle(one, '::before').fontSize))"
    )
    assert min(sizes) >= 7


def test_a_small_striped_cell_shows_no_number_over_its_value(opened):
    cells = opened(width=PHONE, preset="reflect").root.locator(".ce-shared[data-pair]")
    measures = cells.evaluate_all(
        """all => all.map(one => [
            parseFloat(getComputedStyle(one, '::before').fontSize),
            parseFloat(getComputedStyle(one).paddingTop),
        ])"""
    )
    shown = [(size, room) for size, room in measures if size]
    assert shown and all(size >= 7 and room > 0 for size, room in shown), measures


def test_a_long_sum_explains_its_grey_lines_and_the_axes_of_its_chart(opened):
    x, w = -np.ones((1, 1, 41, 41)), np.ones((1, 1, 3, 3))
    grad = np.ones((1, 1, 20, 20))
    explorer = opened(x, w, grad_output=grad, width=900, stride=2, result="grad_weight")
    assert "Grey rows and columns" in explorer.text("status")
    expect(explorer.root.locator(".ce-scale span")).to_have_text(["0", "-400"])
    assert explorer.text("scaled").endswith("terms 1 to 400")


def test_the_planes_of_a_rearranged_volume_have_names(opened):
    explorer = opened(width=PHONE, op="conv3d", preset="strided", result="grad_input", view="convolution")
    names = explorer.root.locator('[data-panel="grad_output, spread"] .ce-depth')
    expect(names).to_have_text([f"plane {depth}" for depth in range(4)] * 2)


def test_the_map_of_a_long_sum_says_which_operand_it_follows(opened):
    w = np.zeros((32, 1, 3, 3))
    w[:, :, 0, 0] = 1  # it meets the last lit cell of grad_output
    grad = np.ones((1, 32, 6, 6))
    explorer = opened(np.ones((1, 1, 8, 8)), w, grad_output=grad, width=900, result="grad_input")
    chart = explorer.root.locator(".ce-chart").first
    expect(chart).to_contain_text("like the lit cells of grad_output; summed over m")
    pixels = chart.locator("canvas").evaluate(
        "map => [...map.getContext('2d').getImageData(0, 0, 3, 3).data]"
    )
    first, *others, last = np.reshape(pixels, (9, 4)).tolist()
    assert others == [first] * 7 and last != first
