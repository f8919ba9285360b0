"""What watching a whole network costs: `intercept` beside `convert`, and `survey` beside a plain step."""

import copy
from collections.abc import Callable
from statistics import median
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from ..autograd.interception.handle import intercept
from ..explorer import survey
from ..nn import convert
from ..recipes import clipped_gradients
from ..tracing.private import silent_profiler
from .cpu import setup
from .models import resnet18, resnet50, training_step
from .timing import columns, paired_ratio, turns


def run(seconds: float = 1.0, batch: int = 4, size: int = 224) -> dict[str, Any]:
    """Interception costs a fixed time, so a small batch is the harder case, and gives more pairs of steps."""
    torch.manual_seed(0)
    images, labels, rows = torch.randn(batch, 3, size, size), torch.randint(1000, (batch,)), []
    for name, rules in {"intercept": None, "intercept with a rule": clipped_gradients()}.items():
        model = resnet18()
        shared = {id(p): p for p in model.parameters()}  # or their places in memory would differ too
        converted = convert(copy.deepcopy(model, shared), rules=rules)
        with intercept(model, rules=rules):
            times = turns([training_step(m, images, labels) for m in (model, converted)], 30 * seconds)
        rows.append(_timed(f"{name} beside convert: ResNet-18, batch {batch}, ms", *times))
    model = resnet50()
    for count in sorted({1, batch}):
        jobs, name = (
            _surveyed_and_plain(model, images[:count], labels[:count]),
            f"survey: ResNet-50, batch {count}",
        )
        rows.append(_timed(f"{name}, ms", *turns(jobs, 3 * seconds, rounds=3)))
        watched, plain = (_peak_bytes(job) / 1e6 for job in jobs)
        rows.append(
            {"what": f"{name}, peak MB", "watched": watched, "plain": plain, "ratio": watched / plain}
        )
    return {**setup(), "size": size, "rows": rows}


def _timed(what: str, watched: list[float], plain: list[float]) -> dict[str, Any]:
    ratio, *interval = paired_ratio(watched, plain)
    medians = {"watched": 1e3 * median(watched), "plain": 1e3 * median(plain)}
    return {"what": what, **medians, "ratio": ratio, "interval": interval, "pairs": len(plain)}


def _surveyed_and_plain(
    model: nn.Module, images: torch.Tensor, labels: torch.Tensor
) -> list[Callable[[], Any]]:
    def plain() -> None:
        F.cross_entropy(model(images), labels).backward()
        model.zero_grad()

    return [lambda: survey(model, images, lambda scores: F.cross_entropy(scores, labels)), plain]


def _peak_bytes(job: Callable[[], Any]) -> int:
    """The most that torch's allocator holds during the job, beyond what it held before."""
    with silent_profiler(), torch.autograd.profiler.profile(profile_memory=True) as profile:
        job()
    changes = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]  # type: ignore[union-attr]
    sizes = torch.tensor([event.nbytes() for event in sorted(changes, key=lambda event: event.start_ns())])
    return int(sizes.cumsum(0).max())


def table(result: dict[str, Any]) -> str:
    lines = [["at {size}x{size}".format(**result), "watched", "plain", "ratio", "95% interval", "pairs"]]
    for r in result["rows"]:
        spread = ["{:.3f} to {:.3f}".format(*r["interval"]), str(r["pairs"])] if "pairs" in r else ["", ""]
        lines.append([r["what"], f"{r['watched']:.0f}", f"{r['plain']:.0f}", f"{r['ratio']:.3f}", *spread])
    return columns(lines)
