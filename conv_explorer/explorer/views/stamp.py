"""One operand's cells taken in turn: each adds a scaled copy of a patch of the other to the result."""

import numpy as np

from ..case import Case
from ..sheet import Sheet, require_drawable
from ..terms import names_of, roles_of
from .fillers import masked, sum_of_terms
from .parts import collected, fold_words, ids_of, judged, padded_ids, planes_words, rearranged, window_step

CAPTIONS = {
    "scatter": "Each cell of {y} adds a copy of the kernel, scaled by that cell, to its window of {x}. "
    "The kernel is not flipped. Where windows overlap, the copies pile up.",
    "correlate": "Each cell of {y} adds a copy of its window of {x}, scaled by that cell, to {w}. "
    "Every copy lands on the same cells, and they pile up.",
    "gather": "Each cell of the kernel adds a copy of the cells of {x} that it visits, scaled by that cell, "
    "to {y}. Every copy lands on the same cells, and they pile up.",
}


def sheet(case: Case, result: str) -> Sheet:
    names = names_of(case.op, result)
    primitive = roles_of(case.op, result).primitive
    caption = CAPTIONS[primitive].format(**names)
    if primitive == "scatter" and np.any(case.conv.padding):
        caption += fold_words(case, result) or f" What lands outside {result} is dropped."
    step = window_step(case, result, _stamped(case, result), caption + planes_words(case, result))
    return judged(case, [step], step.panels[-1])


def _stamped(case: Case, result: str) -> np.ndarray:
    names, side = names_of(case.op, result), roles_of(case.op, result).side
    require_drawable("all stamps together", *case.conv.geometry.extent("y"), *case.conv.geometry.extent("w"))
    ids = {s: padded_ids(case, name) if s == "x" else ids_of(case, name) for s, name in names.items()}
    operands = {s: masked(rearranged(case, "", name, s, ids[s])) for s, name in names.items() if s != side}

    def pile(*values: np.ndarray) -> np.ndarray:
        sides = {side: np.zeros(ids[side].shape), **dict(zip(operands, values, strict=True))}
        _press(case, sides, side)
        return sides[side]

    return collected(case, result, sum_of_terms(pile, *operands.values()), ids[side])


def _press(case: Case, sides: dict[str, np.ndarray], side: str) -> None:
    """Add every stamp to one of the sides."""
    axes, groups = case.conv.geometry
    windows, taps = case.conv.geometry.extent("y"), case.conv.geometry.extent("w")
    # With the group as an axis of its own; x, y and w are views, so stamps reach `sides`.
    x, y = (sides[s].reshape(len(sides[s]), groups, -1, *sides[s].shape[2:]) for s in "xy")
    w = sides["w"].reshape(groups, -1, *sides["w"].shape[1:])
    every = (slice(None),) * 3
    if side == "y":
        for k in np.ndindex(taps):
            visited = (_run(at * a.dilation, a.stride, a.y_size) for at, a in zip(k, axes, strict=True))
            y += np.einsum("gmc,ngc...->ngm...", w[every + k], x[*every, *visited], dtype=np.float64)
    else:
        for o in np.ndindex(windows):
            window = x[
                *every, *(_run(at * a.stride, a.dilation, a.kernel) for at, a in zip(o, axes, strict=True))
            ]
            if side == "x":
                window += np.einsum("ngm,gmc...->ngc...", y[every + o], w, dtype=np.float64)
            else:
                w += np.einsum("ngm,ngc...->gmc...", y[every + o], window, dtype=np.float64)


def _run(first: int, step: int, count: int) -> slice:
    return slice(first, first + step * (count - 1) + 1, step)
