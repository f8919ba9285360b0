"""`scripts/gpu.py`, the benchmark behind it, and `conv-explorer info`."""

import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import torch

from conv_explorer.bench import cuda as bench
from conv_explorer.bench.layers import Layer
from scripts import gpu
from tests.support import ROOT, environment

NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "NUMBA_ENABLE_CUDASIM": 0}
SIMULATOR = NO_GPU | {"NUMBA_ENABLE_CUDASIM": 1}
GPU_SCRIPT = ROOT / "scripts" / "gpu.py"


def python(*arguments, cwd=None, **variables):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=cwd, env=environment(**variables), capture_output=True, text=True)


def without(folder, *packages):
    """A folder that, on the path, makes these packages fail to import."""
    for package in packages:
        (folder / f"{package}.py").write_text(f"raise ModuleNotFoundError('no {package}', name='{package}')")
    return folder


def trial_options(folder):
    shapes = {"whisper-conv1": ([1, 2, 4], [2, 2, 2]), "tiny": ([1, 2, 2, 2, 3], [2, 2, 2, 1, 2])}
    rows = [
        {"name": name, "op": f"conv{len(x) - 2}d", "input": x, "weight": w} for name, (x, w) in shapes.items()
    ]
    (folder / "my layers.json").write_text(json.dumps(rows[::-1]))
    return [
        "-k",
        "positions_beyond",
        "--layers",
        str(folder / "my layers.json"),
        "--json",
        str(folder / "figures.json"),
    ]


def test_the_gpu_command_tests_and_benchmarks_on_a_bare_machine(tmp_path):
    absent = (
        "IPython ipywidgets anywidget jupyterlab nbformat platformdirs tqdm yaml PIL matplotlib hypothesis"
    )
    bare = without(tmp_path, *absent.split())
    done = python(GPU_SCRIPT, *trial_options(tmp_path), cwd=tmp_path, PYTHONPATH=bare, **SIMULATOR)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Passed: 1 tests passed, and 2 layers" in done.stdout and "Nothing was timed" in done.stdout
    found = json.loads((tmp_path / "figures.json").read_text())
    assert found["verdict"] == "passed" and list(found["tests"].values()) == ["passed"]
    assert [row["name"] for row in found["layers"]] == ["whisper-conv1", "tiny"], "main layers come first"
    assert all(0 < row["channels_last"]["ours"]["error"] < 1e-5 for row in found["layers"])


def test_a_trial_whose_tests_crash_has_their_outcomes_on_disk(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import os\ndef test_a(): pass\ndef test_b(): assert 0, 'a' + ' reason'\ndef test_c(): os._exit(9)"
    )
    gpu.Trial(tmp_path / "found.json", 9).test("smoke test", str(tmp_path / "test_it.py"))
    found = json.loads((tmp_path / "found.json").read_text())
    assert found["verdict"] == "failed" and found["tests"] == {"test_a": "passed", "test_b": "failed"}
    assert "test_c" in found["failures"]["smoke test"] and "a reason" in found["failures"]["smoke test"]


def test_a_trial_ends_tests_that_hang_and_starts_nothing_more(tmp_path):
    (tmp_path / "test_it.py").write_text("import time\ndef test_a(): time.sleep(3600)")
    trial = gpu.Trial(tmp_path / "found.json", 0.01)
    trial.test("smoke test", str(tmp_path / "test_it.py"))
    trial.measure([None], "cpu")
    assert trial.cut_short and trial.found["verdict"] == "unfinished"
    assert trial.found["stopped_in"] in ("test_a", "smoke test"), "the latter if pytest was still starting"


class Mishap:
    """A layer that makes this call in the process that receives it."""

    def __init__(self, name, *call):
        self.name, self.call = name, call

    def __reduce__(self):
        return self.call[0], self.call[1:]


def test_a_trial_ends_a_layer_that_hangs(tmp_path):
    gpu.Trial(tmp_path / "found.json", 0.01).measure([Mishap("hangs", time.sleep, 3600), None], "cpu")
    found = json.loads((tmp_path / "found.json").read_text())
    assert (found["verdict"], found["stopped_in"]) == ("unfinished", "hangs")


@pytest.mark.full
def test_a_trial_goes_on_after_a_layer_that_crashes(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "1")
    trial, tiny = gpu.Trial(tmp_path / "found.json", 9), Layer("tiny", "", "conv1d", (1, 1, 3), (1, 1, 2), {})
    trial.found["timed"] = False
    trial.measure([Mishap("crashes", os._exit, 9), tiny], "cpu")
    found = json.loads((tmp_path / "found.json").read_text())
    assert list(found["failures"]) == ["crashes"] and [row["name"] for row in found["layers"]] == ["tiny"]


@pytest.mark.parametrize(
    "command, variables, cause",
    [
        ([GPU_SCRIPT], NO_GPU, "no NVIDIA GPU was found"),
        pytest.param(
            ["-m", "conv_explorer", "bench", "--suite", "cuda"],
            SIMULATOR,
            "give smaller ones with --layers",
            marks=pytest.mark.full,
        ),
    ],
)
def test_a_command_that_cannot_run_says_why(command, variables, cause):
    done = python(*command, **variables)
    assert done.returncode == 2 and cause in done.stderr and "Traceback" not in done.stderr


def test_the_benchmark_reports_time_per_call_and_speed_beside_torch(monkeypatch):
    """A make-believe GPU, on which each of our passes takes 2 ms and each of torch's 1 ms."""
    milliseconds = iter([2 * bench.CALLS] * 3 * bench.ROUNDS + [bench.CALLS] * 3 * bench.ROUNDS)
    event = SimpleNamespace(record=dict, synchronize=dict, elapsed_time=lambda end: next(milliseconds))
    monkeypatch.setattr(torch.cuda, "Event", lambda enable_timing: event)
    monkeypatch.setattr(torch.cuda, "synchronize", dict)
    monkeypatch.setattr(bench, "_keep_busy", dict)
    jobs = dict.fromkeys(("output", "grad_input", "grad_weight"), dict)
    timed = {side: bench._time(jobs) for side in bench.SIDES}
    row = {"name": "layer", "kind": "dense", "flops": 6e10} | dict.fromkeys(bench.FORMATS, timed)
    result = {"device": "GPU", "torch": "", "cudnn": "", "numba": "", "timed": True, "layers": [row]}
    _, _, _, figures, means, *_ = (line.split() for line in bench.table(result).splitlines())
    assert figures[:5] == ["layer", "6000", "3000", "10.0", "0.50"] and means[2] == "0.50"
    assert bench.summary(result) == pytest.approx({"large dense": 10, "all": 0.5})


@pytest.mark.parametrize("seconds, products", [(0.003, 7), (0.04, 1)])
def test_a_slow_gpu_is_kept_busy_with_fewer_products(seconds, products, monkeypatch):
    made = []
    monkeypatch.setattr(
        bench, "torch", SimpleNamespace(zeros=lambda *_, device: 0, mm=lambda *_: made.append(1))
    )
    monkeypatch.setattr(bench, "_on_the_wall", lambda job: seconds)
    monkeypatch.setattr(bench, "_busywork", bench._busywork.__wrapped__)
    bench._keep_busy()
    assert len(made) == 1 + products


def test_the_benchmark_times_no_wrong_result(monkeypatch):
    monkeypatch.setattr(bench.functional, "conv2d", lambda x, w, backend: 1.001 * torch.conv2d(x, w))
    with pytest.raises(ArithmeticError, match=r"tiny is off by 1\.0e-03"):
        bench.row_of(Layer("tiny", "", "conv2d", (1, 1, 3, 3), (1, 1, 2, 2), {}), "cpu")


def info(**variables):
    done = python("-m", "conv_explorer", "info", **variables)
    assert done.returncode == 0, done.stderr
    return dict(line.split(maxsplit=1) for line in done.stdout.splitlines() if line.startswith("  "))


def test_info_shows_the_machine_and_why_cuda_is_unavailable(tmp_path):
    (tmp_path / "kernel").write_bytes(bytes(300_000))
    cpu = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "+avx2,-avx512f", "NUMBA_NUM_THREADS": 3}
    rows = info(CONV_EXPLORER_CACHE=tmp_path, **cpu, **NO_GPU)
    assert (rows["features"], rows["threads"][:2], rows["cache"]) == ("avx2", "3 ", f"{tmp_path} (0.3 MB)")
    assert all(rows[backend].startswith("available") for backend in ("reference", "cpu", "torch"))
    assert rows["cuda"].startswith("unavailable: no NVIDIA GPU") and "NUMBA_ENABLE_CUDASIM=1" in rows["cuda"]


def test_info_survives_a_broken_installation(tmp_path):
    variables = {
        "PYTHONPATH": without(tmp_path, "torch"),
        "CONV_EXPLORER_CACHE": tmp_path / "torch.py" / "cache",
    }
    rows = info(cwd=ROOT, **variables, **SIMULATOR)
    assert rows["torch"] == "unavailable: ModuleNotFoundError: no torch"
    assert "not writable" in rows["cache"] and "simulator" in rows["cuda"]
