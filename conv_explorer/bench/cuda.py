"""The three passes of each layer on a GPU, beside torch's cuDNN with TF32 off, as in `docs/cuda.md`.

It imports nothing but torch and Numba, because machines with a GPU often have little else.
"""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numba
import torch
import torch.nn.functional as F
from torch import Tensor

from .. import functional
from ..kernels.cuda.availability import require, status
from ..oracle import Oracle
from .layers import Layer, load
from .timing import columns
from .verification import error_of, operands, oracle_of, verified

FORMATS = ("contiguous", "channels_last")
SIDES = ("ours", "torch")
CALLS, ROUNDS = 10, 3
HEAD_START = 0.02  # seconds: more than Python needs to queue the calls
LARGE_FLOPS = 10**10  # a layer that fills a GPU
# For an H100, with how each is printed.
AIMS = {
    "large dense": (25, "TFLOP/s on the large dense layers"),
    "all": (0.7, "of torch's speed on all layers"),
    "depthwise": (1, "of torch's speed on the depthwise layers"),
}
SIMULATED_FLOPS = 10**6  # beyond this, the simulator would seem to hang

Job = Callable[[], Tensor]


def device_for(layers: Sequence[Layer]) -> str:
    """Where the operands go. Raises a `RuntimeError` that says why, if the layers can't run."""
    require()
    if status().runs_on == "gpu":
        if not torch.cuda.is_available():
            raise RuntimeError(f"torch {torch.__version__} can't use the GPU; install a CUDA build of torch")
        return "cuda"
    if large := [layer.name for layer in layers if layer.flops > SIMULATED_FLOPS]:
        raise RuntimeError(
            f"the simulator takes layers of at most {SIMULATED_FLOPS:,} operations, and {large[0]} has more; "
            "give smaller ones with --layers"
        )
    return "cpu"


def run(layers: Sequence[Layer] | None = None) -> dict[str, Any]:
    """In the simulator the results are verified, and nothing is timed."""
    layers = layers or load()
    device = device_for(layers)
    return header(device) | {"layers": [row_of(layer, device) for layer in layers]}


def header(device: str) -> dict[str, Any]:
    versions = {
        "torch": str(torch.__version__),
        "cudnn": torch.backends.cudnn.version(),
        "numba": numba.__version__,
    }
    return {"device": status().detail, "timed": device == "cuda", **versions}


def row_of(layer: Layer, device: str) -> dict[str, Any]:
    groups = layer.convolution.geometry.groups
    kind = "dense" if groups == 1 else "depthwise" if groups == layer.input[1] else "grouped"
    oracle = oracle_of(layer, operands(layer), device)
    oracle.scale("output")  # computes everything now, so that cuDNN doesn't search for float64 as well
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        measured = {name: _measure(layer, oracle, name) for name in FORMATS}
    return {"name": layer.name, "family": layer.family, "kind": kind, "flops": layer.flops} | measured


def _measure(layer: Layer, oracle: Oracle, memory_format: str) -> dict[str, Any]:
    tensors = [tensor.to(oracle.device) for tensor in operands(layer, memory_format)]
    functions = partial(getattr(functional, layer.op), backend="cuda"), getattr(F, layer.op)
    found = {}
    for side, function in zip(SIDES, functions, strict=True):
        jobs = _passes(function, layer, *tensors)
        results = [job() for job in jobs.values()]
        error = verified(layer, results, oracle) if side == "ours" else error_of(results, oracle)
        found[side] = {"error": error} | (_time(jobs) if oracle.device == "cuda" else {})
    return found


def _passes(
    function: Any, layer: Layer, input: Tensor, weight: Tensor, grad_output: Tensor
) -> dict[str, Job]:
    """Each gradient goes through autograd, in a graph that asks for it alone."""
    forward = partial(function, **layer.settings)
    x, w = input.detach().requires_grad_(), weight.detach().requires_grad_()

    def gradient(output: Tensor, operand: Tensor) -> Job:
        return lambda: torch.autograd.grad(output, operand, grad_output, retain_graph=True)[0]

    return {
        "output": partial(forward, input, weight),
        "grad_input": gradient(forward(x, weight), x),
        "grad_weight": gradient(forward(input, w), w),
    }


def _time(jobs: dict[str, Job]) -> dict[str, Any]:
    """Seconds per pass: on the GPU alone, and by the clock on the wall, where Python's share counts too."""
    return {
        kind: {name: statistics.median(clock(job) for _ in range(ROUNDS)) for name, job in jobs.items()}
        for kind, clock in (("wall", _on_the_wall), ("gpu", _on_the_gpu))
    }


def _on_the_wall(job: Job) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        job()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / CALLS


def _on_the_gpu(job: Job) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    _keep_busy()
    start.record()
    for _ in range(CALLS):
        job()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000 / CALLS


def _keep_busy() -> None:
    """So that Python has queued all the calls before the GPU starts on the first."""
    square, products = _busywork()
    for _ in range(products):
        torch.mm(square, square)


@cache
def _busywork() -> tuple[Tensor, int]:
    """A matrix, and how many of its squares fill the head start: GPUs differ too much for a fixed count."""
    square = torch.zeros(4096, 4096, device="cuda")
    torch.mm(square, square)  # the first one starts cuBLAS
    return square, math.ceil(HEAD_START / _on_the_wall(partial(torch.mm, square, square)))


def summary(result: dict[str, Any]) -> dict[str, float]:
    """The geometric means for which there are `AIMS`, over both memory formats."""
    figures: dict[str, list[float]] = {name: [] for name in AIMS}
    for row in result["layers"] if result["timed"] else ():
        for name in FORMATS:
            ours, theirs = (sum(row[name][side]["gpu"].values()) for side in SIDES)
            figures["all"].append(theirs / ours)
            if row["kind"] == "depthwise":
                figures["depthwise"].append(theirs / ours)
            if row["kind"] == "dense" and row["flops"] >= LARGE_FLOPS:
                figures["large dense"].append(row["flops"] / ours / 1e12)
    return {name: statistics.geometric_mean(values) for name, values in figures.items() if values}


def table(result: dict[str, Any]) -> str:
    lines = ["{device}; torch {torch}, cuDNN {cudnn}, Numba {numba}".format(**result), ""]
    if not result["timed"]:
        errors = (
            [row["name"], *(f"{row[name]['ours']['error']:.1e}" for name in FORMATS)]
            for row in result["layers"]
        )
        return "\n".join(
            [*lines, columns([["error", *FORMATS], *errors]), "", "Nothing was timed: there is no GPU."]
        )
    for name in FORMATS:
        rows, speeds = [[name, "ours, µs", "torch, µs", "TFLOP/s", "speed", "on the wall"]], []
        for row in result["layers"]:
            gpu, wall = ([sum(row[name][side][kind].values()) for side in SIDES] for kind in ("gpu", "wall"))
            speeds.append((gpu[1] / gpu[0], wall[1] / wall[0]))
            figures = (f"{1e6 * seconds:.0f}" for seconds in gpu)
            rate = f"{row['flops'] / gpu[0] / 1e12:.1f}"
            rows.append([row["name"], *figures, rate, *(f"{speed:.2f}" for speed in speeds[-1])])
        means = (f"{statistics.geometric_mean(column):.2f}" for column in zip(*speeds, strict=True))
        lines += [columns([*rows, ["geometric mean", "", "", "", *means]]), ""]
    lines.append("Times are of the three passes on the GPU. Speed is torch's time over ours.")
    for name, figure in summary(result).items():
        lines.append(f"{figure:.2f} {AIMS[name][1]}; the aim on an H100 is {AIMS[name][0]}.")
    return "\n".join(lines)
