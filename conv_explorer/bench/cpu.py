"""Forward, grad_input and grad_weight of single layers, beside torch, as in `docs/performance.md`."""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import geometric_mean
from typing import Any

import numba
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from .. import functional
from ..kernels.cpu.machine import machine
from . import limits
from .layers import Layer, load
from .timing import alternate, columns
from .verification import operands, oracle_of, verified

FORMATS = {"contiguous": torch.contiguous_format, "channels_last": torch.channels_last}
ALGORITHMS = ("auto", "fastest")


def passes(
    library: Any, layer: Layer, tensors: Sequence[Tensor], **options: str
) -> Callable[[], tuple[Tensor, ...]]:
    """A job that runs all three passes through autograd, as training does."""
    input, weight = (tensor.detach().requires_grad_() for tensor in tensors[:2])
    forward = partial(getattr(library, layer.op), input, weight, **layer.settings, **options)

    def job() -> tuple[Tensor, ...]:
        output = forward()
        return (output.detach(), *torch.autograd.grad(output, (input, weight), tensors[2]))

    return job


def setup() -> dict[str, Any]:
    cpu = machine()
    return {
        "cpu": cpu.name,
        "vector_bits": 8 * cpu.vector_bytes,
        "threads": torch.get_num_threads(),
        "torch": str(torch.__version__),
        "numba": numba.__version__,
    }


def run(
    layers: Sequence[Layer] | None = None, seconds: float = 1.0, dtype: str = "float32"
) -> dict[str, Any]:
    limit, rows = limits.measure(torch.get_num_threads()), []
    for layer in (progress := tqdm(layers or load(), unit="layer", leave=False, disable=None)):
        progress.set_postfix_str(layer.name)
        oracle = oracle_of(layer, operands(layer, dtype=dtype))
        row: dict[str, Any] = {"name": layer.name, "family": layer.family}
        for name in FORMATS:
            tensors = operands(layer, name, dtype)
            jobs = [passes(functional, layer, tensors, algorithm=algorithm) for algorithm in ALGORITHMS]
            errors = [verified(layer, job(), oracle) for job in jobs]
            *times, theirs = alternate([*jobs, passes(F, layer, tensors)], seconds)
            least = limit.seconds(layer.flops, layer.size * tensors[0].itemsize / 4)
            default, fastest = (
                {
                    "ours": ours,
                    "torch": theirs,
                    "speedup": theirs / ours,
                    "of_limit": least / ours,
                    "error": error,
                }
                for ours, error in zip(times, errors, strict=True)
            )
            row[name] = default | {"fastest": fastest}
        rows.append(row)
    summary = {name: _summary(rows, name) for name in FORMATS}
    return {**setup(), "dtype": dtype, "limits": limit._asdict(), "layers": rows, "summary": summary}


def _summary(rows: list[dict[str, Any]], name: str) -> dict[str, Any]:
    def over(cells: list[dict[str, float]]) -> dict[str, Any]:
        speedups = [cell["speedup"] for cell in cells]
        worst, layer = min(zip(speedups, (row["name"] for row in rows), strict=True))
        return {"geometric_mean": geometric_mean(speedups), "worst": worst, "worst_layer": layer}

    return over([row[name] for row in rows]) | {"fastest": over([row[name]["fastest"] for row in rows])}


def table(result: dict[str, Any]) -> str:
    rows = [["", *(cell for name in FORMATS for cell in (name, "", "", "", ""))]]
    rows.append(["layer", *("ours, ms", "torch, ms", "speed-up", "of limit", "fastest") * len(FORMATS)])
    for row in result["layers"]:
        rows.append([row["name"]])
        for cell in (row[name] for name in FORMATS):
            times = (f"{cell[side] * 1e3:.2f}" for side in ("ours", "torch"))
            rows[-1] += [*times, f"{cell['speedup']:.2f}", f"{cell['of_limit']:.0%}"]
            rows[-1].append(f"{cell['fastest']['speedup']:.2f}")
    limit = result["limits"]
    lines = [
        "{cpu}, {vector_bits}-bit vectors, {threads} threads, torch {torch}, Numba {numba}".format(**result)
        + f", {result.get('dtype', 'float32')}",
        f"the machine's limits: {limit['flops'] / 1e9:.0f} GFLOP/s, {limit['bandwidth'] / 1e9:.1f} GB/s",
        "",
        columns(rows),
        "",
    ]
    for name, summary in result["summary"].items():
        text = "{geometric_mean:.2f} times torch's speed in geometric mean; worst {worst:.2f} ({worst_layer})"
        lines.append(f"{name}: {text.format(**summary)}")
        lines.append(f'  with algorithm="fastest": {text.format(**summary["fastest"])}')
    return "\n".join(lines)
