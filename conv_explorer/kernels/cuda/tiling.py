"""Which block, which thread and which slot of shared memory has which piece of the matrix product.

A row of the product is a filter `f`, a column is a pixel `(n, z, i, j)`, and a step along the sum is a
term `(c, kd, kh, kw)`. A line is a filter or a pixel, counted from the corner of the block's tile.
"""

from typing import NamedTuple

from .borders import Rim, limits_of, packed
from .language import device, divide, i32, smaller, u32
from .problem import Phase, Relabelled, digits, offset, phase_of

RUN = 4  # neighbouring cells of a slab that a thread reads together: 128 bits of float32
NOWHERE = -1  # the offset in out of a pixel beyond the edge of the product


class Tile(NamedTuple):
    """The sizes that are compiled into the kernel."""

    filters: int
    pixels: int
    terms: int  # per slab
    own_filters: int  # per thread
    own_pixels: int
    table: int = 512  # terms between two refills of their table; they are one stretch of the sum

    @property
    def threads(self) -> int:
        return (self.filters // self.own_filters) * (self.pixels // self.own_pixels)


class Schedule(NamedTuple):
    """How one launch cuts the work, and the orders in which neighbouring threads read neighbouring cells."""

    filter_tiles: int
    pixel_tiles: int
    part_terms: int  # a split sum gives each block this many terms,
    part_cells: int  # and each part its own copy of out, this far from the last
    interleave_pixels: bool
    interleave_terms: bool
    source_along_terms: bool
    filter_along_terms: bool
    border: Rim


class Job(NamedTuple):
    """What one block computes."""

    group: int
    part: int
    first_filter: int
    first_pixel: int
    depth: Phase
    rows: Phase
    cols: Phase


@device
def job_of(block: int, p: Relabelled, schedule: Schedule, filters: int, pixels: int) -> Job:
    """Blocks that run together share their pixels, and so find the source in the L2 cache."""
    rest, filter_tile = divide(block, schedule.filter_tiles)
    rest, first_col = divide(rest, smaller(p.cols.phases, p.cols.size))
    rest, first_row = divide(rest, smaller(p.rows.phases, p.rows.size))
    rest, first_plane = divide(rest, smaller(p.depth.phases, p.depth.size))
    rest, pixel_tile = divide(rest, schedule.pixel_tiles)
    part, group = divide(rest, p.groups)
    depth, rows, cols = (
        phase_of(p.depth, first_plane),
        phase_of(p.rows, first_row),
        phase_of(p.cols, first_col),
    )
    return Job(group, part, i32(filter_tile * filters), i32(pixel_tile * pixels), depth, rows, cols)


@device
def pixel_count(p: Relabelled, job: Job) -> int:
    return i32(p.batch * job.depth.size * job.rows.size * job.cols.size)


@device
def term_range(p: Relabelled, schedule: Schedule, job: Job) -> tuple[int, int]:
    start = i32(job.part * schedule.part_terms)
    return start, smaller(
        start + schedule.part_terms, p.channels * job.depth.taps * job.rows.taps * job.cols.taps
    )


@device
def locate_pixel(line: int, p: Relabelled, schedule: Schedule, job: Job) -> tuple[int, int, int]:
    """What a pixel adds to the offset in the source, to the packed position and to the offset in out."""
    # A line beyond the edge repeats the last pixel, so that nothing but its store needs a test.
    wanted, depth, rows, cols = i32(job.first_pixel + line), job.depth, job.rows, job.cols
    pixel = smaller(wanted, pixel_count(p, job) - 1)
    n, qd, qh, qw = digits(pixel, p.batch, depth.size, rows.size, cols.size, schedule.interleave_pixels)
    d, z = i32(depth.origin + qd * p.depth.step), depth.first + qd * p.depth.phases
    h, i = i32(rows.origin + qh * p.rows.step), rows.first + qh * p.rows.phases
    w, j = i32(cols.origin + qw * p.cols.step), cols.first + qw * p.cols.phases
    target = i32(offset(p.out, job.group, n, 0, z, i, j) + job.part * schedule.part_cells)
    target = target if pixel == wanted else i32(NOWHERE)
    return offset(p.source, job.group, n, 0, d, h, w), packed(schedule.border, d, h, w), target


@device
def locate_term(term: int, p: Relabelled, schedule: Schedule, job: Job) -> tuple[int, int, int, int]:
    """What a term adds to the offset in the source, its two limits, and its offset in the filter."""
    depth, rows, cols = job.depth, job.rows, job.cols
    c, td, th, tw = digits(term, p.channels, depth.taps, rows.taps, cols.taps, schedule.interleave_terms)
    d, kd = i32(td * p.depth.tap_step), depth.first_tap + td * p.depth.period
    h, kh = i32(th * p.rows.tap_step), rows.first_tap + th * p.rows.period
    w, kw = i32(tw * p.cols.tap_step), cols.first_tap + tw * p.cols.period
    low, high = limits_of(schedule.border, packed(schedule.border, d, h, w))
    return offset(p.source, 0, 0, c, d, h, w), low, high, offset(p.filter, job.group, 0, c, kd, kh, kw)


@device
def loader(thread: int, threads: int, terms: int, along_terms: bool) -> tuple[int, int]:
    """The term of a slab that this thread fetches, and its lane among the threads that share the term."""
    if along_terms:
        lane, term = divide(thread, terms)
        return term, lane
    return divide(thread, threads // terms)


@device
def loaded_slot(lane: int, lanes: int, loads: int, index: int) -> int:
    """Where a lane stores the `index`-th of its `loads` cells: in runs, beside its neighbours' runs."""
    return u32(lane * loads + index) if loads <= RUN else slot_of(lane, lanes, index)


@device
def line_of(slot: int, loads: int, lanes: int) -> int:
    """The line that a slot of a slab holds. Neighbouring lanes fetch neighbouring lines."""
    run = smaller(loads, RUN)
    rest, within = divide(slot, run)
    turn, lane = divide(rest, lanes)
    return i32(lane + (turn * run + within) * lanes)


@device
def seat(thread: int, down: int, across: int) -> tuple[int, int]:
    """The thread's place among `down` x `across`. A warp sits 4 x 8, so that it reads few cells."""
    width = smaller(across, 8)
    rest, col = divide(thread, width)
    bank, row = divide(rest, down)
    return row, i32(bank * width + col)


@device
def slot_of(place: int, places: int, index: int) -> int:
    """The slot of a thread's `index`-th line. Runs of slots are dealt out to the places in turn."""
    return u32((index // RUN * places + place) * RUN + index % RUN)
