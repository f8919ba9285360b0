"""The adapter for tensors, with differentiable results."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..geometry import Shape
from ..operators import private
from ..operators.calls import HOSTS
from ..operators.tasks import Options, Task
from ..operators.tensors import UNRECORDED, Tensors
from . import primitives


class RecordedTensors(Tensors):
    apply, channel_sum = staticmethod(primitives.apply), staticmethod(primitives.channel_sum)  # type: ignore[assignment]

    def strides(self, tensor: Tensor) -> Shape:  # type: ignore[override]
        return tensor.stride()  # as the compiler and subclasses expect it to be asked

    def signature(self, input: Tensor, weight: Any, bias: Any) -> tuple[Any, ...] | None:
        """Whether autograd records the call, then all that validation reads of its operands."""
        if weight is None or not private.is_plain(input, weight, bias) or private.is_autocasting():
            return None
        learning = input.requires_grad or weight.requires_grad or (bias is not None and bias.requires_grad)
        return (
            learning and torch.is_grad_enabled(),
            (input.shape, input.stride(), input.dtype, input.device),
            (weight.shape, weight.stride(), weight.dtype, weight.device),
            None if bias is None else (bias.shape, bias.dtype, bias.device),
        )

    def circumstances(self, options: Options) -> tuple[Options, Any]:
        """The options that hold here, and the mode of `interception` that wants to see the call, or None."""
        if private.is_exporting_onnx():  # which knows only torch's operators
            options = Options("torch", options.algorithm)
        for mode in private.function_modes():
            if hasattr(mode, "meet_ours") and mode.seats:
                return options, mode
        return options, None

    def shortcut(self, task: Task, signature: tuple[Any, ...]) -> Callable[..., Tensor]:
        return primitives.FUNCTIONS[task.primitive].apply if signature[0] else UNRECORDED.run


TENSORS = RecordedTensors()
HOSTS.update(dict.fromkeys(private.PLAIN_TYPES, TENSORS))
