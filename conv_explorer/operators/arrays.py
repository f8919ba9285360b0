"""The operators on NumPy arrays, and the choice of a backend."""

from functools import cache
from types import ModuleType
from typing import NamedTuple

import numpy as np

from ..geometry import Convolution, Geometry, Shape, choice, recall
from ..geometry.tables import OPERATORS
from ..interrupts import load
from ..limits import check_size

BACKENDS = ("auto", "reference", "cpu", "cuda", "torch")
ALGORITHMS = ("auto", "direct", "fastest")
DTYPES = ("float16", "float32", "float64", "complex64", "complex128", "int64")
_NATIVE_DTYPES = frozenset(map(np.dtype, DTYPES))


class Options(NamedTuple):
    """Which kernels run."""

    backend: str = "auto"
    algorithm: str = "auto"


resolve = recall


def parse_options(backend: str, algorithm: str) -> Options:
    return Options(choice("backend", backend, BACKENDS), choice("algorithm", algorithm, ALGORITHMS))


@cache
def kernels(backend: str) -> ModuleType:
    """The backend's module, for operands in host memory. See `kernels` for what it offers."""
    if backend == "torch":
        raise TypeError("backend='torch' takes tensors, but got NumPy arrays; use torch.from_numpy")
    return load(f"kernels.{'cpu' if backend == 'auto' else backend}")


def primitive(
    name: str,
    first: np.ndarray,
    second: np.ndarray,
    geometry: Geometry,
    options: Options,
    bias: np.ndarray | None = None,
) -> np.ndarray:
    """One primitive on valid 4-D operands. The result is channels_last when an operand is."""
    backend, dtype = kernels(options.backend), first.dtype
    shape = geometry.result_shape(name, first.shape, second.shape)
    out = _empty(shape, _summed_in(dtype), is_channels_last(first) or is_channels_last(second))
    if first.size == 0:
        out.fill(0)
    else:
        bias = None if bias is None else _readable(bias)
        backend.run(name, _readable(first), _readable(second), out, geometry, bias, options.algorithm)
    return _narrowed(out, dtype)


def forward(
    conv: Convolution, input: np.ndarray, weight: np.ndarray, bias: np.ndarray | None, options: Options
) -> np.ndarray:
    check_dtypes(input=input, weight=weight, bias=bias)
    name = OPERATORS[conv.op]["output"].primitive
    output = primitive(name, _padded(conv, _batched(input)), weight, conv.geometry, options, bias)
    return output if conv.batched else output[0]


def grad_input(
    conv: Convolution, weight: np.ndarray, grad_output: np.ndarray, options: Options
) -> np.ndarray:
    check_dtypes(weight=weight, grad_output=grad_output)
    name = OPERATORS[conv.op]["grad_input"].primitive
    result = primitive(
        name, _readable(_batched(grad_output)), _readable(weight).conj(), conv.geometry, options
    )
    result = _narrowed(_folded(conv, result), weight.dtype)
    return result if conv.batched else result[0]


def grad_weight(
    conv: Convolution, input: np.ndarray, grad_output: np.ndarray, options: Options, per_sample: bool
) -> np.ndarray:
    check_dtypes(input=input, grad_output=grad_output)
    step = OPERATORS[conv.op]["grad_weight"]
    operands = {"input": _padded(conv, _batched(input).conj()), "grad_output": _batched(grad_output)}
    x, y = operands[step.first], operands[step.second]
    if not (per_sample and conv.batched):
        return primitive(step.primitive, x, y, conv.geometry, options)
    if len(x) == 0:
        return np.zeros((0, *conv.weight_shape), x.dtype.name)
    # Samples that are not summed are groups of one sample.
    geometry = conv.geometry._replace(groups=len(x) * conv.geometry.groups)
    x, y = (side.reshape(1, -1, *side.shape[2:]) for side in (x, y))
    return primitive(step.primitive, x, y, geometry, options).reshape(-1, *conv.weight_shape)


def grad_bias(grad_output: np.ndarray, options: Options) -> np.ndarray:
    check_dtypes(grad_output=grad_output)
    y = _readable(_batched(grad_output))
    out = np.zeros(y.shape[1], y.dtype)
    if y.size:
        kernels(options.backend).channel_sum(y, out)
    return _narrowed(out, grad_output.dtype)


def check_dtypes(**operands: np.ndarray | None) -> None:
    for name, array in operands.items():
        if type(array) is not np.ndarray and np.ma.is_masked(array):
            raise TypeError(f"{name} has masked cells, which no sum here leaves out; pass {name}.filled(0)")
    dtypes = {array.dtype for array in operands.values() if array is not None}
    if len(dtypes) > 1 or dtypes.pop() not in _NATIVE_DTYPES:
        refuse_dtypes({name: array.dtype.name for name, array in operands.items() if array is not None})


def refuse_dtypes(dtypes: dict[str, str]) -> None:
    """Raise unless the operands, given by name, have one dtype that we support."""
    if len(set(dtypes.values())) > 1:
        found = ", ".join(f"{name} is {dtype}" for name, dtype in dtypes.items())
        raise RuntimeError(f"the operands must have one dtype, but {found}")
    for name, dtype in dtypes.items():
        if dtype not in DTYPES:
            raise NotImplementedError(
                f"{name} has dtype {dtype}; supported are {', '.join(DTYPES)} and, in tensors, bfloat16"
            )


def _summed_in(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32) if dtype.char == "e" else dtype.newbyteorder("=")


def _readable(array: np.ndarray) -> np.ndarray:
    """`array` as kernels take it: aligned, in native byte order, and at least float32."""
    return np.asarray(array).astype(_summed_in(array.dtype), copy=not array.flags.aligned)


def _narrowed(result: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`result` in the operands' dtype. As in torch, a sum too large for float16 is silently infinite."""
    if dtype.char != "e":
        return result
    with np.errstate(over="ignore"):
        return result.astype(np.float16)


def _batched(array: np.ndarray) -> np.ndarray:
    return array if array.ndim == 4 else array[None]


def is_channels_last(array: np.ndarray) -> bool:
    """Whether the channels lie closest together, also in a slice. An axis of size 1 has no say."""
    if array.flags.c_contiguous or array.shape[1] == 1:
        return False
    steps = [abs(array.strides[axis]) for axis in (1, 3, 2, 0) if array.shape[axis] > 1]
    return array.shape[2:] != (1, 1) and steps[0] > 0 and steps == sorted(steps)


def _empty(shape: Shape, dtype: np.dtype, channels_last: bool) -> np.ndarray:
    check_size(shape, dtype.itemsize)
    n, c, h, w = shape
    return np.empty((n, h, w, c), dtype).transpose(0, 3, 1, 2) if channels_last else np.empty(shape, dtype)


def _padded(conv: Convolution, input: np.ndarray) -> np.ndarray:
    if conv.padding_mode == "zeros":
        return input
    padded = _empty(conv.padded_shape, input.dtype, is_channels_last(input))
    (top, _), (left, _), (height, width) = *conv.padding, input.shape[2:]
    padded[:, :, top : top + height, left : left + width] = input
    for axis, lines in enumerate((padded[..., left : left + width].swapaxes(0, 2), padded.swapaxes(0, 3))):
        border, sources = _copies(conv, axis)
        lines[border] = lines[sources]
    return padded


def _folded(conv: Convolution, padded: np.ndarray) -> np.ndarray:
    """The gradient of `_padded`: each border cell's gradient goes to the cell that it copies."""
    if conv.padding_mode == "zeros":
        return padded
    (top, _), (left, _), (height, width) = *conv.padding, conv.input_shape[2:]
    for axis, lines in enumerate((padded.swapaxes(0, 2), padded[:, :, top : top + height].swapaxes(0, 3))):
        with np.errstate(all="ignore"):
            for position, source in zip(*_copies(conv, axis), strict=True):
                lines[source] += lines[position]
    return padded[:, :, top : top + height, left : left + width].copy(order="K")


def _copies(conv: Convolution, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Along one axis of the padded input: the positions of the border, and those that they copy."""
    before, size = conv.padding[axis][0], conv.input_shape[2 + axis]
    border = np.r_[:before, before + size : conv.padded_shape[2 + axis]]
    return border, before + conv.source(axis, border)
