"""A later torch may lose a table or a private name. We say so, and what does not need it still works."""

import shutil

import pytest
import torch
import torch.nn.functional as F

import conv_explorer as ce
from conv_explorer.cli import main
from conv_explorer.tracing import TorchChangedError, private, tables

DERIVATIVES, OPERATORS = "autograd/derivatives.yaml", "ATen/native/native_functions.yaml"


@pytest.fixture
def packaged(tmp_path, monkeypatch):
    """A copy of torch's tables that a test may damage."""

    def forget():
        for read in (tables.operators, tables.base_names, tables.entries, tables.entries_by_node):
            read.cache_clear()

    for name in (DERIVATIVES, OPERATORS):
        (tmp_path / name).parent.mkdir(parents=True)
        shutil.copy(private.packaged_file(name), tmp_path / name)
    monkeypatch.setattr(private, "packaged_file", tmp_path.joinpath)
    forget()
    yield tmp_path
    forget()


def convolve():
    return ce.where(F.conv2d, torch.rand(1, 1, 4, 4).double(), torch.rand(1, 1, 3, 3).double())


@pytest.mark.parametrize(
    "content",
    [
        None,
        b"",
        b"- name: [",
        b"entries: {}",
        b"- title: mul",
        b"- name: f(Tensor a) -> Tensor\n  a: [1]",
        b"\xff\xfe\x00",
    ],
)
def test_without_the_derivative_table_the_rest_works(packaged, content, capsys):
    (packaged / DERIVATIVES).unlink()
    if content is not None:
        (packaged / DERIVATIVES).write_bytes(content)
    problem = "derivatives.yaml of torch .* " + ("is missing" if content is None else "has a format")
    with pytest.raises(TorchChangedError, match=problem):
        ce.backward_of("mul")
    trace, x = convolve(), torch.ones(2, requires_grad=True)
    assert trace.backend == "Slow2d" and "derivatives.yaml" in trace.notes[0] and "Slow2d" in str(trace)
    picture = ce.graph(x.exp())
    assert "saves result" in picture.svg() and "derivatives.yaml" in picture.notes[0]
    assert ce.call_backward(torch.sum, x)[0].tolist() == [1, 1]
    assert main(["where", "mul"]) == 1
    assert "derivatives.yaml" in capsys.readouterr().err


def test_without_the_operator_table_nodes_still_have_formulas(packaged):
    (packaged / OPERATORS).unlink()
    shown = str(ce.backward_of("mul"))
    assert "mul_tensor_backward" in shown and "missing" in shown
    assert convolve().backend == "Slow2d"


def test_without_the_selector_the_backend_still_comes_from_the_profile(monkeypatch):
    monkeypatch.delattr(torch._C, "_select_conv_backend")
    trace = convolve()
    assert (trace.backend, trace.choices) == ("Slow2d", {})
    assert "torch._C._select_conv_backend" in str(trace)


def test_a_private_name_that_is_gone_is_named(monkeypatch):
    monkeypatch.delattr(torch._C._functions, "ExpBackward0")
    rule = ce.backward_of("exp")
    assert "result" in str(rule) and "torch._C._functions.ExpBackward0" in str(rule)
    monkeypatch.delattr(torch._C._profiler, "_ExperimentalConfig")
    with pytest.raises(TorchChangedError, match=r"_ExperimentalConfig, which torch 2\."):
        convolve()
