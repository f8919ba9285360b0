"""Whole networks, converted, against the same networks on torch's kernels."""

import copy

import pytest
import torch
import torch.nn.functional as F

import conv_explorer as ce
from tests.nn.models import dcgan_generator, profiled, resnet18, torch_convolutions

# Each network, its input, and its loss. Width 64 is the published one.
NETWORKS = {
    "resnet18": (resnet18, (4, 3, 64, 64), lambda output: F.cross_entropy(output, torch.arange(4))),
    "dcgan": (
        dcgan_generator,
        (2, 100, 1, 1),
        lambda output: (output - torch.arange(64).sin()).square().mean(),
    ),
}


@pytest.mark.parametrize("width", [4, pytest.param(64, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_converted_network_follows_torch_for_20_steps_on_our_kernels_alone(name, width):
    build, size, loss_of = NETWORKS[name]
    torch.manual_seed(0)
    reference, batches = build(width).double(), torch.randn(2, *size, dtype=torch.float64)
    model = ce.convert(copy.deepcopy(reference))

    def train(network, steps):
        optimiser, losses = torch.optim.SGD(network.parameters(), lr=0.002, momentum=0.9), []
        for step in range(steps):
            optimiser.zero_grad()
            loss = loss_of(network(batches[step % 2]))
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        return losses

    assert train(model, 1) == pytest.approx(train(reference, 1), rel=1e-12)
    for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
        assert (ours.grad - theirs.grad).abs().max() <= 1e-10 * theirs.grad.abs().max()
    losses, expected = train(model, 20), train(reference, 20)
    print(
        name,
        width,
        "largest relative difference",
        max(abs(a / b - 1) for a, b in zip(losses, expected, strict=True)),
    )
    assert losses == pytest.approx(expected, rel=1e-9)
    assert losses[-2] < losses[0]

    assert "aten::convolution_backward" in torch_convolutions(lambda: train(reference, 1))
    assert torch_convolutions(lambda: train(model, 1)) == []
    primitives = {f"conv_explorer::{name}" for name in ("gather", "scatter", "correlate")}
    assert primitives <= set(profiled(lambda: train(model, 1)))
