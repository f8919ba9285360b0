import numpy as np
import pytest
from PIL import Image

import conv_explorer as ce
from conv_explorer.cli import main
from tests.explorer.test_saving import cases_of


def test_render_draws_what_the_story_of_the_same_settings_draws(tmp_path):
    path = tmp_path / "a b.png"
    settings = ["--op", "conv_transpose2d", "--stride", "2,1", "--input-size", "3", "--bias"]
    assert main(["render", str(path), "--result", "output", "--cell", "0,0,2,1", *settings]) == 0
    story = ce.explore(op="conv_transpose2d", stride=(2, 1), input_size=3, bias=True).story
    expected = story.save(tmp_path / "expected.png", "output", (0, 0, 2, 1))
    assert np.array_equal(Image.open(path), Image.open(expected))


def test_render_takes_the_users_arrays(tmp_path):
    np.savez(tmp_path / "mine.npz", input=np.ones((1, 1, 2, 7)), weight=np.ones((1, 1, 1, 2)))
    main(["render", str(tmp_path / "a.html"), "--operands", str(tmp_path / "mine.npz"), "--dilation", "3"])
    page = (tmp_path / "a.html").read_text("utf-8")
    assert "<title>conv2d, dilation=3</title>" in page
    assert cases_of(page)[""]["scenes"]["terms output"]["shapes"]["output"] == [1, 1, 2, 4]


def test_render_varies_settings_at_any_rank(tmp_path):
    vary = ["--vary", "kernel-size", "1", "2", "--vary", "op", "conv1d", "conv3d", "--vary", "bias", "true"]
    main(["render", str(tmp_path / "a.html"), *vary])
    shapes = [
        case["scenes"]["terms output"]["shapes"]
        for case in cases_of((tmp_path / "a.html").read_text("utf-8")).values()
    ]
    assert [each["weight"][2:] for each in shapes] == [[1], [1, 1, 1], [2], [2, 2, 2]]
    assert all("bias" in each for each in shapes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.jpg"], "must end in one of"),
        (["nowhere/a.png"], "does not exist"),
        (["a.png", "--kernel-size", "9"], "spans 9 cells"),
        (["a.png", "--stride", "two"], "'two' is not integers"),
        (["a.png", "--vary", "stride", "1", "2"], "only an .html file"),
        (["a.html", "--vary", "stride", "two"], "'two' is not integers"),
        (["a.html", "--vary", "strides", "2"], "must be one of"),
        (["a.png", "--cell", "0,0,9,9"], "has no cell"),
        (["a.png", "--preset", "none"], "checkerboard"),
        (["a.png", "--view", "matrix", "--input-size", "90"], "too many to draw"),
        (["a.png", "--operands", "missing.npz"], "missing.npz"),
        (["a.png", "--operands", "damaged.npz"], "not a readable .npz"),
        (["a.png", "--operands", "other.npz"], "but holds ['x']"),
    ],
)
def test_a_bad_call_exits_with_2_and_names_the_cause(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("other.npz", x=1)
    (tmp_path / "damaged.npz").write_bytes((tmp_path / "other.npz").read_bytes()[:50])
    with pytest.raises(SystemExit, match="2"):
        main(["render", *arguments])
    assert message in capsys.readouterr().err
    assert not (tmp_path / "a.png").exists()
