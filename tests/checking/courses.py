"""Convolutions as courses and from-scratch projects write them, with switches that plant a mistake."""

import numpy as np
import torch
import torch.nn.functional as F
from torch.nn.grad import conv2d_input, conv2d_weight


def _taps(w, shape, stride):
    """Each tap, with the cells of the padded input that it meets."""
    for tap in np.ndindex(w.shape[2:]):
        yield (
            (..., *tap),
            (..., *(slice(k, k + (n - 1) * stride + 1, stride) for k, n in zip(tap, shape, strict=True))),
        )


def _pad(x, pad):
    return np.pad(x, [(0, 0), (0, 0), *[(pad, pad)] * (x.ndim - 2)])


def convolve(x, w, stride, pad):
    padded = _pad(x, pad)
    shape = [(n - k) // stride + 1 for n, k in zip(padded.shape[2:], w.shape[2:], strict=True)]
    return sum(np.einsum("nc...,oc->no...", padded[cells], w[tap]) for tap, cells in _taps(w, shape, stride))


def gradients(g, x, w, stride, pad, bug=""):
    padded = _pad(x, pad)
    dx, dw = np.zeros(padded.shape), np.zeros(w.shape)
    if bug == "pads g":
        g = _pad(g, pad)[*map(slice, g.shape)]
    w = np.rot90(w, 2) if bug == "rot90" else w
    for tap, cells in _taps(w[..., : w.shape[2]] if bug == "square" else w, g.shape[2:], stride):
        dx[cells] += np.einsum("no...,oc->nc...", g, w[tap])
        dw[tap] = np.tensordot(g, padded[cells], [[0, *range(2, g.ndim)]] * 2)
    crop = [slice(pad, -pad if bug == "crop" else pad + n) for n in x.shape[2:]]
    dx = dx if bug == "no crop" else dx[..., *crop]
    return dx.squeeze() if bug == "squeeze" else dx, dw, g.sum((0, *range(2, g.ndim)))


def pair(bug=""):
    kept = []

    def forward(x, w, b, params):
        kept[:] = x, w, params
        return convolve(x, w, params["stride"], params["pad"]) + b.reshape(-1, *[1] * (x.ndim - 2)), (
            x,
            w,
            params,
        )

    def backward(dout, cache):
        x, w, params = kept if bug == "global" else cache
        return gradients(dout, x, w, params["stride"], params["pad"], bug)

    return forward, backward


def _first(array):
    return np.moveaxis(array, -1, 1)


def nhwc_pair(bug=""):
    """It takes only square kernels, and a bias of shape (1, 1, 1, O)."""

    def forward(A_prev, W, b, hparameters):
        W = W.reshape(len(W), len(W), *W.shape[2:]).transpose(3, 2, 0, 1)
        Z = convolve(_first(A_prev), W, hparameters["stride"], hparameters["pad"])
        return np.moveaxis(Z, 1, -1) + b[0, 0, 0, :], (A_prev, W, hparameters)

    def backward(dZ, cache):
        A_prev, W, hparameters = cache
        dx, dW, db = gradients(_first(dZ), _first(A_prev), W, hparameters["stride"], hparameters["pad"], bug)
        dA_prev = np.moveaxis(dx, 1, -1)
        assert dA_prev.shape == A_prev.shape
        return dA_prev, dW.transpose(2, 3, 1, 0), db.reshape(1, 1, 1, -1)

    return forward, backward


def backward_alone(dZ, x, W, b, padding="same", stride=(1, 1)):
    """Its "same" keeps the size at any stride."""
    wanted = [((n - 1) * s + k - n + 1) // 2 for n, k, s in zip(x.shape[1:3], W.shape, stride, strict=False)]
    settings = {"stride": stride, "padding": wanted if padding == "same" else 0}
    g, x, w = (torch.from_numpy(a) for a in (_first(dZ), _first(x), W.transpose(3, 2, 0, 1)))
    dx, dw = conv2d_input(x.shape, w, g, **settings), conv2d_weight(x, w.shape, g, **settings)
    return dx.permute(0, 2, 3, 1).numpy(), dw.permute(2, 3, 1, 0).numpy(), dZ.sum((0, 1, 2), keepdims=True)


def one_image(image, filters, bias):
    return convolve(image[None], filters, 1, 1)[0] + bias[:, :, None], (image, filters)


def one_image_backward(dout, cache):
    return gradients(dout[None], cache[0][None], cache[1], 1, 1)[1:]


class WithArrays:
    def __init__(self, W, b, stride=1, pad=0):
        self.W, self.b, self.stride, self.pad = W, b, stride, pad

    def forward(self, x):
        self.x = x
        return convolve(x, self.W, self.stride, self.pad) + self.b.reshape(-1, *[1] * (x.ndim - 2))

    def backward(self, dout):
        dx, self.dW, self.db = gradients(dout, self.x, self.W, self.stride, self.pad)
        return dx


class WithSizes(WithArrays):
    def __init__(self, num_filters, filter_size, num_channels, stride=1, padding=0):
        W = np.random.randn(num_filters, num_channels, filter_size, filter_size).astype(np.float32)
        super().__init__(W, np.zeros((num_filters, 1)), stride, padding)

    def backward(self, dout):
        dx, dW, db = gradients(dout, self.x, self.W, self.stride, self.pad)
        return {"b": db, "x": dx, "W": dW}


class Stepping:
    """One image, a bias for each cell of the output, and a learning rate."""

    early = False

    def __init__(self, input_shape, kernel_size, depth):
        channels, *plane = input_shape
        self.kernels = np.random.randn(depth, channels, kernel_size, kernel_size)
        self.biases = np.random.randn(depth, *(n - kernel_size + 1 for n in plane))

    def forward(self, input):
        self.input = input
        return convolve(input[None], self.kernels, 1, 0)[0] + self.biases

    def backward(self, output_gradient, learning_rate):
        dx, dw, _ = gradients(output_gradient[None], self.input[None], self.kernels, 1, 0)
        self.kernels -= learning_rate * dw
        self.biases -= learning_rate * output_gradient
        return (
            gradients(output_gradient[None], self.input[None], self.kernels, 1, 0)[0] if self.early else dx
        )[0]


class SteppingEarly(Stepping):
    early = True


class Grey:
    """A first layer: one plane in, channels last out, no bias, no grad_input, and its own learning rate."""

    def __init__(self, num_filters):
        self.filters = np.random.randn(num_filters, 3, 3)

    def forward(self, image):
        self.image = image[None, None]
        return np.moveaxis(convolve(self.image, self.filters[:, None], 1, 0)[0], 0, -1)

    def backprop(self, d_L_d_out):
        self.filters -= (
            0.01 * gradients(_first(d_L_d_out[None]), self.image, self.filters[:, None], 1, 0)[1][:, 0]
        )


class OnTensors(torch.nn.Module):
    early = False

    def __init__(self, in_channels, out_channels, kernel_size, padding=0, lr=0.1):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(out_channels, in_channels, *kernel_size))
        self.padding, self.lr = padding, lr

    def forward(self, x):
        self.x = x
        return F.conv2d(x, self.weight, padding=self.padding)

    def backward(self, grad):
        weight = self.weight.data if self.early else self.weight.data.clone()
        self.weight.data -= self.lr * conv2d_weight(self.x, weight.shape, grad, padding=self.padding)
        return conv2d_input(self.x.shape, weight, grad, padding=self.padding)


class OnTensorsEarly(OnTensors):
    early = True


class KeptOnTheClass(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w):
        KeptOnTheClass.saved = x, w
        return F.conv2d(x, w)

    @staticmethod
    def backward(ctx, g):
        x, w = KeptOnTheClass.saved
        return conv2d_input(x.shape, w, g), conv2d_weight(x, w.shape, g)


class Packed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, params):
        ctx.save_for_backward(x, w)
        ctx.pad, ctx.stride = params
        return F.conv2d(x, w, None, ctx.stride, ctx.pad)

    @staticmethod
    def backward(ctx, g):
        (x, w), settings = ctx.saved_tensors, (ctx.stride, ctx.pad)
        return conv2d_input(x.shape, w, g, *settings), conv2d_weight(x, w.shape, g, *settings), None
