"""Ready-made rules. Each works for every operator, can be pickled, and is short enough to copy and change.

Recipes that replace different pieces combine: `binary_weights() | compressed_activations()`. Any two
chain: `masked_weights("mask").then(clipped_gradients())`.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .autograd.rules import Rules, with_origin
from .autograd.rules.call import Call
from .geometry.settings import integer

__all__ = [
    "binary_weights",
    "clipped_gradients",
    "compressed_activations",
    "feedback_alignment",
    "masked_weights",
    "per_sample_gradients",
    "quantized_gradients",
    "quantized_weights",
    "straight_through",
]


def straight_through(transform: Callable[[Tensor], Tensor]) -> Rules:
    """Convolve with `transform(weight)`, and give its gradient to `weight` as if they were the same.

    The backward uses the weight that the forward did, so `transform` may be random.

    >>> straight_through(torch.round)
    straight_through(round)
    """
    if not callable(transform):
        raise TypeError(f"transform must be a function of the weight, but got {type(transform).__name__}")

    def forward(call: Call) -> Tensor:
        call.state["transformed"] = call.weight, transform(call.weight)
        return call.forward(weight=call.state["transformed"][1])

    def grad_input(call: Call, g: Tensor) -> Tensor:
        weight = call.weight.detach()
        source, used = call.state.get("transformed") or (weight, transform(weight))
        if call.chained:
            used = torch.where((weight == source).all(), used, transform(weight))
        # The value of the transformed weight, with the derivative of the weight.
        return call.grad_input(g, weight=used + (call.weight - weight))

    rules = Rules(forward=forward, grad_input=grad_input, needs={"weight"})
    return with_origin(rules, straight_through, transform)


def binary_weights(scale: bool = True) -> Rules:
    """Straight-through weights of +1 and -1, times the mean of `|weight|` if `scale`. Zero counts as +1.

    >>> import conv_explorer as ce
    >>> ce.conv2d(torch.tensor([[[5.0, 2.0]]]), torch.tensor([[[[0.3, -0.1]]]]), rules=binary_weights(False))
    tensor([[[3.]]])
    """

    def binarize(weight: Tensor) -> Tensor:
        size = weight.abs().mean() if scale else weight.new_ones(())
        return torch.where(weight < 0, -size, size)

    return with_origin(straight_through(binarize), binary_weights, scale)


def quantized_weights(bits: int = 8) -> Rules:
    """Straight-through weights, rounded to `2**bits - 1` even steps between `-max|weight|` and `max|weight|`.

    >>> quantized_weights(bits=4) | compressed_activations()
    quantized_weights(4) | compressed_activations(8)
    """
    top = _top_code(bits)
    return with_origin(straight_through(lambda weight: _rounded(weight, top)), quantized_weights, bits)


def feedback_alignment(feedback: Tensor | str) -> Rules:
    """Send the error back through `feedback`, a fixed tensor of the weight's shape, not through the weight.

    A string is the name of a buffer of the layer.

    >>> import conv_explorer as ce
    >>> layer = ce.nn.Conv2d(3, 8, 3)
    >>> layer.rules = feedback_alignment(0.1 * torch.randn_like(layer.weight))
    """
    fixed = _constant("feedback", feedback)
    rules = Rules(grad_input=lambda call, g: call.grad_input(g, weight=_tensor(fixed, call).to(g)), needs=())
    return with_origin(rules, feedback_alignment, fixed)


def masked_weights(mask: Tensor | str) -> Rules:
    """Convolve with `weight * mask`, so that a masked weight neither acts nor learns.

    `mask` is broadcast to the weight's shape, and may be changed in place between steps. A string is the
    name of a buffer of the layer, which follows `.to()`, `deepcopy` and the state dict.

    >>> masked_weights(torch.ones(3, 3).tril())
    masked_weights(<tensor of shape (3, 3)>)
    """
    fixed = _constant("mask", mask)

    def masked(call: Call, like_weight: Tensor) -> Tensor:
        # Kept for the backward, by when `functional_call` has put the layer's own buffer back.
        if "mask" not in call.state:
            call.state["mask"] = _tensor(fixed, call).to(like_weight, copy=True)
        return like_weight * call.state["mask"]

    rules = Rules(
        forward=lambda call: call.forward(weight=masked(call, call.weight)),
        grad_input=lambda call, g: call.grad_input(g, weight=masked(call, call.weight)),
        grad_weight=lambda call, g: masked(call, call.grad_weight(g)),
        needs={"grad_input": {"weight"}, "grad_weight": {"input"}},
    )
    return with_origin(rules, masked_weights, fixed)


def clipped_gradients(limit: float = 1.0, norm: bool = False, per_sample: bool = False) -> Rules:
    """Clamp each cell of grad_weight to `±limit` or, with `norm`, scale it down to that Euclidean norm.

    With `per_sample`, each sample's share is clipped before the shares are added. That alone is not DP-SGD,
    which needs noise and a bound on each sample's gradient for all parameters.

    >>> clipped_gradients(0.5, norm=True)
    clipped_gradients(0.5, True, False)
    """
    if isinstance(limit, bool) or not isinstance(limit, (int, float)):
        raise TypeError(f"limit must be a number, but got {type(limit).__name__}")
    if not 0 < limit < float("inf"):
        raise ValueError(f"limit must be finite and above 0, but got {limit}")

    def grad_weight(call: Call, g: Tensor) -> Tensor:
        gradient = call.grad_weight(g, per_sample=per_sample)
        if norm:
            length = torch.linalg.vector_norm(
                _widened(gradient), dim=tuple(range(-len(call.weight_size), 0)), keepdim=True
            )
            gradient = (gradient * (limit / length.clamp(min=limit))).to(g.dtype)
        else:
            gradient = gradient.clamp(-limit, limit)
        return gradient.sum(0) if per_sample else gradient

    rules = Rules(grad_weight=grad_weight, needs={"input"})
    return with_origin(rules, clipped_gradients, limit, norm, per_sample)


def quantized_gradients(bits: int = 8) -> Rules:
    """Compute grad_input and grad_weight from a grad_output rounded as in `quantized_weights`.

    >>> quantized_gradients(bits=6)
    quantized_gradients(6)
    """
    top = _top_code(bits)
    rules = Rules(
        grad_input=lambda call, g: call.grad_input(_rounded(g, top)),
        grad_weight=lambda call, g: call.grad_weight(_rounded(g, top)),
        needs={"grad_input": {"weight"}, "grad_weight": {"input"}},
    )
    return with_origin(rules, quantized_gradients, bits)


def compressed_activations(bits: int = 8) -> Rules:
    """Save the input in 8, 4 or 2 bits a cell, rounded as in `quantized_weights`. Only grad_weight changes.

    >>> compressed_activations(bits=4)
    compressed_activations(4)
    """
    top = _top_code(bits)
    if 8 % bits:
        raise ValueError(f"bits must be 8, 4 or 2, so that whole cells fill a byte, but got {bits}")
    shifts = range(0, 8, bits)

    def pack(name: str, tensor: Tensor) -> Any:
        if name != "input":
            return tensor
        codes, step = _quantize(tensor, top)
        cells = (codes + top).to(torch.uint8).flatten()
        cells = torch.nn.functional.pad(cells, (0, -len(cells) % len(shifts))).unflatten(0, (len(shifts), -1))
        return (
            sum(row << shift for row, shift in zip(cells, shifts, strict=True)),
            step,
            tensor.shape,
            tensor.dtype,
        )

    def unpack(name: str, packed: Any) -> Tensor:
        if name != "input":
            return packed
        data, step, shape, dtype = packed
        cells = torch.cat([(data >> shift) & (2**bits - 1) for shift in shifts])[: math.prod(shape)]
        return ((cells.to(step.dtype) - top) * step).to(dtype).reshape(shape)

    return with_origin(Rules(pack=pack, unpack=unpack), compressed_activations, bits)


def per_sample_gradients(receive: Callable[[Tensor], object]) -> Rules:
    """Hand `receive` each sample's share of grad_weight, as `(N, *weight.shape)`, in every backward.

    >>> import conv_explorer as ce
    >>> shares = []
    >>> layer = ce.nn.Conv2d(3, 8, 1, rules=per_sample_gradients(shares.append))
    >>> layer(torch.randn(5, 3, 4, 4)).sum().backward()
    >>> shares[0].shape
    torch.Size([5, 8, 3, 1, 1])
    """
    if not callable(receive):
        raise TypeError(
            f"receive must be a function, such as a list's append, but got {type(receive).__name__}"
        )

    def grad_weight(call: Call, g: Tensor) -> Tensor:
        shares = call.grad_weight(g, per_sample=True)
        receive(shares)
        return shares.sum(0)

    return with_origin(Rules(grad_weight=grad_weight, needs={"input"}), per_sample_gradients, receive)


def _constant(name: str, value: Tensor | str) -> Tensor | str:
    if not isinstance(value, (Tensor, str)):
        raise TypeError(f"{name} must be a tensor or the name of a buffer, but got {type(value).__name__}")
    return value if isinstance(value, str) else value.detach()


def _tensor(value: Tensor | str, call: Call) -> Tensor:
    """A tensor as it is, and for a name that buffer of the running layer."""
    if not isinstance(value, str):
        return value
    if call.module is None:
        raise RuntimeError(
            f"{value!r} names a buffer of a layer, but this {call.op} runs in none that is known; give the "
            "tensor itself, or give the model to convert or intercept"
        )
    buffer = getattr(call.module, value, None)
    if not isinstance(buffer, Tensor):
        raise RuntimeError(
            f"this {type(call.module).__name__} has no buffer {value!r}; add it with register_buffer"
        )
    return buffer.detach()


def _top_code(bits: int) -> int:
    """Codes run from minus this to plus this, so that 0 stays exact."""
    if not 2 <= integer("bits", bits) <= 16:
        raise ValueError(f"bits must be from 2 to 16, but got {bits}")
    return 2 ** (int(bits) - 1) - 1


def _widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _quantize(tensor: Tensor, top: int) -> tuple[Tensor, Tensor]:
    """Whole numbers up to `top` in size, and the step that they count."""
    if not tensor.is_floating_point():
        raise TypeError(f"only real floating-point tensors can be quantized, but got {tensor.dtype}")
    wide = _widened(tensor)
    largest = wide.abs().amax() if wide.numel() else wide.new_zeros(())
    step = (largest / top).clamp(min=torch.finfo(wide.dtype).tiny)
    return (wide / step).round(), step


def _rounded(tensor: Tensor, top: int) -> Tensor:
    """The value of the quantized tensor, with the derivative of the tensor."""
    codes, step = _quantize(tensor.detach(), top)
    return (codes * step).to(tensor.dtype) + (tensor - tensor.detach())
