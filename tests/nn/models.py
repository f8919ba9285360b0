"""Two well-known networks, and ways to observe any model."""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, before, after, stride):
        super().__init__()
        self.body = nn.Sequential(
            *normalised(nn.Conv2d(before, after, 3, stride, 1, bias=False)),
            nn.ReLU(inplace=True),
            *normalised(nn.Conv2d(after, after, 3, 1, 1, bias=False)),
        )
        projection = normalised(nn.Conv2d(before, after, 1, stride, bias=False)) if stride > 1 else ()
        self.shortcut = nn.Sequential(*projection)

    def forward(self, input):
        return torch.relu(self.body(input) + self.shortcut(input))


def normalised(layer):
    return layer, nn.BatchNorm2d(layer.out_channels)


def resnet18(width=64, classes=10):
    layers = [
        *normalised(nn.Conv2d(3, width, 7, 2, 3, bias=False)),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
    ]
    for stage in range(4):
        channels, stride = width << stage, 2 if stage else 1
        layers += [Block(channels // stride, channels, stride), Block(channels, channels, 1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8 * width, classes))


def dcgan_generator(width=64, latent=100):
    layers = [*normalised(nn.ConvTranspose2d(latent, 8 * width, 4, bias=False)), nn.ReLU(inplace=True)]
    for channels in (4 * width, 2 * width, width):
        layers += [
            *normalised(nn.ConvTranspose2d(2 * channels, channels, 4, 2, 1, bias=False)),
            nn.ReLU(True),
        ]
    return nn.Sequential(*layers, nn.ConvTranspose2d(width, 3, 4, 2, 1, bias=False), nn.Tanh())


class NeXtBlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.depthwise = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.mix = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.scale = nn.Parameter(torch.full((width,), 1e-6))

    def forward(self, input):
        branch = (self.scale * self.mix(self.depthwise(input).permute(0, 2, 3, 1))).permute(0, 3, 1, 2)
        if self.training:  # stochastic depth
            branch = branch * torch.empty(()).bernoulli_(0.7) / 0.7
        return input + branch


def convnext(width=8):
    layers = [nn.Conv2d(3, width, 4, 4), NeXtBlock(width), NeXtBlock(width), nn.GroupNorm(1, width)]
    layers += [nn.Conv2d(width, 2 * width, 2, 2), *[NeXtBlock(2 * width) for _ in range(3)]]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2 * width, 10))


class UNet(nn.Module):
    def __init__(self, rank=2, width=8, levels=2, norm=True):
        super().__init__()
        kinds = ("Conv", "ConvTranspose", "BatchNorm", "MaxPool")
        conv, transposed, batch_norm, pool = (getattr(nn, f"{kind}{rank}d") for kind in kinds)

        def unit(before, after):
            return (
                conv(before, after, 3, padding=1),
                batch_norm(after) if norm else nn.Identity(),
                nn.ReLU(True),
            )

        def stage(before, after):
            return nn.Sequential(*unit(before, after), *unit(after, after))

        widths = [width << level for level in range(levels + 1)]
        self.down = nn.ModuleList(map(stage, [3, *widths], widths))
        self.up = nn.ModuleList(transposed(2 * w, w, 2, 2) for w in widths[-2::-1])
        self.merge = nn.ModuleList(stage(2 * w, w) for w in widths[-2::-1])
        self.pool, self.head = pool(2), conv(width, 2, 1)

    def forward(self, input):
        skips = [self.down[0](input)]
        for stage in self.down[1:]:
            skips.append(stage(self.pool(skips[-1])))
        x = skips.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([up(x), skips.pop()], 1))
        return self.head(x)


def outcome(model, input):
    """The output, and the gradients of a loss for the input and for each parameter."""
    input = input.detach().requires_grad_()
    model.zero_grad()
    output = model(input)
    output.sin().sum().backward()
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    return {"output": output, "grad_input": input.grad} | gradients


def profiled(function):
    with torch.autograd.profiler.profile() as profile:
        function()
    return sorted({event.name for event in profile.function_events})


def torch_convolutions(function):
    """The convolution operators of torch's that the profiler sees while `function` runs."""
    return [name for name in profiled(function) if name.startswith("aten::") and "conv" in name]
