"""Convolutions made of torch calls, as people post them: right ones, and ones with a mistake."""

import torch
import torch.nn.functional as F
from torch.nn.grad import conv2d_input, conv2d_weight


def bias_sum(g):
    return g.sum((0, 2, 3))


def function(grad_input=conv2d_input, grad_weight=conv2d_weight, grad_bias=bias_sum, returned=7):
    class Conv(torch.autograd.Function):
        @staticmethod
        def forward(ctx, input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
            ctx.save_for_backward(input, weight)
            stride, padding, dilation = ((n, n) if type(n) is int else n for n in (stride, padding, dilation))
            ctx.settings = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
            return F.conv2d(input, weight, bias, **ctx.settings)

        @staticmethod
        def backward(ctx, g):
            input, weight = ctx.saved_tensors
            needs = ctx.needs_input_grad
            return (
                grad_input(input.shape, weight, g, **ctx.settings) if needs[0] else None,
                grad_weight(input, weight.shape, g, **ctx.settings) if needs[1] else None,
                grad_bias(g) if needs[2:3] == (True,) else None,
                *[None] * 4,
            )[:returned]

    return Conv


def leftover(size, w, stride, padding, dilation):
    return [
        (size[2 + a] + 2 * padding[a] - dilation[a] * (w.shape[2 + a] - 1) - 1) % stride[a] for a in (0, 1)
    ]


def by_transposed(size, w, g, stride, padding, dilation, groups):
    extra = leftover(size, w, stride, padding, dilation)
    return F.conv_transpose2d(g, w, None, stride, padding, extra, groups, dilation)


def by_full_convolution(size, w, g, stride, padding, dilation, groups, flip=True, regroup=True):
    spread = g.new_zeros(*g.shape[:2], *((g.shape[2 + a] - 1) * stride[a] + 1 for a in (0, 1)))
    spread[..., :: stride[0], :: stride[1]] = g
    edge = [dilation[a] * (w.shape[2 + a] - 1) for a in (0, 1)]
    spread = F.pad(spread, (edge[1], edge[1] + stride[1], edge[0], edge[0] + stride[0]))
    kernel = w.unflatten(0, (groups, -1)).transpose(1, 2) if regroup else w.transpose(0, 1)
    kernel = kernel.reshape(size[1], -1, *w.shape[2:])
    full = F.conv2d(spread, kernel.flip(2, 3) if flip else kernel, None, 1, 0, dilation, groups)
    return full[:, :, padding[0] :, padding[1] :][:, :, : size[2], : size[3]]


def by_convolution(x, size, g, stride, padding, dilation, groups, swap=True, crop=True):
    steps = {"stride": dilation, "dilation": stride} if swap else {"stride": stride, "dilation": dilation}
    pairs = zip(x.chunk(groups, 1), g.chunk(groups, 1), strict=True)
    parts = [F.conv2d(a.transpose(0, 1), b.transpose(0, 1), padding=padding, **steps) for a, b in pairs]
    dw = torch.cat(parts, 1).transpose(0, 1)
    return dw[..., : size[2], : size[3]] if crop else dw


def by_index_put(size, w, g, stride, padding, dilation, groups, accumulate=True):
    """col2im through an index of the padded plane."""
    plane = (size[2] + 2 * padding[0], size[3] + 2 * padding[1])
    cells = torch.arange(plane[0] * plane[1], dtype=torch.float64).view(1, 1, *plane)
    index = F.unfold(cells, w.shape[2:], dilation, 0, stride).long().flatten()
    columns = w.flatten(1).unflatten(0, (groups, -1)).mT @ g.flatten(2).unflatten(1, (groups, -1))
    flat = g.new_zeros(plane[0] * plane[1], size[0] * size[1])
    flat.index_put_((index,), columns.reshape(size[0] * size[1], -1).T, accumulate=accumulate)
    return flat.T.reshape(*size[:2], *plane)[:, :, padding[0] :, padding[1] :][:, :, : size[2], : size[3]]


def unfolded(x, w, b, stride, padding, dilation, groups):
    columns = F.unfold(x, w.shape[2:], dilation, padding, stride).unflatten(1, (groups, -1))
    y = w.flatten(1).unflatten(0, (groups, -1)) @ columns
    rows = (x.shape[2] + 2 * padding[0] - dilation[0] * (w.shape[2] - 1) - 1) // stride[0] + 1
    y = y.reshape(len(x), len(w), rows, -1)
    return y if b is None else y + b[:, None, None]


def repeated_weight(x, size, g, stride=1, padding=0, dilation=1, groups=1, inner=F.conv2d):
    """One grouped convolution in which every sample and input channel is a group. For groups=1."""
    n, c, m = len(x), x.shape[1], g.shape[1]
    kernels = g.repeat(1, c // groups, 1, 1).reshape(-1, 1, *g.shape[2:])
    dw = inner(
        x.reshape(1, n * c, *x.shape[2:]), kernels, None, dilation, padding, dilation=stride, groups=n * c
    )
    dw = dw.reshape(n, c // groups, m, *dw.shape[2:]).sum(0).transpose(0, 1)
    return dw.narrow(2, 0, size[2]).narrow(3, 0, size[3])


def usual_advice(x, size, g, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    return conv2d_weight(g, size, x, stride, padding, dilation, groups)


class UnfoldedReflection(torch.nn.Conv2d):
    """Pads by its mode, and cuts the border's gradient off."""

    def forward(self, x):
        if self.padding_mode == "zeros":
            return super().forward(x)
        pads = self._reversed_padding_repeated_twice
        padded = F.pad(x.detach(), pads, self.padding_mode) + F.pad(x - x.detach(), pads)
        return F.conv2d(padded, self.weight, self.bias, self.stride, 0, self.dilation, self.groups)


class SameWithOddCellFirst(torch.nn.Conv2d):
    def forward(self, x):
        if self.padding != "same":
            return super().forward(x)
        left, right, top, bottom = self._reversed_padding_repeated_twice
        return F.conv2d(F.pad(x, (right, left, bottom, top)), self.weight, self.bias, 1, 0, self.dilation)


class ViaFunction(torch.nn.Conv2d):
    """Inherits padding_mode and never looks at it."""

    def forward(self, x):
        return function().apply(
            x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )
