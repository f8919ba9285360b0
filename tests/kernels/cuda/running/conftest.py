import numpy as np
import pytest

from conv_explorer.kernels import cuda as backend
from conv_explorer.kernels.cuda import memory, plan, primitives
from conv_explorer.kernels.cuda.tiling import Tile

GUARD = 64  # cells on either side of a buffer

# Eight threads, and a table that is refilled after two slabs: small cases reach every edge of this tile.
SMALL_TILE = Tile(8, 16, 4, 4, 4, table=8)


def _bytes_of(view):
    return memory.array_of(view).copy_to_host().tobytes()


@pytest.fixture(autouse=True)
def guard_cells(monkeypatch):
    """Every buffer starts as NaNs between guard cells of NaN. Guards and operands must end as they began."""
    allocate, upload, watched = memory.allocate, memory.upload, []

    def guarded_allocate(cells, dtype):
        whole = allocate(cells + 2 * GUARD, dtype)
        poison = np.full(whole.layout.size * dtype.itemsize, 0xFF, np.uint8).view(dtype)
        memory.array_of(whole).copy_to_device(poison)
        for start in (0, GUARD + cells):
            watched.append((whole.samples(start, start + GUARD), poison[:GUARD].tobytes()))
        return whole.samples(GUARD, GUARD + cells)

    def watched_upload(queue, array):
        view = upload(queue, array)
        if array.size:
            flat = view.laid_out(memory.dense((array.size,)))
            watched.append((flat, _bytes_of(flat)))
        return view

    monkeypatch.setattr(memory, "allocate", guarded_allocate)
    monkeypatch.setattr(memory, "upload", watched_upload)
    yield
    assert all(_bytes_of(view) == content for view, content in watched)


@pytest.fixture
def use(monkeypatch):
    """`use(path)` makes `backend="cuda"` take that path, whatever the plan would be."""

    def forget_plans():
        primitives._prepare.cache_clear()
        primitives._prepare_channel_sum.cache_clear()

    def use(path, tile=SMALL_TILE):
        forget_plans()
        if path == "simple":
            run = backend.run
            monkeypatch.setattr(backend, "run", lambda *call: run(*call[:6], "simple"))
        if path in ("tiled", "split"):
            monkeypatch.setattr(plan, "FEW_FILTERS", 0)
            monkeypatch.setattr(plan, "TILES", {"float32": (tile,), "float64": (tile,)})
        if path == "split":
            monkeypatch.setattr(plan, "LONGEST_SUM", 3 * tile.terms)
        if path == "stretches":
            monkeypatch.setattr(plan, "STRETCH", 3)

    yield use
    forget_plans()


@pytest.fixture
def launched(monkeypatch):
    """The names of the tuned kernels that have been launched."""
    names, tuned = [], primitives.launch.tuned

    def recording(queue, launch, views):
        names.append(launch.kernel.__name__)
        tuned(queue, launch, views)

    monkeypatch.setattr(primitives.launch, "tuned", recording)
    return names
