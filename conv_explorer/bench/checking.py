"""How long `check` takes: on a right implementation, on named mistakes, and on one that has no name."""

import statistics
import time
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.grad import conv2d_input, conv2d_weight

from ..checking import check
from .timing import columns


class _ThreeMistakes(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Any, weight: Any, bias: Any, *settings: Any) -> torch.Tensor:
        ctx.save_for_backward(input, weight)
        return F.conv2d(input, weight, bias, *settings)

    @staticmethod
    def backward(ctx: Any, g: Any) -> Any:
        input, weight = ctx.saved_tensors
        grad_bias = g.sum(0) if ctx.needs_input_grad[2] else None
        return conv2d_input(input.shape, weight, g), conv2d_weight(input, weight.shape, g), grad_bias


def _flipped(size: Any, weight: Any, g: Any, **settings: Any) -> torch.Tensor:
    return conv2d_input(size, weight.flip(2, 3), g, **settings)


def _nameless(size: Any, weight: Any, g: Any, **settings: Any) -> torch.Tensor:
    return conv2d_input(size, weight.abs(), g, **settings)


# With fixed sizes no simple case narrows the search, so a nameless bug is the slowest to give up on.
_FIXED = {"input_size": (1, 3, 32, 32), "weight_size": (8, 3, 3, 3)}
_JOBS: dict[str, tuple[Any, str, Any]] = {
    "F.conv2d": (F.conv2d, "conv2d", None),
    "one mistake": (_flipped, "conv2d_input", None),
    "three mistakes": (_ThreeMistakes, "conv2d", None),
    "an unknown mistake": (_nameless, "conv2d_input", None),
    "an unknown mistake, fixed sizes": (_nameless, "conv2d_input", _FIXED),
}


def run(rounds: int = 3) -> dict[str, Any]:
    """Each round has its own seed. The first check of all also pays for torch's lazy imports."""
    rows = []
    for name, (candidate, op, settings) in _JOBS.items():
        seconds = []
        for seed in range(rounds):
            start = time.perf_counter()
            report = check(candidate, op, settings=settings, seed=seed)
            seconds.append(time.perf_counter() - start)
        verdict = "passes" if report.ok else ", ".join(report.mistakes) or "fails"
        rows.append(
            {"name": name, "median": statistics.median(seconds), "most": max(seconds), "verdict": verdict}
        )
    return {"checks": rows}


def table(result: dict[str, Any]) -> str:
    rows = [(r["name"], f"{r['median']:.2f}", f"{r['most']:.2f}", r["verdict"]) for r in result["checks"]]
    return columns([("candidate", "median s", "slowest s", "verdict"), *rows])
