"""The scratch memory of each calling thread. It is kept between calls, which spares page faults."""

import mmap
import threading
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from .tables import round_up

HUGE_PAGE = 2 << 20
LARGEST_KEPT = 64 << 20


class Workspace(NamedTuple):
    address: int
    size: int
    memory: np.ndarray


_local = threading.local()


def workspace(size: int) -> Workspace:
    kept: Workspace | None = getattr(_local, "workspace", None)
    if kept is None or kept.size < size:
        kept = _local.workspace = None  # release it first
        kept = _allocate(round_up(size, HUGE_PAGE))
        if size <= LARGEST_KEPT:
            _local.workspace = kept
    return kept


def _allocate(size: int) -> Workspace:
    try:
        pages = mmap.mmap(-1, size + HUGE_PAGE, access=mmap.ACCESS_COPY)  # private, also after a fork
    except (OSError, OverflowError) as error:
        raise MemoryError(f"cannot allocate {size:,} bytes of scratch memory") from error
    # On small pages, a block that should fit in L2 collides with itself at random.
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    memory = np.frombuffer(pages, np.uint8)
    return Workspace(round_up(memory.ctypes.data, HUGE_PAGE), size, memory)
