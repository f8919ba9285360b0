"""Fork and join in native code, where no Ctrl-C can come between the two.

The threads and the lock come from CPython's C API, which has them on every system and needs no GIL.
"""

import ctypes
from typing import Any, NamedTuple

from numba import types

from ...cache import cached_cfunc, compiled_once
from .memory import add_atomically, call, put, record

API = ("start_new_thread", "allocate_lock", "acquire_lock", "release_lock", "free_lock")
NO_THREAD = 0xFFFFFFFF  # the low half of the identifier, when the system can start no more


class Team(NamedTuple):
    running: int  # threads that have not finished
    lock: int  # held until the last one has
    size: int
    entry: int
    frame: int
    assist: int  # addresses of functions
    start_new_thread: int
    allocate_lock: int
    acquire_lock: int
    release_lock: int
    free_lock: int


RUNNING, LOCK = range(2)


def assist(address: int) -> None:
    team = record(Team, address, 0)
    call(team.entry, (team.frame,))
    if add_atomically(address, RUNNING, -1) == 1:
        call(team.release_lock, (team.lock,))


def lead(address: int) -> None:
    team = record(Team, address, 0)
    put(address, LOCK, call(team.allocate_lock, (address,)))
    if not team.lock:
        call(team.entry, (team.frame,))
        return
    call(team.acquire_lock, (team.lock, 1))
    for _ in range(team.size - 1):
        if call(team.start_new_thread, (team.assist, address)) & NO_THREAD == NO_THREAD:
            add_atomically(address, RUNNING, -1)
    call(team.entry, (team.frame,))
    if add_atomically(address, RUNNING, -1) > 1:
        call(team.acquire_lock, (team.lock, 1))
    call(team.release_lock, (team.lock,))
    call(team.free_lock, (team.lock,))


@compiled_once
def _compiled() -> tuple[Any, Any, list[Any]]:
    leader, assistant = (cached_cfunc(f, types.void(types.int64), "cpu", f.__name__) for f in (lead, assist))
    api = (ctypes.cast(getattr(ctypes.pythonapi, f"PyThread_{name}"), ctypes.c_void_p).value for name in API)
    return leader.ctypes, assistant, [assistant.address, *api]


def fork_and_join(entry: int, frame: int, size: int) -> None:
    """Call the native function `entry(frame)` on this thread and on `size - 1` new ones, and wait for all."""
    leader, _, functions = _compiled()
    team = (ctypes.c_int64 * len(Team._fields))(size, 0, size, entry, frame, *functions)
    leader(ctypes.addressof(team))
