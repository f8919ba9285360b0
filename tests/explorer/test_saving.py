"""A saved file shows what the explorer shows."""

import base64
import gzip
import json
import re

import numpy as np
import pytest
from matplotlib.patches import PathPatch
from PIL import Image

import conv_explorer as ce
from conv_explorer.explorer.figures.animation import moments
from conv_explorer.explorer.figures.drawing import Drawing
from conv_explorer.explorer.figures.lighting import Lighting
from conv_explorer.explorer.figures.panels import Plane
from conv_explorer.explorer.figures.picture import UNPAIRED, pair_colour
from conv_explorer.explorer.figures.trail import Spot, stamp_count, stamped
from conv_explorer.explorer.views import VIEWS
from conv_explorer.geometry.tables import OPERATORS, RESULTS


def cases_of(page):
    stored = json.loads(re.search(r'id="data">(.*?)</script>', page)[1])["cases"]
    return {
        key: json.loads(gzip.decompress(base64.b64decode(case["zipped"]))) if "zipped" in case else case
        for key, case in stored.items()
    }


def drawing_of(explorer, **selected):
    """After the browser has selected this."""
    explorer.set_state({"selection": explorer.selection | selected})
    return Drawing(explorer._exhibit.case, explorer._selection)


def words(drawing):
    return " ".join(text.get_text() for text in drawing.figure().axes[0].texts)


def test_a_picture_has_the_planes_the_pin_the_step_and_the_edits(tmp_path):
    explorer = ce.explore(batch=2, backend="reference")
    explorer._do_edit("input", [1, 0, 0, 1], "123")
    drawing = drawing_of(explorer, cell=[0, 0, 0, 1], planes=[1, 0, 0], step=9)
    running = sum(term.product for term in explorer.story.terms("grad_weight", (0, 0, 0, 1))[:10])
    for part in ("input[1,0]", "grad_weight[0,0,0,1] has 18", "123×", f"running sum {running:g}"):
        assert part in words(drawing)
    drawing.figure().savefig(tmp_path / "expected.png", dpi=150)
    assert np.array_equal(
        Image.open(explorer.save(tmp_path / "a.png")), Image.open(tmp_path / "expected.png")
    )


def test_a_picture_explains_the_cell_that_the_pointer_rested_on():
    explorer = ce.explore(backend="reference")
    assert "grad_weight[0,0,2,0] has" in words(drawing_of(explorer, focus=[2, 2, 0]))
    assert "grad_weight[0,0,1,1] has" in words(drawing_of(explorer, focus=[2, 9, 9]))


@pytest.mark.parametrize("op", OPERATORS)
def test_in_every_view_a_figures_terms_add_up_to_the_cell_and_its_stamps_to_the_plane(op):
    settings = {"stride": 2, "padding": 1, "batch": 2, "groups": 2, "out_channels": 4, "bias": True}
    settings |= {} if "transpose" in op else {"padding_mode": "reflect"}
    explorer = ce.explore(op=op, input_size=3, kernel_size=2, backend="reference", **settings)
    case = explorer._exhibit.case
    for result in RESULTS[:3]:
        for view in VIEWS.keys() - {"coverage"}:
            explorer.result, explorer.view = result, view
            explorer.cell = cell = (1, 0, *[1] * case.rank)
            drawing = drawing_of(explorer)
            assert drawing.trail(drawing.moment).running()[-1] == case.autograd(result)[cell], (view, result)
            if view == "stamp":
                where = case, drawing.links[0], drawing.moment.planes
                (_, pile), _ = stamped(*where, stamp_count(*where) - 1)
                total, folded = drawing.links[0].result, pile.values[0, 0]
                if total.folds:
                    folded = np.zeros(total.values.shape[2:])
                    np.add.at(folded, np.ix_(*(frame.sources for frame in total.frames)), pile.values[0, 0])
                assert np.array_equal(folded, case.autograd(result)[1, 0])


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_a_figure_stamps_on_the_padding_and_says_that_it_is_folded(mode):
    explorer = ce.explore(preset="reflect", padding_mode=mode, backend="reference")
    for view in VIEWS:
        explorer.view = view
        drawing = drawing_of(explorer)
        assert "lands on the padding is then added" in words(drawing), view
        plane = Plane(drawing.sheet.result, (0, 0))
        assert np.count_nonzero(~plane.is_empty) == 16, view
    explorer.view = "stamp"
    drawing, value = drawing_of(explorer), explorer.story.value
    (single, _), _ = stamped(drawing.case, drawing.links[0], drawing.moment.planes, 0)
    assert np.array_equal(
        single.values[0, 0, :3, :3], value("grad_output")[0, 0, 0, 0] * value("weight")[0, 0]
    )


def test_a_figure_numbers_every_term_of_a_shared_cell():
    explorer = ce.explore(preset="reflect", backend="reference")
    axes = drawing_of(explorer, cell=[0, 0, 1, 1]).figure().axes[0]
    numbers = ",".join(text.get_text() for text in axes.texts if text.get_size() == 5.5)
    assert sorted(map(int, numbers.split(","))) == sorted([*range(1, 17)] * 2)


def test_a_figure_says_when_its_terms_are_rounded():
    for value, written, is_rounded in (
        (-1234.5, "(-1234.5)", False),
        (0.1, "0.1", False),
        (2.00001, "2.0", True),
    ):
        x, w = np.float32([[[3]]]), np.float32([[[value]]])
        found = words(drawing_of(ce.explore(x, w, op="conv1d", result="output", backend="reference")))
        assert f"3×{written} " in found
        assert ("shown rounded" in found) == is_rounded


def test_a_figures_stamp_is_numbered_only_while_the_operands_show_its_pairs():
    explorer = ce.explore(result="grad_input", view="stamp", backend="reference")
    # Nine pairs: in the weight, the stamp and the pile; or in both operands.
    for selected, grids in (({}, 3), ({"cell": [0, 0, 2, 2]}, 2), ({"held": [0, 1, 1], "step": 4}, 3)):
        axes = drawing_of(explorer, **selected).figure().axes[0]
        numbers = [text.get_text() for text in axes.texts if text.get_size() == 5.5]
        assert numbers.count("9") == grids + (grids == 3), selected  # a stamp lights the result too
        assert {box.get_linestyle() for box in axes.patches} <= {"-", "solid"}  # dashes mean padding


def test_a_gif_steps_through_what_the_player_does(tmp_path):
    explorer = ce.explore(
        op="conv_transpose1d", input_size=3, result="output", view="stamp", backend="reference"
    )
    assert [moment.stamp for moment in moments(drawing_of(explorer))] == [0, 1, 2]
    assert "the pile so far" in words(drawing_of(explorer))
    assert Image.open(explorer.save(tmp_path / "a.gif")).n_frames == 3
    explorer.view = "terms"
    assert [moment.subject.at for moment in moments(drawing_of(explorer))] == [(at,) for at in range(5)]
    assert [moment.term for moment in moments(drawing_of(explorer, step=1))] == [0, 1, 2]


@pytest.mark.parametrize(("op", "view", "count"), [("conv2d", "duality", 3), ("conv1d", "terms", 10)])
def test_figures_have_their_lines(op, view, count):
    figure = ce.explore(op=op, backend="reference").story.figure(view=view)
    assert sum(isinstance(artist, PathPatch) for artist in figure.axes[0].get_children()) == count


@pytest.mark.parametrize(
    ("preset", "patterns"),
    [("plain", ""), ("reflect", "dashed"), ("dead-rows", "hatched"), ("output-padding", "dotted")],
)
def test_a_figure_explains_its_patterns_and_its_letters(preset, patterns):
    written = words(drawing_of(ce.explore(preset=preset, backend="reference"))).replace("\xa0", " ")
    assert re.findall("dashed|hatched|dotted", written) == patterns.split()
    assert "kh, kw: row, column of the kernel" in written


def test_a_page_holds_every_combination_and_says_why_one_is_impossible(tmp_path):
    explorer = ce.explore(op="conv1d", backend="reference")
    path = explorer.save(tmp_path / "a.html", vary={"kernel_size": [2, 9], "padding": range(2)})
    cases = cases_of(path.read_text("utf-8"))
    assert "spans 9 cells" in cases.pop("1,0")["refusal"]
    sizes = {key: case["scenes"]["terms output"]["shapes"]["output"][2] for key, case in cases.items()}
    assert sizes == {"0,0": 6, "0,1": 8, "1,1": 1}


@pytest.mark.full
def test_fifty_small_cases_are_under_2_mb(tmp_path):
    vary = {
        "stride": [1, 2, 3],
        "padding": [0, 1, 2],
        "op": ["conv2d", "conv_transpose2d"],
        "dilation": [1, 2],
    }
    explorer = ce.explore(input_size=6, backend="reference")
    path = explorer.save(tmp_path / "a.html", vary=vary | {"bias": [False, True]})
    assert sum("scenes" in case for case in cases_of(path.read_text("utf-8")).values()) >= 50
    assert path.stat().st_size < 2_000_000


@pytest.mark.parametrize(
    ("name", "vary", "error", "message"),
    [
        ("a.png", {"stride": [1]}, ValueError, "only an .html"),
        ("a.html", {"strides": [1]}, ValueError, "a key of vary must be one of"),
        ("a.html", {"stride": 2}, TypeError, "a list of values"),
        ("a.html", {"op": "conv1d"}, TypeError, "a list of values"),
        ("a.html", {"stride": []}, ValueError, "no values"),
        ("a.html", {"stride": [1, 0]}, RuntimeError, "at least 1"),
        ("a.html", {"kernel_size": [8, 9]}, ValueError, "none of the cases.*spans 8"),
        ("a.html", ["stride"], TypeError, "must be a dict"),
    ],
)
def test_a_bad_vary_is_named_and_writes_nothing(name, vary, error, message, tmp_path):
    with pytest.raises(error, match=message):
        ce.explore(backend="reference").save(tmp_path / name, vary=vary)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("view", ["convolution", "im2col", "matrix"])
@pytest.mark.parametrize("result", ["output", "grad_input", "grad_weight"])
def test_a_figure_marks_padding_that_is_written_out(view, result):
    explorer = ce.explore(preset="reflect", view=view, result=result, backend="reference")
    drawing = drawing_of(explorer)
    assert "reflect padding" in words(drawing)
    marked = [panel for panel in drawing.sheet.panels if panel.has_outside]
    # A 4×4 input in a ring of 20. Along an axis, 10 of the windows' 12 cells lie inside.
    assert {int(panel.outside.sum()) for panel in marked} == {12**2 - 10**2 if view == "im2col" else 20}


def test_a_figure_frames_the_terms_that_its_stamp_adds():
    explorer = ce.explore(preset="reflect", view="stamp", backend="reference")
    axes = drawing_of(explorer, cell=[0, 0, 1, 1], step=1).figure().axes[0]
    chips = [text.get_bbox_patch() for text in axes.texts if text.get_bbox_patch()]
    terms = explorer.story.terms("grad_input", (0, 0, 1, 1))
    expected = [term.factors[0].index == (0, 0, 0, 1) for term in terms]
    assert [chip.get_edgecolor()[3] > 0 for chip in chips] == expected
    assert sum(expected) == 2


@pytest.mark.parametrize("view", ["terms", "stamp", "convolution", "coverage", "duality"])
def test_a_figure_of_one_plane_says_what_the_others_add(view):
    explorer = ce.explore(preset="batch", view=view, result="grad_weight", backend="reference")
    found, subtotals = words(drawing_of(explorer, cell=[0, 0, 1, 1])), np.zeros(3)
    for term in explorer.story.terms("grad_weight", (0, 0, 1, 1)):
        subtotals[term.factors[0].index[0]] += 1 if view == "coverage" else term.product
    assert "also runs over 3 samples, of which one is drawn" in found
    assert ", ".join(f"{value:g} for n={n}" for n, value in enumerate(subtotals)) in found


@pytest.mark.parametrize("view", ["convolution", "im2col", "matrix"])
def test_a_figure_traces_an_operand_to_the_cells_of_the_result_that_it_reaches(view):
    explorer = ce.explore(view=view, result="grad_input", stride=2, padding=1, backend="reference")
    drawing = drawing_of(explorer)
    panel = next(panel for panel in drawing.sheet.panels if panel.title == "grad_output")
    moment = drawing.moment._replace(probe=Spot(panel, (0, 1)))
    lighting = Lighting(drawing.case, drawing.sheet, moment, drawing.trail(moment), is_pinned=False)
    lit = {tuple(at) for cells, _ in lighting.shown[drawing.sheet.result].lit for at in cells.tolist()}
    assert lit == {(row, col) for row in (0, 1) for col in (1, 2, 3)}


@pytest.mark.parametrize(
    ("settings", "cell", "count", "meaning"),
    [
        ({"preset": "reflect"}, [0, 0, 1, 1], 3, "padding that is added to the framed cell"),
        ({"padding": 1, "result": "output"}, [0, 0, 0, 0], 5, "gives no term"),
        ({"preset": "strided", "view": "convolution"}, [0, 0, 1, 1], 2 * 5, "gives no term"),  # in both steps
        ({"padding": 1, "result": "output"}, [0, 0, 2, 2], 0, None),
    ],
)
def test_a_figure_says_what_its_grey_cells_are(settings, cell, count, meaning):
    drawing = drawing_of(ce.explore(**{"result": "grad_input", **settings}, backend="reference"), cell=cell)
    faces = [patch.get_facecolor()[:3] for patch in drawing.figure().axes[0].patches]
    assert faces.count(pair_colour(UNPAIRED)) == count
    assert f"grey: {meaning}" in words(drawing) if meaning else "grey" not in words(drawing)
