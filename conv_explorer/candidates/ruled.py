"""A `Rules` as a function with the operator's signature."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .. import functional
from ..autograd.rules import STOCK_READS, Rules, pieces
from ..autograd.rules.call import Call
from .outcomes import Absent, as_array


class RuledOperator:
    """The operator refuses a result of the wrong shape. This keeps it for the diagnosis, and carries on."""

    def __init__(self, rules: Rules, op: str) -> None:
        replaced = pieces(rules)
        for name in replaced.keys() & {"forward", *STOCK_READS}:
            replaced[name] = self._watched("output" if name == "forward" else name, replaced[name])
        self._rules, self._operator = Rules(**replaced, needs=rules.needs), getattr(functional, op)
        self._misshapen: dict[str, np.ndarray | Absent] = {}

    def __call__(
        self, input: torch.Tensor, weight: torch.Tensor, *args: Any, **keywords: Any
    ) -> torch.Tensor:
        # On cases this small, the plain loops are done before the tuned ones have compiled.
        backend = (
            "reference" if input.device.type == "cpu" and input.numel() * weight.numel() < 10**9 else "auto"
        )
        return self._operator(input, weight, *args, **keywords, rules=self._rules, backend=backend)

    def take_misshapen(self) -> dict[str, np.ndarray | Absent]:
        taken, self._misshapen = self._misshapen, {}
        return taken

    def _watched(self, result: str, rule: Callable[..., Any]) -> Callable[..., Any]:
        def watched(call: Call, *grad_output: torch.Tensor) -> Any:
            value = rule(call, *grad_output)
            shape = call._site.conv.shape_of(result)
            if isinstance(value, torch.Tensor) and value.shape != shape:
                self._misshapen[result] = as_array(value)
                return value.new_zeros(shape)
            return value

        return watched
