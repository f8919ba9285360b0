"""Convolutions in NumPy loops, as people write them, each with switches that plant a mistake.

They share nothing with the package. A padded copy and slices stand where the package has index tables.
"""

import numpy as np
import torch


def _padded(x, padding, mode="constant"):
    return np.pad(x, [(0, 0), (0, 0), *((p, p) if np.isscalar(p) else p for p in padding)], mode)


def _window(i, j, kernel, stride, dilation):
    return tuple(
        slice(at * s, at * s + d * (k - 1) + 1, d)
        for at, k, s, d in zip((i, j), kernel, stride, dilation, strict=True)
    )


def _channels(m, per_group_out, per_group_in, groups, bug):
    if bug == "interleaved":
        return slice(m // per_group_out, None, groups)
    group = m % groups if bug == "round robin" else m // per_group_out
    return slice(group * per_group_in, (group + 1) * per_group_in)


def forward(x, w, b, stride, padding, dilation, groups, bug=""):
    if bug == "pads one side":
        padding = [(2 * p, 0) for p in padding]
    xp = _padded(x, padding[::-1] if bug == "pads crosswise" else padding)
    plane = [(xp.shape[2 + a] - dilation[a] * (w.shape[2 + a] - 1) - 1) // stride[a] + 1 for a in (0, 1)]
    y = np.zeros((len(x), len(w), *plane), x.dtype)
    for m, i, j in np.ndindex(y.shape[1:]):
        channels = _channels(m, len(w) // groups, w.shape[1], groups, bug)
        patch = xp[:, channels, *_window(i, j, w.shape[2:], stride, dilation)]
        y[:, m, i, j] = (patch * w[m]).sum((1, 2, 3))
    return y if b is None else y + b[:, None, None]


def grad_input(size, w, g, stride, padding, dilation, groups, bug=""):
    dilation = (1, 1) if "no dilation" in bug else dilation
    stride = stride[::-1] if bug == "strides crosswise" else stride
    w = np.rot90(w, 2, (2, 3)) if "flipped" in bug else w
    spare = 40 if bug == "strides crosswise" else 0
    padded = np.zeros(
        (*size[:2], size[2] + 2 * padding[0] + spare, size[3] + 2 * padding[1] + spare), g.dtype
    )
    for m, i, j in np.ndindex(g.shape[1:]):
        where = (slice(None), _channels(m, len(w) // groups, w.shape[1], groups, bug))
        where += _window(i, j, w.shape[2:], stride, dilation)
        kernel = w[:, m] if bug == "w[c, m]" else w[m]
        stamp = kernel if bug == "no grad_output" else g[:, m, i, j, None, None, None] * kernel
        if "assigns" in bug:
            padded[where] = stamp
        else:
            padded[where] += stamp
    top, left = (0, 0) if bug == "crops the end" else padding
    result = padded[:, :, top : top + size[2], left : left + size[3]]
    return -result if "negated" in bug else result


def grad_weight(x, size, g, stride, padding, dilation, groups, bug=""):
    xp = _padded(x, padding)
    if bug == "steps swapped":
        xp, stride, dilation = _padded(xp, [(0, 60), (0, 60)]), dilation, stride
    dw = np.zeros(size, x.dtype)
    for n in range(len(x)):
        sample = np.zeros(size, x.dtype)
        for m, i, j in np.ndindex(g.shape[1:]):
            channels = _channels(m, size[0] // groups, size[1], groups, bug)
            sample[m] += g[n, m, i, j] * xp[n, channels, *_window(i, j, size[2:], stride, dilation)]
        dw = sample if "last sample" in bug else dw + sample
    if bug == "scales in place":
        g *= 2
    return dw[:, :, ::-1, ::-1] if "backwards" in bug else dw


def function(input_bug="", weight_bug="", bias_sum=lambda g: g.sum((0, 2, 3)), returned=7):
    class Loops(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, w, b, *settings):
            ctx.arrays, ctx.settings = [t.detach().numpy() for t in (x, w)], settings
            return torch.from_numpy(
                forward(*ctx.arrays, None if b is None else b.detach().numpy(), *settings)
            )

        @staticmethod
        def backward(ctx, grad_output):
            (x, w), g = ctx.arrays, grad_output.detach().numpy()
            dx = grad_input(x.shape, w, g, *ctx.settings, input_bug)
            dw = grad_weight(x, w.shape, g, *ctx.settings, weight_bug)
            db = torch.tensor(bias_sum(g)) if ctx.needs_input_grad[2] else None
            return (torch.tensor(dx.copy()), torch.tensor(dw.copy()), db, None, None, None, None)[:returned]

    return Loops


def _spread(array, steps):
    """With zeros between the cells of the last two axes."""
    out = np.zeros(
        (*array.shape[:-2], *((n - 1) * s + 1 for n, s in zip(array.shape[-2:], steps, strict=True)))
    )
    out[..., :: steps[0], :: steps[1]] = array
    return out


def _stamped(g, w, stride, padding, extra, groups, dilation):
    """A transposed convolution whose size follows from its arguments."""
    size = [
        (g.shape[2 + a] - 1) * stride[a] + dilation[a] * (w.shape[2 + a] - 1) + 1 + extra[a] - 2 * padding[a]
        for a in (0, 1)
    ]
    return grad_input((len(g), w.shape[1] * groups, *size), w, g, stride, padding, dilation, groups)


def grad_input_of_its_own_size(size, w, g, stride, padding, dilation, groups):
    return _stamped(g, w, stride, padding, (0, 0), groups, dilation)


def transposed_with_conv2d_order(x, w, b, stride, padding, output_padding, groups, dilation):
    y = _stamped(x, w, stride, padding, dilation, groups, (1, 1))
    return y if b is None else y + b[:, None, None]


def grad_weight_while_it_fits(x, size, g, stride, padding, dilation, groups):
    room = [x.shape[2 + a] + 2 * padding[a] - (g.shape[2 + a] - 1) * stride[a] for a in (0, 1)]
    taps = [len(range(0, room[a], dilation[a])) for a in (0, 1)]
    return grad_weight(x, (*size[:2], *taps), g, stride, padding, dilation, groups)


def transposed_grad_weight(x, size, g, stride, padding, output_padding, groups, dilation, bug=""):
    dw = np.zeros(size)
    for m, c in np.ndindex(size[:2]):
        plane = g[:, m // (size[0] // groups) * size[1] + c]
        if bug == "full convolution":
            small, large = _spread(x[:, m], stride), _spread(plane, dilation)
            full = np.zeros([a + b + 20 for a, b in zip(small.shape[1:], large.shape[1:], strict=True)])
            for n, i, j in np.ndindex(small.shape):
                full[i : i + large.shape[1], j : j + large.shape[2]] += small[n, i, j] * large[n]
            dw[m, c] = full[padding[0] :, padding[1] :][: size[2], : size[3]]
            continue
        sliding, fixed = (x[:, m], plane) if bug == "roles" else (plane, x[:, m])
        for (i, j), (p, q) in (
            (tap, at) for tap in np.ndindex(size[2:]) for at in np.ndindex(fixed.shape[1:])
        ):
            row, col = (
                p * stride[0] + i * dilation[0] - padding[0],
                q * stride[1] + j * dilation[1] - padding[1],
            )
            if 0 <= row < sliding.shape[1] and 0 <= col < sliding.shape[2]:
                dw[m, c, i, j] += sliding[:, row, col] @ fixed[:, p, q]
    return dw


def forward_from_raw_memory(x, w, b, stride, padding, dilation, groups):
    """As a kernel in C sees an array when it is given only the pointer and the shape."""
    dense = np.lib.stride_tricks.as_strided(x, strides=np.empty(x.shape, x.dtype).strides)
    return forward(dense, w, b, stride, padding, dilation, groups)


def fft_forward(x, w, b, stride, padding, dilation, groups):
    xp, kernel = _padded(x, padding), _spread(w, dilation)
    spectra = np.fft.rfft2(xp).reshape(len(x), groups, 1, w.shape[1], xp.shape[2], -1)
    filters = np.fft.rfft2(kernel, xp.shape[2:]).conj().reshape(groups, -1, *spectra.shape[3:])
    y = np.fft.irfft2((spectra * filters).sum(3), xp.shape[2:]).reshape(len(x), len(w), *xp.shape[2:])
    y = y[
        ..., : xp.shape[2] - kernel.shape[2] + 1 : stride[0], : xp.shape[3] - kernel.shape[3] + 1 : stride[1]
    ]
    return y if b is None else y + b[:, None, None]
