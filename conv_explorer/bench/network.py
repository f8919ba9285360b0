"""What watching a whole network costs: `intercept` beside `convert`."""

import copy
from typing import Any

import torch

from ..autograd.interception.handle import intercept
from ..nn import convert
from ..recipes import clipped_gradients
from .cpu import setup
from .models import resnet18, training_step
from .timing import alternate, columns


def run(seconds: float = 1.0, batch: int = 16, size: int = 224) -> dict[str, Any]:
    torch.manual_seed(0)
    images, labels, rows = torch.randn(batch, 3, size, size), torch.randint(1000, (batch,)), []
    for name, rules in {"intercept": None, "intercept, with a rule": clipped_gradients()}.items():
        model = resnet18()
        converted = convert(copy.deepcopy(model), rules=rules)
        with intercept(model, rules=rules):
            ours, plain = alternate(
                [training_step(m, images, labels) for m in (model, converted)], 10 * seconds
            )
        rows.append(
            {"what": f"{name}: ResNet-18 beside convert, ms", "ours": 1e3 * ours, "plain": 1e3 * plain}
        )
    return {**setup(), "batch": batch, "size": size, "rows": rows}


def table(result: dict[str, Any]) -> str:
    head = ["batch {batch}, {size}x{size}".format(**result), "watched", "plain", "ratio"]
    rows = (
        [r["what"], f"{r['ours']:.0f}", f"{r['plain']:.0f}", f"{r['ours'] / r['plain']:.3f}"]
        for r in result["rows"]
    )
    return columns([head, *rows])
