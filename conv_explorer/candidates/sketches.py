"""What the sweep would like to try, in terms that suit both operators.

A kernel of ones on a square input hides most mistakes, so nothing here is square, equal or even unless
that is the point of the case. Cases are tiny, because candidates are often plain Python loops.
"""

import random
from typing import Any, NamedTuple

from ..geometry import Shape
from ..geometry.tables import is_transposed
from .cases import SeededCase


class Sketch(NamedTuple):
    """A case by its count of windows instead of its input size, so that any setting can change alone."""

    batch: int = 2
    inputs: int = 2  # channels per group
    outputs: int = 3
    groups: int = 1
    kernel_size: Shape = (3, 2)
    windows: Shape = (3, 4)
    stride: Shape = (1, 1)
    padding: Shape | str = (0, 0)
    dilation: Shape = (1, 1)
    extra: Shape = (0, 0)  # past the last window: left over by a convolution, or output_padding
    bias: bool = True
    padding_mode: str = "zeros"

    def at_rank(self, rank: int) -> "Sketch":
        """Sketches are written for two axes. One axis gets the larger entry, and a depth the height's."""
        pairs = {name: v for name, v in self._asdict().items() if isinstance(v, tuple) and len(v) != rank}
        fitted: dict[str, Any] = {name: (max(v),) if rank == 1 else (v[0], *v) for name, v in pairs.items()}
        if rank == 3 and "windows" in pairs and self.windows[0] > max(self.windows[1], 8):
            fitted["windows"] = (2, *self.windows)
        return self._replace(**fitted)


def sketch_of(case: SeededCase) -> Sketch:
    conv, groups, axes = case.conv, case.groups, case.conv.geometry.axes
    extra = case.output_padding
    if not is_transposed(case.op):
        extra = tuple(
            (size - axis.dilation * (axis.kernel - 1) - 1) % axis.stride
            for size, axis in zip(conv.padded_plane, axes, strict=True)
        )
    batch, inputs, outputs, kernel_size = case.sizes.values()
    windows = tuple(axis.y_size for axis in axes)
    settings = (case.stride, case.padding, case.dilation, extra, case.bias, case.padding_mode)
    return Sketch(batch, inputs // groups, outputs // groups, groups, kernel_size, windows, *settings)


_COMMON = Sketch(kernel_size=(3, 3), padding=(1, 1))
_LONE = Sketch(batch=1, inputs=1, outputs=1, bias=False)
# The smallest case in which stride and dilation have an effect.
LEAST_TELLING = _LONE._replace(kernel_size=(2, 2), windows=(2, 2))
WIDEST_PADDING = 2  # of any sketch

DESIGNED = [
    # Everyday layers.
    Sketch(kernel_size=(3, 3), windows=(3, 3)),
    _COMMON._replace(outputs=2, bias=False),
    _COMMON._replace(stride=(2, 2), windows=(2, 3)),
    _COMMON._replace(dilation=(2, 2), padding=(2, 2), batch=1),
    Sketch(kernel_size=(2, 2), stride=(2, 2), extra=(1, 1), groups=2, outputs=2, windows=(2, 2)),
    Sketch(kernel_size=(1, 1)),
    # One thing at a time, so that two mistakes can be told apart.
    Sketch(),
    Sketch(stride=(2, 2)),
    Sketch(padding=(1, 1)),
    Sketch(dilation=(2, 2)),
    Sketch(groups=2, windows=(2, 3)),
    Sketch(stride=(2, 2), extra=(1, 1)),
    Sketch(stride=(2, 3), windows=(2, 3)),
    Sketch(padding=(2, 1), bias=False),
    Sketch(dilation=(1, 2), batch=1),
    _LONE._replace(kernel_size=(1, 1), windows=(2, 3)),
    _LONE._replace(kernel_size=(1, 1), batch=3, bias=True),
    _LONE,
    _LONE._replace(kernel_size=(2, 3), stride=(2, 2), padding=(1, 1), extra=(1, 0)),
    _LONE._replace(kernel_size=(3, 3), stride=(2, 2), dilation=(3, 3), windows=(2, 3)),
    _LONE._replace(kernel_size=(3, 3), padding=(1, 1), windows=(4, 4)),
    # Sizes that coincide, so that a mix-up gives wrong numbers instead of an error.
    Sketch(inputs=3, kernel_size=(1, 1), batch=1),
    Sketch(inputs=2, outputs=2, batch=3, windows=(3, 2)),
    _COMMON._replace(inputs=3, windows=(3, 3), batch=1),
    Sketch(inputs=2, outputs=2, groups=2, kernel_size=(2, 2), windows=(4, 4), batch=1),
    Sketch(outputs=4, inputs=1, kernel_size=(2, 2), windows=(2, 4)),
    Sketch(stride=(2, 2), dilation=(2, 2), windows=(2, 3), extra=(0, 1)),
    _COMMON._replace(stride=(2, 2), windows=(2, 2), extra=(1, 1), batch=3),
    # Groups.
    Sketch(groups=3, inputs=1, outputs=1, padding=(1, 0)),
    Sketch(groups=2, inputs=1, outputs=3, stride=(1, 2), bias=False),
    Sketch(groups=3, inputs=2, outputs=2, kernel_size=(1, 2), windows=(2, 3)),
    Sketch(groups=2, inputs=3, outputs=1, kernel_size=(2, 1), batch=1),
    # Edges: gaps between windows, windows wholly in the padding, one window, output_padding past the stride.
    Sketch(stride=(3, 3), kernel_size=(2, 1), extra=(2, 1), padding=(1, 0)),
    Sketch(kernel_size=(1, 2), padding=(2, 2), windows=(6, 5), inputs=1),
    Sketch(kernel_size=(3, 4), windows=(1, 1)),
    Sketch(dilation=(2, 3), extra=(1, 2), windows=(2, 3)),
    Sketch(stride=(2, 3), padding=(2, 1), dilation=(3, 2), extra=(1, 2), groups=2, outputs=1, batch=3),
    # Long in one direction, to cross the tiles of a tuned kernel.
    _LONE._replace(windows=(2, 37), kernel_size=(2, 3), padding=(0, 1)),
    _LONE._replace(windows=(35, 2), stride=(2, 2), bias=True),
    _LONE._replace(inputs=35, outputs=2, kernel_size=(2, 1), windows=(2, 2)),
    _LONE._replace(inputs=2, outputs=35, kernel_size=(1, 2), windows=(2, 2), bias=True),
    _LONE._replace(batch=9, outputs=2, kernel_size=(2, 2), windows=(2, 3), bias=True),
    _LONE._replace(kernel_size=(7, 5), padding=(3, 2), windows=(5, 6)),
    _LONE._replace(kernel_size=(4, 4), stride=(4, 4), windows=(2, 3), extra=(3, 0), inputs=2),
]

# Tried on every candidate, but held against only those that turn out to know them.
SAME_PADDING = [
    Sketch(padding="same", kernel_size=kernel_size, dilation=dilation, windows=(4, 5), outputs=2, batch=1)
    for kernel_size, dilation in [((2, 2), (1, 1)), ((4, 3), (1, 1)), ((3, 3), (2, 2)), ((3, 2), (1, 3))]
]
PADDED = [_COMMON._replace(batch=1), Sketch(padding=(2, 1), stride=(1, 2), windows=(5, 3), outputs=1)]


def random_sketch(rng: random.Random, rank: int, roomy: bool = False) -> Sketch:
    """`roomy` leaves no axis with a single tap or window, and allows strides that swallow a wrong size."""

    def per_axis(plain: int, *others: int) -> Shape:
        if rng.random() < 0.4:
            return (plain,) * rank
        first = rng.choice(others)
        if rng.random() < 0.4:
            return (first,) * rank
        return (first, *(rng.choice((plain, *others)) for _ in range(rank - 1)))

    least = 2 if roomy else 1
    inputs = rng.randint(1, 3)
    return Sketch(
        batch=rng.randint(1, 3),
        inputs=inputs,
        outputs=rng.choice((1, 2, 3, inputs)),
        groups=rng.choice((1, 1, 1, 2, 3)),
        kernel_size=per_axis(3, least, 2, 4),
        windows=tuple(rng.randint(least, most) for most in (3, 3, 4)[-rank:]),
        stride=per_axis(1, 2, 2, 3, *(4, 5) * roomy),
        padding=per_axis(0, 1, 1, 2),
        dilation=per_axis(1, 2, 2, 3),
        extra=tuple(rng.randrange(6) for _ in range(rank)),
        bias=rng.random() < 0.6,
    )
