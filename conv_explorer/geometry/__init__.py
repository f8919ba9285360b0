"""From a user's settings and shapes to the validated description that kernels trust."""

from .axes import Axis, Geometry, x_position
from .convolution import Convolution, recall, resolve
from .settings import PADDING_MODES, Pair, Setting, Shape, choice

__all__ = [
    "PADDING_MODES",
    "Axis",
    "Convolution",
    "Geometry",
    "Pair",
    "Setting",
    "Shape",
    "choice",
    "recall",
    "resolve",
    "x_position",
]
