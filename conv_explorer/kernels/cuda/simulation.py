"""Launching in Numba's simulator, where a thread is a Python thread and device memory is host memory.

Here a kernel that steps outside an operand raises, which neither a GPU nor Numba's simulator notices.
"""

import sys
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
from numba import cuda

from .language import Kernel
from .views import Layout, View, stored_as

MULTIPROCESSORS = 1  # the simulator runs one block at a time

_one_launch_at_a_time = threading.Lock()
_shared: dict[int, np.ndarray] = {}


def _shared_array(_: Any, shape: Any, kind: Any) -> np.ndarray:
    """The simulator's `cuda.shared.array` can hand two threads different arrays if they ask at once.

    This one can't, and it starts as NaNs, so that a cell which is read before it is written shows.
    """
    call = sys._getframe(1).f_lasti
    if call not in _shared:
        fresh = np.empty(shape, kind.name)
        fresh.view(np.uint8).fill(0xFF)
        _shared.setdefault(call, fresh)
    return _shared[call]


def _host_array(view: View) -> np.ndarray:
    return np.asarray(SimpleNamespace(__array_interface__=view.interface, owner=view.owner))


def device_array(view: View, stream: Any) -> Any:
    return cuda.devicearray.FakeCUDAArray(_host_array(view))


def is_reachable(address: int) -> bool:
    return address != 0


class CheckedArray:
    def __init__(self, view: View) -> None:
        self.cells = _host_array(view).view(stored_as(view.dtype))
        self.shape, self.size = self.cells.shape, self.cells.size

    def _checked(self, index: Any) -> Any:
        if min(index if isinstance(index, tuple) else (index,)) < 0:
            raise IndexError(f"index {index} is negative")
        return index

    def __getitem__(self, index: Any) -> Any:
        return self.cells[self._checked(index)]

    def __setitem__(self, index: Any, value: Any) -> None:
        self.cells[self._checked(index)] = value


class CheckedPointer(CheckedArray):
    """Takes offsets from the view's address, which are negative where a stride is."""

    def __init__(self, view: View) -> None:
        self.lowest, highest = view.layout.reach
        start = view.address + self.lowest * view.dtype.itemsize
        super().__init__(View(start, Layout((highest - self.lowest + 1,), (1,)), view.dtype, view.owner))

    def _checked(self, index: Any) -> Any:
        return super()._checked(index - self.lowest)


def launcher(
    gpu: int, kernel: Kernel, blocks: int, threads: int, operands: tuple[Any, ...], numbers: tuple[Any, ...]
) -> Callable[[int, tuple[View, ...]], None]:
    checked = CheckedPointer if operands[0][1] is None else CheckedArray
    return lambda stream, views: _launch(kernel, blocks, threads, (*map(checked, views), *numbers))


def _launch(kernel: Kernel, blocks: int, threads: int, arguments: tuple[Any, ...]) -> None:
    with _one_launch_at_a_time, patch("numba.cuda.simulator.kernelapi.FakeCUDAShared.array", _shared_array):
        # The simulator spins while it waits for its threads, and each turn lasts a whole switch interval.
        interval = sys.getswitchinterval()
        sys.setswitchinterval(min(interval, 1e-5 * threads))
        try:
            cuda.jit(kernel)[blocks, threads](*arguments)
        finally:
            sys.setswitchinterval(interval)
            _shared.clear()
