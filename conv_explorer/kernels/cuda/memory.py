"""Devices, streams and memory, as Numba offers them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from typing import Any

import numpy as np
from numba import cuda

from . import simulation
from .language import SIMULATED
from .views import Layout, Queue, View, dense


def selected(device: int) -> AbstractContextManager[Any]:
    """Makes `device` the current one, and the previous one again afterwards."""
    return nullcontext() if SIMULATED else cuda.gpus[device]


def allocate(cells: int, dtype: np.dtype) -> View:
    return view_of(cuda.device_array(max(cells, 1), dtype))


def queue(stream: int = 0, allocator: Callable[[int, np.dtype], View] | None = None) -> Queue:
    """A queue on the current device, for the stream with this handle."""
    if SIMULATED:
        return Queue(cuda.stream(), simulation.MULTIPROCESSORS, allocator or allocate)
    return Queue(*_stream_and_size(cuda.get_current_device().id, stream), allocator or allocate)


@lru_cache(maxsize=256)
def _stream_and_size(device: int, stream: int) -> tuple[Any, int]:
    return cuda.external_stream(stream) if stream else 0, cuda.gpus[device].MULTIPROCESSOR_COUNT


def common_stream(arrays: Iterable[Any]) -> int:
    """The handle of the first stream that the arrays name, once their other streams have finished."""
    named = filter(None, (_interface(array).get("stream") for array in arrays))
    first, *others = dict.fromkeys(named) or [0]
    for other in others:
        queue(other).stream.synchronize()
    return first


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


def array_of(view: View, stream: int = 0) -> Any:
    """A Numba device array over the view's memory, whose readers wait for the stream with this handle."""
    if SIMULATED:
        return simulation.device_array(view)
    interface = view.interface | {"stream": stream or None}
    return cuda.from_cuda_array_interface(interface, owner=view.owner, sync=False)


def upload(queue: Queue, array: np.ndarray) -> View:
    """A dense copy on the device, with the axes in the order that they have in the host's memory."""
    array = np.array(array, order="K")
    view = queue.allocate(array.size, array.dtype)
    if array.size:
        array_of(view).copy_to_device(array.ravel("K"), stream=queue.stream)
    return view.laid_out(_layout(array))


@contextmanager
def downloading(queue: Queue, out: np.ndarray) -> Iterator[View]:
    """Device memory laid out like the dense `out`, which receives it at the end of the block."""
    view = queue.allocate(out.size, out.dtype)
    yield view.laid_out(_layout(out))
    array_of(view).copy_to_host(out.ravel("K"))


def _layout(array: np.ndarray) -> Layout:
    return Layout(array.shape, tuple(step // array.itemsize for step in array.strides))
