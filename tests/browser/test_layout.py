"""Every view at every width, on an exported page."""

import itertools

import pytest

import conv_explorer as ce
from conv_explorer.explorer.views import VIEWS
from conv_explorer.geometry.tables import RESULTS
from tests.browser.driver import new_page
from tests.browser.explorer import ExplorerOnPage

pytestmark = [pytest.mark.browser, pytest.mark.full]

# Parts that lie over each other, and those that stick out where no scrolling reaches them.
COLLISIONS = """async root => {
    for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
    const parts = [...root.querySelectorAll(`.ce-cells, .ce-panel figcaption > *, .ce-depth, .ce-index,
        .ce-foot > *, .ce-step > p, .ce-number, .ce-subject, .ce-verdict, .ce-tabs :is(button, select)`)];
    const boxes = parts.map(part => [part, part.getBoundingClientRect()]).filter(([, box]) => box.width);
    const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1;
    const {left, right} = root.getBoundingClientRect();
    const scrolls = part => part.closest(".ce-rows, .ce-twinned");
    return boxes.flatMap(([part, box], at) => [
        ...boxes.slice(0, at).filter(([, other]) => meet(box, other)).map(([other]) => [other, part]),
        ...(box.left < left - 1 || (box.right > right + 1 && !scrolls(part)) ? [[part]] : []),
    ]).map(found => found.map(one => one.textContent.slice(0, 20)));
}"""


@pytest.mark.parametrize(
    ("preset", "op"), [("batch", "conv2d"), ("groups", "conv3d"), ("transposed", "conv_transpose1d")]
)
def test_nothing_collides(browser, tmp_path, preset, op):
    page, errors = new_page(browser, offline=True)
    page.goto(ce.explore(preset=preset, op=op, backend="reference").save(tmp_path / "a.html").as_uri())
    explorer, found = ExplorerOnPage(page), {}
    for width, view, result in itertools.product((290, 390, 736, 1440), VIEWS, RESULTS[:3]):
        page.set_viewport_size({"width": width, "height": 900})
        explorer.open(view=view, result=result)
        found[width, view, result] = explorer.root.evaluate(COLLISIONS)
    page.close()
    assert {where: parts for where, parts in found.items() if parts} == {}
    assert errors == []
