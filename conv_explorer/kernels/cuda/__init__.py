"""The primitives as `numba.cuda` kernels. This module is the backend for host arrays, which it copies.

simple        the first rung: a thread per cell, to learn from and for the rare dtypes
problem       the three primitives as one sum, which the tuned kernels compute:
tiled, tiling   as a matrix product, in tiles of shared memory and registers, which `borders` guards
strips, sums    for depthwise layers and others with few filters
language      the words in which the tuned kernels are written, with `assembly` and `floats`
plan          which kernel, on what grid
primitives    a primitive from start to end, on `views` of device memory
launch        launching, through the `driver` of a GPU or in a `simulation`
memory        streams, allocation and copies; `copies` has the kernels for those on the device
availability  whether any of this can run here
"""

from functools import cache
from types import ModuleType
from typing import NamedTuple

import numpy as np

from ...geometry import Geometry
from ...interrupts import uninterrupted
from .availability import require


class Modules(NamedTuple):
    memory: ModuleType
    primitives: ModuleType


@cache
@uninterrupted()
def load() -> Modules:
    """The modules that need `numba.cuda`, or the one error that says why the kernels can't run."""
    require()
    from . import memory, primitives

    return Modules(memory, primitives)


def run(
    primitive: str,
    first: np.ndarray,
    second: np.ndarray,
    out: np.ndarray,
    geometry: Geometry,
    bias: np.ndarray | None = None,
    algorithm: str = "auto",
) -> None:
    """Besides the public algorithms, which are all direct here, `"simple"` names the first rung."""
    memory, primitives = load()
    queue = memory.queue()
    operands = memory.upload(queue, first), memory.upload(queue, second)
    biases = None if bias is None else memory.upload(queue, bias)
    with memory.downloading(queue, out) as result:
        primitives.run(queue, primitive, *operands, result, geometry, biases, algorithm)


def channel_sum(y: np.ndarray, out: np.ndarray) -> None:
    memory, primitives = load()
    queue = memory.queue()
    with memory.downloading(queue, out) as result:
        primitives.channel_sum(queue, memory.upload(queue, y), result)
