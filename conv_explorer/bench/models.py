"""A whole training step of two converted networks, beside the same networks in torch."""

import copy
from collections.abc import Callable
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import tqdm

from ..nn import convert
from .cpu import ALGORITHMS, FORMATS, setup
from .timing import alternate, columns


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut or nn.Identity()

    def forward(self, input: Tensor) -> Tensor:
        return self.body(input).add_(self.shortcut(input))


def _unit(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def _classifier(channels: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)]


def resnet18() -> nn.Module:
    layers, width = [_unit(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], 64
    for outputs in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = outputs // width
        body = nn.Sequential(_unit(width, outputs, 3, stride), nn.ReLU(True), _unit(outputs, outputs, 3))
        layers += [Residual(body, _unit(width, outputs, 1, 2) if stride > 1 else None), nn.ReLU(True)]
        width = outputs
    return nn.Sequential(*layers, *_classifier(width))


def resnet50() -> nn.Module:
    layers, width = [_unit(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], 64
    for inner, repeats in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for stride in (1 if inner == 64 else 2, *[1] * (repeats - 1)):
            narrow = _unit(width, inner, 1), nn.ReLU(True), _unit(inner, inner, 3, stride), nn.ReLU(True)
            shortcut = None if width == 4 * inner else _unit(width, 4 * inner, 1, stride)
            layers += [Residual(nn.Sequential(*narrow, _unit(inner, 4 * inner, 1)), shortcut), nn.ReLU(True)]
            width = 4 * inner
    return nn.Sequential(*layers, *_classifier(width))


def mobilenet_v2() -> nn.Module:
    layers, width = [_unit(3, 32, 3, 2), nn.ReLU6(True)], 32
    stages = [
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    ]
    for expansion, outputs, repeats, first_stride in stages:
        for stride in (first_stride, *[1] * (repeats - 1)):
            hidden = width * expansion
            expand = [_unit(width, hidden, 1), nn.ReLU6(True)] if expansion > 1 else []
            depthwise = _unit(hidden, hidden, 3, stride, groups=hidden)
            body = nn.Sequential(*expand, depthwise, nn.ReLU6(True), _unit(hidden, outputs, 1))
            layers.append(Residual(body) if width == outputs else body)
            width = outputs
    return nn.Sequential(*layers, _unit(width, 1280, 1), nn.ReLU6(True), *_classifier(1280))


MODELS = {"ResNet-18": resnet18, "MobileNetV2": mobilenet_v2}


def training_step(model: nn.Module, images: Tensor, labels: Tensor) -> Callable[[], None]:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def step() -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(images), labels).backward()
        optimizer.step()

    return step


def run(seconds: float = 1.0, batch: int = 16, size: int = 224) -> dict[str, Any]:
    rows = []
    for name, memory_format in tqdm(list(product(MODELS, FORMATS)), unit="model", leave=False, disable=None):
        torch.manual_seed(0)
        stock = MODELS[name]().to(memory_format=FORMATS[memory_format])  # type: ignore[call-overload]
        images = torch.randn(batch, 3, size, size).to(memory_format=FORMATS[memory_format])
        labels = torch.randint(1000, (batch,))
        models = [*(convert(copy.deepcopy(stock), algorithm=algorithm) for algorithm in ALGORITHMS), stock]
        *times, theirs = alternate([training_step(model, images, labels) for model in models], 10 * seconds)
        default, fastest = ({"ours": ours, "torch": theirs, "speedup": theirs / ours} for ours in times)
        rows.append({"model": name, "format": memory_format, **default, "fastest": fastest})
    return {**setup(), "batch": batch, "size": size, "steps": rows}


def table(result: dict[str, Any]) -> str:
    head = [
        "training step, batch {batch}, {size}x{size}".format(**result),
        "ours, ms",
        "torch, ms",
        "speed-up",
        "fastest",
    ]
    rows = (
        [
            f"{r['model']}, {r['format']}",
            f"{r['ours'] * 1e3:.0f}",
            f"{r['torch'] * 1e3:.0f}",
            f"{r['speedup']:.2f}",
            f"{r['fastest']['speedup']:.2f}",
        ]
        for r in result["steps"]
    )
    return columns([head, *rows])
