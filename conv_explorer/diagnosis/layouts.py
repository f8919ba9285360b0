"""Operands as a candidate gets them: in its dtype, on its device, and laid out in memory as asked."""

import numpy as np
import torch

from ..geometry import Shape

LAYOUTS = ("channels_last", "strided", "transposed", "expanded")


def laid_out(values: torch.Tensor, layout: str | None = None) -> torch.Tensor:
    """A differentiable copy of `values`. It is not a leaf, so torch lets a candidate write into it.

    Its buffer is never smaller than a contiguous one: a kernel that ignores the strides then reads wrong
    numbers, and not foreign memory. "expanded" repeats the first value, as `.sum().backward()` does.
    """
    if layout is None:
        return values.clone(memory_format=torch.contiguous_format)
    buffer = values.new_full((2 * values.numel(),), 7.0)
    if layout == "expanded":
        buffer[0] = values.flatten()[0]
        return buffer.as_strided(values.shape, [0] * values.dim())
    return buffer.as_strided(values.shape, _strides(tuple(values.shape), layout)).copy_(values)


def _strides(shape: Shape, layout: str) -> list[int]:
    fastest_first = list(reversed(range(len(shape))))
    if len(shape) >= 3 and layout == "channels_last":
        fastest_first.insert(0, fastest_first.pop(2))
    if len(shape) >= 2 and layout == "transposed":
        fastest_first.insert(0, fastest_first.pop(1))
    strides, step = [0] * len(shape), 2 if layout == "strided" else 1
    for axis in fastest_first:
        strides[axis], step = step, step * shape[axis]
    return strides


def as_tensor(values: np.ndarray, dtype: str, device: str) -> torch.Tensor:
    return torch.from_numpy(np.array(values, np.float64, order="C")).to(device, getattr(torch, dtype))
