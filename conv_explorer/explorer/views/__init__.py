"""The views of a case. Each computes a result by a route of its own and lays that out as a `Sheet`."""

import numpy as np

from ...geometry import choice
from ...geometry.tables import RESULTS
from ..bounds import require_viewable
from ..case import Case
from ..sheet import Sheet
from . import convolution, coverage, duality, im2col, matrix, stamp, sums

VIEWS = {
    "terms": ("Terms", sums.sheet),
    "stamp": ("Stamp", stamp.sheet),
    "convolution": ("As a convolution", convolution.sheet),
    "im2col": ("im2col", im2col.sheet),
    "matrix": ("Matrix", matrix.sheet),
    "coverage": ("Coverage", coverage.sheet),
    "duality": ("Duality", duality.sheet),
}


def sheet_of(case: Case, view: str, result: str) -> Sheet:
    """Raises `TooLarge` if the view can't be drawn. grad_bias, a plain sum, has only the one view."""
    build = VIEWS[choice("view", view, VIEWS)][1]
    require_viewable(case.conv)
    with np.errstate(all="ignore"):
        return (sums.sheet if choice("result", result, RESULTS) == "grad_bias" else build)(case, result)
