"""Running a backend's kernels on real tensors. Nothing here is differentiable."""

from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..geometry import Geometry, Shape
from ..interrupts import load
from ..limits import check_size
from ..operators.arrays import Options, kernels
from . import private

HALF_TYPES = (torch.float16, torch.bfloat16)
TUNED_BACKENDS = ("auto", "cpu")


class Task(NamedTuple):
    """All of a primitive's call but its operands."""

    primitive: str
    geometry: Geometry
    options: Options
    channels_last: bool  # the memory format of the result


def empty(like: Tensor, shape: Shape, channels_last: bool) -> Tensor:
    if channels_last:
        return torch.empty(*shape, dtype=like.dtype, device=like.device, memory_format=torch.channels_last)
    return like.new_empty(*shape)


@private.never_compiled
def run(task: Task, first: Tensor, second: Tensor, bias: Tensor | None) -> Tensor:
    if first.is_cpu and task.options.backend in TUNED_BACKENDS:
        out = _tuned().run(task, first, second, bias)
        if out is not None:
            return out
    if first.dtype in HALF_TYPES:
        return run(task, first.float(), second.float(), None if bias is None else bias.float()).to(
            first.dtype
        )
    primitive, geometry, (backend, algorithm), channels_last = task
    shape, on_host = geometry.result_shape(primitive, first.shape, second.shape), first.is_cpu
    check_size(shape, first.itemsize, on_host)
    out = empty(first, shape, channels_last)
    if first.numel() == 0:
        return out.zero_()
    if on_host:
        operands = _array(first), _array(second), _array(out)
        biases = None if bias is None else _array(bias)
        kernels(backend).run(primitive, *operands, geometry, biases, algorithm, torch.get_num_threads())
    else:
        _device_kernels(first, backend).run(primitive, first, second, out, geometry, bias, algorithm)
    return out


@private.never_compiled
def run_pair(one: tuple[Task, Tensor, Tensor], other: tuple[Task, Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """`run` twice with the same options and no bias: side by side, where the backend can do that."""
    a = b = None
    if one[1].is_cpu and one[0].options.backend in TUNED_BACKENDS:
        a, b = _tuned().run_pair(one, other)
    return run(*one, None) if a is None else a, run(*other, None) if b is None else b


@private.never_compiled
def channel_sum(y: Tensor, backend: str) -> Tensor:
    if y.dtype in HALF_TYPES:
        return channel_sum(y.float(), backend).to(y.dtype)
    out = y.new_empty(y.shape[1])
    if y.numel() == 0:
        return out.zero_()
    if y.is_cpu:
        kernels(backend).channel_sum(_array(y), _array(out), torch.get_num_threads())
    else:
        _device_kernels(y, backend).channel_sum(y, out)
    return out


@cache
def _tuned() -> ModuleType:
    return load("autograd.cpu")


def _device_kernels(tensor: Tensor, backend: str) -> ModuleType:
    if not tensor.is_cuda:
        raise NotImplementedError(
            f"there are no kernels for tensors on {tensor.device}; move them to the CPU or to a CUDA "
            "device, or pass backend='torch'"
        )
    if backend not in ("auto", "cuda"):
        raise RuntimeError(
            f"backend={backend!r} runs on the CPU, but the operands are on {tensor.device}; "
            "move them there, or pass backend='auto'"
        )
    return load("autograd.cuda")


class _Memory:
    """A tensor's memory, on offer to NumPy. `Tensor.numpy` would forbid resizing the tensor ever after."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __dlpack__(self, **_: Any) -> Any:
        return private.to_dlpack(self.tensor)


def _array(tensor: Tensor) -> np.ndarray:
    array = np.from_dlpack(_Memory(tensor))
    return array if array.flags.aligned else array.copy()
