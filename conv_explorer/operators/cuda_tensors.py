"""The CUDA kernels on CUDA tensors: in their own memory, on torch's current stream, with no waiting."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ..geometry import Geometry
from ..kernels.cuda import load
from ..kernels.cuda.availability import status
from ..kernels.cuda.views import BFLOAT16, Layout, Queue, View
from . import private

_NAMES = ("float16", "float32", "float64", "complex64", "complex128", "int64")
_TO_NUMPY = {getattr(torch, name): np.dtype(name) for name in _NAMES} | {torch.bfloat16: BFLOAT16}
_TO_TORCH = {dtype: name for name, dtype in _TO_NUMPY.items()}
_new = tuple.__new__  # a NamedTuple's own constructor is Python code, and a launch needs eight


def run(
    primitive: str,
    first: Tensor,
    second: Tensor,
    out: Tensor,
    geometry: Geometry,
    bias: Tensor | None = None,
    algorithm: str = "auto",
) -> None:
    gpu, biases = out.get_device(), None if bias is None else _view(bias)
    queue = _queue(gpu, private.current_stream(gpu))
    load().primitives.run(
        queue, primitive, _view(first), _view(second), _view(out), geometry, biases, algorithm
    )


def channel_sum(y: Tensor, out: Tensor) -> None:
    gpu = out.get_device()
    load().primitives.channel_sum(_queue(gpu, private.current_stream(gpu)), _view(y), _view(out))


def _view(tensor: Tensor) -> View:
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg()
    address = tensor.data_ptr()
    if not address:  # on a GPU, reading there would end all CUDA work of the process
        raise RuntimeError("an operand has elements but no memory for them; was its storage freed?")
    layout = _new(Layout, (tensor.shape, tensor.stride()))
    return _new(View, (address, layout, _TO_NUMPY[tensor.dtype], tensor))


@lru_cache(maxsize=256)
def _queue(gpu: int, stream: int) -> Queue:
    """`gpu` is -1 for CPU tensors, which can stand in for CUDA ones in the simulator."""
    memory, device = load().memory, f"cuda:{gpu}" if gpu >= 0 else "cpu"
    if gpu >= 0 and status().runs_on == "simulator":
        raise RuntimeError(
            f"NUMBA_ENABLE_CUDASIM is set, and the simulator can't read tensors on {device}; "
            "unset it, or move them to the CPU"
        )

    def allocate(cells: int, dtype: np.dtype) -> View:
        # torch hands the memory out again only to work that is queued behind ours.
        return _view(torch.empty(cells, dtype=_TO_TORCH[dtype], device=device))

    return memory.queue(stream, gpu, allocate)
