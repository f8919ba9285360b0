"""Every tuned kernel once, and the simple ones, at all three ranks. `scripts/gpu.py` starts with these."""

import pytest
import torch

from conv_explorer.kernels.cuda import plan
from conv_explorer.kernels.cuda.floats import FORMATS
from tests.cases import Case
from tests.kernels.cuda.running.test_results import ON_GPU
from tests.kernels.cuda.running.test_tensors import DEVICE
from tests.oracle import assert_results, make_operands, our_results

pytestmark = [] if ON_GPU else pytest.mark.full
DTYPES = {each.name: plan.tiles_for(each) for each in FORMATS.values()}


def assert_passes(rank, channels, filters, dtype):
    sizes, taps = (3, 4, 5)[-rank:], (2, 3, 2)[-rank:]
    settings = {"padding": 1, "stride": (2, 1, 1)[:rank]}
    case = Case(f"conv{rank}d", (2, channels, *sizes), (filters, channels, *taps), settings)
    arrays = make_operands(case)
    operands = {name: torch.tensor(array).to(DEVICE, getattr(torch, dtype)) for name, array in arrays.items()}
    assert_results(case, operands, our_results(case, operands, backend="cuda"))


@pytest.mark.parametrize("rank", [1, 2, 3], ids="{}d".format)
@pytest.mark.parametrize("channels, filters", [(1, 1), (3, 7)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_strips_and_sums(dtype, channels, filters, rank):
    assert_passes(rank, channels, filters, dtype)


@pytest.mark.parametrize("rank", [1, 2, 3], ids="{}d".format)
@pytest.mark.parametrize(
    "dtype, tile",
    [pytest.param(dtype, tile, id=f"{dtype}-{tile.filters}") for dtype in DTYPES for tile in DTYPES[dtype]],
)
def test_tiles(dtype, tile, rank, use, monkeypatch):
    """Whole in 1-D and 2-D, and split in 3-D."""
    use("split" if rank == 3 else "tiled", tile)
    if rank < 3:
        monkeypatch.setattr(plan, "WORKSPACE", 1)
    assert_passes(rank, 5, 3, dtype)


@pytest.mark.parametrize("rank", [1, 2, 3], ids="{}d".format)
def test_the_simple_rung(rank, use):
    use("simple")
    assert_passes(rank, 2, 3, "float32")
