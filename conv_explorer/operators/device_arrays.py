"""The operators on arrays with the CUDA array interface, such as CuPy's: the same functions as in `arrays`.

The operands are read where they are, on the stream of the first that names one. Results are Numba
device arrays, which any such library can take over without a copy.
"""

from typing import Any

import numpy as np

from ..geometry import Convolution, Geometry, recall
from ..geometry.tables import OPERATORS
from ..kernels.cuda import copies, launch, memory, primitives
from ..kernels.cuda.views import Layout, View, dense
from ..limits import check_size
from .arrays import Options, refuse_dtypes

resolve = recall


def forward(conv: Convolution, input: Any, weight: Any, bias: Any, options: Options) -> Any:
    call = _Call(options, input=input, weight=weight, bias=bias)
    name, x = OPERATORS[conv.op]["output"].primitive, call.padded(conv, call.operand("input"))
    biases = None if bias is None else call.operand("bias")
    output = call.primitive(name, x, call.operand("weight"), conv.geometry, biases)
    return call.result(output, 4 if conv.batched else 3)


def grad_input(conv: Convolution, weight: Any, grad_output: Any, options: Options) -> Any:
    call = _Call(options, grad_output=grad_output, weight=weight)
    operands = call.operand("grad_output"), call.conjugated(call.operand("weight"))
    result = call.primitive(OPERATORS[conv.op]["grad_input"].primitive, *operands, conv.geometry)
    return call.result(call.folded(conv, result), 4 if conv.batched else 3)


def grad_weight(conv: Convolution, input: Any, grad_output: Any, options: Options, per_sample: bool) -> Any:
    call, step = _Call(options, input=input, grad_output=grad_output), OPERATORS[conv.op]["grad_weight"]
    padded = call.padded(conv, call.conjugated(call.operand("input")))
    operands = {"input": padded, "grad_output": call.operand("grad_output")}
    x, y = operands[step.first], operands[step.second]
    if not (per_sample and conv.batched):
        return call.result(call.primitive(step.primitive, x, y, conv.geometry), 4)
    # Samples that are not summed are groups of one sample.
    count = x.shape[0]
    result = call.queue.empty(dense((count * conv.weight_shape[0], *conv.weight_shape[1:])), x.dtype)
    if count:
        geometry = conv.geometry._replace(groups=count * conv.geometry.groups)
        primitives.run(call.queue, step.primitive, call.one_sample(x), call.one_sample(y), result, geometry)
    return call.array(call.narrowed(result).laid_out(dense((count, *conv.weight_shape))))


def grad_bias(grad_output: Any, options: Options) -> Any:
    call = _Call(options, grad_output=grad_output)
    y = call.operand("grad_output")
    if y.layout.size == 0:
        return call.array(call.zeros(y.shape[1:2], call.dtype))
    out = call.queue.empty(dense(y.shape[1:2]), y.dtype)
    primitives.channel_sum(call.queue, y, out)
    return call.result(out, 1)


def to_host(array: Any) -> np.ndarray:
    """A NumPy copy of an array of at most four axes, with any strides."""
    call, view = _Call(Options(), array=array), memory.view_of(array)
    return call.array(call.copied(view)).copy_to_host()


class _Call:
    """The operands of one call, and the steps on them, which all go to one stream."""

    def __init__(self, options: Options, **arrays: Any) -> None:
        if options.backend not in ("auto", "cuda"):
            raise TypeError(f"backend={options.backend!r} doesn't take CUDA arrays; pass backend='auto'")
        arrays = {name: array for name, array in arrays.items() if array is not None}
        self.views = {name: memory.view_of(array) for name, array in arrays.items()}
        refuse_dtypes({name: view.dtype.name for name, view in self.views.items()})
        self.dtype = next(iter(self.views.values())).dtype
        self.stream = memory.common_stream(arrays.values())
        self.queue = memory.queue(self.stream)

    def operand(self, name: str) -> View:
        """As kernels take it: at least float32, and with a batch axis."""
        view = self.views[name]
        if self.dtype == np.float16:
            view = self._copy(copies.cast, view, np.dtype(np.float32))
        return _with_axes(view, 4) if len(view.shape) == 3 else view

    def primitive(
        self, name: str, first: View, second: View, geometry: Geometry, bias: View | None = None
    ) -> View:
        shape = geometry.result_shape(name, first.shape, second.shape)
        check_size(shape, first.dtype.itemsize, on_host=False)
        if first.layout.size == 0:
            return self.zeros(shape, first.dtype)
        out = self.queue.empty(
            dense(shape, _is_channels_last(first) or _is_channels_last(second)), first.dtype
        )
        primitives.run(self.queue, name, first, second, out, geometry, bias)
        return out

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype) -> View:
        return memory.upload(self.queue, np.zeros(shape, dtype))

    def conjugated(self, view: View) -> View:
        return self._copy(copies.conjugate, view, view.dtype) if view.dtype.kind == "c" else view

    def copied(self, view: View) -> View:
        """A contiguous copy."""
        out = self.queue.empty(dense(view.shape), view.dtype)
        launch.per_cell(self.queue, copies.cast, out.layout.size, _with_axes(view, 4), _with_axes(out, 4))
        return out

    def one_sample(self, view: View) -> View:
        """`view.reshape(1, -1, height, width)`."""
        (n, c, *plane), strides = view.layout
        if n > 1 and strides[0] != c * strides[1]:
            view = self.copied(view)
        return view.laid_out(Layout((1, n * c, *plane), view.layout.strides))

    def padded(self, conv: Convolution, view: View) -> View:
        if conv.padding_mode == "zeros":
            return view
        return self._collect(view, *(np.array(conv.border(axis))[:, None] for axis in (0, 1)))

    def folded(self, conv: Convolution, view: View) -> View:
        """The gradient of `padded`."""
        if conv.padding_mode == "zeros":
            return view
        return self._collect(view, _copies_of_each(conv.border(0)), _copies_of_each(conv.border(1)))

    def narrowed(self, view: View) -> View:
        return view if view.dtype == self.dtype else self._copy(copies.cast, view, self.dtype)

    def result(self, view: View, axes: int) -> Any:
        return self.array(_with_axes(self.narrowed(view), axes))

    def array(self, view: View) -> Any:
        return memory.array_of(view, self.stream)

    def _copy(self, kernel: Any, view: View, dtype: np.dtype) -> View:
        source = _with_axes(view, 4)
        out = self.queue.empty(dense(source.shape, _is_channels_last(source)), dtype)
        launch.per_cell(self.queue, kernel, out.layout.size, source, out)
        return _with_axes(out, len(view.shape))

    def _collect(self, view: View, rows: np.ndarray, cols: np.ndarray) -> View:
        out = self.queue.empty(
            dense((*view.shape[:2], len(rows), len(cols)), _is_channels_last(view)), view.dtype
        )
        tables = memory.upload(self.queue, rows), memory.upload(self.queue, cols)
        launch.per_cell(self.queue, copies.collect, out.layout.size, view, out, *tables)
        return out


def _with_axes(view: View, count: int) -> View:
    """`view` with leading axes of size 1 added or dropped."""
    shape, strides = view.layout
    return view.laid_out(Layout((1, 1, 1, *shape)[-count:], (0, 0, 0, *strides)[-count:]))


def _is_channels_last(view: View) -> bool:
    (_, channels, height, width), (_, channel, _, col) = view.layout
    return channels > 1 and height * width > 1 and channel == 1 and col >= channels


def _copies_of_each(border: list[int]) -> np.ndarray:
    """For each position of the input, those of the padded input that copy it, and then -1s."""
    counts = np.bincount(border)
    table = np.full((len(counts), counts.max()), -1)
    for position, source in enumerate(border):
        counts[source] -= 1
        table[source, counts[source]] = position
    return table
