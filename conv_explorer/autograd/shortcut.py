"""A stock forward on plain tensors that was validated before goes straight to its kernel.

A model makes the same few calls over and over, and on small tensors validating one takes longer than
computing it.
"""

from typing import Any

from torch import Tensor

from ..geometry import recall
from ..geometry.settings import are_literal
from ..operators.arrays import parse_options
from . import primitives, private, tensors
from .launch import Task

MOST_REMEMBERED = 1024

_tasks: dict[tuple[Any, ...], Task] = {}  # by all that validation reads of a call


def forward(op: str, input: Tensor, weight: Any, bias: Any, arguments: tuple[Any, ...]) -> Tensor | None:
    """The output, or None for a call that must go the long way.

    `arguments` are the settings as `resolve` takes them, then the backend and the algorithm.
    """
    if weight is None or not private.is_plain(input, weight, bias):
        return None
    if private.is_autocasting() or not are_literal(arguments):
        return None
    key = (
        (op, arguments),
        (input.shape, input.stride(), input.dtype, input.device),
        (weight.shape, weight.stride(), weight.dtype, weight.device),
        None if bias is None else (bias.shape, bias.dtype, bias.device),
    )
    task = _tasks.get(key)
    if task is None:
        *settings, backend, algorithm = arguments
        conv, options = recall(op, input.shape, weight.shape, *settings), parse_options(backend, algorithm)
        if not conv.batched or conv.padding_mode != "zeros" or backend == "torch":
            return None
        if bias is not None:
            conv.check_bias(bias.shape)
        tensors.checked(tensors.OPERANDS, input, weight, bias)
        if len(_tasks) >= MOST_REMEMBERED:
            _tasks.clear()
        task = _tasks[key] = tensors.task_of(conv, "output", options, input, weight)
    return primitives.apply_plain(task, input, weight, bias)
