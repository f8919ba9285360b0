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


def is_wired(case: Case, view: str, result: str) -> bool:
    """Whether the factors are drawn as two rows, with lines to their products between them."""
    return case.rank == 1 and view in ("terms", "convolution") and result != "grad_bias"


def sheet_of(case: Case, view: str, result: str) -> Sheet:
    """Raises `TooLarge` if the view can't be drawn. grad_bias, a plain sum, has only the one view."""
    build = VIEWS[choice("view", view, VIEWS)][1]
    require_viewable(case.conv)
    with np.errstate(all="ignore"):
        if choice("result", result, RESULTS) == "grad_bias" or view == "terms":
            return sums.sheet(case, result)
        sheet = build(case, result)
        if result in case.ruled and view != "coverage":
            return sheet._replace(
                ruled="This is the stock result. The Terms view has what training gets from the rule"
            )
        if case.candidate is None:
            return sheet
        shown = case.shown(result)
        there = (
            ", where it is wrong" if not isinstance(shown, str) and not case.compare(result, shown).ok else ""
        )
        return sheet._replace(unjudged=f"Your code is judged only in the Terms view{there}")
