"""The tuned CPU kernels on tensors, by address. Making arrays of them takes longer than a small kernel.

Each function gives None for a call that it leaves to the general way.
"""

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from ..geometry import Shape, dense_strides
from ..kernels import cpu
from ..kernels.cpu.program import Program
from ..kernels.cpu.running import Addresses, run_both, run_one
from ..limits import check_size

if TYPE_CHECKING:
    from .launch import Task

Call = tuple["Task", Tensor, Tensor]


class _Prepared(NamedTuple):
    program: Program
    shape: Shape  # of the result
    strides: Shape


def run(task: "Task", first: Tensor, second: Tensor, bias: Tensor | None) -> Tensor | None:
    threads = torch.get_num_threads()
    started = _start(task, first, second, bias, threads)
    if started is None:
        return None
    program, addresses, out = started
    if run_one(program, addresses, threads):
        return run(_exact(task), first, second, bias)
    return out


def run_pair(one: Call, other: Call) -> tuple[Tensor | None, Tensor | None]:
    threads = torch.get_num_threads()
    a, b = _start(*one, None, threads), _start(*other, None, threads)
    if a is None or b is None:
        return None, None
    poisoned = run_both((a[0], b[0]), (a[1], b[1]), threads)
    return (
        run(_exact(one[0]), *one[1:], None) if poisoned[0] else a[2],
        run(_exact(other[0]), *other[1:], None) if poisoned[1] else b[2],
    )


def _exact(task: "Task") -> "Task":
    return task._replace(options=task.options._replace(algorithm=cpu.UNSMEARED))


def _start(
    task: "Task", first: Tensor, second: Tensor, bias: Tensor | None, threads: int
) -> tuple[Program, Addresses, Tensor] | None:
    layouts = first.shape, first.stride(), second.shape, second.stride()
    prepared = _prepare(task, first.dtype, *layouts, None if bias is None else bias.stride(0), threads)
    if prepared is None:
        return None
    a, b, c = 0 if bias is None else bias.data_ptr(), first.data_ptr(), second.data_ptr()
    if not (b and c and (a or bias is None)):
        raise RuntimeError("an operand has elements but no memory for them; was its storage freed?")
    if (a | b | c) % first.itemsize:
        return None
    out = first.new_empty_strided(prepared.shape, prepared.strides)
    return prepared.program, (a, b, c, out.data_ptr()), out


@lru_cache(maxsize=1024)
def _prepare(
    task: "Task",
    dtype: torch.dtype,
    first_shape: Shape,
    first_strides: Shape,
    second_shape: Shape,
    second_strides: Shape,
    bias_stride: int | None,
    threads: int,
) -> _Prepared | None:
    primitive, geometry, (_, algorithm), channels_last = task
    if dtype not in (torch.float32, torch.float64) or 0 in first_shape:
        return None
    item, shapes = dtype.itemsize, (tuple(first_shape), tuple(second_shape))
    shape = geometry.result_shape(primitive, *shapes)
    check_size(shape, item)
    strides = dense_strides(shape, channels_last)
    a, b, out = (tuple(item * step for step in each) for each in (first_strides, second_strides, strides))
    bias_bytes = None if bias_stride is None else item * bias_stride
    program = cpu.program_for(primitive, item, shapes, (a, b, out), geometry, bias_bytes, algorithm, threads)
    return None if program is None else _Prepared(program, shape, strides)
