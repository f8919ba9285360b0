import pytest

from tests.cases import random_cases, reported_cases
from tests.oracle import assert_matches_oracle

BACKENDS = ["reference", "cpu"]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("seed", range(4))
def test_random_geometries_match_the_oracle(backend, seed):
    for index, case in enumerate(random_cases(260, seed)):
        assert_matches_oracle(case, ("float32", "float64")[index % 2], index, backend=backend)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("case", reported_cases(), ids=lambda case: case.name)
def test_cases_that_broke_other_libraries_match_the_oracle(case, dtype, backend):
    assert_matches_oracle(case, dtype, backend=backend)
