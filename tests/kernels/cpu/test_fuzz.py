import platform

import pytest

from conv_explorer.kernels import cpu
from conv_explorer.kernels.cpu.machine import Machine
from tests.kernels.cpu import fuzz
from tests.support import run_python


def test_every_algorithm_matches_the_reference_and_stays_inside_its_buffers():
    seen = fuzz.run(1500, seed=0, variety=1)
    assert len({name for name, _ in seen}) == (9 if cpu.machine().vector_bytes >= 32 else 7)
    assert all(seen["Winograd", primitive] > 20 for primitive in ("gather", "scatter", "correlate"))


@pytest.mark.parametrize("count", [300, pytest.param(20_000, marks=pytest.mark.full)])
@pytest.mark.parametrize("rank", [1, 3])
def test_so_it_does_at_the_other_ranks(rank, count):
    seen = fuzz.run(count, seed=rank, dtypes=fuzz.DTYPES[: 1 + count // 10_000], variety=1, rank=rank)
    assert len({name for name, _ in seen}) >= 6


@pytest.mark.parametrize(
    "machine",
    [
        Machine("512 bits", 64, 32, 1 << 20, 32 << 20),
        Machine("NEON", 16, 32, 1 << 20, 8 << 20),
    ],
    ids=lambda m: m.name,
)
def test_plans_for_other_vector_units_are_right(machine, monkeypatch):
    """LLVM splits vectors that are too wide, so this CPU can run any other's tiles."""
    monkeypatch.setattr(cpu, "machine", lambda: machine)
    assert fuzz.run(250, seed=1, dtypes=["float32"], variety=1).total() >= 250


@pytest.mark.full
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 CPUs")
@pytest.mark.parametrize(
    ("name", "features", "width"), [("haswell", "+avx,+avx2,+fma", 32), ("x86-64", "+sse2", 16)]
)
def test_code_for_a_narrower_cpu_is_right(name, features, width):
    code = f"""
        from conv_explorer.kernels.cpu.machine import machine
        from tests.kernels.cpu import fuzz
        assert machine().vector_bytes == {width}
        fuzz.run(1500, seed=2, variety=1)
    """
    run_python(code, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features)


@pytest.mark.full
def test_a_hundred_thousand_cases():
    assert fuzz.run(100_000, seed=3).total() == 100_000
