"""From seven loops to the tuned kernel, one idea at a time. The notebook on kernels climbs it."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numba
import numpy as np
import torch
import torch.nn.functional as F

from ..geometry import resolve
from ..kernels import reference
from ..operators.arrays import Arrays
from ..operators.tasks import Options, Task
from .verification import TOLERANCE


class Rung(NamedTuple):
    name: str
    seconds: float
    error: float


@numba.njit(fastmath={"contract"})
def channels_innermost(x: np.ndarray, w: np.ndarray, y: np.ndarray) -> None:
    """x is (N, H, W, C) with its padding written out, w is (kH, kW, C, M), and y is (N, oH, oW, M)."""
    y[:] = 0
    for n, oh, ow in np.ndindex(y.shape[:3]):
        for kh, kw, c in np.ndindex(w.shape[:3]):
            value = x[n, oh + kh, ow + kw, c]
            for m in range(w.shape[3]):  # this loop becomes vector code
                y[n, oh, ow, m] += value * w[kh, kw, c, m]


class Ladder:
    """One 3x3 layer's forward pass, computed in several ways. Each is verified before it is timed."""

    def __init__(self, batch: int = 2, channels: int = 64, size: int = 56) -> None:
        rng = np.random.default_rng(0)
        self.x = rng.standard_normal((batch, channels, size, size), np.float32)
        self.w = rng.standard_normal((channels, channels, 3, 3), np.float32)
        self.geometry = resolve("conv2d", self.x.shape, self.w.shape, padding=1).geometry
        self.expected = F.conv2d(
            torch.tensor(self.x).double(), torch.tensor(self.w).double(), padding=1
        ).numpy()
        self.flops = 2 * self.expected.size * self.w[0].size  # of a direct algorithm
        self.size = 2 * self.x.nbytes + self.w.nbytes
        self.rungs: dict[str, Rung] = {}

    def climb(self, name: str, forward: Callable[[], np.ndarray]) -> None:
        error = np.abs(forward() - self.expected).max() / np.abs(self.expected).max()
        if not error <= TOLERANCE:
            raise ArithmeticError(f"{name} is off by {error:.1e} from torch in float64")
        times: list[float] = []
        while sum(times) < 0.3:
            start = time.perf_counter()
            forward()
            times.append(time.perf_counter() - start)
        self.rungs[name] = rung = Rung(name, float(np.median(times)), float(error))
        speed = self.flops / rung.seconds / 1e9
        print(f"{name}: {rung.seconds * 1e3:.2f} ms, {speed:.1f} GFLOP/s, error {error:.0e}")

    def seven_loops(self) -> np.ndarray:
        out = np.empty_like(self.x)
        reference.run("gather", self.x, self.w, out, self.geometry)
        return out

    def reordered_loops(self) -> np.ndarray:
        padded = np.pad(self.x.transpose(0, 2, 3, 1), [(0, 0), (1, 1), (1, 1), (0, 0)])
        out = np.empty(self.x.transpose(0, 2, 3, 1).shape, np.float32)
        channels_innermost(np.ascontiguousarray(padded), self.w.transpose(2, 3, 1, 0).copy(), out)
        return out.transpose(0, 3, 1, 2).copy()

    def tuned(self, algorithm: str, threads: int) -> Callable[[], np.ndarray]:
        task = Task("gather", self.geometry, Options("cpu", algorithm), channels_last=False)
        return partial(Arrays(threads).apply, task, self.x, self.w)

    def stock(self) -> np.ndarray:
        return F.conv2d(torch.from_numpy(self.x), torch.from_numpy(self.w), padding=1).numpy()
