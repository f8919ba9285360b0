"""The tuned CPU kernels. `docs/architecture.md` shows how the files fit together."""

import ctypes
from functools import lru_cache

import numpy as np

from ...geometry import Geometry, Shape
from .. import reference
from . import sums
from .machine import machine
from .planner import UNSMEARED, choices
from .problem import describe
from .program import Program, assemble
from .running import run_one
from .threads import default_threads

TUNED = (np.dtype(np.float32), np.dtype(np.float64))


def run(
    primitive: str,
    first: np.ndarray,
    second: np.ndarray,
    out: np.ndarray,
    geometry: Geometry,
    bias: np.ndarray | None = None,
    algorithm: str = "auto",
    threads: int | None = None,
) -> None:
    program = None
    if out.dtype in TUNED:
        shapes, strides = (first.shape, second.shape), (first.strides, second.strides, out.strides)
        bias_stride = None if bias is None else bias.strides[0]
        count = threads or default_threads()
        program = program_for(
            primitive, out.itemsize, shapes, strides, geometry, bias_stride, algorithm, count
        )
    if program is None:  # complex or integer values, or a single window too large for scratch memory
        reference.run(primitive, first, second, out, geometry, bias)
        return
    bias_address = 0 if bias is None else _address(bias)
    addresses = bias_address, _address(first), _address(second), _address(out)
    if run_one(program, addresses, threads):
        run(primitive, first, second, out, geometry, bias, UNSMEARED, threads)


def _address(array: np.ndarray) -> int:
    """`array.ctypes.data` in a fifth of the time. NumPy's ABI keeps it right after the object's header.

    >>> view = np.zeros(8)[::-2]
    >>> _address(view) == view.ctypes.data
    True
    """
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value


def channel_sum(y: np.ndarray, out: np.ndarray, threads: int | None = None) -> None:
    (sums if y.dtype in TUNED else reference).channel_sum(y, out, threads)


@lru_cache(maxsize=1024)
def program_for(
    primitive: str,
    item: int,
    shapes: tuple[Shape, Shape],
    strides: tuple[Shape, Shape, Shape],
    geometry: Geometry,
    bias_stride: int | None,
    algorithm: str,
    threads: int,
) -> Program | None:
    problem = describe(primitive, item, shapes, strides, geometry, bias_stride)
    found = choices(problem, machine(), threads, algorithm)
    return assemble(found[0]) if found else None
