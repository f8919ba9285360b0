"""Launching a kernel, on a GPU or in the simulator. A launch that has been made before is only repeated."""

from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from .language import SIMULATED, Kernel
from .views import Queue, View

machine: Any = import_module(".simulation" if SIMULATED else ".driver", __package__)

THREADS = 64  # per block, for kernels with a thread per cell


@dataclass(frozen=True, eq=False)  # hashed by identity, which is quick
class Launch:
    """Of a kernel that takes pointers, and after them tuples of 32-bit integers."""

    kernel: Kernel
    blocks: int
    threads: int
    dtypes: tuple[np.dtype, ...]
    numbers: tuple[Any, ...]


def tuned(queue: Queue, launch: Launch, views: tuple[View, ...]) -> None:
    _launcher_of(queue.gpu, launch)(queue.stream, views)


def per_cell(queue: Queue, kernel: Kernel, cells: int, views: tuple[View, ...], *numbers: Any) -> None:
    """Launch a thread per cell, of a kernel that takes the views as arrays."""
    if cells:
        operands = tuple([(view.dtype, view.layout) for view in views])
        grid = -(-cells // THREADS), min(cells, THREADS)
        _launcher(queue.gpu, kernel, *grid, operands, numbers)(queue.stream, views)


@lru_cache(maxsize=4096)
def _launcher_of(gpu: int, launch: Launch) -> Any:
    pointers = tuple((dtype, None) for dtype in launch.dtypes)
    return machine.launcher(gpu, launch.kernel, launch.blocks, launch.threads, pointers, launch.numbers)


_launcher = lru_cache(maxsize=1024)(machine.launcher)
