"""The two operators, on NumPy arrays and on tensors."""

import sys
from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from .geometry import Setting
from .interrupts import load, preload
from .operators import arrays

if TYPE_CHECKING:
    from .autograd.rules import Rules

__all__ = ["conv2d", "conv_transpose2d"]

# A NumPy array or a tensor. torch can't be named here: arrays must work without importing it.
Operand = TypeVar("Operand", bound=Any)
Function = TypeVar("Function", bound=Callable[..., Any])


def overridable(function: Function) -> Function:
    """Hand a call to an argument that is no tensor but has `__torch_function__`, such as fx's Proxy."""

    @wraps(function)
    def public(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except TypeError:
            given = (*arguments, *keywords.values())
            stand_ins = [a for a in given if hasattr(type(a), "__torch_function__") and _kind(a) is None]
            if not stand_ins:
                raise
        return sys.modules["torch"].overrides.handle_torch_function(public, stand_ins, *arguments, **keywords)

    return cast(Function, public)


@overridable
def conv2d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Setting = 1,
    padding: Setting | str = 0,
    dilation: Setting = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
    backend: str = "auto",
    algorithm: str = "auto",
    rules: "Rules | None" = None,
) -> Operand:
    """`torch.nn.functional.conv2d` in Numba kernels.

    `input` is (N, C, H, W) or (C, H, W), `weight` is (M, C / groups, kH, kW) and `bias` is (M,).
    Arrays give an array, and tensors give a differentiable tensor.

    >>> conv2d(np.arange(6.0).reshape(1, 2, 3), np.array([[[[1.0, 10.0]]]]))
    array([[[10., 21.],
            [43., 54.]]])
    """
    settings = stride, padding, dilation, groups, 0, padding_mode
    return _forward("conv2d", input, weight, bias, settings, backend, algorithm, rules)


@overridable
def conv_transpose2d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Setting = 1,
    padding: Setting = 0,
    output_padding: Setting = 0,
    groups: int = 1,
    dilation: Setting = 1,
    *,
    backend: str = "auto",
    algorithm: str = "auto",
    rules: "Rules | None" = None,
) -> Operand:
    """`torch.nn.functional.conv_transpose2d` in Numba kernels.

    `input` is (N, M, H, W) or (M, H, W), `weight` is (M, C / groups, kH, kW) and `bias` is (C,).

    >>> conv_transpose2d(np.array([[[1.0, 2.0]]]), np.array([[[[1.0, 10.0, 100.0]]]]), stride=2)
    array([[[  1.,  10., 102.,  20., 200.]]])
    """
    settings = stride, padding, dilation, groups, output_padding, "zeros"
    return _forward("conv_transpose2d", input, weight, bias, settings, backend, algorithm, rules)


def _forward(
    op: str,
    input: Any,
    weight: Any,
    bias: Any,
    settings: tuple[Any, ...],
    backend: str,
    algorithm: str,
    rules: Any,
) -> Any:
    if rules is None and _kind(input) == "tensor":
        preload("autograd.shortcut")
        import conv_explorer.autograd.shortcut as shortcut  # a microsecond quicker than the relative form

        output = shortcut.forward(op, input, weight, bias, (*settings, backend, algorithm))
        if output is not None:
            return output
    host = host_of(input=input, weight=weight, bias=bias)
    conv = host.resolve(op, input.shape, weight.shape, *settings)
    options = arrays.parse_options(backend, algorithm)
    if bias is not None:
        conv.check_bias(bias.shape)
    if rules is None:
        return host.forward(conv, input, weight, bias, options)
    if _kind(input) != "tensor":
        raise TypeError("rules change what autograd does, so they need tensors, but got arrays")
    preload("autograd.rules.ruled")
    import conv_explorer.autograd.rules.ruled as ruled

    return ruled.forward(conv, input, weight, bias, options, rules)


def host_of(*, bias: object = None, **operands: object) -> ModuleType:
    """The module that computes on these operands: `arrays`, `autograd.tensors` or `device_arrays`."""
    if bias is not None:
        operands["bias"] = bias
    kinds = set(map(_kind, operands.values()))
    kind = kinds.pop() if len(kinds) == 1 else None
    if kind == "array":
        if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            from .autograd import uncompiled

            return uncompiled
        return arrays
    if kind == "tensor":
        preload("autograd.tensors")
        import conv_explorer.autograd.tensors as tensors

        return tensors
    if kind == "device array":
        arrays.kernels("cuda").load()  # or the error that says why it can't be
        return load("operators.device_arrays")
    found = ", ".join(f"{name} is of type {type(operand).__name__}" for name, operand in operands.items())
    raise TypeError(f"the operands must be all NumPy arrays or all tensors (or all CUDA arrays), but {found}")


def _kind(operand: object) -> str | None:
    # Whoever holds a tensor has imported torch.
    if isinstance(operand, getattr(sys.modules.get("torch"), "Tensor", ())):
        return "tensor"
    if isinstance(operand, np.ndarray):
        return "array"
    # Some objects answer to any attribute. The CUDA simulator's arrays have only Numba's mark.
    has_interface = isinstance(getattr(operand, "__cuda_array_interface__", None), dict)
    return "device array" if has_interface or getattr(operand, "__cuda_ndarray__", None) is True else None
