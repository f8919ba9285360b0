import pytest

from conv_explorer.checking.cases import sweep, wide


@pytest.fixture(autouse=True, scope="module")
def few_wide_cases(request):
    """They take most of a check's time, so only a module that sets `WIDE` gets them all."""
    with pytest.MonkeyPatch.context() as patch:
        if not hasattr(request.module, "WIDE"):
            patch.setattr(sweep, "wide_sketches", lambda rank: wide.wide_sketches(rank)[:1])
        yield
