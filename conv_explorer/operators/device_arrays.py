"""The adapter for arrays with the CUDA array interface, such as CuPy's.

The operands are read where they are, on the stream of the first that names one, and in order with the
streams of the others. Results are Numba device arrays, which any such library can take over without a copy.
"""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..geometry import Convolution, Shape, is_channels_last
from ..kernels.cuda import copies, memory, primitives
from ..kernels.cuda.views import Layout, View, dense
from .host import Host, Operands
from .tasks import refuse_dtypes


class DeviceArrays(Host):
    """For one call, whose steps all go to one stream. Inside it, an array is a `View`."""

    half_types, float32 = (np.dtype(np.float16),), np.dtype(np.float32)
    strides = attrgetter("layout.strides")

    def is_cpu(self, view: View) -> bool:  # type: ignore[override]
        return False

    def new(self, like: View, shape: Shape, strides: Shape) -> View:  # type: ignore[override]
        return self.queue.empty(Layout(shape, strides), like.dtype)

    def checked(self, operands: Operands, autocast: bool = True) -> Operands:
        views = {name: memory.view_of(array) for name, array in operands.items()}
        refuse_dtypes({name: view.dtype.name for name, view in views.items()})
        self.streams = memory.Streams(operands.values())
        self.queue = memory.queue(self.streams.handle)
        for name, view in views.items():
            memory.check_reach(self.queue, name, view)
        self.streams.enter()
        return views

    def kernels(self, like: View, backend: str, tuned: bool) -> tuple[Any, Callable[[Any], Any]]:
        if backend not in ("auto", "cuda"):
            raise TypeError(f"backend={backend!r} doesn't take CUDA arrays; pass backend='auto'")
        run, channel_sum = partial(primitives.run, self.queue), partial(primitives.channel_sum, self.queue)
        return SimpleNamespace(run=run, channel_sum=channel_sum), lambda view: view

    def cast(self, array: View | None, dtype: np.dtype) -> View | None:
        return array and copies.cast(self.queue, array, dtype, is_channels_last(*array.layout))

    def padded(self, conv: Convolution, input: View) -> View:
        return self._collect(input, [border[:, None] for border in _borders(conv)])

    def folded(self, conv: Convolution, padded: View) -> View:
        return self._collect(padded, [_copies_of_each(border) for border in _borders(conv)])

    def to_numpy(self, array: View) -> np.ndarray:
        return self.finished(copies.cast(self.queue, array, array.dtype)).copy_to_host()

    def zeroed(self, new: View) -> View:
        return memory.upload(self.queue, np.zeros(new.shape, new.dtype))

    def conjugated(self, array: View) -> View:
        if array.dtype.kind != "c":
            return array
        return copies.fill(self.queue, array, self._like(array, array.shape), copies.conjugate)

    def reshaped(self, array: View, shape: Shape) -> View:
        if array.shape == (1, *shape):
            return array.laid_out(Layout(shape, array.layout.strides[1:]))
        if array.layout != dense(array.shape):
            array = copies.cast(self.queue, array, array.dtype)
        return array.laid_out(dense(shape))

    def batched(self, array: View) -> View:
        return array.laid_out(Layout((1, *array.shape), (0, *array.layout.strides)))

    def none_of(self, array: View) -> View:
        return array.laid_out(dense((0, *array.shape)))

    def finished(self, result: View) -> Any:
        return memory.array_of(result, self.streams.leave())

    def _like(self, view: View, shape: Shape) -> View:
        return self.queue.empty(dense(shape, is_channels_last(*view.layout)), view.dtype)

    def _collect(self, view: View, tables: list[np.ndarray]) -> View:
        out = self._like(view, (*view.shape[:2], *map(len, tables)))
        tables = [np.zeros((1, 1), np.int64)] * (3 - len(tables)) + tables
        uploaded = tuple(memory.upload(self.queue, table) for table in tables)
        return copies.fill(self.queue, view, out, copies.collect, uploaded)


def _borders(conv: Convolution) -> list[np.ndarray]:
    return [conv.source(axis, np.arange(size)) for axis, size in enumerate(conv.padded_shape[2:])]


def _copies_of_each(border: np.ndarray) -> np.ndarray:
    """For each position of the input, those of the padded input that copy it, and then -1s."""
    counts, positions = np.bincount(border), np.argsort(border, kind="stable")
    table = np.full((len(counts), counts.max()), -1)
    table[np.arange(counts.max()) < counts[:, None]] = positions
    return table
