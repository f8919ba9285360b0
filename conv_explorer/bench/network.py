"""What watching a whole network costs: `intercept` beside `convert`, and `survey` beside a plain step."""

import copy
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from ..autograd.interception.handle import intercept
from ..explorer import survey
from ..nn import convert
from ..recipes import clipped_gradients
from .cpu import setup
from .models import resnet18, resnet50, training_step
from .timing import alternate, columns

SURVEYED_BATCHES = (1, 4)


def run(seconds: float = 1.0, batch: int = 16, size: int = 224) -> dict[str, Any]:
    torch.manual_seed(0)
    images, labels, figures = torch.randn(batch, 3, size, size), torch.randint(1000, (batch,)), {}
    for name, rules in {"intercept": None, "intercept with a rule": clipped_gradients()}.items():
        model = resnet18()
        converted = convert(copy.deepcopy(model), rules=rules)
        with intercept(model, rules=rules):
            times = alternate([training_step(m, images, labels) for m in (model, converted)], 10 * seconds)
        figures[f"{name} beside convert: ResNet-18, batch {batch}, ms"] = [1e3 * time for time in times]
    model = resnet50()
    for count in SURVEYED_BATCHES:
        jobs, name = (
            _surveyed_and_plain(model, images[:count], labels[:count]),
            f"survey: ResNet-50, batch {count}",
        )
        figures[f"{name}, ms"] = [1e3 * time for time in alternate(jobs, 3 * seconds, rounds=3)]
        figures[f"{name}, peak MB"] = [_peak_bytes(job) / 1e6 for job in jobs]
    rows = [{"what": what, "watched": watched, "plain": plain} for what, (watched, plain) in figures.items()]
    return {**setup(), "size": size, "rows": rows}


def _surveyed_and_plain(
    model: nn.Module, images: torch.Tensor, labels: torch.Tensor
) -> list[Callable[[], Any]]:
    def plain() -> None:
        F.cross_entropy(model(images), labels).backward()
        model.zero_grad()

    return [lambda: survey(model, images, lambda scores: F.cross_entropy(scores, labels)), plain]


def _peak_bytes(job: Callable[[], Any]) -> int:
    """The most that torch's allocator holds during the job, beyond what it held before."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        job()
    changes = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]  # type: ignore[union-attr]
    sizes = torch.tensor([event.nbytes() for event in sorted(changes, key=lambda event: event.start_ns())])
    return int(sizes.cumsum(0).max())


def table(result: dict[str, Any]) -> str:
    head = ["at {size}x{size}".format(**result), "watched", "plain", "ratio"]
    rows = (
        [r["what"], f"{r['watched']:.0f}", f"{r['plain']:.0f}", f"{r['watched'] / r['plain']:.3f}"]
        for r in result["rows"]
    )
    return columns([head, *rows])
