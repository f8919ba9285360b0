"""Whatever state the compile cache is in, results are right."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import ROOT, run_python

CALL = """
    import numpy as np, conv_explorer as ce
    print(ce.conv2d(np.arange(3.0).reshape(1, 1, 3), np.array([[[[1.0, 10.0]]]]), backend={!r}).tolist())
"""
RIGHT = "[[[10.0, 21.0]]]\n"


def call(cache, backend="reference", **variables):
    return run_python(CALL.format(backend), CONV_EXPLORER_CACHE=cache, **variables)


def files(cache):
    return {path: path.stat().st_mtime_ns for path in cache.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    assert call(cache).stdout == RIGHT
    return cache


@pytest.fixture
def cache(filled, tmp_path):
    return shutil.copytree(filled, tmp_path / "cache")


def test_two_processes_fill_it_at_once_and_the_next_compiles_nothing(tmp_path):
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda _: call(tmp_path, "cpu"), range(2)))
    assert [run.stdout for run in runs] == [RIGHT] * 2
    assert max(run.stderr.count("compiling kernels") for run in runs) == 1
    before, again = files(tmp_path), call(tmp_path, "cpu")
    assert (again.stdout, again.stderr) == (RIGHT, "")
    assert files(tmp_path) == before


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "file").touch()  # nothing can be made below a file, not even by root
    assert call(tmp_path / "file" / "cache").stdout == RIGHT


@pytest.mark.parametrize(
    "damage", [lambda b: b[:100], lambda b: b[:2000] + b"\xcc" * 64 + b[2064:]], ids=["cut", "changed"]
)
def test_a_damaged_file_is_replaced(cache, damage):
    (path,) = files(cache)
    path.write_bytes(damaged := damage(path.read_bytes()))
    assert call(cache).stdout == RIGHT
    assert path.read_bytes() != damaged


def test_code_for_another_cpu_is_not_used(cache):
    assert call(cache, NUMBA_CPU_NAME="generic").stdout == RIGHT
    assert len({path.parent for path in files(cache)}) == 2


def test_an_upgrade_of_a_function_in_another_file_is_noticed(cache, tmp_path):
    package = shutil.copytree(ROOT / "conv_explorer", tmp_path / "upgraded" / "conv_explorer")
    source = package / "geometry" / "axes.py"
    source.write_text(source.read_text().replace("+ k * axis.dilation", "+ axis.kernel - 1 - k"))
    assert call(cache, PYTHONPATH=package.parent, PYTHONSAFEPATH=1).stdout == "[[[1.0, 12.0]]]\n"


def test_the_reference_kernels_pass_numbas_bounds_check(tmp_path):
    code = """
        from tests.cases import random_cases
        from tests.oracle import assert_matches_oracle
        for case in random_cases(150, seed=9):
            assert_matches_oracle(case, backend="reference")
    """
    run_python(code, NUMBA_BOUNDSCHECK=1, CONV_EXPLORER_CACHE=tmp_path)
