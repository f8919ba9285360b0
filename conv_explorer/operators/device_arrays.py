"""The adapter for arrays with the CUDA array interface, such as CuPy's.

The operands are read where they are, on the stream of the first that names one. Results are Numba
device arrays, which any such library can take over without a copy.
"""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..geometry import Convolution, Shape, is_channels_last
from ..kernels.cuda import copies, launch, memory, primitives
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
        self.stream = memory.common_stream(operands.values())
        self.queue = memory.queue(self.stream)
        return views

    def kernels(self, like: View, backend: str, tuned: bool) -> tuple[Any, Callable[[Any], Any]]:
        if backend not in ("auto", "cuda"):
            raise TypeError(f"backend={backend!r} doesn't take CUDA arrays; pass backend='auto'")
        run, channel_sum = partial(primitives.run, self.queue), partial(primitives.channel_sum, self.queue)
        return SimpleNamespace(run=run, channel_sum=channel_sum), lambda view: view

    def cast(self, array: View | None, dtype: np.dtype) -> View | None:
        return array and self._copy(copies.cast, array, dtype, is_channels_last(*array.layout))

    def padded(self, conv: Convolution, input: View) -> View:
        return self._collect(input, [np.array(conv.border(a))[:, None] for a in range(len(conv.padding))])

    def folded(self, conv: Convolution, padded: View) -> View:
        return self._collect(padded, [_copies_of_each(conv.border(a)) for a in range(len(conv.padding))])

    def to_numpy(self, array: View) -> np.ndarray:
        return self.finished(self._copy(copies.cast, array, array.dtype, False)).copy_to_host()

    def zeroed(self, new: View) -> View:
        return memory.upload(self.queue, np.zeros(new.shape, new.dtype))

    def conjugated(self, array: View) -> View:
        if array.dtype.kind != "c":
            return array
        return self._copy(copies.conjugate, array, array.dtype, is_channels_last(*array.layout))

    def reshaped(self, array: View, shape: Shape) -> View:
        if array.shape == (1, *shape):
            return array.laid_out(Layout(shape, array.layout.strides[1:]))
        if array.layout != dense(array.shape):
            array = self._copy(copies.cast, array, array.dtype, False)
        return array.laid_out(dense(shape))

    def batched(self, array: View) -> View:
        return _with_axes(array, len(array.shape) + 1)

    def none_of(self, array: View) -> View:
        return array.laid_out(dense((0, *array.shape)))

    def finished(self, result: View) -> Any:
        return memory.array_of(result, self.stream)

    def _copy(self, kernel: Any, view: View, dtype: np.dtype, channels_last: bool) -> View:
        out = self.queue.empty(dense(view.shape, channels_last), dtype)
        launch.per_cell(self.queue, kernel, out.layout.size, _with_axes(view, 4), _with_axes(out, 4))
        return out

    def _collect(self, view: View, tables: list[np.ndarray]) -> View:
        layout = dense((*view.shape[:2], *map(len, tables)), is_channels_last(*view.layout))
        out, uploaded = self.queue.empty(layout, view.dtype), [memory.upload(self.queue, t) for t in tables]
        launch.per_cell(self.queue, copies.collect, layout.size, view, out, *uploaded)
        return out


def _with_axes(view: View, count: int) -> View:
    """`view` with leading axes of size 1 added."""
    (shape, strides), more = view.layout, count - len(view.shape)
    return view.laid_out(Layout((1,) * more + shape, (0,) * more + strides))


def _copies_of_each(border: list[int]) -> np.ndarray:
    """For each position of the input, those of the padded input that copy it, and then -1s."""
    counts = np.bincount(border)
    table = np.full((len(counts), counts.max()), -1)
    for position, source in enumerate(border):
        counts[source] -= 1
        table[source, counts[source]] = position
    return table
