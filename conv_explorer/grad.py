"""Each gradient of the operators as a function of its own, on NumPy arrays and on tensors.

The settings are those of the forward call. On tensors, the results are differentiable.
"""

import sys
from collections.abc import Sequence

from .functional import Operand
from .geometry import Setting
from .geometry.convolution import check_rank
from .geometry.settings import integer
from .geometry.tables import RANKS
from .operators.calls import compute, hand_over, host_of, stand_ins, traces_numpy
from .operators.tasks import parse_options

__all__ = [
    "bias",
    "conv1d_input",
    "conv1d_weight",
    "conv2d_input",
    "conv2d_weight",
    "conv3d_input",
    "conv3d_weight",
    "conv_transpose1d_input",
    "conv_transpose1d_weight",
    "conv_transpose2d_input",
    "conv_transpose2d_weight",
    "conv_transpose3d_input",
    "conv_transpose3d_weight",
]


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


def conv1d_input(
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
    """As `conv2d_input`, of shape `input_size`.

    >>> import numpy as np
    >>> conv1d_input((2, 5), np.ones((4, 2, 2)), np.ones((4, 4))).shape
    (2, 5)
    """
    given = {"input_size": input_size, "weight": weight, "grad_output": grad_output}
    arguments = stride, padding, dilation, groups, 0, padding_mode, backend, algorithm
    return compute(conv1d_input, "conv1d", "grad_input", given, arguments)


def conv1d_weight(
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
    """As `conv2d_weight`, of shape `weight_size`.

    >>> import numpy as np
    >>> conv1d_weight(np.ones((2, 5)), (4, 2, 2), np.ones((4, 4))).shape
    (4, 2, 2)
    """
    given = {"input": input, "weight_size": weight_size, "grad_output": grad_output}
    arguments = stride, padding, dilation, groups, 0, padding_mode, backend, algorithm
    return compute(conv1d_weight, "conv1d", "grad_weight", given, arguments, per_sample=per_sample)


def conv_transpose1d_input(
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
    """As `conv_transpose2d_input`, of shape `input_size`.

    >>> import numpy as np
    >>> conv_transpose1d_input((4, 4), np.ones((4, 2, 2)), np.ones((2, 5))).shape
    (4, 4)
    """
    given = {"input_size": input_size, "weight": weight, "grad_output": grad_output}
    arguments = stride, padding, dilation, groups, output_padding, "zeros", backend, algorithm
    return compute(conv_transpose1d_input, "conv_transpose1d", "grad_input", given, arguments)


def conv_transpose1d_weight(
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
    """As `conv_transpose2d_weight`, of shape `weight_size`.

    >>> import numpy as np
    >>> conv_transpose1d_weight(np.ones((4, 4)), (4, 2, 2), np.ones((2, 5))).shape
    (4, 2, 2)
    """
    given = {"input": input, "weight_size": weight_size, "grad_output": grad_output}
    arguments = stride, padding, dilation, groups, output_padding, "zeros", backend, algorithm
    return compute(
        conv_transpose1d_weight, "conv_transpose1d", "grad_weight", given, arguments, per_sample=per_sample
    )


def conv3d_input(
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
    """As `conv2d_input`, of shape `input_size`.

    >>> import numpy as np
    >>> conv3d_input((2, 5, 5, 5), np.ones((4, 2, 2, 2, 2)), np.ones((4, 4, 4, 4))).shape
    (2, 5, 5, 5)
    """
    given = {"input_size": input_size, "weight": weight, "grad_output": grad_output}
    arguments = stride, padding, dilation, groups, 0, padding_mode, backend, algorithm
    return compute(conv3d_input, "conv3d", "grad_input", given, arguments)


def conv3d_weight(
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
    """As `conv2d_weight`, of shape `weight_size`.

    >>> import numpy as np
    >>> conv3d_weight(np.ones((2, 5, 5, 5)), (4, 2, 2, 2, 2), np.ones((4, 4, 4, 4))).shape
    (4, 2, 2, 2, 2)
    """
    given = {"input": input, "weight_size": weight_size, "grad_output": grad_output}
    arguments = stride, padding, dilation, groups, 0, padding_mode, backend, algorithm
    return compute(conv3d_weight, "conv3d", "grad_weight", given, arguments, per_sample=per_sample)


def conv_transpose3d_input(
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
    """As `conv_transpose2d_input`, of shape `input_size`.

    >>> import numpy as np
    >>> conv_transpose3d_input((4, 4, 4, 4), np.ones((4, 2, 2, 2, 2)), np.ones((2, 5, 5, 5))).shape
    (4, 4, 4, 4)
    """
    given = {"input_size": input_size, "weight": weight, "grad_output": grad_output}
    arguments = stride, padding, dilation, groups, output_padding, "zeros", backend, algorithm
    return compute(conv_transpose3d_input, "conv_transpose3d", "grad_input", given, arguments)


def conv_transpose3d_weight(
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
    """As `conv_transpose2d_weight`, of shape `weight_size`.

    >>> import numpy as np
    >>> conv_transpose3d_weight(np.ones((4, 4, 4, 4)), (4, 2, 2, 2, 2), np.ones((2, 5, 5, 5))).shape
    (4, 2, 2, 2, 2)
    """
    given = {"input": input, "weight_size": weight_size, "grad_output": grad_output}
    arguments = stride, padding, dilation, groups, output_padding, "zeros", backend, algorithm
    return compute(
        conv_transpose3d_weight, "conv_transpose3d", "grad_weight", given, arguments, per_sample=per_sample
    )


def bias(grad_output: Operand, *, backend: str = "auto", rank: int | None = None) -> Operand:
    """grad_bias of any operator: (N, C, ...) or (C, ...) summed to (C,).

    `rank` counts the spatial axes. Without it, three axes are one image, four a batch of images and five
    a batch of volumes. So signals need `rank=1`, and one volume `rank=3`.

    >>> import numpy as np
    >>> bias(np.arange(8.0).reshape(2, 2, 1, 2))
    array([10., 18.])
    >>> bias(np.ones((5, 2, 3)), rank=1)
    array([15., 15.])
    """
    if stand_ins(grad_output):
        return hand_over(bias, grad_output, backend=backend, rank=rank)
    if traces_numpy(grad_output):
        return sys.modules["torch"].compiler.disable(bias)(grad_output, backend=backend, rank=rank)
    host = host_of(grad_output=grad_output)
    if rank is None:
        rank = 3 if len(grad_output.shape) == 5 else 2
    elif integer("rank", rank) not in RANKS:
        raise ValueError(f"rank must be 1, 2 or 3, but got {rank}")
    check_rank("grad_output", tuple(grad_output.shape), rank)
    (y,) = host.checked({"grad_output": grad_output}, autocast=False).values()
    backend = parse_options(backend, "auto").backend
    return host.finished(host.channel_sum(y if len(y.shape) == 2 + rank else host.batched(y), backend))
