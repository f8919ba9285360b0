"""The operators, on NumPy arrays and on tensors."""

from typing import TYPE_CHECKING, Any, TypeVar

from .geometry import Setting
from .operators.calls import forward

if TYPE_CHECKING:
    from .autograd.rules import Rules

__all__ = ["conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"]

# A NumPy array or a tensor. torch can't be named here: arrays must work without importing it.
Operand = TypeVar("Operand", bound=Any)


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

    >>> import numpy as np
    >>> conv2d(np.arange(6.0).reshape(1, 2, 3), np.array([[[[1.0, 10.0]]]]))
    array([[[10., 21.],
            [43., 54.]]])
    """
    arguments = stride, padding, dilation, groups, 0, padding_mode, backend, algorithm
    return forward(conv2d, "conv2d", input, weight, bias, arguments, rules)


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

    >>> import numpy as np
    >>> conv_transpose2d(np.array([[[1.0, 2.0]]]), np.array([[[[1.0, 10.0, 100.0]]]]), stride=2)
    array([[[  1.,  10., 102.,  20., 200.]]])
    """
    arguments = stride, padding, dilation, groups, output_padding, "zeros", backend, algorithm
    return forward(conv_transpose2d, "conv_transpose2d", input, weight, bias, arguments, rules)


def conv1d(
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
    """As `conv2d`. `input` is (N, C, L) or (C, L), `weight` (M, C / groups, kL).

    >>> import numpy as np
    >>> conv1d(np.ones((2, 5)), np.ones((4, 2, 2))).shape
    (4, 4)
    """
    arguments = stride, padding, dilation, groups, 0, padding_mode, backend, algorithm
    return forward(conv1d, "conv1d", input, weight, bias, arguments, rules)


def conv_transpose1d(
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
    """As `conv_transpose2d`. `input` is (N, M, L) or (M, L).

    >>> import numpy as np
    >>> conv_transpose1d(np.ones((4, 4)), np.ones((4, 2, 2))).shape
    (2, 5)
    """
    arguments = stride, padding, dilation, groups, output_padding, "zeros", backend, algorithm
    return forward(conv_transpose1d, "conv_transpose1d", input, weight, bias, arguments, rules)


def conv3d(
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
    """As `conv2d`. `input` is (N, C, D, H, W) or (C, D, H, W), `weight` (M, C / groups, kD, kH, kW).

    >>> import numpy as np
    >>> conv3d(np.ones((2, 5, 5, 5)), np.ones((4, 2, 2, 2, 2))).shape
    (4, 4, 4, 4)
    """
    arguments = stride, padding, dilation, groups, 0, padding_mode, backend, algorithm
    return forward(conv3d, "conv3d", input, weight, bias, arguments, rules)


def conv_transpose3d(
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
    """As `conv_transpose2d`. `input` is (N, M, D, H, W) or (M, D, H, W).

    >>> import numpy as np
    >>> conv_transpose3d(np.ones((4, 4, 4, 4)), np.ones((4, 2, 2, 2, 2))).shape
    (2, 5, 5, 5)
    """
    arguments = stride, padding, dilation, groups, output_padding, "zeros", backend, algorithm
    return forward(conv_transpose3d, "conv_transpose3d", input, weight, bias, arguments, rules)
