"""Parsing single settings, with the exception types that torch raises."""

import operator
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, SupportsIndex

from .tables import is_transposed

Pair = tuple[int, int]
Shape = tuple[int, ...]
Setting = SupportsIndex | Sequence[SupportsIndex]

PADDING_MODES = ("zeros", "reflect", "replicate", "circular")

# Settings go into 64-bit index arithmetic, which must not overflow.
LARGEST_SETTING = 2**31 - 1

# The settings that have a value per axis, and the least that it may be.
PER_AXIS = {"stride": 1, "padding": 0, "output_padding": 0, "dilation": 1}


class Settings(NamedTuple):
    """torch's keywords for a convolution, with torch's defaults."""

    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: Any = 1
    output_padding: Any = 0
    padding_mode: str = "zeros"

    def keywords(self, op: str) -> dict[str, Any]:
        """Those that our function of this name takes."""
        names = torch_order(op) if is_transposed(op) else (*torch_order(op), "padding_mode")
        return {name: getattr(self, name) for name in names}

    def changed(self) -> dict[str, Any]:
        """Those that are not at their defaults.

        >>> Settings(stride=(1, 1), padding=(0, 2)).changed()
        {'padding': (0, 2)}
        """
        return {name: v for name, v in self._asdict().items() if compact(v) != self._field_defaults[name]}


def torch_order(op: str) -> tuple[str, ...]:
    """The settings of torch's function, in the order in which they follow the bias."""
    if is_transposed(op):
        return "stride", "padding", "output_padding", "groups", "dilation"
    return "stride", "padding", "dilation", "groups"


def choice(name: str, value: Any, valid: Collection[str]) -> str:
    if not isinstance(value, str) or value not in valid:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, valid))}, but got {value!r}")
    return value


def integer(name: str, value: Any, expected: str = "an int") -> int:
    """`value` as an int. NumPy ints and 0-d tensors count; bools, floats and ndarrays do not."""
    if type(value) is int or type(value).__name__ == "SymInt":  # a size that torch keeps symbolic
        return value
    refused = isinstance(value, bool) or type(value).__name__ == "ndarray"
    if not refused and "bool" not in str(getattr(value, "dtype", "")):
        try:
            return operator.index(value)
        except TypeError:
            pass
    raise TypeError(f"{name} must be {expected}, but got {value!r} of type {type(value).__name__}")


def entries(name: str, value: Any, rank: int) -> list[int]:
    items = value if isinstance(value, (tuple, list)) else (value,)
    return [integer(name, item, f"an int or a sequence of {_lengths(rank)} ints") for item in items]


def _lengths(rank: int) -> str:
    return "1" if rank == 1 else f"1 or {rank}"


def per_axis(name: str, value: Any, minimum: int, rank: int) -> Shape:
    """One value for all axes, or one each.

    >>> per_axis("stride", 2, minimum=1, rank=3), per_axis("stride", [2, 3], minimum=1, rank=2)
    ((2, 2, 2), (2, 3))
    """
    numbers = entries(name, value, rank)
    if len(numbers) not in (1, rank):
        raise RuntimeError(f"{name} must have {_lengths(rank)} entries, but got {value!r}")
    if min(numbers) < minimum:
        raise RuntimeError(f"{name} must be at least {minimum}, but got {value!r}")
    if max(numbers) > LARGEST_SETTING:
        raise RuntimeError(f"{name} must be at most {LARGEST_SETTING}, but got {value!r}")
    return tuple(numbers * (rank // len(numbers)))


def pair(name: str, value: Any, minimum: int) -> Pair:
    rows, cols = per_axis(name, value, minimum, 2)
    return rows, cols


def compact(setting: Any) -> Any:
    """A tuple of equal numbers as one number."""
    return setting[0] if isinstance(setting, tuple) and setting == setting[:1] * len(setting) else setting


def are_literal(settings: tuple[Any, ...]) -> bool:
    """Whether each is an int, a string or a tuple of ints, so that together they can key a cache.

    Nothing else can: True and 1.0 equal 1 but are refused, and a tensor may change.

    >>> are_literal((2, (1, 1), "same")), are_literal((2, (1, True)))
    (True, False)
    """
    for value in settings:
        kind = type(value)
        if kind is int or kind is str:
            continue
        if kind is not tuple:
            return False
        for entry in value:
            if type(entry) is not int:
                return False
    return True


def shape(name: str, value: Any) -> Shape:
    """A size that the user spelt out, such as `input_size`."""
    if not isinstance(value, (tuple, list)):
        raise TypeError(f"{name} must be a sequence of ints, but got {type(value).__name__}")
    sizes = tuple(integer(name, item, "a sequence of ints") for item in value)
    if any(size < 0 for size in sizes):
        raise RuntimeError(f"{name} must not be negative, but got {sizes}")
    return sizes
