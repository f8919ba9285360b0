"""From a user's settings and shapes to the validated description that kernels trust."""

from .axes import Axis, Geometry, x_position
from .convolution import Convolution, resolve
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
    "resolve",
    "x_position",
]
