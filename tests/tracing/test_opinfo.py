import json

import pytest

from tests.support import run_python


@pytest.mark.parametrize("samples", [2, pytest.param(20, marks=pytest.mark.full)])
def test_torchs_own_samples_lead_to_the_right_entry_and_to_autograds_gradients(samples):
    done = run_python(f"from tests.tracing.opinfo import main; main({samples})", timeout=3000)
    found = json.loads(done.stdout.splitlines()[-1])
    assert found.get("failed", []) == []
    assert found.get("wrong overload", []) == []
    assert len(found["overloads"]) >= 250
    assert len(found["gradients"]) >= 500
