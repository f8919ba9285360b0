from types import SimpleNamespace

import pytest

from conv_explorer.candidates import discovery
from conv_explorer.checking import pace
from conv_explorer.checking.cases import sweep, wide


@pytest.fixture(autouse=True, scope="module")
def few_wide_cases(request):
    """They take most of a check's time, so only a module that sets `WIDE` gets them all.

    The clock stands still, so that a busy machine gives the same reports.
    """
    with pytest.MonkeyPatch.context() as patch:
        for module in (pace, discovery):
            patch.setattr(module, "time", SimpleNamespace(monotonic=lambda: 0.0))
        if not hasattr(request.module, "WIDE"):
            patch.setattr(sweep, "wide_sketches", lambda rank: wide.wide_sketches(rank)[:1])
        yield
