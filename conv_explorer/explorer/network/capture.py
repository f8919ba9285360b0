"""Each convolution of a recorded step as a case for the explorer."""

import math
from typing import Any

import numpy as np
import torch

from ...autograd.rules import pieces
from ...geometry.tables import RESULTS
from ..case import Case, as_arrays
from ..exhibit import Exhibit
from ..terms import Index
from .findings import Trouble
from .recording import Recorder
from .report import Survey


class Capture:
    """Layers go by their numbers."""

    def __init__(self, step: Recorder) -> None:
        self.step, self.survey = step, Survey(step)
        self.names = tuple(layer.name for layer in step.layers)

    @property
    def like(self) -> torch.Tensor:
        return self.step.layers[0].tensors["input"]

    def number_of(self, layer: Any) -> int:
        """Of a layer that is given by its name, its number or its module."""
        if type(layer) is int and -len(self.names) <= layer < len(self.names):
            return layer % len(self.names)
        for number, call in enumerate(self.step.layers):
            if layer is call.module or (isinstance(layer, str) and layer == call.name):
                return number
        raise ValueError(
            f"layer must be one of the convolutions that ran, {list(self.names)}, but got {layer!r}"
        )

    def finding_at(self, number: int) -> Trouble | None:
        return next((f for f in self.survey.findings if f.layer == self.names[number]), None)

    def next_after(self, number: int) -> int | None:
        """The first layer that reads its output, with no other convolution in between."""
        return next((n for n, layer in enumerate(self.step.layers) if number in layer.after), None)

    def exhibit(self, number: int, *notes: str) -> Exhibit:
        layer = self.step.layers[number]
        conv, tensors = layer.conv, layer.tensors
        shape = conv.output_shape[not conv.batched :]
        grad_output = (
            tensors["grad_output"] if "grad_output" in tensors else tensors["input"].new_zeros(shape)
        )
        operands = as_arrays(tensors["input"], tensors["weight"], tensors.get("bias"), grad_output)
        case = Case(conv.op, operands, None, **conv.settings.keywords(conv.op))
        if not grad_output.any():
            notes += (f"No gradient of the loss reaches {layer.name}: its grad_output is all zeros.",)
        if layer.rules is not None:
            replaced = pieces(layer.rules)
            for result in RESULTS:
                is_packed = "pack" in replaced and result in ("grad_input", "grad_weight")
                if result in tensors and (is_packed or result.replace("output", "forward") in replaced):
                    values = tensors[result].to("cpu", torch.float64).numpy().astype(case.dtype)
                    case.ruled[result] = values.reshape(case.shape(result))
            notes += (
                f"{layer.name} has the rules {layer.rules}. An edit or another setting shows stock results.",
            )
        return Exhibit.of(case, *notes)


def cell_that_matters(case: Case, result: str, channel: int | None = None) -> Index:
    """One that is NaN or Inf if there is any, or else the largest, in `channel` if that is given."""
    values = case.value(result)
    sizes = np.nan_to_num(np.abs(values), nan=math.inf, posinf=math.inf)
    if channel is not None:
        sizes[:, np.arange(values.shape[1]) != channel] = -1
    return tuple(map(int, np.unravel_index(sizes.argmax(), sizes.shape)))
