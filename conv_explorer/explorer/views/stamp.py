"""One operand's cells taken in turn: each adds a scaled copy of a patch of the other to the result."""

import numpy as np

from ..case import Case
from ..sheet import Sheet, require_drawable
from ..terms import names_of, roles_of
from .parts import collected, ids_of, judged, padded_ids, rearranged, window_step

CAPTIONS = {
    "scatter": "Each cell of {y} adds a copy of the kernel, scaled by that cell, to its window of {x}. "
    "The kernel is not flipped. Where windows overlap, the copies pile up.",
    "correlate": "Each cell of {y} adds a copy of its window of {x}, scaled by that cell, to {w}. "
    "Every copy lands on the same cells, and they pile up.",
    "gather": "Each tap of the kernel adds a copy of the cells of {x} that it visits, scaled by that tap, "
    "to {y}. Every copy lands on the same cells, and they pile up.",
}


def sheet(case: Case, result: str) -> Sheet:
    names = names_of(case.op, result)
    caption = CAPTIONS[roles_of(case.op, result).primitive].format(**names)
    step = window_step(case, result, _stamped(case, result), caption)
    return judged(case, [step], step.panels[-1])


def _stamped(case: Case, result: str) -> np.ndarray:
    names, side = names_of(case.op, result), roles_of(case.op, result).side
    (rows, cols), groups = case.conv.geometry
    require_drawable("all stamps together", rows.y_size, cols.y_size, rows.kernel, cols.kernel)
    ids = {s: padded_ids(case, name) if s == "x" else ids_of(case, name) for s, name in names.items()}
    sides = {
        s: np.zeros(ids[s].shape) if s == side else rearranged(case, "", name, s, ids[s]).values
        for s, name in names.items()
    }
    # With the group as an axis of its own; x, y and w are views, so stamps reach `sides`.
    x, y = (sides[s].reshape(len(sides[s]), groups, -1, *sides[s].shape[2:]) for s in "xy")
    w = sides["w"].reshape(groups, -1, *sides["w"].shape[1:])
    if side == "y":
        for kh, kw in np.ndindex(rows.kernel, cols.kernel):
            visited = x[..., kh * rows.dilation :: rows.stride, kw * cols.dilation :: cols.stride]
            visited = visited[..., : rows.y_size, : cols.y_size]
            y += np.einsum("gmc,ngchw->ngmhw", w[..., kh, kw], visited, dtype=np.float64)
    else:
        for oh, ow in np.ndindex(rows.y_size, cols.y_size):
            window = x[..., oh * rows.stride :: rows.dilation, ow * cols.stride :: cols.dilation]
            window = window[..., : rows.kernel, : cols.kernel]
            if side == "x":
                window += np.einsum("ngm,gmchw->ngchw", y[..., oh, ow], w, dtype=np.float64)
            else:
                w += np.einsum("ngm,ngchw->gmchw", y[..., oh, ow], window, dtype=np.float64)
    return collected(case, result, sides[side], ids[side])
