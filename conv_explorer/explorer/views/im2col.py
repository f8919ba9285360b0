"""Windows unfolded into the columns of a matrix, so that each result is one matrix product."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..case import Case
from ..sheet import FILLER, Panel, Sheet, Step, require_drawable
from ..terms import names_of, roles_of
from .parts import ending, ids_of, padded_ids, padding_reason, plain_panel, rearranged
from .products import product_step

MAKING = {
    "x": ("U", "U has one column for each window of {x}"),
    "w": ("W", "W has one row for each filter of weight"),
    "y": ("Y", "Y has one row for each channel of {y}"),
}
CAPTIONS = {
    "y": "Each filter times each window. Each row of the product, reshaped, is a channel of {y}.",
    "x": "Each column of the product is one window of {x}. Folding adds it back where the window lies, "
    "so cells in several windows get several.",
    "w": "Each channel of {y} times what one tap saw in all windows. Each row, reshaped, is a filter of {w}.",
}


def sheet(case: Case, result: str) -> Sheet:
    names, roles = names_of(case.op, result), roles_of(case.op, result)
    (rows, cols), _ = case.conv.geometry
    taps, places = rows.kernel * cols.kernel, rows.y_size * cols.y_size
    require_drawable("the unfolded matrix", case.shape(names["x"])[1] * taps, case.shape("input")[0] * places)
    y = ids_of(case, names["y"])
    ids = {"x": _unfolded(case, names["x"]), "w": _filters(case, names["w"])}
    ids["y"] = y.swapaxes(0, 1).reshape(y.shape[1], -1)
    fillers = {"x": padding_reason(case), "w": "another group: no weight joins these channels", "y": ""}
    tiles = {"x": (taps, places), "w": (0, taps), "y": (0, places)}

    made: dict[str, Panel] = {}
    items: list[Panel | str] = []
    for name, side in roles.operands.items():
        title = MAKING[side][0]
        made[side] = rearranged(case, title, name, None, ids[side], filler=fillers[side], tiles=tiles[side])
        items += ["", plain_panel(case, name, side), "→", made[side]]
    making = Step(f"{', and '.join(MAKING[side][1] for side in made)}.".format(**names), items[1:])
    caption = CAPTIONS[roles.side].format(**names)
    step = product_step(caption, made, result, ids[roles.side], fillers[roles.side])
    return ending(case, result, [making, step])


def _unfolded(case: Case, name: str) -> np.ndarray:
    """Rows are (c, kh, kw), and columns (n, oh, ow)."""
    (rows, cols), _ = case.conv.geometry
    spans = tuple(axis.dilation * (axis.kernel - 1) + 1 for axis in (rows, cols))
    windows = sliding_window_view(padded_ids(case, name), spans, (2, 3))  # type: ignore[call-overload]
    windows = windows[:, :, :: rows.stride, :: cols.stride, :: rows.dilation, :: cols.dilation]
    windows = windows[:, :, : rows.y_size, : cols.y_size].transpose(1, 4, 5, 0, 2, 3)
    return windows.reshape(math.prod(windows.shape[:3]), -1)


def _filters(case: Case, name: str) -> np.ndarray:
    """Rows are m, and columns (c, kh, kw). With groups, only blocks along the diagonal are filled."""
    ids, groups = ids_of(case, name), case.conv.geometry.groups
    require_drawable("the matrix of filters", len(ids), groups * ids[0].size)
    group_of_row = np.arange(len(ids))[:, None, None] // (len(ids) // groups)
    is_own = group_of_row == np.arange(groups)[:, None]
    return np.where(is_own, ids.reshape(len(ids), 1, -1), FILLER).reshape(len(ids), -1)
