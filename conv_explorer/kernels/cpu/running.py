"""Running a program on operands that are known by their addresses, which the caller keeps alive."""

import ctypes

from .native.records import POISONED, SHARES, Frame
from .planner import LAUNCH_CYCLES, MEMORY
from .program import Program
from .tables import round_up
from .threads import launch
from .workspace import workspace

Addresses = tuple[int, int, int, int]  # of the bias or 0, the two operands and the result

SHORT_JOB = 1 / 3  # of the time of both programs
_Frame = ctypes.c_int64 * (len(Frame._fields) + SHARES)


def run_one(program: Program, addresses: Addresses, team: int | None) -> None:
    """`team` is the size of torch's team of threads, if the call comes from torch."""
    scratch = workspace(program.scratch_size)
    frame = _Frame(0, 0, 0, 0, 0, 0, program.address, scratch.address, *addresses)
    if program.workers == 1:
        program.entry.ctypes(ctypes.addressof(frame))
    else:
        launch(program.entry.address, ctypes.addressof(frame), program.workers, team)
    if frame[POISONED]:
        run_one(program.final, addresses, team)


def fit_together(scratch_size: int, other_size: int) -> bool:
    return scratch_size + other_size <= 2 * MEMORY


def run_both(programs: tuple[Program, ...], addresses: tuple[Addresses, ...], team: int) -> None:
    """Two programs side by side, such as the two gradients. The bits are those of `run_one`.

    A thread that stays with one program packs its weights just once, and no thread waits between the two.
    But long jobs must not come last, so all threads start on those.
    """
    if programs[0].job_cycles < programs[1].job_cycles:
        programs, addresses = programs[::-1], addresses[::-1]
    one, other = programs
    alternating = one.job_cycles < SHORT_JOB * (one.choices[0].cycles + other.choices[0].cycles)
    if not fit_together(one.scratch_size, other.scratch_size):
        run_one(one, addresses[0], team)
        run_one(other, addresses[1], team)
        return
    offset = round_up(one.scratch_size, 4096)
    scratch = workspace(offset + other.scratch_size)
    partner = _Frame(0, 0, 0, 0, 0, 0, other.address, scratch.address + offset, *addresses[1])
    frame = _Frame(
        0, 0, 0, 0, alternating, ctypes.addressof(partner), one.address, scratch.address, *addresses[0]
    )
    worthwhile = min(one.choices[0].cycles, other.choices[0].cycles) > LAUNCH_CYCLES
    workers = min(one.workers + other.workers, team) if worthwhile else max(one.workers, other.workers)
    if workers == 1:
        one.entry.ctypes(ctypes.addressof(frame))
    else:
        launch(one.entry.address, ctypes.addressof(frame), workers, team)
    for program, where, counters in zip(programs, addresses, (frame, partner), strict=True):
        if counters[POISONED]:
            run_one(program.final, where, team)
