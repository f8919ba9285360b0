"""The number that everything is compared with: torch autograd, in float64 on the CPU."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from .geometry import Convolution

SMALL = 10_000  # cells of the output: about a millisecond of work
# torch unfolds all the windows of a call at once, in float64. No call gets many more cells than this.
LARGEST_BAND = 2**25


def torch_call(conv: Convolution) -> tuple[dict[str, Any], dict[str, Any]]:
    """The keywords of `F.pad`, where the operator can't do this padding itself, and the operator's."""
    rows, cols, groups = conv.geometry
    (top, bottom), (left, right) = conv.padding
    pad: dict[str, Any] = {}
    if conv.padding_mode != "zeros":
        pad = {"pad": (left, right, top, bottom), "mode": conv.padding_mode}
    elif (top, left) != (bottom, right):
        pad = {"pad": (left, right, top, bottom)}
    settings = {
        "stride": (rows.stride, cols.stride),
        "padding": (0, 0) if pad else (top, left),
        "dilation": (rows.dilation, cols.dilation),
        "groups": groups,
    }
    return pad, settings | ({} if conv.op == "conv2d" else {"output_padding": conv.output_padding})


@contextmanager
def _threads_for(cells: int) -> Iterator[None]:
    """One thread for a small case: woken workers would spin on, taking a core from the browser."""
    threads = torch.get_num_threads()
    if cells > SMALL or threads == 1:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _in_bands(
    conv: Convolution, input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, settings: dict[str, Any]
) -> torch.Tensor:
    """torch's operator: in one call, or in one for each band of y along the first axis."""
    operator, axis = getattr(F, conv.op), conv.geometry[0]
    step = max(1, LARGEST_BAND * axis.y_size * conv.geometry.groups // conv.unfolded)
    if step >= axis.y_size:
        return operator(input, weight, bias, **settings)
    padding, *others = settings["padding"]
    settings = settings | {"padding": (0, *others)}
    starts, untouched = range(0, axis.y_size * axis.stride, step * axis.stride), (0, 0) * len(others)
    if conv.op == "conv2d":
        input = F.pad(input, (*untouched, padding, padding))
        height = (step - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1
        return torch.cat([operator(input[:, :, i : i + height], weight, bias, **settings) for i in starts], 2)
    output = input.new_zeros(*conv.x_shape[:2], conv.padded_plane[0], *conv.x_shape[3:])
    for i, band in zip(starts, input.split(step, 2), strict=True):
        stamps = operator(band, weight, None, **settings)
        output[:, :, i : i + stamps.shape[2]] += stamps
    return output[:, :, padding : padding + axis.x_size] + bias.view(-1, *[1] * len(conv.padding))


def by_torch(conv: Convolution, operands: Mapping[str, np.ndarray], result: str) -> np.ndarray:
    pad, settings = torch_call(conv)
    with torch.inference_mode(False), torch.enable_grad(), _threads_for(operands["grad_output"].size):
        arrays = {"bias": np.zeros(conv.output_shape[1])} | dict(operands)
        tensors = {name: torch.from_numpy(np.array(a, np.float64, order="C")) for name, a in arrays.items()}
        leaf = None if result == "output" else tensors[result.removeprefix("grad_")].requires_grad_()
        input = F.pad(tensors["input"], **pad) if pad else tensors["input"]
        output = _in_bands(conv, input, tensors["weight"], tensors["bias"], settings)
        if leaf is None:
            return output.numpy()
        return torch.autograd.grad(output, leaf, tensors["grad_output"])[0].numpy()
