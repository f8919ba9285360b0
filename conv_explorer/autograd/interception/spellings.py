"""torch's ways to call a convolution, read into one form."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...geometry import Settings, torch_order
from ...geometry.tables import OPERATORS
from ...operators import calls
from ...operators.tasks import Options

_OPERANDS = ("input", "weight", "bias")
_GENERAL = (*_OPERANDS, "stride", "padding", "dilation", "transposed", "output_padding", "groups")
_PARAMETERS: dict[str, tuple[str, ...]] = {op: (*_OPERANDS, *torch_order(op)) for op in OPERATORS}
_PARAMETERS |= {"convolution": _GENERAL, "_convolution": _GENERAL, "_convolution_mode": _PARAMETERS["conv2d"]}

_ONE_BACKEND = (
    "conv_tbc cudnn_convolution cudnn_convolution_transpose cudnn_convolution_relu mkldnn_convolution "
    "cudnn_convolution_add_relu miopen_convolution miopen_convolution_transpose miopen_depthwise_convolution"
)
_QUANTIZED = [op + ending for op in OPERATORS for ending in ("", "_relu", "_add", "_add_relu", "_dynamic")]


def _by_function(names: Any, *homes: Any) -> dict[Any, str]:
    found = {getattr(home, name): name for name in names for home in homes if hasattr(home, name)}
    packets = [(packet, name) for packet, name in found.items() if hasattr(packet, "overloads")]
    return found | {getattr(p, o): name for p, name in packets for o in p.overloads() if o != "out"}


# Each function with its name. Those of `torch.nn.functional` are the same objects as torch's.
SPELLINGS = _by_function(_PARAMETERS, torch, torch.ops.aten)
OUT_OF_REACH = _by_function(_ONE_BACKEND.split(), torch, torch.ops.aten)
OUT_OF_REACH |= {f: f"quantized::{name}" for f, name in _by_function(_QUANTIZED, torch.ops.quantized).items()}


class Request(NamedTuple):
    """One call of a convolution, as yet unchecked."""

    op: str
    input: Tensor
    weight: Tensor
    bias: Tensor | None
    settings: Settings
    options: Options | None = None  # None for torch's own function
    rules: Any = None  # as the operators take them
    sealed_in: str | None = None  # the autograd Function that makes the call, and has its own backward

    def run(self) -> Tensor:
        op, input, weight, bias, settings = self[:5]
        if self.options is None:
            return getattr(torch, op)(input, weight, bias, *[getattr(settings, n) for n in torch_order(op)])
        return calls.forward(_public(op), op, input, weight, bias, (*settings, *self.options), self.rules)


def _public(op: str) -> Callable[..., Tensor]:
    """What stand-ins for tensors, such as fx's proxies, are to record."""
    import conv_explorer

    return getattr(conv_explorer, op)


def read(name: str, args: Any, kwargs: dict[str, Any]) -> Request:
    """torch has checked the names and types of the arguments before any mode sees them."""
    given = dict(zip(_PARAMETERS[name], args, strict=False)) | kwargs
    settings: Any = {
        n: tuple(v) if isinstance(v, list) else v for n, v in given.items() if n in Settings._fields
    }
    if name not in OPERATORS:
        rank = given["weight"].ndim - 2
        name = f"conv_transpose{rank}d" if given.get("transposed") else f"conv{rank}d"
        if not given.get("transposed"):
            settings["output_padding"] = 0
    return Request(name, given["input"], given["weight"], given.get("bias"), Settings(**settings))
