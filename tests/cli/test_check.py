import json
import subprocess
import sys

import numpy as np
import pytest

from conv_explorer.cli import main
from tests.checking.conftest import few_wide_cases  # noqa: F401
from tests.support import environment

SOURCE = """\
# Größe
import torch

def right(input, size, g, **settings):
    return torch.nn.grad.conv2d_weight(input, size, g, **settings)

def flipped(*args, **settings):
    return right(*args, **settings).flip(2, 3)

if __name__ == "__main__":
    raise SystemExit("not to be run")
"""


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs `conv-explorer check` in an empty folder, and gives its status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        try:
            status = main(["check", "--no-isolate", *arguments])
        except SystemExit as exit:
            status = exit.code
        return status, "".join(capsys.readouterr())

    yield run
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(getattr(module, "__dict__", {}).get("__file__")):
            del sys.modules[name]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("mes données/l'été 2.py", SOURCE.encode()),
        ("bom.py", SOURCE.replace("\n", "\r\n").encode("utf-8-sig")),
        ("latin.py", f"# coding: cp1252\n{SOURCE}".encode("cp1252")),
        ("a:b.v2.py", SOURCE.encode()),
        ("torch.py", SOURCE.encode()),
        ("kernel.txt", SOURCE.encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_work_as_people_save_them(command, tmp_path, name, content):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(content)
    status, text = command(f"{name}:right", "--op", "conv2d_weight")
    assert (status, text[:6]) == (0, "PASSED")


def test_a_file_can_import_its_neighbours_and_its_package(command, tmp_path):
    (tmp_path / "kit").mkdir()
    (tmp_path / "kit" / "__init__.py").touch()
    (tmp_path / "kit" / "neighbour.py").write_text(SOURCE, "utf-8")
    (tmp_path / "kit" / "relative.py").write_text("from .neighbour import right")
    (tmp_path / "kit" / "plain.py").write_text("from neighbour import right")
    for reference in ("kit/relative.py:right", "kit/plain.py:right", "kit.relative:right"):
        assert command(reference, "--op=conv2d_weight", "--set", "stride=[1,2]", "--set=batch=1")[0] == 0


@pytest.mark.parametrize(
    ("content", "arguments", "words"),
    [
        (SOURCE.encode(), ["k.py"], "expected FILE.py:NAME"),
        (SOURCE.encode(), ["k.py:fliped"], "defines no 'fliped'; it has flipped"),
        (SOURCE.encode(), ["absent.py:f"], "no such file"),
        (SOURCE.encode(), ["k.py:torch"], "candidate must be a function"),
        (SOURCE.encode(), ["k.py:right", "--op=conv"], "op must be one of"),
        (SOURCE.encode(), ["k.py:right", "--set=stride"], "NAME=VALUE"),
        (SOURCE.encode(), ["k.py:right", "--set=stride=two"], "stride must be an int"),
        (SOURCE.encode("utf-16"), ["k.py:right"], "UTF-16"),
        (b"right = '\xf6'", ["k.py:right"], "save it as UTF-8"),
        (b"\x7fELF\0\0", ["k.py:right"], "not a text file"),
        (b"def right(:", ["k.py:right"], "k.py, line 1"),
        (b"import no_such_package", ["k.py:right"], "No module named 'no_such_package'"),
        (b"raise SystemExit(0)", ["k.py:right"], "SystemExit"),
        (b"", [], "required"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_call_exits_with_2_and_its_cause(command, tmp_path, content, arguments, words):
    (tmp_path / "k.py").write_bytes(content)
    status, text = command(*arguments)
    assert status == 2
    assert words in text


def test_a_pair_with_options_runs_at_another_rank(command, tmp_path):
    source = "from tests.checking.courses import pair\nforward, backward = pair('crop')"
    (tmp_path / "k.py").write_text(source)
    status, text = command("k.py:forward,backward", "--op=conv1d", "--layout=input=NCL", "--json")
    assert (status, json.loads(text)["verdict"], json.loads(text)["mistakes"]) == (
        1,
        "failed",
        ["empty-crop"],
    )


def test_export_and_results(command):
    assert command("--export", "cases.npz", "--set", "kernel_size=3")[0] == 0
    with np.load("cases.npz") as file:
        np.savez("r.npz", **{k.replace("expected_", ""): 2 * file[k] for k in file if "expected_grad_w" in k})
    status, text = command("--results", "cases.npz", "r.npz", "--json")
    assert (status, json.loads(text)["mistakes"]) == (1, ["constant-factor"])


def test_a_reader_that_stops_early_causes_no_traceback():
    command = [sys.executable, "-m", "conv_explorer", "check", "torch.nn:Conv2d", "--set=batch=1"]
    with subprocess.Popen(
        command, env=environment(), stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 0)


def test_json_stays_clean_of_what_the_candidate_prints_and_its_snippet_runs(tmp_path):
    (tmp_path / "é k.py").write_text(f"import os; print('hello'); os.write(1, b'from C')\n{SOURCE}", "utf-8")
    arguments = ["-m", "conv_explorer", "check", "é k.py:flipped", "--op=conv2d_weight", "--json"]
    done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, env=environment(), capture_output=True)
    report = json.loads(done.stdout)
    assert (done.returncode, report["mistakes"]) == (1, ["weight-grad-flipped"])
    with pytest.raises(AssertionError, match="not close"):
        exec(report["smallest"]["snippet"], {})
    sys.path.remove(str(tmp_path))
