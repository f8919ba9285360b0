"""The path to a real GPU, down to the driver. `test_launching` runs these in a process of their own."""

from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import conv_explorer as ce
from conv_explorer.geometry import resolve
from conv_explorer.kernels.cuda.availability import status
from tests.kernels.cuda.mock_driver import MockDriver

pytestmark = pytest.mark.filterwarnings("error::numba.NumbaPerformanceWarning")
DRIVER = MockDriver()
status.cache_clear()


@pytest.fixture
def gpu():
    for log in (DRIVER.calls, DRIVER.launches, DRIVER.waits):
        log.clear()
    return DRIVER


class OnSecondGpu(torch.Tensor):
    device, is_cuda = torch.device("cuda:1"), True


@pytest.fixture
def tensors(monkeypatch):
    """Our module for CUDA tensors, with a torch whose current stream on device `i` is `100 + i`."""
    from conv_explorer.operators import cuda_tensors as cuda

    selected, allocated = [], []

    @contextmanager
    def device(chosen):
        selected.append(chosen)
        yield

    def empty(cells, dtype, device):
        assert device == selected[-1]
        allocated.append(torch.empty(cells, dtype=dtype))
        return allocated[-1]

    streams = SimpleNamespace(
        device=device, current_stream=lambda d: SimpleNamespace(cuda_stream=100 + d.index)
    )
    monkeypatch.setattr(cuda, "torch", SimpleNamespace(cuda=streams, empty=empty))
    return SimpleNamespace(run=cuda.run, channel_sum=cuda.channel_sum, allocated=allocated)


def tensor(*shape):
    return torch.empty(shape).as_subclass(OnSecondGpu)


def foreign(shape, address, stream=None):
    interface = {"shape": shape, "typestr": "<f4", "data": (address, False), "stream": stream, "version": 3}
    return SimpleNamespace(shape=shape, __cuda_array_interface__=interface)


def moves_or_waits(gpu):
    return [call for call in gpu.calls if call.startswith(("Memcpy", "MemAlloc")) or "Synchronize" in call]


def test_the_gpus_are_named():
    assert status() == ("gpu", "Mock GPU, Mock GPU, through Numba's built-in CUDA target")


def test_tensors_are_launched_in_place_on_their_device_and_its_stream(gpu, tensors):
    x, w, bias, y = tensor(2, 6, 9, 7)[:, 3:], tensor(3, 1, 3, 2), tensor(6)[::2], tensor(2, 3, 5, 8)
    before = list(gpu.contexts)
    tensors.run("gather", x, w, y, resolve("conv2d", x.shape, w.shape, (2, 1), 1, 1, 3).geometry, bias)
    ((kernel, device, stream, _, _, arguments),) = gpu.launches
    assert "strips" in kernel and (device, stream) == (1, 101)
    assert arguments[:4] == [operand.data_ptr() for operand in (x, w, bias, y)]
    # The counts, and the walk down the rows; after both walks, the strides of the source.
    assert arguments[4:17] == [3, 2, 1, 1, 5, 9, 3, -1, 2, 1, 1, 1, 1]
    assert arguments[26:31] == [63, 378, 63, 7, 1]
    assert not moves_or_waits(gpu) and gpu.contexts == before


def test_a_split_sum_takes_its_workspace_from_torch(gpu, tensors):
    y, out = tensor(8, 2, 64, 64), tensor(2)
    tensors.channel_sum(y, out)
    parts, addition = gpu.launches
    (workspace,) = tensors.allocated
    assert parts.arguments[3] == workspace.data_ptr()
    assert addition.arguments[:4] == [workspace.data_ptr(), out.data_ptr(), len(workspace) // 2, 2]
    assert parts.stream == addition.stream == 101 and not moves_or_waits(gpu)


def test_the_simple_rung_takes_tensors_as_arrays(gpu, tensors):
    x, w, y = tensor(1, 2, 5, 4).transpose(2, 3), tensor(3, 2, 1, 1), tensor(1, 3, 4, 5)
    tensors.run("gather", x, w, y, resolve("conv2d", x.shape, w.shape).geometry, None, "simple")
    (launch,) = gpu.launches
    assert launch.arguments[4:13] == [x.data_ptr(), 1, 2, 4, 5, 160, 80, 4, 16]
    assert (launch.device, launch.stream) == (1, 101) and not moves_or_waits(gpu)


def test_device_arrays_are_launched_in_place_on_the_first_stream_named(gpu):
    input, weight = foreign((1, 1, 4, 4), 4096), foreign((1, 1, 2, 2), 8192, stream=7)
    result = ce.conv2d(input, weight, foreign((1,), 512, stream=9)).__cuda_array_interface__
    (launch,) = gpu.launches
    assert launch.arguments[:4] == [4096, 8192, 512, result["data"][0]]
    assert launch.stream == result["stream"] == 7 and gpu.waits == [9]
    assert not any(call.startswith("Memcpy") for call in gpu.calls)


def test_host_arrays_are_copied_there_and_back(gpu):
    ce.conv2d(np.ones((1, 1, 4, 4), np.float32), np.ones((1, 1, 2, 2), np.float32), backend="cuda")
    steps = [call for call in gpu.calls if call.startswith(("Memcpy", "Launch"))]
    assert steps == ["MemcpyHtoD", "MemcpyHtoD", "LaunchKernel", "MemcpyDtoH"]


def test_another_shape_compiles_nothing(gpu):
    ce.conv2d(foreign((1, 1, 4, 4), 4096), foreign((1, 1, 2, 2), 8192))
    gpu.calls.clear()
    ce.conv_transpose2d(foreign((3, 5, 9, 4), 4096), foreign((5, 1, 3, 2), 8192), stride=2)
    assert "LaunchKernel" in gpu.calls and "LinkComplete" not in gpu.calls
