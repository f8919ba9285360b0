"""Windows unfolded into the columns of a matrix, so that each result is one matrix product."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..case import Case
from ..sheet import FILLER, Sheet, require_drawable
from ..terms import names_of, roles_of
from .parts import ending, fold_words, ids_of, outside, padded_ids, padding_reason
from .products import Matrix, product_step

CAPTIONS = {
    "y": "Copy each window of {x} into a column of U, and each filter into a row of W. "
    "A row of W times a column of U is one cell of {y}.",
    "x": "Copy each filter into a column of Wᵀ, and each channel of {y} into a row of Y. "
    "Each column of their product is one window of {x}: add it back where that window lies.",
    "w": "Copy each window of {x} into a row of Uᵀ, and each channel of {y} into a row of Y. "
    "A row of Y times a column of Uᵀ is one cell of {w}.",
}
DROPPED = "lands on the padding and is dropped"


def sheet(case: Case, result: str) -> Sheet:
    names, side = names_of(case.op, result), roles_of(case.op, result).side
    taps, places = (math.prod(case.conv.geometry.extent(s)) for s in "wy")
    require_drawable("the unfolded matrix", case.shape(names["x"])[1] * taps, case.shape("input")[0] * places)
    channels = ids_of(case, names["y"]).swapaxes(0, 1)
    reason = DROPPED if side == "x" and case.conv.padding_mode == "zeros" else padding_reason(case)
    ids, is_outside = (_unfolded(case, padded(case, names["x"])) for padded in (padded_ids, outside))
    u = Matrix("U", "x", ids, (taps, places), reason, is_outside)
    w = Matrix(
        "W", "w", _filters(case, names["w"]), (0, taps), "another group: no weight joins these channels"
    )
    y = Matrix("Y", "y", channels.reshape(len(channels), -1), (0, places))
    left, top, middle = {"y": (w, u, y), "x": (w.T, y, u), "w": (y, u.T, w)}[side]
    middle = middle._replace(title=f"{left.title} {top.title}")
    caption = CAPTIONS[side].format(**names) + fold_words(case, result)
    return ending(case, result, [product_step(case, result, caption, left, top, middle)])


def _unfolded(case: Case, padded: np.ndarray) -> np.ndarray:
    """A row for each channel and tap, and a column for each sample and window."""
    axes, spatial = case.conv.geometry.axes, range(2, 2 + case.rank)
    spans = tuple(axis.dilation * (axis.kernel - 1) + 1 for axis in axes)
    windows = sliding_window_view(padded, spans, tuple(spatial))  # type: ignore[call-overload]
    starts = (slice(0, axis.y_size * axis.stride, axis.stride) for axis in axes)
    windows = windows[:, :, *starts, *(slice(None, None, axis.dilation) for axis in axes)]
    windows = windows.transpose(1, *(axis + case.rank for axis in spatial), 0, *spatial)
    return windows.reshape(math.prod(windows.shape[: 1 + case.rank]), -1)


def _filters(case: Case, name: str) -> np.ndarray:
    """A column for each channel and tap. With groups, only blocks along the diagonal are filled."""
    ids, groups = ids_of(case, name), case.conv.geometry.groups
    require_drawable("the matrix of filters", len(ids), groups * ids[0].size)
    group_of_row = np.arange(len(ids))[:, None, None] // (len(ids) // groups)
    is_own = group_of_row == np.arange(groups)[:, None]
    return np.where(is_own, ids.reshape(len(ids), 1, -1), FILLER).reshape(len(ids), -1)
