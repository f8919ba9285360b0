"""Small stand-ins for the ways in which real models call their convolutions."""

import copy

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.functional import conv2d as imported_early

import conv_explorer as ce

TRIPLED = ce.Rules(grad_weight=lambda call, g: 3 * call.grad_weight(g))


class Standardised(nn.Conv2d):
    """As in BiT and NFNets."""

    def forward(self, x):
        weight = self.weight - self.weight.mean((1, 2, 3), keepdim=True)
        return F.conv2d(x, weight, self.bias, self.stride, self.padding)


class PadsItself(nn.Conv2d):
    """As in EfficientNets that were ported from TensorFlow."""

    def forward(self, x):
        return imported_early(F.pad(x, (0, 1, 0, 1)), weight=self.weight, bias=self.bias, stride=[2, 2])


class Conditional(nn.Module):
    """As CondConv: no layer, and a weight for each sample."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(2, 3, 3, 1, 1))

    def forward(self, x):
        return torch.conv2d(x.flatten(0, 1)[None], self.weight.flatten(0, 1), groups=2).view_as(x)


class Spelled(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.weight, self.function = nn.Parameter(torch.randn(3, 3, 3, 2) / 4), function

    def forward(self, x):
        return self.function(x, self.weight)


class Ranks(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows = nn.Sequential(nn.Conv1d(3, 2, 3, padding="same"), nn.ConvTranspose1d(2, 3, 2, 2))
        self.volume = nn.Sequential(
            nn.Conv3d(1, 2, (2, 3, 1), padding=1), nn.ConvTranspose3d(2, 1, 2, (1, 2, 1))
        )

    def forward(self, x):
        return self.rows(x.flatten(2)).sum() + self.volume(x[:, None])


def zoo():
    torch.manual_seed(0)
    reflecting = nn.Conv2d(3, 3, 3, padding=1, padding_mode="reflect")
    layers = (
        Standardised(3, 3, 3, padding=1),
        nn.Tanh(),
        PadsItself(3, 3, 3),
        Conditional(),
        reflecting,
        Ranks(),
    )
    return nn.Sequential(*layers).double()


ZOO = ["0", "2", "3", "4", "5.rows.0", "5.rows.1", "5.volume.0", "5.volume.1"]


def sample(height=7):
    return torch.randn(2, 3, height, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(1))


def gradients(model, run=None):
    model.zero_grad()
    (run or model)(sample()).sin().sum().backward()
    return {name: p.grad for name, p in model.named_parameters() if p.grad is not None}


def tripled(model, only=""):
    """The gradients that TRIPLED gives, from a model that is not intercepted."""
    found = gradients(copy.deepcopy(model))
    return {n: 3 * g if n.endswith("weight") and n.startswith(only) else g for n, g in found.items()}
