"""A layer's operands, and holding its results to the oracle before they are timed."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..geometry.tables import RESULTS
from ..operators.tasks import dtype_name
from ..oracle import TOLERANCES, Oracle
from .layers import Layer

TOLERANCE = TOLERANCES["kernels"]["float32"]


def operands(layer: Layer, memory_format: str = "contiguous", dtype: str = "float32") -> list[Tensor]:
    """Seeded input, weight and grad_output."""
    generator = torch.Generator().manual_seed(0)
    shapes = (layer.input, layer.weight, layer.convolution.output_shape)
    tensors = [torch.randn(shape, generator=generator).to(getattr(torch, dtype)) for shape in shapes]
    if memory_format == "contiguous":
        return tensors
    if len(layer.input) == 3:  # as a transformer hands a signal over: (N, L, C), transposed
        return [tensors[0].mT.contiguous().mT, tensors[1], tensors[2].mT.contiguous().mT]
    last = torch.channels_last if len(layer.input) == 4 else torch.channels_last_3d
    return [tensor.to(memory_format=last) for tensor in tensors]


def oracle_of(layer: Layer, tensors: Sequence[Tensor], device: str = "cpu") -> Oracle:
    arrays = dict(zip(("input", "weight", "grad_output"), (t.float().numpy() for t in tensors), strict=True))
    return Oracle(layer.convolution, arrays, together=True, device=device)


def error_of(results: Sequence[Tensor], oracle: Oracle) -> float:
    errors = [
        np.abs(got.float().numpy(force=True) - oracle.expected(name)).max() / (oracle.scale(name) or 1)
        for name, got in zip(RESULTS, results, strict=False)
    ]
    return float(np.max(errors))


def verified(layer: Layer, results: Sequence[Tensor], oracle: Oracle) -> float:
    error = error_of(results, oracle)
    if not error <= TOLERANCES["kernels"][dtype_name(results[0].dtype)]:
        raise ArithmeticError(f"{layer.name} is off by {error:.1e} from torch in float64, so it is not timed")
    return error
