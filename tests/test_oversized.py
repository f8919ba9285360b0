"""What is too large is refused before it is allocated, and what is merely large is taken."""

import random
import tracemalloc

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import conv_explorer as ce
from conv_explorer import oracle
from conv_explorer.candidates.space import Space, parse_choices
from conv_explorer.cli import main
from conv_explorer.explorer import bounds, terms
from conv_explorer.explorer.examples import Example
from conv_explorer.geometry import resolve
from conv_explorer.geometry.tables import RESULTS

from .support import run_python

UP = "conv_transpose2d"

PRELUDE = """
import resource, tracemalloc
import numpy as np, pytest, torch.nn.functional as F
import conv_explorer as ce
import conv_explorer.checking, conv_explorer.explorer.widget.explorer, conv_explorer.explorer.widget.page

def ones(*shape):
    return np.ones(shape, np.float32)

x, w, UP, explorer = ones(1, 1, 5, 5), ones(1, 1, 3, 3), "conv_transpose2d", ce.explore()
pages = int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 2**30,) * 2)
tracemalloc.start()
"""
REFUSED = {
    "ce.explore(x, w, padding=10**4)": "doesn't reach",
    "ce.explain(x, w, op=UP, stride=10**4)": "doesn't reach",
    "ce.explain(x, w, op=UP, dilation=10**4, output_padding=9999)": "doesn't reach",
    "ce.explain(ones(10**4, 1, 5, 5), ones(10**4, 1, 3, 3))": "fewer samples",
    "ce.explain(ones(1, 1, 2000, 2000), ones(1, 1, 1000, 1000), stride=(1, 4)).figure()": "windows",
    "ce.explain(ones(1, 1, 1500, 1500), ones(1, 1, 750, 750)).value('output')": "products",
    "ce.explore(x, w, padding=10**4, stride=10**4)": "the padding",
    "ce.explain(x, w, padding=10**9, dilation=10**9).terms('output', (0, 0, 0, 0))": "with its padding",
    "ce.explore(in_channels=512, padding=2000, stride=2000, padding_mode='replicate')": "the padding",
    "ce.explore(input_size=2000, kernel_size=1000)": "windows",
    "ce.explore(input_size=(1, 10**6), kernel_size=(1, 500))": "meetings",
    "ce.explore(batch=8 * 10**6, input_size=1, kernel_size=1)": "samples or channels",
    "explorer.save(folder + '/a.html', vary={'stride': range(1, 10**9)})": "fewer values",
    "explorer.update(input_size=2000, kernel_size=1000)": "windows",
    "ce.check(F.conv2d, settings={'stride': 10**6})": "padded plane",
    "ce.check(F.conv2d, settings={'dilation': [1, 10**6]})": "padded plane",
    "ce.check(F.conv2d, settings={'padding': 10**4})": "padded plane",
    "ce.check(F.conv_transpose2d, UP, settings={'stride': 10**6})": "padded plane",
    "ce.check(F.conv2d, settings={'input_size': (1, 1, 2000, 2000), 'kernel_size': 1000})": "windows",
    "ce.check(F.conv2d, settings={'input_size': (1, 4096, 64, 64), 'out_channels': 1024})": "products",
    "ce.check(F.conv2d, settings={'batch': range(1, 10**9)})": "choices",
    "ce.export_cases(folder + '/a.npz', settings={'stride': 10**6})": "padded plane",
    "ce.export_cases(folder + '/a.npz', settings={'input_size': (16, 64, 128, 128), 'out_channels': 64,"
    " 'kernel_size': 1, 'stride': 1, 'padding': 0})": "bytes",
}


def test_an_oversized_request_is_refused_before_it_is_allocated(tmp_path):
    calls = "".join(
        f"with pytest.raises(ValueError, match={reason!r}):\n    {call}\n"
        f"assert tracemalloc.get_traced_memory()[1] < 2**26, {call!r}\n"
        for call, reason in REFUSED.items()
    )
    run_python(f"{PRELUDE}folder = {str(tmp_path)!r}\n{calls}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "words",
    [
        "render a.png --input-size 2000 --kernel-size 1000",
        "check torch.nn.functional:conv2d --set stride=1000000",
        "check --export a.npz --set input_size=1,1,2000,2000 --set kernel_size=1000",
    ],
)
def test_the_commands_call_it_a_wrong_call(words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        main(words.split())
    assert "the limit is" in capsys.readouterr().err


@pytest.mark.parametrize(
    "conv",
    [
        resolve("conv2d", (32, 3, 224, 224), (64, 3, 7, 7), 2, 3),  # ResNet
        resolve("conv2d", (1, 128, 1024, 1024), (64, 128, 3, 3), 1, 1, padding_mode="reflect"),  # U-Net
        resolve("conv2d", (8, 3, 518, 518), (1536, 3, 14, 14), 14),  # ViT
        resolve("conv2d", (1, 3, 512, 512), (64, 3, 31, 31), 1, 15),
        resolve("conv2d", (1, 256, 128, 128), (256, 1, 31, 31), 1, 15, groups=256),  # RepLKNet
        resolve("conv2d", (4, 2048, 65, 65), (256, 2048, 3, 3), 1, 36, 36),  # DeepLab
        resolve("conv2d", (1, 1, 1, 16000), (80, 1, 1, 251)),  # SincNet
        resolve(UP, (4, 21, 16, 16), (21, 21, 64, 64), 32),  # FCN
    ],
    ids=lambda conv: str(conv.weight_shape),
)
def test_real_layers_are_within_the_explorers_limits(conv, monkeypatch):
    monkeypatch.setattr(bounds, "memory_limit", lambda: 2**34)
    bounds.require_stand_in(conv)
    bounds.require_viewable(conv)
    monkeypatch.setattr(bounds, "memory_limit", lambda: 2**20)
    monkeypatch.setattr(bounds, "WORTH_CHECKING", 0)
    with pytest.raises(ValueError, match="memory"):
        bounds.require_viewable(conv)


def test_a_corner_with_too_many_terms_is_refused(monkeypatch):
    monkeypatch.setattr(terms, "MOST_TERMS", 100)
    story = ce.explain(np.ones((1, 5, 5)), np.ones((1, 1, 5, 5)), padding=4, padding_mode="replicate")
    assert len(story.terms("grad_input", (0, 2, 2))) == 25
    with pytest.raises(ValueError, match="has 225 terms"):
        story.terms("grad_input", (0, 0, 0))


@pytest.mark.parametrize("band", [1, 800])
@pytest.mark.parametrize(
    "settings",
    [
        {"stride": (3, 2), "padding": (4, 1), "dilation": (2, 1)},
        {"padding": "same"},
        {"stride": 2, "padding": (2, 1), "padding_mode": "reflect"},
        {"op": UP, "stride": (3, 2), "padding": (4, 1), "output_padding": (2, 1)},
        {"op": UP, "dilation": (3, 2), "output_padding": (2, 0)},
    ],
    ids=str,
)
def test_the_oracle_gives_the_same_in_bands(settings, band, monkeypatch):
    sizes = {"input_size": (12, 7), "kernel_size": (4, 3), "batch": 2, "in_channels": 4, "out_channels": 6}
    case = Example().changed(**sizes, groups=2, bias=True, **settings).case({})
    monkeypatch.setattr(oracle, "LARGEST_PART", band)
    for result in RESULTS:
        np.testing.assert_array_equal(case.autograd(result), case.kernel(result))


@pytest.mark.parametrize(
    ("op", "more"),
    [
        ("conv2d", {}),
        ("conv2d", {"padding_mode": "reflect"}),
        ("conv2d", {"padding_mode": "circular"}),
        (UP, {}),
    ],
)
def test_a_wide_padding_gets_a_full_sweep(op, more):
    space = Space(op, parse_choices(op, {"padding": 100, "kernel_size": 3} | more))
    space.require_room()
    cases = space.sweep(24, random.Random(0))
    assert len(cases) == 24 and {(case.padding, case.weight_size[2:]) for case in cases} == {
        ((100, 100), (3, 3))
    }


def flipped(input, weight, padding):
    return F.conv2d(input, weight.flip(2, 3), padding=padding)


def test_check_names_a_mistake_under_a_wide_padding():
    settings = {"padding": 100, "kernel_size": 3, "batch": 1, "in_channels": 1, "out_channels": 1}
    assert ce.check(F.conv2d, settings=settings).ok
    assert ce.check(flipped, settings=settings).mistakes == ["kernel-flip"]


def test_a_sweep_under_a_wide_stride_stays_small():
    cases = Space("conv2d", parse_choices("conv2d", {"stride": 1000})).sweep(64, random.Random(0))
    assert sum(np.prod(case.input_size) for case in cases) < 2**26
    assert all(axis.y_size == 2 for case in cases[:6] for axis in case.conv.geometry.axes)


def test_a_long_row_is_diagnosed_in_little_memory():
    def grad_input(input_size, weight, grad_output):
        return torch.nn.grad.conv2d_input(input_size, weight.flip(3), grad_output)

    settings = {"input_size": (1, 1, 1, 4000), "weight_size": (1, 1, 1, 3)}
    ce.check(torch.nn.grad.conv2d_input, "conv2d_input")  # what is imported on the way doesn't count
    tracemalloc.start()
    try:
        assert not ce.check(grad_input, "conv2d_input", settings=settings).ok
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()


def test_stored_cases_that_would_never_finish_are_refused(tmp_path):
    path = tmp_path / "cases.npz"
    ce.export_cases(path, settings={"input_size": (1, 1, 3, 3), "weight_size": (1, 1, 3, 3), "bias": False})
    sides = {"input": 1000, "weight": 500, "grad_output": 501}
    changed = {f"case000/{name}": np.ones((1, 1, side, side), np.float32) for name, side in sides.items()}
    with np.load(path) as stored:
        entries = dict(stored) | changed
    np.savez(path, **entries)
    with pytest.raises(ValueError, match="the limit is"):
        ce.check_results(path, {"case000/output": np.zeros(1)})
