"""Fixed costs: a tiny call, planning, and the first call of a process with and without a compile cache."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from statistics import median
from typing import Any

import torch
import torch.nn.functional as F

from ..functional import conv2d
from ..operators.host import prepare
from ..operators.planning import plan
from . import layers
from .cpu import setup
from .timing import alternate, columns

FIRST_CALL = """
import time, torch, conv_explorer as ce
input, weight = torch.randn(4, 64, 32, 32, requires_grad=True), torch.randn(128, 64, 3, 3, requires_grad=True)
start = time.perf_counter()
ce.conv2d(input, weight, torch.zeros(128, requires_grad=True), stride=2, padding=1).sum().backward()
print(time.perf_counter() - start)
"""


def _first_call(cache: str) -> float:
    command, variables = [sys.executable, "-c", FIRST_CALL], os.environ | {"CONV_EXPLORER_CACHE": cache}
    return float(subprocess.run(command, env=variables, capture_output=True, check=True).stdout)


def _planning(layer: layers.Layer) -> float:
    """Per pass, when the kernels are compiled and no plan is remembered."""
    input, weight = (torch.zeros(()).expand(shape) for shape in (layer.input, layer.weight))

    def job() -> None:
        prepare.cache_clear()
        plan(input, weight, op=layer.op, **layer.settings)

    return alternate([job], 0)[0] / 3


def run(seconds: float = 1.0) -> dict[str, Any]:
    input, weight = torch.randn(1, 2, 5, 5), torch.randn(3, 2, 3, 3)
    parameter = weight.clone().requires_grad_()
    jobs = [
        partial(conv2d, input, weight),
        partial(conv2d, input, parameter),
        partial(F.conv2d, input, weight),
    ]
    times = dict(zip(("tiny", "tiny_with_grad", "tiny_torch"), alternate(jobs, seconds), strict=True))
    for rank, path in {"1d": layers.FILES["1d"], "2d": layers.STANDARD, "3d": layers.FILES["3d"]}.items():
        times[f"planning_{rank}"] = median(map(_planning, layers.load(path)))
    with tempfile.TemporaryDirectory() as cache:
        return {**setup(), **times, "empty_cache": _first_call(cache), "next_process": _first_call(cache)}


def table(result: dict[str, Any]) -> str:
    return columns(
        [
            ["tiny forward", f"{result['tiny'] * 1e6:.1f} µs"],
            ["tiny forward, weight requires grad", f"{result['tiny_with_grad'] * 1e6:.1f} µs"],
            ["tiny forward in torch", f"{result['tiny_torch'] * 1e6:.1f} µs"],
            *(
                [f"planning a {n}-D pass, median", f"{result[f'planning_{n}d'] * 1e3:.2f} ms"]
                for n in (1, 2, 3)
            ),
            ["first forward and backward, empty cache", f"{result['empty_cache']:.1f} s"],
            ["first forward and backward, next process", f"{result['next_process']:.2f} s"],
        ]
    )
