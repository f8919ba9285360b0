"""What the machine can do at best: its FMA peak and its copy bandwidth."""

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ..kernels.cpu.machine import machine
from ..kernels.cpu.native.vectors import LEAF_ARGUMENTS, Register, Value, Vectors, leaf

CHAINS = 12  # independent sums: more than FMA's latency times its units, and few enough for 16 registers
COPY_BYTES = 128 << 20  # beyond any cache


class Limits(NamedTuple):
    flops: float  # float32 operations per second
    bandwidth: float  # bytes read plus bytes written per second

    def seconds(self, flops: float, size: float) -> float:
        """The least time for so many operations on so many bytes."""
        return max(flops / self.flops, size / self.bandwidth)


@leaf
def _spin(v: Vectors, data: Value, rounds: Value) -> None:
    factor = v.load(data)
    sums = [Register(v.load(data + (1 + i) * v.bytes)) for i in range(CHAINS)]
    with v.loop(rounds, unroll=2):
        for total in sums:
            total.value = v.fma(factor, factor, total.value)
    for i, total in enumerate(sums):
        v.store(data + (1 + i) * v.bytes, total.value)


def measure(threads: int, repeats: int = 9) -> Limits:
    """The best of several tries, with all `threads` working at once."""
    lanes, rounds = (
        machine().vector_bytes // 4,
        20_000_000,
    )  # long enough for the threads to find their own cores
    spin = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * LEAF_ARGUMENTS)(_spin(4, lanes))
    data = np.ones((threads, CHAINS + 1, lanes), np.float32)
    sources, targets = np.ones((2, threads, COPY_BYTES // threads), np.uint8)

    with ThreadPoolExecutor(threads) as pool:

        def best(job: Callable[[int], object]) -> float:
            times = []
            for _ in range(repeats):
                start = time.perf_counter()
                list(pool.map(job, range(threads)))
                times.append(time.perf_counter() - start)
            return min(times)

        spinning = best(lambda i: spin(data[i].ctypes.data, rounds, *[0] * (LEAF_ARGUMENTS - 2)))
        copying = best(lambda i: np.copyto(targets[i], sources[i]))
    return Limits(2 * lanes * CHAINS * rounds * threads / spinning, 2 * sources.size / copying)
