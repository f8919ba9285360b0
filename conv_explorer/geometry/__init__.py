"""From a user's settings and shapes to the validated description that kernels trust."""

from .axes import UNIT, Axis, Geometry, x_position
from .convolution import Convolution, recall, resolve
from .settings import PADDING_MODES, PER_AXIS, Pair, Setting, Settings, Shape, choice, compact, torch_order
from .sizes import ceil_div, dense_strides, is_channels_last

__all__ = [
    "PADDING_MODES",
    "PER_AXIS",
    "UNIT",
    "Axis",
    "Convolution",
    "Geometry",
    "Pair",
    "Setting",
    "Settings",
    "Shape",
    "ceil_div",
    "choice",
    "compact",
    "dense_strides",
    "is_channels_last",
    "recall",
    "resolve",
    "torch_order",
    "x_position",
]
