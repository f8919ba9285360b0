"""The adapter for NumPy arrays."""

from collections.abc import Callable
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np

from ..geometry import Convolution, Shape, is_channels_last
from ..interrupts import load
from ..limits import check_size
from .host import Host, Operands, cpu_kernels
from .tasks import Task, refuse_dtypes

_PAD_MODES: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


class Arrays(Host):
    half_types, float32, in_bytes = (np.dtype(np.float16),), np.dtype(np.float32), True
    strides, address = attrgetter("strides"), attrgetter("ctypes.data")

    def __init__(self, threads: int | None = None) -> None:
        self.threads = lambda: threads or self._default_threads()

    @cached_property
    def _default_threads(self) -> Callable[[], int]:
        return load("kernels.cpu").default_threads

    def signature(self, input: Any, weight: Any, bias: Any) -> tuple[Any, ...] | None:
        """All that validation reads of a forward's operands, if they can go to `shortcut` as they are."""
        found = []
        for array in (input, weight) if bias is None else (input, weight, bias):
            if type(array) is not np.ndarray or not (array.dtype.isnative and array.flags.aligned):
                return None
            found += [array.shape, array.strides, array.dtype]
        return tuple(found)

    def shortcut(self, task: Task, signature: tuple[Any, ...]) -> Callable[..., Any]:
        return self.run

    def is_cpu(self, array: np.ndarray) -> bool:  # type: ignore[override]
        return True

    def new(self, like: np.ndarray, shape: Shape, strides: Shape) -> np.ndarray:  # type: ignore[override]
        return np.ndarray(shape, like.dtype, strides=[step * like.itemsize for step in strides])

    def checked(self, operands: Operands, autocast: bool = True) -> Operands:
        refuse_dtypes({name: array.dtype.name for name, array in operands.items()})
        for name, array in operands.items():
            if type(array) is not np.ndarray and np.ma.is_masked(array):
                raise TypeError(
                    f"{name} has masked cells, which no sum here leaves out; pass {name}.filled(0)"
                )
        return {
            name: np.asarray(array).astype(array.dtype.newbyteorder("="), copy=not array.flags.aligned)
            for name, array in operands.items()
        }

    def kernels(self, like: np.ndarray, backend: str, tuned: bool) -> tuple[Any, Callable[[Any], Any]]:
        if backend == "torch":
            raise TypeError("backend='torch' takes tensors, but got NumPy arrays; use torch.from_numpy")
        return cpu_kernels(backend, tuned), lambda array: array

    def cast(self, array: np.ndarray | None, dtype: Any) -> np.ndarray | None:
        with np.errstate(over="ignore"):  # as in torch, a sum too large for float16 is silently infinite
            return None if array is None else array.astype(dtype)

    def padded(self, conv: Convolution, input: np.ndarray) -> np.ndarray:
        check_size(conv.padded_shape, input.itemsize)
        channels = input.ndim - 1 if is_channels_last(input.shape, input.strides) else 1
        widths = [(0, 0), *conv.padding]
        widths.insert(channels, (0, 0))
        return np.moveaxis(
            np.pad(np.moveaxis(input, 1, channels), widths, _PAD_MODES[conv.padding_mode]), channels, 1
        )

    def folded(self, conv: Convolution, padded: np.ndarray) -> np.ndarray:
        for axis, (before, _) in enumerate(conv.padding):
            lines, end = padded.swapaxes(0, 2 + axis), before + conv.input_shape[2 + axis]
            with np.errstate(all="ignore"):
                for position in (*range(before), *range(end, len(lines))):
                    lines[before + conv.source(axis, position)] += lines[position]
            padded = lines[before:end].swapaxes(0, 2 + axis)
        return padded.copy(order="K")

    def to_numpy(self, array: np.ndarray) -> np.ndarray:
        return array


ARRAYS = Arrays()
