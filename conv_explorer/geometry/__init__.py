"""From a user's settings and shapes to the validated description that kernels trust."""

from .axes import Axis, Geometry, x_position
from .convolution import Convolution, recall, resolve
from .settings import PADDING_MODES, Pair, Setting, Shape, choice, compact
from .sizes import ceil_div, dense_strides

__all__ = [
    "PADDING_MODES",
    "Axis",
    "Convolution",
    "Geometry",
    "Pair",
    "Setting",
    "Shape",
    "ceil_div",
    "choice",
    "compact",
    "dense_strides",
    "recall",
    "resolve",
    "x_position",
]
