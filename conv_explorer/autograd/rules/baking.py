"""A forward rule as a fixed change of a layer's weight and bias, where that is all it does."""

from typing import Any

import torch
from torch import Tensor

from ...geometry import resolve
from ...operators import private
from ...operators.tasks import Options, Task
from . import Rules
from .call import Call, Site


class _DryCall(Call):
    """A call that has no input. Its stock forward only notes its operands."""

    def __init__(self, site: Site, operands: dict[str, Tensor | None]) -> None:
        super().__init__(site, operands, {}, (Rules(forward=self._note), Call(site, operands, {})))
        self.notes: list[tuple[Tensor, dict[str, Any]]] = []

    def _note(self, call: Call) -> Tensor:
        output = call.weight.new_zeros(call._site.conv.output_shape)
        self.notes.append((output, call._operands))
        return output


def baked(rules: Rules, layer: Any) -> dict[str, Tensor]:
    """What to write into the layer's weight and bias. A ValueError says why nothing would do."""
    first, second = _operands_used(rules, layer), _operands_used(rules, layer)
    if not all(torch.allclose(first[name], second[name], 0, 0, equal_nan=True) for name in first):
        raise ValueError("it gives another weight on each call")
    return first


@torch.no_grad()
def _operands_used(rules: Any, layer: Any) -> dict[str, Tensor]:
    weight, bias = layer.weight.detach(), None if layer.bias is None else layer.bias.detach()
    op = f"conv{'_transpose' * layer.transposed}{weight.ndim - 2}d"
    spans = (d * k for d, k in zip(layer.dilation, layer.kernel_size, strict=True))
    conv = resolve(
        op, (1, layer.in_channels, *spans), weight.shape, layer.stride, 0, layer.dilation, layer.groups
    )
    task = Task("gather", conv.geometry, Options("torch", "auto"), False)
    call = _DryCall(Site(conv, task, weight.dtype, weight.device, layer), {"weight": weight, "bias": bias})
    refusal = ValueError("it does more than to run the stock forward on another weight")
    try:
        output = rules.forward(call)
    except RuntimeError as error:  # as for reading the input
        raise refusal from error
    if len(call.notes) != 1 or output is not call.notes[0][0] or private.version_of(output):
        raise refusal
    used = call.notes[0][1]
    if "input" in used or (bias is None and used["bias"] is not None):
        raise refusal
    if bias is None:
        return {"weight": used["weight"]}
    return {
        "weight": used["weight"],
        "bias": torch.zeros_like(bias) if used["bias"] is None else used["bias"],
    }
