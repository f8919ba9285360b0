"""Receptive fields against brute force: a NaN in the input spoils exactly the cells that depend on it."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import conv_explorer as ce


class Step(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def random_step(rng, rank):
    def each(*values):
        return [rng.choice(values) for _ in range(rank)]

    def layer(kind, *arguments, **keywords):
        return getattr(nn, f"{kind}{rank}d")(*arguments, **keywords)

    def same():
        return layer("Conv", 2, 2, each(1, 2, 3), dilation=each(1, 2), padding="same")

    linear, pad = ["linear", "bilinear", "trilinear"][rank - 1], each(0, 1, 2) + each(0, 1)
    index = (..., *[slice(rng.randrange(3), None, rng.choice([1, 2])) for _ in range(rank)])
    return rng.choice(
        [
            lambda: layer("Conv", 2, 2, each(1, 2, 3), each(1, 2), each(0, 1), each(1, 2)),
            lambda: layer("ConvTranspose", 2, 2, each(2, 3), each(1, 2), each(0, 1)),
            lambda: layer("MaxPool", each(2, 3), each(1, 2), each(0, 1), each(1, 2)),
            lambda: layer("AvgPool", each(2, 3)),
            lambda: nn.Upsample(scale_factor=2, mode=rng.choice(["nearest", linear])),
            lambda: nn.Sequential(layer("BatchNorm", 2), nn.ReLU(inplace=True)),
            lambda: Step(lambda x: F.pad(x, pad)),
            lambda: Step(lambda x: x[index]),
            lambda: Step(lambda x, a, b: b(a(x)).add_(x), same(), same()),
            lambda: Step(
                lambda x, a, b: torch.cat([a(x), b(x)], 1).chunk(2, 1)[0] * b(x), same(), same()
            ).apply(tie),
            lambda: Step(
                lambda x, mix: mix(x.flatten(2).mT).transpose(1, 2).reshape(x.shape), nn.Linear(2, 2)
            ),
            lambda: Step(lambda x, a, b: b(torch.cat([x, a(x)], dim=1)), same(), layer("Conv", 4, 2, 1)),
        ]
    )()


def tie(step):
    """Fields know positions and not channels, so both halves of a concatenation get one geometry."""
    if isinstance(step, Step):
        step.parts[0] = step.parts[1]


def by_brute_force(model, sizes):
    """For each axis, the widest reach of the cells in the middle of the output."""
    extents = []
    for axis, size in enumerate(sizes):
        x = torch.randn(size, 2, *sizes)
        x.movedim(2 + axis, 1)[range(size), range(size)] = torch.nan
        with torch.no_grad():
            spoilt = model(x).isnan().movedim(2 + axis, 1).flatten(2).any(2).numpy().T
        extents.append(max(np.ptp(np.flatnonzero(cells)) + 1 for cells in spoilt if cells.any()))
    return extents


@pytest.mark.filterwarnings("ignore:Using padding")
@pytest.mark.parametrize(
    ("rank", "seeds"),
    [(1, range(12)), (2, range(8)), (3, range(4))]
    + [
        pytest.param(rank, range(100, 100 + n), marks=pytest.mark.full)
        for rank, n in [(1, 60), (2, 40), (3, 15)]
    ],
)
def test_fields_agree_with_brute_force_on_random_networks(rank, seeds):
    for seed in seeds:
        rng = random.Random(seed)
        steps = [random_step(rng, rank) for _ in range([6, 4, 2][rank - 1])]
        model = nn.Sequential(*steps, getattr(nn, f"Conv{rank}d")(2, 1, 2)).eval()
        sizes = [[800], [90, 80], [22, 24, 20]][rank - 1]
        field = ce.survey(model, torch.randn(1, 2, *sizes)).layers[-1].receptive_field
        assert list(field) == by_brute_force(model, sizes), (seed, model)


def features(plan):
    layers = [nn.MaxPool2d(*step[1:]) if step[0] == "pool" else nn.Conv2d(1, 1, *step) for step in plan]
    return nn.Sequential(*layers)


VGG = [step for count in (2, 2, 3, 3, 3) for step in [(3, 1, 1)] * count + [("pool", 2)]]
ALEXNET = [(11, 4, 2), ("pool", 3, 2), (5, 1, 2), ("pool", 3, 2), *[(3, 1, 1)] * 3]


@pytest.mark.parametrize(("plan", "extent"), [(VGG, 196), (ALEXNET, 163)], ids=["VGG-16", "AlexNet"])
def test_published_fields_are_not_clipped_to_a_small_input(plan, extent):
    assert ce.survey(features(plan), torch.randn(1, 1, 64, 70)).layers[-1].receptive_field == (extent, extent)


@pytest.mark.parametrize(
    ("between", "field"),
    [
        (lambda x: x * x.mean((2, 3), keepdim=True), None),
        (lambda x: x + F.adaptive_avg_pool2d(x, 1), None),
        (lambda x: x.flatten(2).softmax(-1).view_as(x), None),
        (lambda x: x @ x.mT, None),
        (lambda x: x + x.transpose(2, 3), None),
        (lambda x: x + torch.jit.trace(lambda y: y.flip(2), x.detach())(x), None),
        (lambda x: F.group_norm(x, 2), (5, 3)),
        (lambda x: F.layer_norm(x.permute(0, 2, 3, 1), (4,)).permute(0, 3, 1, 2), (5, 3)),
        (lambda x: x - x.mean(1, keepdim=True), (5, 3)),
        (lambda x: x.permute(0, 1, 3, 2), (3, 5)),
        (lambda x: F.pixel_shuffle(x, 2).repeat_interleave(4, 1), (4, 2)),
        (lambda x: F.adaptive_max_pool2d(x, 4), (8, 6)),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_an_operation_that_mixes_all_positions_ends_the_field_and_a_norm_does_not(between, field):
    model = nn.Sequential(nn.Conv2d(1, 4, (3, 1), padding=(1, 0)), Step(between), nn.Conv2d(4, 1, 3))
    assert [row.receptive_field for row in ce.survey(model, torch.randn(1, 1, 8, 8)).layers] == [
        (3, 1),
        field,
    ]
