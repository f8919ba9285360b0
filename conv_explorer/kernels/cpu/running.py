"""Running a program on operands that are known by their addresses.

`addresses` are those of the bias or 0, the two operands and the result. The caller keeps them alive. A run
says whether it is *poisoned*: it may have smeared a NaN or an Inf, and must be redone as `UNSMEARED`.
"""

import ctypes

from .native.records import POISONED, Frame
from .planner import LAUNCH_CYCLES, MEMORY
from .program import Program
from .tables import round_up
from .threads import launch
from .workspace import workspace

Addresses = tuple[int, int, int, int]

_Frame = ctypes.c_int64 * len(Frame._fields)


def run_one(program: Program, addresses: Addresses, team: int | None) -> bool:
    scratch = workspace(program.scratch_size)
    frame = _Frame(0, 0, 0, 0, 0, 0, program.address, scratch.address, *addresses)
    launch(program.entry, frame, program.workers, team)
    return frame[POISONED] > 0


def fit_together(scratch_size: int, other_size: int) -> bool:
    return scratch_size + other_size <= 2 * MEMORY


def run_both(
    programs: tuple[Program, Program], addresses: tuple[Addresses, Addresses], team: int
) -> tuple[bool, bool]:
    """Two programs side by side, such as the two gradients. The bits are those of `run_one`.

    A thread that stays with one program packs its weights just once, and no thread waits between the two.
    """
    one, other = programs
    offset = round_up(one.scratch_size, 4096)
    if not fit_together(one.scratch_size, other.scratch_size):
        return run_one(one, addresses[0], team), run_one(other, addresses[1], team)
    scratch = workspace(offset + other.scratch_size)
    partner = _Frame(0, 0, 0, 0, 0, 0, other.address, scratch.address + offset, *addresses[1])
    frame = _Frame(0, 0, 0, 0, 0, ctypes.addressof(partner), one.address, scratch.address, *addresses[0])
    worthwhile = min(one.cycles, other.cycles) > LAUNCH_CYCLES
    workers = min(one.workers + other.workers, team) if worthwhile else max(one.workers, other.workers)
    launch(one.entry, frame, workers, team)
    return frame[POISONED] > 0, partner[POISONED] > 0
