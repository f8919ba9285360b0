"""Running one native function on several threads.

In a model the kernels run between torch's operators, whose OpenMP workers spin for a while after each
one. Threads of our own would lose a core to each of them, so on tensors the work goes to those very
workers. Elsewhere threads are started for the call. Either way, fork and join are one native call, so an
interrupt can't leave a thread at work.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numba

from .native.team import fork_and_join

PF_FORKNOEXEC = 0x40  # Linux's flag on a process that was forked and has not called exec


def _was_forked() -> bool:
    try:
        return bool(int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]) & PF_FORKNOEXEC)
    except (OSError, ValueError, IndexError):
        return False


# Threads don't survive a fork, and a runtime that doesn't know waits for them forever.
_forked = _was_forked()


def _after_fork() -> None:
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def default_threads() -> int:
    """The thread count for NumPy arrays: `NUMBA_NUM_THREADS`, or else the cores that we may use."""
    return 1 if _forked else int(numba.config.NUMBA_NUM_THREADS)


@cache
def _openmp(library: str) -> Callable[..., None] | None:
    """`GOMP_parallel` of the runtime that `library` links to. GNU's, LLVM's and Intel's all have it."""
    try:
        parallel = ctypes.CDLL(library).GOMP_parallel
    except (OSError, AttributeError):
        return None
    parallel.argtypes, parallel.restype = [ctypes.c_void_p] * 2 + [ctypes.c_uint] * 2, None
    return parallel


def launch(entry: int, frame: int, workers: int, team: int | None) -> None:
    """Call the native function `entry(frame)` on at least one thread and at best `workers`, and wait.

    `entry` must share out its work by itself, and return at once on any thread beyond `workers`.
    """
    host = sys.modules.get("torch._C")
    parallel = _openmp(host.__file__) if team and host and not _forked else None
    if parallel:
        parallel(entry, frame, team, 0)  # a smaller team would make libgomp end threads
    else:
        fork_and_join(entry, frame, workers)
