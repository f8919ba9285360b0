"""The CUDA kernels on CUDA tensors: in their own memory, on torch's current stream, with no waiting."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from ..geometry import Geometry
from ..kernels.cuda import load
from ..kernels.cuda.availability import status
from ..kernels.cuda.views import Layout, Queue, View

_NAMES = ("float32", "float64", "complex64", "complex128", "int64")
_TO_NUMPY = {getattr(torch, name): np.dtype(name) for name in _NAMES}
_TO_TORCH = {dtype: name for name, dtype in _TO_NUMPY.items()}


def run(
    primitive: str,
    first: Tensor,
    second: Tensor,
    out: Tensor,
    geometry: Geometry,
    bias: Tensor | None = None,
    algorithm: str = "auto",
) -> None:
    operands, biases = (_view(first), _view(second), _view(out)), None if bias is None else _view(bias)
    with _queue(out.device) as queue:
        load().primitives.run(queue, primitive, *operands, geometry, biases, algorithm)


def channel_sum(y: Tensor, out: Tensor) -> None:
    with _queue(out.device) as queue:
        load().primitives.channel_sum(queue, _view(y), _view(out))


def _view(tensor: Tensor) -> View:
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg()
    layout = Layout(tuple(tensor.shape), tensor.stride())
    return View(tensor.data_ptr(), layout, _TO_NUMPY[tensor.dtype], tensor)


@contextmanager
def _queue(device: torch.device) -> Iterator[Queue]:
    memory = load().memory
    if device.type == "cuda" and status().runs_on == "simulator":
        raise RuntimeError(
            f"NUMBA_ENABLE_CUDASIM is set, and the simulator can't read tensors on {device}; "
            "unset it, or move them to the CPU"
        )

    def allocate(cells: int, dtype: np.dtype) -> View:
        # torch hands the memory out again only to work that is queued behind ours.
        return _view(torch.empty(cells, dtype=_TO_TORCH[dtype], device=device))

    with torch.cuda.device(device), memory.selected(device.index):
        yield memory.queue(torch.cuda.current_stream(device).cuda_stream, allocate)
