"""Devices, streams and memory, as Numba offers them."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numba import cuda

from .language import SIMULATED
from .launch import machine
from .views import DEFAULT_STREAM, Layout, Queue, View, dense

# Operands that a kernel may still be reading, each lot with the event after which they can be let go.
_in_use: deque[tuple[Any, list[Any]]] = deque()
_in_use_lock = threading.Lock()


def allocate(cells: int, dtype: np.dtype) -> View:
    return view_of(cuda.device_array(max(cells, 1), dtype))


def queue(
    stream: int = DEFAULT_STREAM,
    gpu: int | None = None,
    allocator: Callable[[int, np.dtype], View] | None = None,
) -> Queue:
    """A queue for the stream with this handle, by default on the current GPU and with Numba's memory."""
    if SIMULATED:
        return Queue(0, stream, machine.MULTIPROCESSORS, allocator or allocate)
    gpu = int(cuda.get_current_device().id) if gpu is None else gpu
    return Queue(gpu, stream, cuda.gpus[gpu].MULTIPROCESSOR_COUNT, allocator or allocate)


class Streams:
    """The streams of one call's operands. We work on the first, in the order that the interface demands."""

    def __init__(self, arrays: Iterable[Any]) -> None:
        named: dict[int, Any] = {}
        self.streamless: list[Any] = []  # nothing tells their library when it may reuse their memory
        for array in () if SIMULATED else arrays:
            handle, is_numba = _interface(array).get("stream"), hasattr(array, "__cuda_ndarray__")
            # Numba names no stream for an array on the default one, though work on it may be queued there.
            if handle is not None or is_numba:
                # Numba's own object keeps its stream alive for as long as our result names it.
                stream = array.stream if is_numba else _stream(handle or 0)
                named.setdefault(handle or DEFAULT_STREAM, stream)
            else:
                self.streamless.append(array)
        self.handle = next(iter(named), DEFAULT_STREAM)
        self.own, self.others = named.get(self.handle, 0), list(named.values())[1:]

    def enter(self) -> None:
        """Our work waits for all that is queued on the other streams. The host waits for nothing."""
        for other in self.others:
            _order(other, [self.own])

    def leave(self) -> Any:
        """What is queued on the other streams from here on, and may change an operand, waits for our work.

        Returns the stream for a result to name. That is never another library's, which may be destroyed
        while the result lives.
        """
        heirs = [cuda.stream()] if self.own != 0 and getattr(self.own, "external", True) else []
        done = _order(self.own, self.others + heirs) if self.others or heirs or self.streamless else None
        with _in_use_lock:
            while _in_use and _in_use[0][0].query():
                _in_use.popleft()
            if self.streamless:
                _in_use.append((done, self.streamless))
        return heirs[0] if heirs else self.own


def _order(earlier: Any, later: list[Any]) -> Any:
    """Returns the event that the later streams wait for."""
    event = cuda.event(timing=False)
    event.record(earlier)
    for stream in later:
        event.wait(stream)
    return event


def _stream(handle: int) -> Any:
    """Numba's object for a stream, which is 0 for the default one."""
    return 0 if SIMULATED or handle in (0, DEFAULT_STREAM) else cuda.external_stream(handle)


def _interface(array: Any) -> dict[str, Any]:
    """The simulator's own device arrays have only NumPy's interface."""
    if SIMULATED and not hasattr(array, "__cuda_array_interface__"):
        return array.__array_interface__
    return array.__cuda_array_interface__


def view_of(array: Any) -> View:
    """The memory of a device array, without a copy."""
    interface = _interface(array)
    dtype, shape, address = np.dtype(interface["typestr"]), tuple(interface["shape"]), interface["data"][0]
    # Numba's interface leaves out the strides of a broadcast array, as if it were contiguous.
    strides = array.strides if hasattr(array, "__cuda_ndarray__") else interface.get("strides")
    if interface.get("mask") is not None:
        raise NotImplementedError("masked device arrays are not supported")
    if not dtype.isnative or any(step % dtype.itemsize for step in (address, *(strides or ()))):
        raise ValueError(
            f"a device array must be in native byte order and aligned to its {dtype.itemsize}-byte cells, "
            f"but this one has type {dtype.str}, address {address:#x} and strides {strides}; pass a copy"
        )
    layout = Layout(shape, tuple(step // dtype.itemsize for step in strides)) if strides else dense(shape)
    return View(address, layout, dtype, array)


def check_reach(queue: Queue, name: str, view: View) -> None:
    """A kernel that reads where it may not ends all CUDA work of the process."""
    if view.layout.size and not machine.is_reachable(view.address):
        raise RuntimeError(
            f"{name} is at address {view.address:#x}, which the current device, GPU {queue.gpu}, can't read; "
            "make the GPU that holds the operands the current one"
        )


def array_of(view: View, stream: Any = 0) -> Any:
    """A Numba device array over the view's memory, whose readers wait for this stream of Numba's."""
    return machine.device_array(view, stream)


def upload(queue: Queue, array: np.ndarray) -> View:
    """A dense copy on the device, with the axes in the order that they have in the host's memory."""
    array = np.array(array, order="K")
    view = queue.allocate(array.size, array.dtype)
    if array.size:
        stream = _stream(queue.stream)
        array_of(view).copy_to_device(array.ravel("K"), stream=stream)
        if stream:  # the copy is only queued, and `array` is about to be freed
            stream.synchronize()
    return view.laid_out(_layout(array))


@contextmanager
def downloading(queue: Queue, out: np.ndarray) -> Iterator[View]:
    """Device memory laid out like the dense `out`, which receives it at the end of the block."""
    view = queue.allocate(out.size, out.dtype)
    yield view.laid_out(_layout(out))
    array_of(view, _stream(queue.stream)).copy_to_host(out.ravel("K"))


def _layout(array: np.ndarray) -> Layout:
    return Layout(array.shape, tuple(step // array.itemsize for step in array.strides))
