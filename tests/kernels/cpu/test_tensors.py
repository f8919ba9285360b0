"""Tensors reach the tuned kernels by address, and a backward runs its two gradients side by side."""

import numpy as np
import pytest
import torch

import conv_explorer as ce
from conv_explorer.kernels import cpu
from conv_explorer.kernels.cpu import running
from conv_explorer.kernels.cpu.workspace import Workspace
from conv_explorer.operators import host
from tests.cases import Case
from tests.oracle import assert_results, make_operands, our_results, torch_results

CASES = {
    "tiny": Case("conv2d", (1, 2, 5, 5), (3, 2, 3, 3), bias=False),
    "Winograd": Case("conv2d", (6, 32, 30, 26), (48, 32, 3, 3), bias=False),
    "1x1": Case("conv2d", (5, 32, 24, 24), (96, 32, 1, 1), bias=False),
    "1x1, channels_last": Case("conv2d", (5, 32, 24, 24), (96, 32, 1, 1), {}, False, "channels_last"),
    "depthwise": Case("conv2d", (4, 48, 33, 31), (48, 1, 3, 3), {"stride": 2, "groups": 48}, bias=False),
    "large depthwise, channels_last": Case(
        "conv2d", (4, 48, 34, 32), (48, 1, 11, 11), {"stride": 2, "groups": 48}, False, "channels_last"
    ),
    "transposed": Case("conv_transpose2d", (8, 64, 8, 8), (64, 32, 4, 4), {"stride": 2}, bias=False),
}


def as_tensors(operands):
    return {name: None if array is None else torch.tensor(array) for name, array in operands.items()}


def by_autograd(case, tensors):
    leaves = [tensors[name].detach().requires_grad_() for name in ("input", "weight")]
    output = getattr(ce, case.op)(*leaves, **case.settings, algorithm="fastest")
    grad_input, grad_weight = torch.autograd.grad(output, leaves, tensors["grad_output"])
    return {"output": output.detach(), "grad_input": grad_input, "grad_weight": grad_weight}


@pytest.fixture(params=[1, 2, 3], ids=lambda count: f"{count} threads")
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("name", CASES)
def test_side_by_side_the_gradients_have_the_bits_that_each_has_alone(name, threads, monkeypatch):
    case, buffers = CASES[name], []
    tensors = as_tensors(make_operands(case, "float32"))
    alone = our_results(case, tensors, algorithm="fastest")
    assert_results(case, tensors, alone)

    def guarded_workspace(size):
        buffer = np.full(size + 4096, 0xFF, np.uint8)
        start = 2048 - buffer.ctypes.data % 64
        buffers.append(np.split(buffer, [start, start + size])[::2])
        return Workspace(buffer.ctypes.data + start, size, buffer)

    monkeypatch.setattr(running, "workspace", guarded_workspace)
    together = by_autograd(case, tensors)
    assert len(buffers) == 2, "one launch forward, and one backward"
    assert all((guard == 0xFF).all() for guards in buffers for guard in guards)
    monkeypatch.setattr(running, "MEMORY", 0)
    in_turn = by_autograd(case, tensors)
    assert len(buffers) == 2 + 3
    assert all(torch.equal(alone[key], results[key]) for results in (together, in_turn) for key in alone)


@pytest.mark.parametrize("operand", ["input", "weight", "grad_output"])
@pytest.mark.parametrize("name", ["Winograd", "depthwise"])
def test_a_nan_in_either_gradient_or_in_both_is_not_smeared(name, operand):
    case = CASES[name]
    operands = make_operands(case, "float32")
    operands[operand][1, 0, 2, 2] = np.nan
    expected = torch_results(case, operands)
    for key, result in by_autograd(case, as_tensors(operands)).items():
        np.testing.assert_allclose(result, expected[key], atol=1e-3, equal_nan=True, err_msg=key)


@pytest.mark.parametrize("name", ["1x1", "1x1, channels_last", "large depthwise, channels_last"])
def test_a_result_written_past_the_caches_is_right(name, threads, monkeypatch):
    case, small_cache, chosen = CASES[name], cpu.machine()._replace(l3=0), []
    program = cpu.Program
    monkeypatch.setattr(cpu, "Program", lambda choices: chosen.append(choices[0]) or program(choices))
    monkeypatch.setattr(cpu, "machine", lambda: small_cache)
    monkeypatch.setattr(host, "prepare", host.prepare.__wrapped__)
    tensors = as_tensors(make_operands(case, "float32"))
    assert_results(case, tensors, by_autograd(case, tensors))
    assert any(choice.scheme.streaming for choice in chosen)


@pytest.mark.parametrize("name", ["input", "weight", "bias"])
def test_a_tensor_whose_storage_was_freed_is_refused(name):
    operands = {"input": torch.ones(1, 2, 5, 5), "weight": torch.ones(3, 2, 3, 3), "bias": torch.ones(3)}
    operands[name].untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="storage freed"):
        ce.conv2d(**operands)
