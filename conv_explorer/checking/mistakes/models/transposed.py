"""Wrong ways to get conv_transpose2d's grad_weight, in which x is grad_output and y is the input."""

from functools import partial
from itertools import product

import numpy as np

from ..sums import Misfit, Summation, windows_of
from . import Compute, Model

_PLACES = ["transposed grad_weight"]


def _roles_exchanged(transposing: bool, s: Summation, inner: Compute) -> np.ndarray:
    result = inner(s._replace(x=s.y, y=s.x))
    if not transposing:
        return result
    blocks = result.reshape(s.groups, -1, *result.shape[1:]).swapaxes(1, 2)
    return blocks.reshape(-1, *blocks.shape[2:])


TRANSPOSED_ROLES = [
    Model(
        "The kernel slides over the input, not over grad_output",
        partial(_roles_exchanged, t),
        "roles",
        _PLACES,
    )
    for t in (False, True)
]


def _inner_call(
    steps: tuple[str, ...], crop: str, crossed: str, transposing: bool, s: Summation, inner: Compute
) -> np.ndarray:
    """Each product of a cell of x and a cell of y lands at the sum of their positions.

    A transposed convolution reads its weight's first two axes the other way round. `crossed` names the
    side, if any, whose samples are therefore taken for channels.
    """
    x, y = (getattr(s, side).swapaxes(0, 1) if side == crossed else getattr(s, side) for side in "xy")
    if len(x) != len(y):
        raise Misfit("channels")
    x, y = (side.reshape(len(side), s.groups, -1, *side.shape[2:]) for side in (x, y))
    windows = windows_of(x, [_landings(steps, crop, s, a) for a in range(s.rank)])
    taps = windows.shape[: 3 + s.rank]
    result = np.einsum("ngc...o,ngmo->gmc...", windows.reshape(*taps, -1), y.reshape(*y.shape[:3], -1))
    result = result.reshape(-1, *result.shape[2:])
    return result.swapaxes(0, 1) if transposing else result


def _landings(steps: tuple[str, ...], crop: str, s: Summation, a: int) -> np.ndarray:
    """For one axis: the position of x whose product with a position of y lands on a tap, or -1."""
    x_step, y_step = ({"stride": s.stride[a], "dilation": s.dilation[a], "1": 1}[step] for step in steps)
    x_size, y_size = s.x.shape[2 + a], s.y.shape[2 + a]
    size = s.seen[2 + a] if len(s.seen) == len(s.shape) else s.shape[2 + a]
    spare = x_step * (x_size - 1) + y_step * (y_size - 1) + 1 - size
    start = {"start": 0, "padding": s.padding[a], "middle": spare // 2, "end": spare}[crop]
    if s.strict and not 0 <= start <= spare:
        raise Misfit
    i, between = np.divmod(start + np.arange(size)[:, None] - y_step * np.arange(y_size), x_step)
    return np.where((between == 0) & (i >= 0) & (i < x_size), i, -1)


TRANSPOSED_INNER_CALL = [
    Model(
        "The positions of input and grad_output are added, where they must be subtracted",
        partial(_inner_call, steps, crop, crossed, transposing),
        "roles",
        _PLACES,
        complaint=r"transposed=1|output padding must be smaller|conv_transpose\dd\(\)",
        alone=True,
    )
    for steps in product(("dilation", "stride", "1"), repeat=2)
    for crop in ("padding", "start", "middle", "end")
    for crossed, transposing in product(("", "x", "y"), (False, True))
]
