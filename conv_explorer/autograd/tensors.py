"""The operators on tensors: the same functions as in `arrays`, with differentiable results."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import geometry
from ..geometry import Convolution
from ..geometry.tables import OPERATORS
from ..limits import check_size
from ..operators.arrays import Options, refuse_dtypes
from . import batching, primitives, private
from .launch import Task

OPERANDS = ("input", "weight", "bias")
AUTOCAST_TYPES = (torch.float32, torch.float16, torch.bfloat16)
DTYPES = (*AUTOCAST_TYPES, torch.float64, torch.complex64, torch.complex128, torch.int64)


def resolve(*call: Any) -> Convolution:
    """`geometry.resolve`, remembered unless the compiler has to see how the sizes are derived."""
    return geometry.resolve(*call) if is_dynamo_compiling() else geometry.recall(*call)


def forward(
    conv: Convolution, input: Tensor, weight: Tensor, bias: Tensor | None, options: Options
) -> Tensor:
    input, weight, bias = checked(OPERANDS, input, weight, bias)
    input = batched(input)
    task = task_of(conv, "output", options, input, weight)
    output = primitives.apply(task, padded(conv, input), weight, bias)
    return output if conv.batched else output.squeeze(0)


def grad_input(conv: Convolution, weight: Tensor, grad_output: Tensor, options: Options) -> Tensor:
    weight, grad_output = checked(("weight", "grad_output"), weight, grad_output)
    grad_output = batched(grad_output)
    task = task_of(conv, "grad_input", options, grad_output, weight)
    result = _folded(conv, primitives.apply(task, grad_output, weight.conj()))
    return result if conv.batched else result.squeeze(0)


def grad_weight(
    conv: Convolution, input: Tensor, grad_output: Tensor, options: Options, per_sample: bool
) -> Tensor:
    input, grad_output = checked(("input", "grad_output"), input, grad_output)
    input, grad_output = batched(input), batched(grad_output)
    task = task_of(conv, "grad_weight", options, input, grad_output)
    return weight_gradient(conv.op, task, padded(conv, input), grad_output, per_sample and conv.batched)


def weight_gradient(op: str, task: Task, input: Tensor, grad_output: Tensor, per_sample: bool) -> Tensor:
    """`grad_weight` of operands that are checked, batched and padded."""
    step, operands = OPERATORS[op]["grad_weight"], {"input": input.conj(), "grad_output": grad_output}
    x, y = operands[step.first], operands[step.second]
    if per_sample:
        return batching.as_groups(primitives.apply, task, x.unsqueeze(1), y.unsqueeze(1), None)
    return primitives.apply(task, x, y)


def grad_bias(grad_output: Tensor, options: Options) -> Tensor:
    _check(("grad_output",), (grad_output,))
    return primitives.channel_sum(batched(grad_output), options.backend)


def task_of(conv: Convolution, result: str, options: Options, first: Tensor, second: Tensor) -> Task:
    channels_last = is_channels_last(first) or is_channels_last(second)
    return Task(OPERATORS[conv.op][result].primitive, conv.geometry, options, channels_last)


def checked(names: tuple[str, ...], *operands: Any) -> Any:
    """The operands after autocast, if they can meet in one kernel. Any but the first may be None."""
    if private.is_autocasting():
        operands = tuple(None if tensor is None else _autocast(tensor) for tensor in operands)
    _check(names, operands)
    return operands


def is_autocast(device: torch.device) -> bool:
    return device.type != "meta" and torch.is_autocast_enabled(device.type)


def _autocast(tensor: Tensor) -> Tensor:
    if tensor.dtype in AUTOCAST_TYPES and is_autocast(tensor.device):
        return tensor.to(torch.get_autocast_dtype(tensor.device.type))
    return tensor


def _check(names: tuple[str, ...], operands: tuple[Any, ...]) -> None:
    dtype, device = operands[0].dtype, operands[0].device
    for tensor in operands:
        if tensor is not None and (
            tensor.dtype != dtype
            or tensor.device != device
            or tensor.layout != torch.strided
            or dtype not in DTYPES
        ):
            _refuse({name: t for name, t in zip(names, operands, strict=True) if t is not None})


def _refuse(operands: dict[str, Tensor]) -> None:
    for name, tensor in operands.items():
        if tensor.layout != torch.strided:
            raise NotImplementedError(f"{name} must be a dense tensor, but has layout {tensor.layout}")
    if len({tensor.device for tensor in operands.values()}) > 1:
        found = ", ".join(f"{name} is on {tensor.device}" for name, tensor in operands.items())
        raise RuntimeError(f"the operands must be on one device, but {found}")
    refuse_dtypes({name: str(tensor.dtype).removeprefix("torch.") for name, tensor in operands.items()})


def batched(tensor: Tensor) -> Tensor:
    return tensor if tensor.ndim == 4 else tensor.unsqueeze(0)


def is_channels_last(tensor: Tensor) -> bool:
    """torch's own test, which also holds for a slice: the strides grow in the order C, W, H, N."""
    strides = tensor.stride()
    if strides[1] == 0 or strides[3] < strides[1]:
        return False
    shape, least = tensor.shape, strides[1]
    for axis in (1, 3, 2):
        if strides[axis] < least:
            return False
        least = strides[axis] * shape[axis]
    return strides[0] >= least and least != strides[1]


def padded(conv: Convolution, input: Tensor) -> Tensor:
    """The 4-D input as the kernels see it: with its border, under a padding mode."""
    if conv.padding_mode == "zeros":
        return input
    rows, cols = conv.padding
    if private.is_plain(input):
        check_size(conv.padded_shape, input.itemsize, input.is_cpu)
    # Autocast runs some kinds of padding in float32.
    return F.pad(input, (*cols, *rows), conv.padding_mode).to(input.dtype)


def _folded(conv: Convolution, padded: Tensor) -> Tensor:
    """The gradient of `padded`: each border cell's gradient goes to the cell that it copies."""
    if conv.padding_mode == "zeros":
        return padded
    result = padded.to(torch.promote_types(padded.dtype, torch.float32)) if padded.itemsize == 2 else padded
    for axis in (0, 1):
        sources = conv.source(axis, torch.arange(result.shape[2 + axis], device=result.device))
        shape = (*conv.input_shape[: 3 + axis], *result.shape[3 + axis :])
        result = result.new_zeros(shape).index_add(2 + axis, sources, result)
    result = result.to(padded.dtype)
    return result.to(memory_format=torch.channels_last) if is_channels_last(padded) else result
