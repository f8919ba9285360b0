"""Receptive fields, carried from each of torch's operations to the next by geometry alone.

A tensor's field has a track for each axis of the model's input that it still follows. An operation that mixes
all positions of an axis, or that is not known here, ends that axis's track.
"""

import math
import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...geometry import Convolution
from ...geometry.tables import is_transposed
from .spans import Reach


class Track(NamedTuple):
    dim: int
    inner: int  # above 1 where a reshape has merged later dimensions into this one
    size: int
    span: Reach


Field = dict[int, Track]  # by the axis of the input


class Operation(NamedTuple):
    name: str
    args: Sequence[Any]
    kwargs: dict[str, Any]
    output: Tensor

    @property
    def input(self) -> Tensor:
        return self.argument(0, "input")

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        value = self.args[position] if position < len(self.args) else self.kwargs.get(name)
        return default if value is None or (isinstance(value, list | tuple) and not value) else value


def of_input(input: Tensor) -> Field:
    return {dim: Track(dim, 1, size, Reach.of_input()) for dim, size in enumerate(input.shape)}


def spatial(field: Field | None, shape: Sequence[int], rank: int) -> list[tuple[int, Reach]] | None:
    """For each of a tensor's last dimensions, the axis of the input that it follows, and how."""
    found = []
    for dim in range(len(shape) - rank, len(shape)):
        tracks = [
            (axis, t.span) for axis, t in (field or {}).items() if t.dim == dim and t.size == shape[dim]
        ]
        if len(tracks) != 1:
            return None
        found += tracks
    return found


def after_convolution(field: Field, conv: Convolution, input: Tensor, output: Tensor) -> Field:
    move = Reach.transposed if is_transposed(conv.op) else Reach.window
    axes, first = conv.geometry.axes, input.ndim - conv.geometry.rank

    def change(span: Reach, dim: int) -> Reach:
        axis, (before, _) = axes[dim - first], conv.padding[dim - first]
        return move(span, output.shape[dim], axis.kernel, axis.stride, before, axis.dilation)

    return _changed(_without(field, [first - 1]), input, output, range(first, input.ndim), change)


def after(operation: Operation, operands: list[tuple[Tensor, Field]]) -> Field:
    """The field of the output, from those of the arguments that depend on the model's input."""
    name, output = operation.name, operation.output
    if name in ("cat", "concat", "concatenate"):
        return _concatenated(operation, operands)
    if name == "setitem":
        return _joined([_broadcast(field, tensor, output) for tensor, field in operands])
    is_binary = name in ("max", "min") and isinstance(operation.argument(1, "other"), Tensor)
    if is_binary or _keeps_places(name):
        return _joined([_broadcast(field, tensor, output) for tensor, field in operands])
    rule = _RULES.get(re.sub(r"\dd(_with_indices)?$", "", name))
    is_plain = len(operands) == 1 and operands[0][0] is operation.input
    return rule(operands[0][1], operation) if rule and is_plain else {}


# Besides what torch marks as pointwise. A normalisation's statistics don't count.
_IN_PLACE = re.compile(
    r"(\w+_)?dropout(\dd)?|(batch|group|instance|layer|rms|local_response)_norm|fake_quantize\w+|fused_moving_avg\w+"
    r"|to|type|float|double|half|bfloat16|cpu|cuda|clone|contiguous|detach|data|copy|requires_grad|expand"
    r"|broadcast_to|[ir]?(add|sub|mul|div|truediv|pow|and|or)|relu6|prelu|rrelu|hardswish|log_?sigmoid|softsign"
    r"|tanhshrink|leaky_relu|hardtanh|hardsigmoid|[cs]?elu|mish|softplus|threshold|where|masked_fill"
)


@cache
def _keeps_places(name: str) -> bool:
    packet = None if name in _RULES else getattr(torch.ops.aten, name, None)
    overloads = [getattr(packet, overload) for overload in packet.overloads()] if callable(packet) else []
    return bool(_IN_PLACE.fullmatch(name)) or any(torch.Tag.pointwise in o.tags for o in overloads)


def _joined(fields: list[Field]) -> Field:
    field = fields[0]
    for other in fields[1:]:
        field = {
            axis: track._replace(span=track.span.joined(other[axis].span, track.size))
            for axis, track in field.items()
            if axis in other and other[axis][:3] == track[:3]
        }
    return field


def _broadcast(field: Field, input: Tensor, output: Tensor) -> Field:
    if input.shape == output.shape:
        return field
    more = output.ndim - input.ndim
    kept = {
        axis: t for axis, t in field.items() if more >= 0 and input.shape[t.dim] == output.shape[t.dim + more]
    }
    return {axis: track._replace(dim=track.dim + more) for axis, track in kept.items()}


def _without(field: Field, dims: Sequence[int]) -> Field:
    return {axis: track for axis, track in field.items() if track.dim not in dims}


def _moved(field: Field, sources: Sequence[int | None]) -> Field:
    """`sources` has the old number of each new dimension."""
    return {axis: t._replace(dim=sources.index(t.dim)) for axis, t in field.items() if t.dim in sources}


def _changed(
    field: Field, input: Tensor, output: Tensor, dims: Sequence[int], change: Callable[[Reach, int], Reach]
) -> Field:
    return _without(field, dims) | {
        axis: Track(t.dim, 1, output.shape[t.dim], change(t.span, t.dim))
        for axis, t in field.items()
        if t.dim in dims and t.size == input.shape[t.dim]
    }


def _per_axis(value: Any, count: int) -> list[Any]:
    values = list(value) if isinstance(value, list | tuple) else [value]
    return values * (count // len(values))


def _last_dims(op: Operation) -> range:
    return range(op.input.ndim - int(re.findall(r"(\d)d", op.name)[0]), op.input.ndim)


def _pooled(field: Field, op: Operation) -> Field:
    dims, shift = _last_dims(op), op.name.startswith("lp")  # whose second argument is the power
    kernel = op.argument(1 + shift, "kernel_size")
    padding = 0 if shift else op.argument(3, "padding", 0)
    dilation = op.argument(4, "dilation", 1) if op.name.startswith("max") else 1
    settings = [
        _per_axis(s, len(dims)) for s in (kernel, op.argument(2 + shift, "stride", kernel), padding, dilation)
    ]

    def change(span: Reach, dim: int) -> Reach:
        return span.window(op.output.shape[dim], *(setting[dim - dims[0]] for setting in settings))

    return _changed(field, op.input, op.output, dims, change)


def _adaptively_pooled(field: Field, op: Operation, dims: Sequence[int] = ()) -> Field:
    def change(span: Reach, dim: int) -> Reach:
        old, new = op.input.shape[dim], op.output.shape[dim]
        taps = np.arange(-(-old // new) + 1)
        return span.through(
            Fraction(old, new),
            lambda at: np.minimum(at * old // new + taps, ((at + 1) * old - 1) // new),
            new,
        )

    dims = dims or _last_dims(op)
    field = _without(field, [dim for dim in dims if op.output.shape[dim] == 1])
    return _changed(field, op.input, op.output, dims, change)


def _resized(field: Field, op: Operation) -> Field:
    mode, dims = op.argument(3, "mode", "nearest"), range(2, op.input.ndim)
    if mode == "area" or op.argument(6, "antialias"):
        return _adaptively_pooled(field, op, dims) if mode == "area" else {}
    factors = None if op.argument(5, "recompute_scale_factor") else op.argument(2, "scale_factor")

    def change(span: Reach, dim: int) -> Reach:
        old, new = op.input.shape[dim], op.output.shape[dim]
        step = Fraction(old, new)
        if factors is not None:
            step = 1 / Fraction(float(_per_axis(factors, len(dims))[dim - 2])).limit_denominator(1000)
        start = {"nearest": Fraction(0), "nearest-exact": step / 2}.get(mode, (step - 1) / 2)
        if op.argument(4, "align_corners"):
            step, start = Fraction(old - 1, max(new - 1, 1)), Fraction(0)
        taps = np.array([0] if "nearest" in mode else [-1, 0, 1, 2] if mode == "bicubic" else [0, 1])
        unit = math.lcm(step.denominator, start.denominator)

        def reads(at: np.ndarray) -> np.ndarray:
            whole, rest = np.divmod(at * int(step * unit) + int(start * unit), unit)
            return whole + taps * (rest > 0)

        return span.through(step, reads, new)

    return _changed(field, op.input, op.output, dims, change)


def _repeated(field: Field, op: Operation, dims: Sequence[int]) -> Field:
    """Each position becomes several, or several become one."""

    def change(span: Reach, dim: int) -> Reach:
        old, new = op.input.shape[dim], op.output.shape[dim]
        if new < old:
            return span.window(new, old // new, old // new, 0)
        return span.transposed(new, new // old, new // old, 0, 1)

    return _changed(field, op.input, op.output, dims, change)


def _shuffled(field: Field, op: Operation) -> Field:
    last = op.input.ndim - 1
    return _repeated(_without(field, [last - 2]), op, [last - 1, last])


def _interleaved(field: Field, op: Operation) -> Field:
    dim, is_even = op.argument(2, "dim"), isinstance(op.argument(1, "repeats"), int)
    return _repeated(field, op, [dim % op.input.ndim]) if is_even and dim is not None else {}


def _shifted(field: Field, input: Tensor, output: Tensor, by: dict[int, int]) -> Field:
    return _changed(field, input, output, list(by), lambda span, d: span.window(output.shape[d], 1, 1, by[d]))


def _padded(field: Field, op: Operation) -> Field:
    before = op.argument(1, "pad", [])[::2]
    return _shifted(field, op.input, op.output, {op.input.ndim - 1 - i: int(n) for i, n in enumerate(before)})


def _narrowed(field: Field, op: Operation) -> Field:
    dim = op.argument(1, "dim") % op.input.ndim
    return _shifted(field, op.input, op.output, {dim: -(int(op.argument(2, "start")) % op.input.shape[dim])})


def _concatenated(op: Operation, operands: list[tuple[Tensor, Field]]) -> Field:
    dim = op.argument(1, "dim", op.kwargs.get("axis", 0)) % op.output.ndim
    if len(operands) > 1:
        return _joined([_without(field, [dim]) for _, field in operands])
    (tensor, field), before = operands[0], 0  # the others are padding
    for part in op.argument(0, "tensors"):
        if part is tensor:
            break
        before += part.shape[dim] if part.numel() else 0
    return _shifted(field, tensor, op.output, {dim: before})


def _indexed(field: Field, op: Operation) -> Field:
    index = list(op.args[1]) if isinstance(op.args[1], tuple) else [op.args[1]]
    if not all(item is None or item is ... or type(item) in (int, slice) for item in index):
        return {}
    at = index.index(...) if ... in index else len(index)
    index[at : at + 1] = [slice(None)] * (op.input.ndim - sum(i is not None and i is not ... for i in index))
    sources: list[int | None] = []
    dims = iter(range(op.input.ndim))
    for item in index:
        dim = None if item is None else next(dims)
        if dim is not None and isinstance(item, slice) and item != slice(None):
            taken = range(op.input.shape[dim])[item]
            field = _without(field, [dim]) | {
                axis: Track(dim, 1, len(taken), t.span.window(len(taken), 1, taken.step, -taken.start))
                for axis, t in field.items()
                if t.dim == dim and t.size == op.input.shape[dim]
            }
        sources += [] if type(item) is int else [dim]
    return _moved(field, sources)


def _reshaped(field: Field, op: Operation) -> Field:
    old, new, found = op.input.shape, op.output.shape, {}
    for axis, track in field.items() if op.output.numel() else ():
        stride = track.inner * math.prod(old[track.dim + 1 :])
        for dim in range(len(new)):
            after = math.prod(new[dim + 1 :])
            if track.size == 1:  # it could lie anywhere, and is taken to keep its place from the end
                fits = new[dim] == 1 and len(new) - dim == len(old) - track.dim
            else:
                fits = stride % after == 0 and (after * new[dim]) % (stride * track.size) == 0
            if fits:
                found[axis] = track._replace(dim=dim, inner=max(stride // after, 1))
    return found


def _permuted(field: Field, op: Operation) -> Field:
    """The same call on a tensor whose sizes are the numbers of its dimensions tells where each one goes."""
    numbered = torch.empty(tuple(range(op.input.ndim)), device="meta")
    result = getattr(numbered, op.name)
    return _moved(field, list((result(*op.args[1:], **op.kwargs) if callable(result) else result).shape))


def _along(position: int, default: Any = None) -> Callable[[Field, Operation], Field]:
    """For an operation that mixes or removes the dimensions which its argument at `position` names."""

    def rule(field: Field, op: Operation) -> Field:
        named, count = op.argument(position, "dim", op.kwargs.get("axis", default)), op.input.ndim
        if named is None or isinstance(named, bool) or not count:
            return {}
        dims = [dim % count for dim in _per_axis(named, len(named) if isinstance(named, list | tuple) else 1)]
        if op.output.ndim == count:
            return _without(field, dims)
        return _moved(field, [dim for dim in range(count) if dim not in dims])

    return rule


_RULES: dict[str, Callable[[Field, Operation], Field]] = {
    name: rule
    for names, rule in {
        "max_pool avg_pool lp_pool": _pooled,
        "adaptive_avg_pool adaptive_max_pool": _adaptively_pooled,
        "interpolate": _resized,
        "pixel_shuffle pixel_unshuffle": _shuffled,
        "repeat_interleave": _interleaved,
        "pad constant_pad_nd": _padded,
        "narrow": _narrowed,
        "getitem": _indexed,
        "view reshape view_as reshape_as flatten unflatten squeeze unsqueeze": _reshaped,
        "permute transpose swapaxes swapdims movedim moveaxis t T mT": _permuted,
        "linear": lambda field, op: _without(field, [op.input.ndim - 1]),
        "channel_shuffle": lambda field, op: _without(field, [1]),
        "sum mean amax amin max min var std logsumexp softmax log_softmax cumsum select index_select": _along(
            1
        ),
        "norm linalg_norm linalg_vector_norm": _along(2),
        "normalize": _along(2, 1),
        "glu": _along(1, -1),
        "unbind": _along(1, 0),
        "chunk split tensor_split split_with_sizes": _along(2, 0),
    }.items()
    for name in names.split()
}
