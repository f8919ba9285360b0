import json
import re
from importlib.util import find_spec

import pytest
import torch
from PIL import Image

from conv_explorer.bench import cpu, forward, layers, models, planner, scaling
from conv_explorer.cli import bench, main
from tests.support import run_python

SMALL = [
    {"name": "a $x$ <b>", "input": [2, 3, 9, 8], "weight": [4, 3, 3, 3], "stride": 2},
    {"op": "conv_transpose2d", "input": [1, 4, 5, 5], "weight": [4, 2, 2, 2]},
]


@pytest.fixture
def small(tmp_path):
    path = tmp_path / "my layers é.json"
    path.write_text(json.dumps(SMALL), encoding="utf-8-sig")
    return path


def test_the_command_prints_a_table_and_writes_json_and_a_chart(small, tmp_path, capfd):
    data, chart = tmp_path / "run.json", tmp_path / "run.png"
    assert (
        main(
            ["bench", f"--layers={small}", "--seconds=0", "--threads=1", f"--json={data}", f"--chart={chart}"]
        )
        == 0
    )
    result = json.loads(data.read_text())
    first, second = (layer["contiguous"] for layer in result["layers"])
    mean = result["summary"]["contiguous"]["geometric_mean"]
    assert mean == pytest.approx((first["torch"] / first["ours"] * second["torch"] / second["ours"]) ** 0.5)
    assert result["threads"] == 1
    assert first["fastest"]["speedup"] == first["torch"] / first["fastest"]["ours"]
    assert f"contiguous: {mean:.2f} times" in capfd.readouterr().out
    assert Image.open(chart).format == "PNG"


def test_the_results_are_kept_when_stdout_cannot_encode_a_name(tmp_path):
    (tmp_path / "layers.json").write_text(json.dumps([SMALL[0] | {"name": "卷积 \ud800"}]))
    flags = [
        "bench",
        f"--layers={tmp_path / 'layers.json'}",
        "--seconds=0",
        f"--json={tmp_path / 'run.json'}",
    ]
    done = run_python(
        f"from conv_explorer.cli import main; assert main({flags}) == 0", PYTHONIOENCODING="ascii"
    )
    assert json.loads((tmp_path / "run.json").read_text())["layers"][0]["name"].startswith("卷积")
    assert "\\u5377" in done.stdout


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        ({"input": [10**4, 512, 512, 512], "weight": [512, 512, 3, 3]}, "operations"),
        ({"input": [1, 1, 5, 5], "weight": [1, 1, 3, 3], "padding": 10**5}, "GiB"),
        ({"input": [1, 1, 2000, 2000], "weight": [1, 1, 400, 400]}, "GiB"),
        ({"op": "conv_transpose2d", "input": [1, 1, 5, 5], "weight": [1, 1, 3, 3], "stride": 10**6}, "GiB"),
    ],
)
def test_a_huge_layer_is_refused_before_any_timing(layer, cause, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(bench.subprocess, "call", None)
    (tmp_path / "layers.json").write_text(json.dumps([SMALL[0], layer]))
    with pytest.raises(SystemExit) as stop:
        main(["bench", f"--layers={tmp_path / 'layers.json'}"])
    assert stop.value.code == 2
    assert re.search(f"layer 2 is too large.*{cause}", capsys.readouterr().err)


def test_a_wrong_result_is_not_timed(small, monkeypatch):
    right = cpu.functional.conv2d
    monkeypatch.setattr(cpu.functional, "conv2d", lambda *a, **k: right(*a, **k) * 1.001)
    with pytest.raises(ArithmeticError, match="not timed"):
        cpu.run(layers.load(small), seconds=0)


def test_half_types_are_timed_and_held_to_their_own_tolerance(small):
    result = cpu.run(layers.load(small), seconds=0, dtype="bfloat16")
    assert 1e-5 < result["layers"][0]["contiguous"]["error"] < 8e-3 and "bfloat16" in cpu.table(result)


def test_the_scaling_suite_reports_every_layer(small):
    assert "layer 2" in scaling.table(scaling.run(layers.load(small), seconds=0))


def test_the_forward_suite_has_a_column_for_each_peer(small):
    result = forward.run(layers.load(small), seconds=0)
    assert len(result["layers"][1]["peers"]) == 2 + bool(find_spec("onnxruntime"))
    assert "geometric mean" in forward.table(result)


def test_the_planner_suite_times_each_pass_in_both_formats(small):
    result = planner.run(layers.load(small), seconds=0)
    assert len(result["passes"]) == 12 and "layer 2, channels_last, grad_weight" in planner.table(result)


def test_the_models_have_their_published_parameter_counts():
    with torch.device("meta"):
        counts = {name: sum(p.numel() for p in build().parameters()) for name, build in models.MODELS.items()}
    assert counts == {"ResNet-18": 11_689_512, "MobileNetV2": 3_504_872}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--only=nothing"], "no layer matches"),
        (["--threads=0"], "--threads"),
        (["--chart=speed.txt"], ".png or .svg"),
        (["--json=no/such/folder.json"], "folder that exists"),
        (["--layers=missing.json"], "cannot read"),
        (["--suite=startup", "--chart=a.png"], "goes with"),
    ],
)
def test_a_wrong_call_is_refused_before_any_timing(flags, cause, capsys, monkeypatch):
    monkeypatch.setattr(bench.subprocess, "call", None)
    with pytest.raises(SystemExit) as stop:
        main(["bench", *flags])
    assert stop.value.code == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ({}, "a list"),
        ([{"input": [1, 1, 3, 3]}], "needs"),
        ([SMALL[0] | {"strides": 2}], "may have only"),
        ([SMALL[0] | {"groups": 2}], "layer 1 .*channels"),
    ],
)
def test_a_wrong_file_of_layers_names_the_cause(rows, cause, tmp_path):
    (tmp_path / "layers.json").write_text(json.dumps(rows))
    with pytest.raises(ValueError, match=cause):
        layers.load(tmp_path / "layers.json")
