import pytest

from scripts import explorer_speed as explorer
from tests.browser.driver import chromium
from tests.support import ROOT


@pytest.mark.full
@pytest.mark.browser
def test_the_explorer_benchmark_measures_each_thing_and_a_layer_is_under_2_mb(monkeypatch):
    with chromium():  # skips where there is none
        monkeypatch.setenv("PYTHONPATH", str(ROOT))
    result = explorer.run(repeats=2)
    assert all(name in explorer.table(result) and min(a["ms"]) > 0 for name, a in result["actions"].items())
    assert 10_000 < result["actions"]["opening a 64×56×56 layer"]["bytes"] < 2_000_000
