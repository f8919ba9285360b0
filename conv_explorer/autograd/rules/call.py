"""What a rule is handed: the operands of one convolution, and its stock pieces."""

from typing import Any

import torch
from torch import Tensor

from ...geometry import Convolution, Shape
from ...geometry.tables import OPERATORS
from ...operators import tensors
from ...operators.tasks import Task
from ..host import TENSORS

OPERANDS = ("input", "weight", "bias")
_SAME: Any = object()  # not replaced; None would mean "without a bias"


class Site:
    """All of a call but its operands. `conv` is batched, and its padding is a pair of zero paddings."""

    def __init__(self, conv: Convolution, task: Task, dtype: torch.dtype, device: torch.device) -> None:
        self.conv, self.task, self.dtype, self.device = conv, task, dtype, device
        self.autocast = dtype in tensors.AUTOCAST_TYPES and tensors.is_autocast(device)

    def fitting(self, value: Any, name: str, culprit: str) -> Tensor:
        """`value`, if it can stand for `name`. Under autocast it may still need the cast."""
        shape = self.conv.shape_of(name)
        if not isinstance(value, Tensor):
            found = "None" if value is None else f"a value of type {type(value).__name__}"
            found += f" and shape {tuple(value.shape)}" if hasattr(value, "shape") else ""
        else:
            if self.autocast and value.dtype in tensors.AUTOCAST_TYPES:
                value = value.to(self.dtype)
            if tuple(value.shape) == shape and value.dtype == self.dtype and value.device == self.device:
                return value
            found = _described(tuple(value.shape), value.dtype, value.device)
        raise RuntimeError(
            f"{culprit} {found}, but {name} of this {self.conv.op} must be "
            f"{_described(shape, self.dtype, self.device)}"
        )


def _described(shape: Shape, dtype: torch.dtype, device: torch.device) -> str:
    return f"a tensor of shape {shape} and dtype {dtype} on {device}"


class Call:
    """One convolution, as a rule sees it.

    `input` and `g` are always 4-D. Padding that torch's function can't take as a pair of ints has been
    applied to `input` already. The four methods are the stock pieces, in the backend of the call. They
    are differentiable, and take replacement operands of the same shape by keyword.
    """

    def __init__(self, site: Site, operands: dict[str, Tensor | None]) -> None:
        self._site, self._operands = site, operands

    @property
    def op(self) -> str:
        """Either "conv2d" or "conv_transpose2d"."""
        return self._site.conv.op

    @property
    def settings(self) -> dict[str, Any]:
        """The keywords for `torch.nn.functional`'s function of that name: pairs of ints, and `groups`."""
        return self._site.conv.torch_call[1]

    @property
    def input_size(self) -> Shape:
        """The shape of `input`, known also where `input` was not saved."""
        return self._site.conv.input_shape

    @property
    def weight_size(self) -> Shape:
        """The shape of `weight`, known also where `weight` was not saved."""
        return self._site.conv.weight_shape

    @property
    def input(self) -> Tensor:
        return self._operand("input")

    @property
    def weight(self) -> Tensor:
        return self._operand("weight")

    @property
    def bias(self) -> Tensor | None:
        return self._operand("bias")

    def forward(
        self, *, input: Tensor = _SAME, weight: Tensor = _SAME, bias: Tensor | None = _SAME
    ) -> Tensor:
        """The stock output, bias included. `bias=None` leaves the bias out."""
        biases = {} if bias is None else {"bias": bias}
        return self._stock("output", False, input=input, weight=weight, **biases)

    def grad_input(self, g: Tensor, *, weight: Tensor = _SAME) -> Tensor:
        """The stock grad_input for grad_output `g`."""
        return self._stock("grad_input", grad_output=g, weight=weight)

    def grad_weight(self, g: Tensor, *, input: Tensor = _SAME, per_sample: bool = False) -> Tensor:
        """The stock grad_weight for grad_output `g`. `per_sample` keeps the batch axis in front."""
        return self._stock("grad_weight", per_sample, grad_output=g, input=input)

    def grad_bias(self, g: Tensor) -> Tensor:
        """The stock grad_bias for grad_output `g`."""
        return TENSORS.channel_sum(self._operand("grad_output", g), self._site.task.options.backend)

    def __repr__(self) -> str:
        return (
            f"<call of {self.op} on input {self.input_size} and weight {self.weight_size}, {self.settings}>"
        )

    def _stock(self, result: str, per_sample: bool = False, **given: Any) -> Tensor:
        operands = {name: self._operand(name, value) for name, value in given.items()}
        _, geometry, options, channels_last = self._site.task
        task = Task(OPERATORS[self.op][result].primitive, geometry, options, channels_last)
        return TENSORS.result(self.op, result, task, operands, per_sample)

    def _operand(self, name: str, replacement: Any = _SAME) -> Any:
        if replacement is not _SAME:
            return self._site.fitting(replacement, name, "a stock piece was given")
        if name not in self._operands:
            raise RuntimeError(
                f"a gradient rule reads call.{name}, directly or through a stock piece, but {name} was not "
                f"saved; add {name!r} to the `needs` of the rules"
            )
        return self._operands[name]
