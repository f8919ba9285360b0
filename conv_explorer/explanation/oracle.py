"""The number that everything is compared with: torch autograd, in float64 on the CPU."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from ..geometry import Convolution

SMALL = 10_000  # cells of the output: about a millisecond of work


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


def by_torch(conv: Convolution, operands: Mapping[str, np.ndarray], result: str) -> np.ndarray:
    pad, settings = torch_call(conv)
    with torch.inference_mode(False), torch.enable_grad(), _threads_for(operands["grad_output"].size):
        arrays = {"bias": np.zeros(conv.output_shape[1])} | dict(operands)
        tensors = {name: torch.from_numpy(np.array(a, np.float64, order="C")) for name, a in arrays.items()}
        leaf = None if result == "output" else tensors[result.removeprefix("grad_")].requires_grad_()
        input = F.pad(tensors["input"], **pad) if pad else tensors["input"]
        output = getattr(F, conv.op)(input, tensors["weight"], tensors["bias"], **settings)
        if leaf is None:
            return output.numpy()
        return torch.autograd.grad(output, leaf, tensors["grad_output"])[0].numpy()
