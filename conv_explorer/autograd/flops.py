"""What `FlopCounterMode` counts for a primitive: as for torch's operator with the same result."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils import flop_counter

from ..geometry.tables import PRIMITIVES


def _count(primitive: str, first: Tensor, second: Tensor, *_: Any, out_val: Tensor, **__: Any) -> int:
    aten, formulas, unread = torch.ops.aten, flop_counter.flop_registry, [None] * 4
    if primitive != "correlate":
        return formulas[aten.convolution](first, second, *unread, primitive == "scatter", out_val=out_val)
    arguments = second, first, out_val, *unread, False, None, None, (False, True, False)
    return formulas[aten.convolution_backward](*arguments, out_val=(None, out_val, None))


def _catch_up(mode: Any, operator: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """A counter copies the formulas when it is made, which may have been before this module was loaded."""
    packet = operator.overloadpacket
    mode.counter.flop_registry.setdefault(packet, flop_counter.flop_registry[packet])
    return mode.__torch_dispatch__(operator, types, args, kwargs)


for _name in PRIMITIVES:
    _packet = getattr(torch.ops.conv_explorer, _name)
    flop_counter.register_flop_formula(_packet, get_raw=True)(partial(_count, _name))
    if _mode := getattr(flop_counter, "_FlopCounterMode", None):
        torch.library.register_torch_dispatch(_packet.default, _mode, _catch_up)
