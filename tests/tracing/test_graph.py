from itertools import combinations, count
from xml.etree import ElementTree

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.checkpoint import checkpoint

import conv_explorer as ce
from conv_explorer.tracing.report.layering import lay_out

SVG = "{http://www.w3.org/2000/svg}"


def leaf(*shape):
    return torch.rand(shape, requires_grad=True)


def boxes(picture):
    """The lines of text in each box."""
    groups = ElementTree.fromstring(picture.svg()).iter(f"{SVG}g")
    return [[text.text for text in group.iter(f"{SVG}text")] for group in groups]


def test_each_node_has_its_formula_and_saved_tensors():
    x = leaf(2, 3)
    picture = ce.graph((x * torch.rand(3)).exp(), names={"x": x})
    output, exp, mul, start = boxes(picture)
    assert output == ["output", "float32[2, 3]"] and start == ["x", "float32[2, 3]"]
    assert exp[0] == "ExpBackward0" and exp[-1] == "saves result: float32[2, 3]"
    assert exp[2] == "self: " + ce.backward_of("exp").formulas["self"]
    # Only x wants a gradient, so one formula runs, and only the other operand is kept.
    assert [line for line in mul if line.startswith(("saves", "other"))] == ["saves other: float32[3]"]


def test_edges_carry_the_names_of_the_inputs():
    model = torch.nn.Conv2d(1, 1, 1)
    text = str(ce.graph(torch.cat([torch.ones(1, 2, 2), model(torch.rand(1, 2, 2))]), names=model))
    assert "tensors[1] →" in text and "tensors[0] →" not in text
    assert [line.split()[::3] for line in text.splitlines() if "→" in line][-2:] == [
        ["weight"] * 2,
        ["bias"] * 2,
    ]


def test_a_shared_node_is_drawn_once():
    y = leaf(2).exp()
    assert ce.graph((y * y, y.sin(), torch.ones(1))).nodes == ["MulBackward0", "SinBackward0", "ExpBackward0"]


def test_a_leaf_alone_is_a_graph():
    assert [lines[0] for lines in boxes(ce.graph(leaf(2)))] == ["output", "leaf"]


def test_a_freed_graph_holds_nothing():
    y = ce.conv2d(leaf(1, 1, 3, 3), leaf(1, 1, 2, 2), backend="reference")[:, [0]].exp().sum()
    assert str(ce.graph(y)).count("saves") >= 4
    y.backward()
    assert "saves" not in str(ce.graph(y))


def test_drawing_runs_no_unpack_hook():
    calls = []
    y = checkpoint(lambda x: calls.append(1) or x.exp(), leaf(2), use_reentrant=False)
    assert "saves result: packed by a hook" in str(ce.graph(y))
    assert calls == [1]


def test_a_deep_graph_is_cut_and_says_so():
    y = leaf(1)
    for _ in range(3000):
        y = y + 1
    picture = ce.graph(y, max_nodes=10)
    assert len(picture.nodes) == 10
    assert boxes(picture)[-1][0] == "2991 more nodes"


def test_names_stay_text_and_files_open(tmp_path):
    x = leaf(2)
    picture = ce.graph(x.exp(), names={"<script>é</script>": x})
    picture.save(tmp_path / "my graph.svg")
    picture.save(tmp_path / "é.html")
    assert "<script>é</script>" in "".join(ElementTree.parse(tmp_path / "my graph.svg").getroot().itertext())
    assert "<script>" not in (tmp_path / "é.html").read_text("utf-8")
    with pytest.raises(ValueError, match=r"\.svg or \.html"):
        picture.save(tmp_path / "graph.png")


@pytest.mark.parametrize(
    ("tensor", "options", "error", "message"),
    [
        (torch.ones(1), {}, ValueError, "no autograd graph"),
        ("x", {}, TypeError, "got str"),
        (leaf(1), {"max_nodes": 0}, ValueError, "max_nodes"),
        (leaf(1), {"names": ["x"]}, TypeError, "names"),
    ],
    ids=count(),
)
def test_a_mistake_is_named(tensor, options, error, message):
    with pytest.raises(error, match=message):
        ce.graph(tensor, **options)


@given(st.data())
def test_in_any_layout_edges_point_down_and_nothing_overlaps(data):
    sizes = data.draw(
        st.lists(st.tuples(st.integers(10, 300), st.integers(10, 100)), min_size=2, max_size=12)
    )
    edges = data.draw(st.lists(st.sampled_from(list(combinations(range(len(sizes)), 2))), max_size=20))
    layout = lay_out(sizes, edges)
    assert all(layout.boxes[upper].bottom < layout.boxes[lower].top for upper, lower in edges)
    for a, b in combinations(layout.boxes + [gap for lane in layout.lanes for gap in lane], 2):
        assert a.bottom < b.top or b.bottom < a.top or abs(a.x - b.x) > (a.width + b.width) / 2
