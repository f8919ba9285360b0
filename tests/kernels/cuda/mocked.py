"""The path to a real GPU, down to the driver. `test_launching` runs these in a process of their own."""

import gc
import os
import sys
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numba import cuda

import conv_explorer as ce
from conv_explorer.geometry import resolve
from conv_explorer.kernels import cache
from conv_explorer.kernels.cuda import driver, launch
from conv_explorer.kernels.cuda.availability import status
from conv_explorer.operators.device_arrays import DeviceArrays
from tests.kernels.cuda.mock_driver import CREATED_STREAM, NOT_READY, MockDriver

pytestmark = pytest.mark.filterwarnings("error::numba.NumbaPerformanceWarning")
assert os.environ.get("CONV_EXPLORER_CACHE"), "the mock's binaries need a cache folder of their own"
DRIVER = MockDriver()
status.cache_clear()


@pytest.fixture
def gpu():
    for log in (DRIVER.calls, DRIVER.launches, DRIVER.work, DRIVER.failures):
        log.clear()
    return DRIVER


class OnSecondGpu(torch.Tensor):
    def get_device(self):
        return 1


@pytest.fixture
def tensors(monkeypatch):
    """Our module for CUDA tensors, with a torch whose current stream on device `i` is `100 + i`."""
    from conv_explorer.operators import cuda_tensors

    allocated = []

    def empty(cells, dtype, device):
        assert device == "cuda:1"
        allocated.append(torch.empty(cells, dtype=dtype))
        return allocated[-1]

    monkeypatch.setattr(cuda_tensors, "torch", SimpleNamespace(empty=empty))
    monkeypatch.setattr(cuda_tensors.private, "current_stream", lambda gpu: 100 + gpu)
    return SimpleNamespace(run=cuda_tensors.run, channel_sum=cuda_tensors.channel_sum, allocated=allocated)


def tensor(*shape, dtype=None):
    return torch.empty(shape, dtype=dtype).as_subclass(OnSecondGpu)


class Foreign(SimpleNamespace):
    """An array of some other library."""


def foreign(shape, address, stream=None):
    interface = {"shape": shape, "typestr": "<f4", "data": (address, False), "stream": stream, "version": 3}
    return Foreign(shape=shape, __cuda_array_interface__=interface)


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
    # The counts; the walk down the rows, which is the second of three; the strides of the source.
    assert arguments[4:8] == [3, 2, 1, 1] and arguments[17:26] == [5, 9, 3, -1, 2, 1, 1, 1, 1]
    assert arguments[35:41] == [63, 378, 63, 0, 7, 1]
    assert not moves_or_waits(gpu) and gpu.contexts == before


def test_numba_meets_a_gpu_only_inside_that_gpu_s_context(gpu, tensors, monkeypatch):
    """Otherwise numba-cuda replaces the thread's context with the new one, and then pops that."""
    device, met = cuda.cudadrv.driver.Device, []
    get = device.get_primary_context
    monkeypatch.setattr(
        device, "get_primary_context", lambda self: met.append(gpu.contexts[-1:]) or get(self)
    )
    for remembered in (driver._loaded, launch._launcher_of):
        remembered.cache_clear()
    tensors.channel_sum(tensor(1, 2, 3, 3), tensor(2))
    assert met and all(current == [2] for current in met)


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


def test_half_tensors_are_read_and_written_in_place(gpu, tensors):
    x, w, y = (tensor(1, 1, size, dtype=torch.bfloat16) for size in (9, 3, 7))
    tensors.run("gather", x, w, y, resolve("conv1d", x.shape, w.shape).geometry)
    ((kernel, *_, arguments),) = gpu.launches
    assert "bfloat16" in kernel and not tensors.allocated
    assert [arguments[at] for at in (0, 1, 3)] == [operand.data_ptr() for operand in (x, w, y)]


def test_after_a_warm_up_a_call_on_tensors_does_only_what_a_cuda_graph_can_capture(gpu, tensors):
    tensors.channel_sum(tensor(8, 2, 64, 64), tensor(2))
    gpu.calls.clear()
    tensors.channel_sum(tensor(9, 3, 60, 70), tensor(3))
    assert gpu.calls == ["CtxPushCurrent", "LaunchKernelEx", "CtxPopCurrent"] * 2


def test_threads_that_repeat_one_launch_keep_their_own_addresses(gpu, tensors):
    geometry, w = resolve("conv2d", (1, 1, 4, 4), (1, 1, 2, 2)).geometry, tensor(1, 1, 2, 2)
    pairs = [(tensor(1, 1, 4, 4), tensor(1, 1, 3, 3)) for _ in range(400)]
    tensors.run("gather", pairs[0][0], w, pairs[0][1], geometry)

    def run(share):
        for x, y in share:
            tensors.run("gather", x, w, y, geometry)

    interval, threads = (
        sys.getswitchinterval(),
        [threading.Thread(target=run, args=[pairs[i::4]]) for i in range(4)],
    )
    sys.setswitchinterval(1e-6)
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    sys.setswitchinterval(interval)
    seen = {(each.arguments[0], each.arguments[3]) for each in gpu.launches}
    assert seen == {(x.data_ptr(), y.data_ptr()) for x, y in pairs}


def test_a_refused_launch_raises_and_leaves_the_context_as_it_was(gpu, tensors):
    tensors.channel_sum(tensor(1, 2, 3, 3), tensor(2))
    before, gpu.failures["LaunchKernelEx"] = list(gpu.contexts), 700
    with pytest.raises(RuntimeError, match=r"kernel sums: CUDA_ERROR_MOCKED \(700\)"):
        tensors.channel_sum(tensor(1, 2, 3, 3), tensor(2))
    assert gpu.contexts == before


def test_a_tensor_whose_storage_is_freed_is_not_launched(gpu, tensors):
    y = tensor(1, 2, 3, 3)
    y.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="storage freed"):
        tensors.channel_sum(y, tensor(2))


def test_device_arrays_are_launched_in_place_and_in_order_with_every_operand_s_stream(gpu):
    input, weight = foreign((1, 1, 4, 4), 4096, stream=7), foreign((1, 1, 2, 2), 8192, stream=8)
    result = ce.conv2d(input, weight, foreign((1,), 512, stream=9)).__cuda_array_interface__
    assert gpu.launches[0].arguments[:4] == [4096, 8192, 512, result["data"][0]]
    before, after = (
        [("mark", 8), ("wait", 7, 8), ("mark", 9), ("wait", 7, 9)],
        [("mark", 7), ("wait", 8, 7), ("wait", 9, 7), ("wait", result["stream"], 7)],
    )
    assert gpu.work == [*before, ("launch", 7), *after]
    assert not any(call.startswith("Memcpy") for call in gpu.calls)


def stream_of(array):
    return array.__cuda_array_interface__["stream"]


@pytest.mark.parametrize("streams", [(None, None), (1, 1), (None, 1)])
def test_a_result_on_the_default_stream_names_it_and_so_do_its_views(streams, gpu):
    y = ce.conv2d(foreign((1, 1, 4, 4), 4096, streams[0]), foreign((1, 1, 2, 2), 8192, streams[1]))
    views = y, y[0], y.squeeze(), y.view(np.int32), y.reshape(9), y.ravel()
    assert [stream_of(view) for view in views] == [1] * 6
    assert gpu.work == [("launch", 1), *[("mark", 1)] * (None in streams)]


@pytest.mark.parametrize("streams, ours", [((None, 7), 7), ((7, 7), 7), ((2, None), 2)])
def test_a_result_does_not_name_a_stream_that_another_library_may_destroy(streams, ours, gpu):
    result = ce.conv2d(foreign((1, 1, 4, 4), 4096, streams[0]), foreign((1, 1, 2, 2), 8192, streams[1]))
    assert stream_of(result) == stream_of(result[0]) == CREATED_STREAM
    assert gpu.work == [("launch", ours), ("mark", ours), ("wait", CREATED_STREAM, ours)]


def test_a_stream_of_numba_stays_alive_with_the_result_and_needs_no_event(gpu):
    stream = cuda.stream()
    result = ce.grad.bias(cuda.device_array((1, 2, 3, 3), np.float32, stream=stream))
    assert result.stream is stream and gpu.work == [("launch", CREATED_STREAM)]


def test_an_operand_that_names_no_stream_is_held_until_its_kernel_has_run(gpu):
    operand, gpu.failures["EventQuery"] = foreign((1, 2, 3, 3), 4096), NOT_READY
    alive = weakref.ref(operand)
    ce.grad.bias(operand)
    del operand
    ce.grad.bias(foreign((1, 2, 3, 3), 8192, stream=1))
    gc.collect()
    assert alive()
    gpu.failures.clear()
    ce.grad.bias(foreign((1, 2, 3, 3), 8192, stream=1))
    gc.collect()
    assert not alive() and not any("Synchronize" in call for call in gpu.calls)


def test_an_array_that_the_current_gpu_cannot_read_is_not_launched(gpu):
    gpu.failures["PointerGetAttribute"] = driver.INVALID_VALUE
    with pytest.raises(RuntimeError, match="input is at address 0x1000, which the current device, GPU 0"):
        ce.conv2d(foreign((1, 1, 4, 4), 4096, stream=7), foreign((1, 1, 2, 2), 8192, stream=8))
    assert not gpu.work


def test_an_array_of_numba_on_the_default_stream_is_waited_for_though_it_names_none(gpu):
    ce.conv2d(foreign((1, 1, 4, 4), 4096, stream=7), cuda.device_array((1, 1, 2, 2), np.float32))
    assert gpu.work[:5] == [("mark", 1), ("wait", 7, 1), ("launch", 7), ("mark", 7), ("wait", 1, 7)]


def test_a_copy_to_the_host_has_arrived_when_it_returns(gpu):
    ce.grad.bias(foreign((1, 2, 3, 3), 4096, stream=7)).copy_to_host()
    host = DeviceArrays()
    host.to_numpy(host.checked({"input": foreign((1, 2, 3, 3), 4096, stream=7)})["input"])
    copy = [("wait", CREATED_STREAM, 7), ("download", CREATED_STREAM), ("host waits", CREATED_STREAM)]
    assert gpu.work == [("launch", 7), ("mark", 7), *copy] * 2


def test_a_table_is_uploaded_before_its_host_memory_is_freed(gpu):
    input, weight = foreign((1, 1, 4), 4096, stream=7), foreign((1, 1, 2), 8192)
    ce.conv1d(input, weight, padding=1, padding_mode="reflect")
    assert gpu.work[:8] == [("upload", 7), ("host waits", 7)] * 3 + [("launch", 7)] * 2


def test_host_arrays_are_copied_there_and_back(gpu):
    ce.conv2d(np.ones((1, 1, 4, 4), np.float32), np.ones((1, 1, 2, 2), np.float32), backend="cuda")
    steps = [call for call in gpu.calls if call.startswith(("Memcpy", "Launch"))]
    assert steps == ["MemcpyHtoD", "MemcpyHtoD", "LaunchKernelEx", "MemcpyDtoH"]


def test_another_shape_compiles_nothing(gpu):
    ce.conv2d(foreign((1, 1, 4, 4), 4096), foreign((1, 1, 2, 2), 8192))
    gpu.calls.clear()
    ce.conv_transpose2d(foreign((3, 5, 9, 4), 4096), foreign((5, 1, 3, 2), 8192), stride=2)
    assert "LaunchKernelEx" in gpu.calls and "LinkComplete" not in gpu.calls


def test_a_kernel_comes_from_the_disk_unless_its_file_is_damaged_or_outdated(gpu):
    def compiles():
        for remembered in (driver._loaded, launch._launcher_of):
            remembered.cache_clear()
        gpu.calls.clear()
        ce.grad.bias(foreign((1, 2, 3, 3), 4096))
        return "LinkComplete" in gpu.calls

    compiles()
    assert (
        not compiles()
        and gpu.launches[0][3:5] == gpu.launches[1][3:5]
        and gpu.launches[0].kernel == gpu.launches[1].kernel
    )
    for path in cache.cache_folder().glob("cuda-*/*"):
        path.write_bytes(path.read_bytes()[:-1])
    assert compiles() and not compiles()
    for path in cache.cache_folder().glob("cuda-*/*"):
        cache.write(path, b"cnumba.cuda\nAClassThatIsGone\n.")
    assert compiles() and not compiles()


def test_a_gpu_that_cannot_be_opened_raises_and_leaves_the_context_as_it_was(gpu):
    before, gpu.failures["DevicePrimaryCtxRetain"] = list(gpu.contexts), 46
    with pytest.raises(RuntimeError, match=r"open GPU 1: CUDA_ERROR_MOCKED \(46\)"):
        driver._loaded(1, print, ())
    assert gpu.contexts == before
