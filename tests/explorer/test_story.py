import itertools
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image

import conv_explorer as ce
from conv_explorer.explorer.views import VIEWS
from conv_explorer.explorer.widget import page
from conv_explorer.geometry.tables import RESULTS
from tests.support import run_python

X, W = np.arange(20.0).reshape(1, 1, 4, 5), np.arange(4.0).reshape(1, 1, 2, 2)


@pytest.fixture
def story():
    return ce.explain(X, W, stride=2, backend="reference")


def words(figure):
    return [text.get_text() for axes in figure.axes for text in axes.texts]


def test_arrays_are_explained_without_torch_until_autograds_number_is_needed():
    run_python("""
        import sys
        import numpy as np
        import conv_explorer as ce

        story = ce.explain(np.ones((1, 1, 4, 4)), np.ones((1, 1, 2, 2)), backend="reference")
        for result in ("output", "grad_input", "grad_weight", "grad_bias"):
            value = story.value(result)
            assert sum(t.product for t in story.terms(result, (0,) * value.ndim)) == value.flat[0]
        repr(story)
        assert not {"torch", "matplotlib", "ipywidgets"} & sys.modules.keys()
        story.figure("grad_weight")
        assert "torch" in sys.modules
    """)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16, torch.int64])
def test_tensors_give_tensors_and_are_left_alone(dtype):
    x, w = torch.tensor(X, dtype=dtype), torch.tensor(W, dtype=dtype, requires_grad=dtype.is_floating_point)
    story = ce.explain(x, w, backend="reference")
    expected = torch.conv2d(x.double(), w.detach().double()).to(dtype)
    x.zero_()
    assert torch.equal(story.value("output"), expected)
    with torch.inference_mode():
        assert "✓ match" in words(story.figure("grad_input"))
    assert w.grad is None


def test_an_unbatched_input_keeps_its_three_indices():
    story = ce.explain(X[0], W, backend="reference")
    assert story.value("grad_input").shape == X[0].shape
    assert [factor.index for factor in story.terms("output", (0, 1, 2))[0].factors] == [
        (0, 1, 2),
        (0, 0, 0, 0),
    ]


def test_the_default_grad_output_is_the_same_small_integers_each_time_and_never_ones():
    first, second = (ce.explain(X, W).value("grad_output") for _ in range(2))
    assert np.array_equal(first, second)
    assert set(first.flat) == {-4, -3, -2, -1, 1, 2, 3, 4, 5}
    assert ce.explain(W, W).value("grad_output").item() != 1


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ce.explain(X, torch.tensor(W)), TypeError, "all NumPy arrays or all tensors"),
        (lambda: ce.explain(X, None), TypeError, "weight is of type NoneType"),
        (lambda: ce.explain(X, W.astype("f")), RuntimeError, "one dtype"),
        (lambda: ce.explain(X + 0j, W + 0j), NotImplementedError, "complex128"),
        (lambda: ce.explain(X[:0], W), ValueError, "empty batch"),
        (lambda: ce.explain(X, W, strides=2), TypeError, "strides is not a setting"),
        (lambda: ce.explain(X, W, stride=0), RuntimeError, "stride must be at least 1"),
        (lambda: ce.explain(X, W, op="conv4d"), ValueError, "op must be one of"),
        (lambda: ce.explain(X, W, grad_output=X), RuntimeError, r"\(1, 1, 4, 5\).*\(1, 1, 3, 4\)"),
        (lambda: ce.explain(X, W).value("grad"), ValueError, "grad_weight"),
        (lambda: ce.explain(X, W).terms("grad_weight", (0, 0, 2, 0)), IndexError, r"shape \(1, 1, 2, 2\)"),
        (lambda: ce.explain(X, W).terms("grad_weight", (0, 0)), IndexError, "has no cell"),
        (lambda: ce.explain(X, W).terms("grad_weight", "0,0"), TypeError, "tuple of ints"),
        (lambda: ce.explain(X, W).figure(view="cube"), ValueError, "view must be one of"),
    ],
)
def test_bad_input_gets_an_error_that_names_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("rank", [1, 2, pytest.param(3, marks=pytest.mark.full)])
@pytest.mark.parametrize("view", VIEWS)
def test_every_view_has_a_figure_in_which_no_texts_overlap(view, rank):
    op = f"conv_transpose{rank}d"
    story = ce.explore(preset="transposed", op=op, bias=True, batch=2, backend="reference").story
    for result in RESULTS[: 4 if view == "terms" else 3]:
        figure = story.figure(result, view=view)
        assert isinstance(figure, Figure)
        assert "✓ match" in words(figure)
        figure.draw_without_rendering()
        boxes = [text.get_window_extent() for text in figure.axes[0].texts if len(text.get_text()) > 3]
        assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)
        assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2)), result


def test_a_figure_writes_nan_and_inf_as_they_are():
    x = X.copy()
    x[0, 0, 0, :3] = np.nan, np.inf, -np.inf
    assert {"NaN", "Inf", "-Inf"} <= set(words(ce.explain(x, W, backend="reference").figure()))


def test_pictures_are_saved_in_the_format_that_the_name_asks_for(story, tmp_path):
    assert Image.open(story.save(tmp_path / "à b.PNG", "grad_input")).format == "PNG"
    assert ElementTree.parse(story.save(str(tmp_path / "a.svg"))).getroot().tag.endswith("svg")
    assert story.save(tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


def test_a_gif_has_a_frame_for_each_term_of_a_cell_or_for_each_cell(story, tmp_path):
    def frames(*arguments):
        return Image.open(story.save(tmp_path / "a.gif", *arguments)).n_frames

    assert frames("grad_input", (0, 0, 0, 4)) == 1  # no term at all
    assert frames("grad_bias", 0) == 4
    assert frames("grad_weight") == 4


@pytest.mark.parametrize("name", ["a.png", "a.svg", "a.gif", "a.html"])
def test_a_failed_export_leaves_an_existing_file_whole(story, name, tmp_path, monkeypatch):
    def disk_fills(_, file, **options):
        file.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(Figure, "savefig", disk_fills)
    monkeypatch.setattr(page, "LARGEST_PAGE", 10)
    path = tmp_path / name
    path.write_bytes(b"precious")
    with pytest.raises((OSError, ValueError), match=r"No space|a page may hold 10"):
        story.save(path)
    assert path.read_bytes() == b"precious"
    assert list(tmp_path.iterdir()) == [path]


def test_a_path_that_cannot_be_written_is_named(story, tmp_path):
    with pytest.raises(ValueError, match=r"must end in one of \.png"):
        story.save(tmp_path / "a.jpg")
    with pytest.raises(FileNotFoundError, match="does not exist"):
        story.save(tmp_path / "nowhere" / "a.png")
