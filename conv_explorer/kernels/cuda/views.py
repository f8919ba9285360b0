"""Device memory as an address and strides: all that a launch needs to know, whoever owns the memory."""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ...geometry import Shape, dense_strides

BFLOAT16 = np.dtype(np.uint16)  # NumPy has no such type, and no operand is an unsigned integer
DEFAULT_STREAM = 1  # as the driver and the CUDA array interface both call it


def stored_as(dtype: np.dtype) -> np.dtype:
    """What a kernel sees: the bits of either half type, and any other type as it is."""
    return BFLOAT16 if dtype == np.float16 else dtype


class Layout(NamedTuple):
    shape: Shape
    strides: Shape  # in cells

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def reach(self) -> tuple[int, int]:
        """The offsets of the lowest and of the highest cell."""
        ends = [(size - 1) * stride for size, stride in zip(*self, strict=True)]
        return sum(end for end in ends if end < 0), sum(end for end in ends if end > 0)


def dense(shape: Shape, channels_last: bool = False) -> Layout:
    """The layout of a new array.

    >>> dense((2, 3, 4, 5), channels_last=True).strides
    (60, 1, 15, 3)
    """
    return Layout(shape, dense_strides(shape, channels_last))


class View(NamedTuple):
    address: int  # of the cell whose indices are all 0
    layout: Layout
    dtype: np.dtype
    owner: Any  # keeps the memory alive

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def interface(self) -> dict[str, Any]:
        """The view as NumPy's and CUDA's array interfaces describe one."""
        strides = tuple(stride * self.dtype.itemsize for stride in self.layout.strides)
        data = (self.address, False)
        return {
            "shape": self.shape,
            "strides": strides,
            "typestr": self.dtype.str,
            "data": data,
            "version": 3,
        }

    def laid_out(self, layout: Layout) -> "View":
        return View(self.address, layout, self.dtype, self.owner)

    def samples(self, start: int, stop: int) -> "View":
        """`self[start:stop]`."""
        shape, strides = self.layout
        address = self.address + start * strides[0] * self.dtype.itemsize
        return View(address, Layout((stop - start, *shape[1:]), strides), self.dtype, self.owner)


class Queue(NamedTuple):
    """Where launches go, and where their temporary memory comes from."""

    gpu: int
    stream: int  # the driver's handle
    multiprocessors: int
    allocate: Callable[[int, np.dtype], View]  # so many cells in a row

    def empty(self, layout: Layout, dtype: np.dtype) -> View:
        return self.allocate(layout.size, dtype).laid_out(layout)
