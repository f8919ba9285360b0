"""Each gradient of the two operators as a function of its own, on NumPy arrays and on tensors.

The settings are those of the forward call. On tensors, the results are differentiable.
"""

import sys
from collections.abc import Sequence

from .functional import Operand
from .geometry import Setting
from .operators.calls import compute, hand_over, host_of, stand_ins, traces_numpy
from .operators.tasks import parse_options

__all__ = ["bias", "conv2d_input", "conv2d_weight", "conv_transpose2d_input", "conv_transpose2d_weight"]


def conv2d_input(
    input_size: Sequence[int],
    weight: Operand,
    grad_output: Operand,
    stride: Setting = 1,
    padding: Setting | str = 0,
    dilation: Setting = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
    backend: str = "auto",
    algorithm: str = "auto",
) -> Operand:
    """grad_input of conv2d, of shape `input_size`. `grad_output` has the output's shape.

    >>> import numpy as np
    >>> conv2d_input((1, 1, 3), np.array([[[[1.0, 10.0]]]]), np.array([[[1.0, 2.0]]]))
    array([[[ 1., 12., 20.]]])
    """
    given = {"input_size": input_size, "weight": weight, "grad_output": grad_output}
    arguments = stride, padding, dilation, groups, 0, padding_mode, backend, algorithm
    return compute(conv2d_input, "conv2d", "grad_input", given, arguments)


def conv2d_weight(
    input: Operand,
    weight_size: Sequence[int],
    grad_output: Operand,
    stride: Setting = 1,
    padding: Setting | str = 0,
    dilation: Setting = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
    per_sample: bool = False,
    backend: str = "auto",
    algorithm: str = "auto",
) -> Operand:
    """grad_weight of conv2d, of shape `weight_size`, or `(N, *weight_size)` with `per_sample`.

    >>> import numpy as np
    >>> conv2d_weight(np.array([[[1.0, 2.0, 3.0]]]), (1, 1, 1, 2), np.array([[[1.0, 10.0]]]))
    array([[[[21., 32.]]]])
    """
    given = {"input": input, "weight_size": weight_size, "grad_output": grad_output}
    arguments = stride, padding, dilation, groups, 0, padding_mode, backend, algorithm
    return compute(conv2d_weight, "conv2d", "grad_weight", given, arguments, per_sample=per_sample)


def conv_transpose2d_input(
    input_size: Sequence[int],
    weight: Operand,
    grad_output: Operand,
    stride: Setting = 1,
    padding: Setting = 0,
    *,
    output_padding: Setting = 0,
    groups: int = 1,
    dilation: Setting = 1,
    backend: str = "auto",
    algorithm: str = "auto",
) -> Operand:
    """grad_input of conv_transpose2d, of shape `input_size`: an ordinary convolution of `grad_output`.

    >>> import numpy as np
    >>> conv_transpose2d_input((1, 1, 2), np.array([[[[1.0, 10.0]]]]), np.array([[[1.0, 2.0, 3.0]]]))
    array([[[21., 32.]]])
    """
    given = {"input_size": input_size, "weight": weight, "grad_output": grad_output}
    arguments = stride, padding, dilation, groups, output_padding, "zeros", backend, algorithm
    return compute(conv_transpose2d_input, "conv_transpose2d", "grad_input", given, arguments)


def conv_transpose2d_weight(
    input: Operand,
    weight_size: Sequence[int],
    grad_output: Operand,
    stride: Setting = 1,
    padding: Setting = 0,
    *,
    output_padding: Setting = 0,
    groups: int = 1,
    dilation: Setting = 1,
    per_sample: bool = False,
    backend: str = "auto",
    algorithm: str = "auto",
) -> Operand:
    """grad_weight of conv_transpose2d, of shape `weight_size`, or `(N, *weight_size)` with `per_sample`.

    It is conv2d's grad_weight with the roles of `input` and `grad_output` exchanged.

    >>> import numpy as np
    >>> conv_transpose2d_weight(np.array([[[1.0, 10.0]]]), (1, 1, 1, 2), np.array([[[1.0, 2.0, 3.0]]]))
    array([[[[21., 32.]]]])
    """
    given = {"input": input, "weight_size": weight_size, "grad_output": grad_output}
    arguments = stride, padding, dilation, groups, output_padding, "zeros", backend, algorithm
    return compute(
        conv_transpose2d_weight, "conv_transpose2d", "grad_weight", given, arguments, per_sample=per_sample
    )


def bias(grad_output: Operand, *, backend: str = "auto") -> Operand:
    """grad_bias of either operator: (N, C, H, W) or (C, H, W) summed to (C,).

    >>> import numpy as np
    >>> bias(np.arange(8.0).reshape(2, 2, 1, 2))
    array([10., 18.])
    """
    if stand_ins(grad_output):
        return hand_over(bias, grad_output, backend=backend)
    if traces_numpy(grad_output):
        return sys.modules["torch"].compiler.disable(bias)(grad_output, backend=backend)
    host = host_of(grad_output=grad_output)
    if len(grad_output.shape) not in (3, 4):
        raise RuntimeError(
            f"grad_output must be 4-D (N, C, H, W) or 3-D (C, H, W), but has shape {tuple(grad_output.shape)}"
        )
    (y,) = host.checked({"grad_output": grad_output}, autocast=False).values()
    backend = parse_options(backend, "auto").backend
    return host.finished(host.channel_sum(y if len(y.shape) == 4 else host.batched(y), backend))
