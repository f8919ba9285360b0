"""Arithmetic on sizes that every backend needs."""

from .settings import Shape


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def dense_strides(shape: Shape, channels_last: bool) -> Shape:
    """The strides, in elements, of a new 4-D array.

    >>> dense_strides((2, 3, 4, 5), channels_last=True)
    (60, 1, 15, 3)
    """
    _, c, h, w = shape
    return (h * w * c, 1, w * c, c) if channels_last else (c * h * w, h * w, w, 1)
