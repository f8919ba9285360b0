"""Mistakes that put the right numbers in the wrong cells."""

from functools import partial
from itertools import permutations, product

import numpy as np

from ..sums import Sum
from . import Compute, Model, rearranging

_turned = rearranging("w", lambda w, s: w[..., ::-1, ::-1])

KERNEL_FLIP = [Model("The kernel is applied turned by 180 degrees", _turned, "plane", ["gather", "scatter"])]
WEIGHT_GRAD_FLIPPED = [Model("Both kernel axes run backwards", _turned, "plane", ["correlate"])]


def _plane_moved(side: str, how: str, s: Sum, inner: Compute) -> np.ndarray:
    def move(array: np.ndarray, s: Sum) -> np.ndarray:
        n, c, rows, cols = array.shape
        if how == "is read column by column":
            return array.reshape(n, c, cols, rows).mT
        return array.mT if how == "is transposed" else array.mT.reshape(array.shape)

    if side == s.filled and how == "is transposed":
        s = s._replace(seen=s.seen[:2] + s.seen[:1:-1])
        if s.strict and s.shape[2] != s.shape[3]:
            s = s._replace(shape=s.shape[:2] + s.shape[:1:-1])
    return rearranging(side, move)(s, inner)


PLANES_TRANSPOSED = [
    Model(f"{what} {how}", partial(_plane_moved, side, how), "plane", part=side)
    for side, what in {
        "w": "The kernel",
        "x": "The plane under the kernel",
        "y": "The plane of windows",
    }.items()
    for how in ("is transposed", "is read column by column", "is written column by column")
]


def _reshuffled(source: tuple[int, ...], target: tuple[int, ...], w: np.ndarray, s: Sum) -> np.ndarray:
    """`w` laid out with (group, m, c) in one order, and read back as if they were in another."""
    blocks = w.reshape(s.groups, -1, *w.shape[1:])
    stored = blocks.transpose(*source, 3, 4).reshape(*(blocks.shape[axis] for axis in target), *w.shape[2:])
    return stored.transpose(*np.argsort(target), 3, 4).reshape(w.shape)


def _reshuffles(detail: str, swapping: bool) -> list[Model]:
    """What a reshape does in place of a transpose: those that exchange m and c, or those that don't."""
    return [
        Model(detail, rearranging("w", partial(_reshuffled, source, target)), "channels")
        for source, target in permutations(permutations(range(3)), 2)
        if swapping == ((source.index(1) < source.index(2)) != (target.index(1) < target.index(2)))
    ]


def _transposed_in_groups(w: np.ndarray, s: Sum) -> np.ndarray:
    blocks = w.reshape(s.groups, -1, *w.shape[1:]).swapaxes(1, 2)
    return blocks.reshape(-1, *blocks.shape[2:])


_TRANSPOSED = "The weight's first two axes are transposed"
CHANNELS_SWAPPED = [
    Model(_TRANSPOSED, rearranging("w", _transposed_in_groups), "channels"),
    Model(_TRANSPOSED, rearranging("w", lambda w, s: w.swapaxes(0, 1)), "channels"),
    *_reshuffles(
        "The weight's first two axes are reshaped where they must be transposed, or the reverse", True
    ),
]


def _order(count: int, groups: int, dealing: str) -> np.ndarray:
    channels = np.arange(count)
    if dealing == "reversed":
        return channels.reshape(groups, -1)[::-1].ravel()
    return channels.reshape((groups, -1) if dealing == "gathered" else (-1, groups)).T.ravel()


def _dealt(dealings: dict[str, str], s: Sum, inner: Compute) -> np.ndarray:
    """Each side's channels go to the groups in the order that `dealings` names for it."""
    axes = {"x": 1, "y": 1, "w": 0}
    operands = {side: getattr(s, side) for side in dealings if side != s.filled}
    for side, array in operands.items():
        operands[side] = array.take(_order(array.shape[axes[side]], s.groups, dealings[side]), axes[side])
    result = inner(s._replace(**operands))
    if s.filled not in dealings:
        return result
    axis = axes[s.filled]
    return result.take(np.argsort(_order(result.shape[axis], s.groups, dealings[s.filled])), axis)


_IN_TURN = ("", "interleaved", "gathered")
GROUP_LAYOUT = [
    *(
        Model("Channels are dealt out in turn, not in blocks", partial(_dealt, dealings), "channels")
        for orders in product(_IN_TURN, repeat=3)
        if (dealings := {side: order for side, order in zip("xyw", orders, strict=True) if order})
    ),
    *(
        Model("The groups come last to first", partial(_dealt, {side: "reversed"}), "channels")
        for side in "xyw"
    ),
    *_reshuffles("The weight's group axis is in the wrong place when it is reshaped", False),
]
