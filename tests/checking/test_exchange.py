import io
import zipfile
from pathlib import Path

import numpy as np
import pytest

import conv_explorer as ce
from conv_explorer.checking import exchange

from . import loops

DATA = Path(__file__).parent / "data"


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    path = tmp_path_factory.mktemp("données d'essai") / "the cases.npz"
    ce.export_cases(path, "conv2d_input")
    return path


def computed(path, bug=""):
    """What someone's own program makes of the file."""
    results = {}
    with np.load(path, allow_pickle=False) as file:
        for number in range(file["count"]):
            names = ("input", "weight", "grad_output", "stride", "padding", "dilation", "groups")
            x, *rest = (file[f"case{number:03}/{name}"] for name in names)
            results[f"case{number:03}/grad_input"] = loops.grad_input(x.shape, *rest, bug)
    return results


@pytest.fixture(scope="module")
def right(cases):
    return computed(cases)


@pytest.mark.parametrize(
    ("bug", "mistakes"), [("", []), ("flipped", ["kernel-flip"]), ("assigns", ["overwrite"])]
)
def test_results_that_come_back_are_diagnosed(cases, tmp_path, bug, mistakes):
    np.savez(tmp_path / "results.npz", **computed(cases, bug))
    report = ce.check_results(cases, tmp_path / "results.npz")
    assert (report.ok, report.mistakes) == (not bug, mistakes)
    if bug:
        exec(report.smallest.snippet, {})


@pytest.mark.parametrize(
    ("op", "settings"),
    [("conv2d", {"padding": ["same", 1], "padding_mode": ["zeros", "reflect"]}), ("conv_transpose2d", None)],
)
def test_the_expected_results_in_the_file_pass(tmp_path, op, settings):
    count = ce.export_cases(tmp_path / "cases", op, settings, dtype="float64")
    with np.load(tmp_path / "cases") as file:
        results = {key.replace("expected_", ""): file[key] for key in file if "expected_" in key}
    summary = ce.check_results(tmp_path / "cases", results).to_dict()
    assert (summary["ok"], summary["cases"], len(summary["results"])) == (True, count, 4)


def test_a_wrong_cell_of_a_file_opens_in_the_explorer(cases):
    report = ce.check_results(cases, computed(cases, "negated"))
    explorer = report.explore()
    assert f'data-cell="{",".join(map(str, explorer.cell))}"' in report._repr_html_()


def test_a_file_of_version_1_still_opens():
    path = DATA / "cases-v1.npz"
    assert ce.check_results(path, computed(path)).ok
    assert ce.check_results(path, computed(path, "flipped")).mistakes == ["kernel-flip"]


@pytest.mark.parametrize(
    "respelt",
    [
        lambda key, a: (key, a.ravel()),
        lambda key, a: (key, np.asfortranarray(a)),
        lambda key, a: (key, a.astype(">f4")),
        lambda key, a: (key, a.astype(np.float16)),
        lambda key, a: (key, a.astype(np.float64)),
        lambda key, a: (key.replace("/", "\\"), a),
        lambda key, a: (key.replace("/", "_").replace("case0", "Case"), a),
        lambda key, a: (f"résultats 2/{key}", a),
    ],
)
def test_results_pass_as_other_tools_write_them(cases, right, tmp_path, respelt):
    np.savez_compressed(tmp_path / "r.npz", **dict(respelt(*entry) for entry in right.items()))
    with zipfile.ZipFile(tmp_path / "r.npz", "a") as archive:
        archive.writestr("__MACOSX/case000/._grad_input.npy", b"junk")
        archive.writestr("README.txt", b"junk")
    summary = ce.check_results(cases, tmp_path / "r.npz").to_dict()
    assert (summary["ok"], summary["cases"], summary["notes"]) == (True, len(right), [])


def test_missing_and_stray_entries_are_told(cases, right):
    some = dict(list(right.items())[:100]) | {"case100/grad_inptu": np.zeros(1)}
    text = str(ce.check_results(cases, some))
    assert "20 of 120 cases have no grad_input, first case100" in text
    assert "'case100/grad_inptu'" in text


def test_results_that_no_case_asks_for_are_no_pass(cases):
    assert not ce.check_results(cases, {"case000/grad_bias": np.zeros(3)}).ok


def test_text_in_place_of_numbers_fails(cases, right):
    report = ce.check_results(cases, right | {"case003/grad_input": np.array(["1,5"])})
    assert "in case003, grad_input is unusable" in report.smallest.description


def saved(save=np.savez, **entries):
    stream = io.BytesIO()
    save(stream, **entries)
    return stream.getvalue()


def with_lying_header():
    member, stream = io.BytesIO(), io.BytesIO()
    np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("case000/grad_input.npy", member.getvalue())
    return stream.getvalue()


ONE = saved(**{"case000/grad_input": np.arange(99.0)})


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "no .npz archive"),
        (b"1,2,3\r\n", "no .npz archive"),
        (saved(np.save, arr=np.zeros(3)), "no .npz archive"),
        (ONE[:-40], "damaged"),
        (ONE[:300] + b"\xff" + ONE[301:], "damaged"),
        (with_lying_header(), "don't make a float64 array"),
        (saved(**{"case000/grad_input": np.array([{}])}), "pickled"),
        (saved(), "it has none"),
        (saved(arr_0=np.zeros(1)), "the first is 'arr_0'"),
        (saved(**{"case500/grad_input": np.zeros(1)}), "the cases end at case119"),
        (saved(**{"case1/grad_input": np.zeros(1), "case001/grad_input": np.zeros(1)}), "twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_of_results_gets_its_cause(cases, tmp_path, content, words):
    (tmp_path / "r.npz").write_bytes(content)
    with pytest.raises(ValueError, match=words):
        ce.check_results(cases, tmp_path / "r.npz")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 3}, "upgrade"),
        ({"count": 121}, "lacks 'case120/input'"),
        ({"case001/stride": [0, 0]}, "damaged: stride"),
        ({"case001/grad_output": np.zeros(2)}, "damaged: the shapes"),
        ({"format": "other"}, "not written by export_cases"),
    ],
)
def test_a_bad_file_of_cases_gets_its_cause(cases, right, tmp_path, change, words):
    with np.load(cases) as file:
        np.savez(tmp_path / "c.npz", **dict(file) | change)
    with pytest.raises(ValueError, match=words):
        ce.check_results(tmp_path / "c.npz", right)


def test_wrong_paths_get_their_cause(cases, tmp_path):
    with pytest.raises(ValueError, match="this is the file of cases"):
        ce.check_results(cases, cases)
    with pytest.raises(FileNotFoundError, match="it is a folder"):
        ce.check_results(cases, tmp_path)


def test_too_much_is_refused_and_an_existing_file_stays_whole(cases, monkeypatch):
    before = cases.read_bytes()
    monkeypatch.setattr(exchange, "LARGEST_FILE", 1000)
    with pytest.raises(ValueError, match="smaller sizes"):
        ce.export_cases(cases)
    assert cases.read_bytes() == before
    with pytest.raises(ValueError, match="the limit"):
        ce.check_results(cases, {})
