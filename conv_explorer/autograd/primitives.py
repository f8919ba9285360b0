"""The three primitives and the channel sum as operators of torch, differentiable to any order.

They are wired as torch's own operators are: the derivatives sit in each operator's autograd kernel, so
eager code, `torch.func`, the compiler and exported programs all meet the same ones. A call that nothing
is watching goes around the dispatcher, which costs more than a small kernel does.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..geometry import Axis, Geometry, dense_strides
from ..geometry.tables import DERIVATIVES, PRIMITIVES
from ..interrupts import preload
from ..operators import private
from ..operators.host import check_fit
from ..operators.tasks import Options, Task
from ..operators.tensors import UNRECORDED
from . import aten, batching

# Exported programs store calls by these schemas: an argument may be added at the end, with a default,
# and nothing else may change. `depth`, `rows` and `cols` are the fields of `Axis`, or empty at a lower rank.
SCHEMA = (
    "(Tensor first, Tensor second, Tensor? bias, SymInt[] rows, SymInt[] cols, SymInt groups, "
    "str backend, str algorithm, bool channels_last, SymInt[] depth=[]) -> Tensor"
)
SUM_SCHEMA = "(Tensor y, str backend) -> Tensor"


def apply(task: Task, first: Tensor, second: Tensor, bias: Tensor | None = None) -> Tensor:
    """One primitive on valid, batched operands, plus `bias` per channel of the result."""
    if task.options.backend == "torch":
        return aten.run(task, first, second, bias)
    if private.is_plain(first, second, bias):
        learning = first.requires_grad or second.requires_grad or (bias is not None and bias.requires_grad)
        run = FUNCTIONS[task.primitive].apply if learning and torch.is_grad_enabled() else UNRECORDED.run
        return run(first, second, bias, task, None)
    if torch.jit.is_tracing():
        raise NotImplementedError("torch.jit.trace can't record conv_explorer's kernels; use torch.export")
    _announce_flops()
    depth, rows, cols = [[], [], *[list(axis) for axis in task.geometry.axes]][-3:]
    settings = rows, cols, task.geometry.groups, *task.options, task.channels_last, depth
    return OPERATORS[task.primitive](first, second, bias, *settings)


def _announce_flops() -> None:
    if "torch.utils.flop_counter" in sys.modules:  # which is not ours to import: it imports Triton
        preload("autograd.flops")


def channel_sum(y: Tensor, backend: str) -> Tensor:
    """(N, C, ...) summed to (C,)."""
    if backend == "torch":
        return y.sum((0, *range(2, y.ndim)))
    if private.is_plain(y) and not (y.requires_grad and torch.is_grad_enabled()):
        return UNRECORDED.run_channel_sum(y, backend)
    return OPERATORS["channel_sum"](y, backend)


def gradients(
    task: Task, first: Any, second: Any, cotangent: Tensor, needed: Sequence[bool]
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """The whole backward of `apply`: the gradients of `first`, `second` and the bias, where needed.

    The gradient of either operand reads only the other one, so one that is not read may be None.
    """
    backend = task.options.backend
    one = _gradient_call(task, 0, second, cotangent) if needed[0] else None
    other = _gradient_call(task, 1, first, cotangent) if needed[1] else None
    d_bias = channel_sum(cotangent, backend) if needed[2] else None
    unrecorded = backend != "torch" and not torch.is_grad_enabled()
    if one and other and unrecorded and private.is_plain(*one[1:], *other[1:]):
        d_first, d_second = UNRECORDED.run_pair(one, other)
        return d_first, d_second, d_bias
    return apply(*one) if one else None, apply(*other) if other else None, d_bias


def _gradient_call(
    task: Task, position: int, other: Tensor, cotangent: Tensor
) -> tuple[Task, Tensor, Tensor]:
    step = DERIVATIVES[task.primitive][position]
    other = other.conj() if other.is_complex() else other
    operands = (cotangent, other) if step.first == "cotangent" else (other, cotangent)
    return Task(step.primitive, task.geometry, task.options, task.channels_last), *operands


def tangent(task: Task, operands: Sequence[Tensor], d_first: Any, d_second: Any, d_bias: Any) -> Tensor:
    """The forward mode of `apply`. A primitive P is bilinear: P(d_first, second) + P(first, d_second)."""
    # Outer levels of forward mode differentiate this sum; this level must not.
    with private.set_forward_grad_enabled(True):
        first, second = map(private.without_tangent, operands)
        if d_first is None and d_second is None:
            shape = task.geometry.result_shape(task.primitive, first.shape, second.shape)
            return _spread(d_bias, shape).clone()
        if d_first is None:
            return apply(task, first, d_second, d_bias)
        result = apply(task, d_first, second, d_bias)
        return result if d_second is None else result + apply(task, first, d_second)


def _spread(per_channel: Tensor, shape: Sequence[int]) -> Tensor:
    return per_channel[(..., *[None] * (len(shape) - 2))].expand(shape)


class Primitive(private.OneLevelFunction):
    """The derivatives of `apply`. `proceed` is the rest of a dispatched call, or None for a plain one."""

    @staticmethod
    def forward(
        ctx: Any, first: Tensor, second: Tensor, bias: Tensor | None, task: Task, proceed: Any
    ) -> Tensor:
        ctx.task, needed = task, ctx.needs_input_grad
        ctx.save_for_backward(first if needed[1] else None, second if needed[0] else None)
        if proceed is None:
            return UNRECORDED.run(first, second, bias, task)
        ctx.save_for_forward(first, second)
        ctx.set_materialize_grads(False)
        return proceed(first, second, bias)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor | None) -> Any:
        if cotangent is None:
            return None, None, None, None, None
        first, second = ctx.saved_tensors
        return *gradients(ctx.task, first, second, cotangent, private.wanted(ctx)), None, None

    @staticmethod
    def jvp(ctx: Any, d_first: Any, d_second: Any, d_bias: Any, *_: None) -> Tensor:
        return tangent(ctx.task, ctx.saved_tensors, d_first, d_second, d_bias)


class ChannelSum(private.OneLevelFunction):
    """The derivatives of `channel_sum`, which is linear."""

    @staticmethod
    def forward(ctx: Any, y: Tensor, backend: str, proceed: Callable[..., Tensor]) -> Tensor:
        ctx.shape, ctx.backend = y.shape, backend
        return proceed(y)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> Any:
        return _spread(cotangent, ctx.shape), None, None

    @staticmethod
    def jvp(ctx: Any, d_y: Tensor, *_: None) -> Tensor:
        with private.set_forward_grad_enabled(True):
            return channel_sum(d_y, ctx.backend)


# One subclass each, so that a grad_fn is called GatherBackward, ScatterBackward or CorrelateBackward.
FUNCTIONS: dict[str, Any] = {name: type(name.title(), (Primitive,), {}) for name in PRIMITIVES}


def _task(
    name: str, rows: Any, cols: Any, groups: int, backend: str, algorithm: str, last: bool, depth: Any = ()
) -> Task:
    axes = tuple(Axis(*fields) for fields in (depth, rows, cols) if fields)
    return Task(name, Geometry(axes, groups), Options(backend, algorithm), last)


@private.never_compiled
def _kernel(name: str, first: Tensor, second: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    task = _task(name, *settings)
    check_fit(task, first, second, bias)
    return UNRECORDED.run(first, second, bias, task)


def _fake(name: str, first: Tensor, second: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    task = _task(name, *settings)
    shape = task.geometry.result_shape(name, first.shape, second.shape)
    return first.new_empty_strided(shape, dense_strides(shape, task.channels_last))


@private.never_compiled
def _autograd(name: str, keys: Any, first: Tensor, second: Tensor, bias: Any, *settings: Any) -> Tensor:
    proceed = private.continuation(OPERATORS[name], keys, settings)
    with private.one_level_at_a_time():
        return FUNCTIONS[name].apply(first, second, bias, _task(name, *settings), proceed)


def _vmap(name: str, info: Any, axes: Sequence[int | None], *arguments: Any) -> tuple[Tensor, int]:
    task, (first, second, bias) = _task(name, *arguments[3:]), arguments[:3]
    if name != "correlate" and axes[1] is None and axes[2] is None:
        return batching.as_samples(apply, task, first.movedim(axes[0], 0), second, bias), 0

    def in_front(operand: Tensor, axis: int | None) -> Tensor:
        return operand.expand(info.batch_size, *operand.shape) if axis is None else operand.movedim(axis, 0)

    biases = None if bias is None else in_front(bias, axes[2])
    return batching.as_groups(apply, task, in_front(first, axes[0]), in_front(second, axes[1]), biases), 0


def _sum_fake(y: Tensor, backend: str) -> Tensor:
    return y.new_empty(y.shape[1])


@private.never_compiled
def _sum_autograd(keys: Any, y: Tensor, backend: str) -> Tensor:
    proceed = private.continuation(OPERATORS["channel_sum"], keys, (backend,))
    with private.one_level_at_a_time():
        return ChannelSum.apply(y, backend, proceed)


def _sum_vmap(info: Any, axes: Sequence[int], y: Tensor, backend: str) -> tuple[Tensor, int]:
    y = y.movedim(axes[0], 1)
    return channel_sum(y.flatten(1, 2), backend).unflatten(0, y.shape[1:3]), 0


_LIBRARY = torch.library.Library("conv_explorer", "DEF")


def _define(name: str, schema: str, kernel: Any, fake: Any, autograd: Any, vmap: Any) -> Any:
    _LIBRARY.define(name + schema, tags=[torch.Tag.pt2_compliant_tag])
    operator = getattr(torch.ops.conv_explorer, name).default
    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    _LIBRARY.impl(name, autograd, "Autograd", with_keyset=True)
    torch.library.register_fake(operator, fake, lib=_LIBRARY)
    torch.library.register_vmap(operator, vmap, lib=_LIBRARY)
    return operator


OPERATORS = {
    name: _define(name, SCHEMA, *(partial(part, name) for part in (_kernel, _fake, _autograd, _vmap)))
    for name in PRIMITIVES
}
OPERATORS["channel_sum"] = _define(
    "channel_sum", SUM_SCHEMA, UNRECORDED.run_channel_sum, _sum_fake, _sum_autograd, _sum_vmap
)
_announce_flops()
