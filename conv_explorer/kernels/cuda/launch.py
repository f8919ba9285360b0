"""Compiling a kernel on first use, and launching it.

Each kernel is compiled for one explicit signature per dtype, so that a launch needs no type inference
and one compilation serves every shape and layout.
"""

import ctypes
import warnings
from functools import cache, lru_cache
from itertools import chain
from typing import Any

import numba
from numba import cuda, types

from ...interrupts import uninterrupted
from . import memory, simulation
from .language import SIMULATED, Kernel
from .views import Queue, View

# With 65,536 registers per multiprocessor, this lets 512 threads hide each other's waits.
MAX_REGISTERS = 128
THREADS = 64  # per block, for kernels with a thread per cell

_tuned: dict[Kernel, Any] = {}


def tuned(
    queue: Queue, kernel: Kernel, blocks: int, threads: int, views: tuple[View, ...], numbers: tuple[Any, ...]
) -> None:
    """Launch a kernel that takes pointers, and after them tuples of 32-bit integers."""
    if SIMULATED:
        simulation.launch(kernel, blocks, threads, views + numbers, pointers=True)
        return
    if kernel not in _tuned:  # it is made for one dtype
        _tuned[kernel] = _with_quick_arguments(_compiled(kernel, signature(views + numbers, pointers=True)))
    _configured(_tuned[kernel], blocks, threads, queue.stream)(*[view.address for view in views], *numbers)


def per_cell(queue: Queue, kernel: Kernel, cells: int, *arguments: Any) -> None:
    """Launch a thread per cell, of a kernel that takes views as arrays."""
    blocks = -(-cells // THREADS)
    if blocks == 0:
        return
    if SIMULATED:
        simulation.launch(kernel, blocks, min(cells, THREADS), arguments, pointers=False)
        return
    compiled = _compiled(kernel, signature(arguments, pointers=False))
    values = [memory.array_of(value) if isinstance(value, View) else value for value in arguments]
    _configured(compiled, blocks, THREADS, queue.stream)(*values)


def signature(arguments: tuple[Any, ...], pointers: bool) -> tuple[Any, ...]:
    return tuple(_type_of(value, pointers) for value in arguments)


def _type_of(value: Any, pointers: bool) -> Any:
    if isinstance(value, View):
        cell = numba.from_dtype(value.dtype)
        return types.CPointer(cell) if pointers else types.Array(cell, len(value.shape), "A")
    if isinstance(value, tuple):
        return types.BaseTuple.from_types(signature(value, pointers), type(value))
    return types.int32 if pointers else types.int64


@cache
@uninterrupted()
def _compiled(kernel: Kernel, signature: tuple[Any, ...]) -> Any:
    return cuda.jit(signature, max_registers=MAX_REGISTERS)(kernel)


def _with_quick_arguments(compiled: Any) -> Any:
    """Replace the step that turns arguments into C values: a private name of numba.cuda.

    Numba converts our fifty integers one by one on every launch, which takes longer than many a kernel,
    and its built-in target can't pass a pointer.
    """

    def prepare(kind: Any, value: Any, stream: Any, afterwards: Any, values: list[Any]) -> None:
        values.extend(_integers(value) if isinstance(value, tuple) else (ctypes.c_uint64(value),))

    (overload,) = compiled.overloads.values()
    overload._prepare_args = prepare
    return compiled


@lru_cache(maxsize=4096)
def _integers(numbers: tuple[Any, ...]) -> tuple[ctypes.c_int32, ...]:
    nested = (_integers(item) if isinstance(item, tuple) else (ctypes.c_int32(item),) for item in numbers)
    return tuple(chain.from_iterable(nested))


@lru_cache(maxsize=4096)
def _configured(compiled: Any, blocks: int, threads: int, stream: Any) -> Any:
    with warnings.catch_warnings():  # a small layer has a small grid, and its user can't help that
        warnings.filterwarnings("ignore", "(?s).*Grid size")
        return compiled[blocks, threads, stream]
