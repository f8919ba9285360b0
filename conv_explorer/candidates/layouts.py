"""Operands as a candidate gets them: in its dtype, on its device, and laid out in memory as asked."""

import numpy as np
import torch

from ..geometry import Shape

LAYOUTS = ("channels_last", "strided", "transposed", "expanded")


def laid_out(values: torch.Tensor, layout: str | None) -> torch.Tensor:
    """A copy of `values`. "expanded" repeats the first of them, as `.sum().backward()` does.

    Its buffer is never smaller than a contiguous one: a kernel that ignores the strides then reads wrong
    numbers, and not foreign memory.
    """
    if layout is None:
        return values.clone()
    view = values.new_full((2 * values.numel(),), 7.0).as_strided(
        values.shape, strides_of(values.shape, layout)
    )
    return (view.fill_(values.flatten()[0].item()) if layout == "expanded" else view.copy_(values)).detach()


def strides_of(shape: Shape, layout: str) -> list[int]:
    fastest_first = list(reversed(range(len(shape))))
    if len(shape) >= 3 and layout == "channels_last":
        fastest_first.insert(0, fastest_first.pop(-2))
    if len(shape) >= 2 and layout == "transposed":
        fastest_first.insert(0, fastest_first.pop(1))
    strides, step = [0] * len(shape), {"strided": 2, "expanded": 0}.get(layout, 1)
    for axis in fastest_first:
        strides[axis], step = step, step * shape[axis]
    return strides


def as_tensor(values: np.ndarray, dtype: str, device: str) -> torch.Tensor:
    return torch.from_numpy(np.array(values, np.float64, order="C")).to(device, getattr(torch, dtype))
