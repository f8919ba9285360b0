"""Arithmetic on sizes that every backend needs."""

from .settings import Shape


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def dense_strides(shape: Shape, channels_last: bool) -> Shape:
    """The strides, in elements, of a new array.

    >>> dense_strides((2, 3, 4, 5), channels_last=True)
    (60, 1, 15, 3)
    """
    strides, step = [0] * len(shape), 1
    for axis in _fastest_first(len(shape), channels_last):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def is_channels_last(shape: Shape, strides: Shape) -> bool:
    """torch's own test, which also holds for a slice: the strides grow in the order C, W, H, N."""
    if len(shape) < 4 or strides[1] <= 0:
        return False
    least = strides[1]
    for axis in _fastest_first(len(shape), True)[:-1]:
        if strides[axis] < least:
            return False
        least = strides[axis] * shape[axis]
    return strides[0] >= least and least != strides[1]


def _fastest_first(count: int, channels_last: bool) -> list[int]:
    return [1, *range(count - 1, 1, -1), 0] if channels_last else [*range(count - 1, -1, -1)]
