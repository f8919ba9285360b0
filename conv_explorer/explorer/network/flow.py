"""One backward, node by node: how large the gradient is on each edge, and where it turns to NaN or 0."""

import math
import re
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...autograd.interception.hidden import nodes_behind
from ...operators import private


def norm_of(tensor: Tensor) -> float:
    """The Euclidean norm, also of values whose squares the tensor's own type can't hold."""
    tensor = tensor.detach()
    tensor = tensor if tensor.layout == torch.strided else tensor.to_dense()
    norm = torch.linalg.vector_norm(tensor, dtype=torch.promote_types(tensor.dtype, torch.float32)).item()
    if 1e-15 < norm < math.inf or not tensor.numel():
        return norm
    largest = tensor.abs().max().item()
    if not 0 < largest < math.inf:
        return largest
    return largest * torch.linalg.vector_norm(tensor.abs().cpu().double() / largest).item()


class Turn(NamedTuple):
    """The node at which a gradient went wrong."""

    number: int
    operator: str
    arriving: float  # the norm of the gradient that it was given


class Flow:
    """Nodes go by their numbers, which grow in the order of the forward."""

    def __init__(self, loss: Tensor, first: int) -> None:
        self.spoilt: dict[int, Turn] = {}  # for each node that is sent NaN or Inf
        self.zeroed: dict[int, Turn] = {}  # and for each that is sent zeros
        self._arriving: dict[int, float] = {private.number_of(loss.grad_fn): 1.0}
        self._edges: list[tuple[int, int, float]] = []
        for node in nodes_behind(loss, first):
            targets = [before and private.number_of(before) for before, _ in node.next_functions]
            if targets:
                node.register_hook(partial(self._ran, private.number_of(node), node.name(), targets))

    def _ran(self, number: int, name: str, targets: Sequence[int | None], sent: Any, _: Any) -> None:
        arriving = self._arriving.get(number, 0.0)
        here = Turn(number, re.sub(r"^.*::|Backward\d*$", "", name), arriving)
        for target, gradient in zip(targets, sent, strict=False):
            if target is None or gradient is None or target > number:  # the last is a parameter
                continue
            norm = norm_of(gradient)
            self._edges.append((target, number, norm))
            self._arriving[target] = self._arriving.get(target, 0.0) + norm
            if not math.isfinite(norm):
                self.spoilt.setdefault(target, self.spoilt.get(number, here))
            elif norm == 0:
                self.zeroed.setdefault(target, here if arriving else self.zeroed.get(number, here))

    def passing(self, numbers: Sequence[int]) -> list[float]:
        """For each node, the largest gradient that is sent from after it, to it or to before it.

        That counts skip connections, by which a gradient goes around a layer.
        """
        targets, sources, norms = np.array(self._edges, float).reshape(-1, 3).T
        return [float(norms[(targets <= n) & (sources > n)].max(initial=0)) for n in numbers]
