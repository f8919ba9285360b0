"""The default kernel: the one sum of `problem` as a matrix product that is never written down.

    out[f, pixel] = sum over the terms of filter[f, term] * source[term, pixel]

A block computes one tile of this product. For a few terms at a time, its threads copy a slab of each
factor to shared memory, and each multiplies its share of the two slabs into registers while the next
slabs are on their way. `tiling` says who has which share.

A cell's offset is what its line adds plus what its term adds. Both are looked up in small shared
tables, so the main loop never divides and has its registers free for the sums.
"""

import math
from typing import NamedTuple

from numba import cuda, int32

from .assembly import here, read_if
from .borders import is_within
from .floats import Format
from .language import Kernel, Pointer, Scratch, device, divide, family, i32, smaller, u32, unrolled
from .problem import Phase, Relabelled, bias_of
from .tiling import (
    NOWHERE,
    RUN,
    Job,
    Schedule,
    Tile,
    job_of,
    line_of,
    loaded_slot,
    loader,
    locate_pixel,
    locate_term,
    pixel_count,
    seat,
    slot_of,
    term_range,
)

SOURCE, POSITION, OUT = 0, 1, 2  # the fields of the table of pixels,
LOW, HIGH, FILTER = 1, 2, 3  # and after SOURCE, those of the table of terms
JOB_WORDS = 4 + 3 * len(Phase._fields)


class Shared(NamedTuple):
    """A block's shared memory."""

    filter_slabs: Scratch  # [stage, term, slot]: one stage is filled while the other is multiplied
    source_slabs: Scratch
    filters: Scratch  # [slot]: what the filter adds to the offset in the filter
    pixels: Scratch  # [field, slot]: `locate_pixel`
    terms: Scratch  # [term, field]: `locate_term`
    job: Scratch  # in registers, the job would crowd out the sums


@device
def write_job(job: Job, w: Scratch) -> None:
    w[0], w[1], w[2], w[3] = job.group, job.part, job.first_filter, job.first_pixel
    w[4], w[5], w[6], w[7], w[8] = job.depth
    w[9], w[10], w[11], w[12], w[13] = job.rows
    w[14], w[15], w[16], w[17], w[18] = job.cols


@device
def read_job(w: Scratch) -> Job:
    depth, rows = Phase(w[4], w[5], w[6], w[7], w[8]), Phase(w[9], w[10], w[11], w[12], w[13])
    return Job(w[0], w[1], w[2], w[3], depth, rows, Phase(w[14], w[15], w[16], w[17], w[18]))


@family
def kernel(tile: Tile, given: Format, written: Format) -> Kernel:
    """The kernel for one tile and its float types. The sizes become constants, so the loops unroll."""
    held, real, widen = given.held, given.real, given.widen
    narrow, reread, in_stretches = written.narrow, written.widen, not written.is_half
    filters, pixels, terms, own_filters, own_pixels, table = tile
    threads, down, across = tile.threads, filters // own_filters, pixels // own_pixels
    lanes = threads // terms
    filter_loads, source_loads = filters // lanes, pixels // lanes
    # The extra run moves each term to other banks, for threads that store along the terms.
    filter_shape, source_shape = (2, terms, filters + RUN), (2, terms, pixels + RUN)
    overrun = 2 * terms  # the last slab is filled up, and the last fetch looks one slab further
    term_shape = (table + overrun, 4)
    line_turns = -(-max(filters, pixels) // threads)

    @device
    def list_lines(p: Relabelled, schedule: Schedule, job: Job, shared: Shared) -> None:
        for turn in range(line_turns):
            slot = u32(cuda.threadIdx.x + turn * threads)
            if slot < pixels:
                entry = locate_pixel(line_of(slot, source_loads, lanes), p, schedule, job)
                for field in range(3):
                    shared.pixels[field, slot] = entry[field]
            if slot < filters:
                f = smaller(job.first_filter + line_of(slot, filter_loads, lanes), p.filters - 1)
                shared.filters[slot] = i32(f * p.filter.outer)

    @device
    def list_terms(p: Relabelled, schedule: Schedule, shared: Shared, listed: int) -> int:
        """Fill the table with the terms that follow the first `listed`, and return how many follow."""
        job = read_job(shared.job)
        start, stop = term_range(p, schedule, job)
        count, index = smaller(table, stop - start - listed), cuda.threadIdx.x
        while count > 0 and index < count + overrun:
            to_source, low, high, to_filter = locate_term(
                start + listed + smaller(index, count - 1), p, schedule, job
            )
            entry = shared.terms[u32(index)]
            entry[SOURCE], entry[LOW], entry[FILTER] = to_source, low, to_filter
            entry[HIGH] = high if index < count else low  # a term past the last finds only zeros
            index = i32(index + threads)
        return i32(stop - start - listed)

    @device
    def fetch_filter(filter: Pointer, shared: Shared, term: int, lane: int, into: Scratch) -> None:
        added = shared.terms[u32(term), FILTER]
        for index in range(filter_loads):
            into[index] = filter[i32(shared.filters[loaded_slot(lane, lanes, filter_loads, index)] + added)]

    @device
    def fetch_source(
        source: Pointer, schedule: Schedule, shared: Shared, term: int, lane: int, into: Scratch
    ) -> None:
        entry = shared.terms[u32(term)]
        added, low, high = entry[SOURCE], entry[LOW], entry[HIGH]
        for index in range(source_loads):
            slot = loaded_slot(lane, lanes, source_loads, index)
            found = is_within(schedule.border, shared.pixels[POSITION, slot], low, high)
            into[index] = read_if(source, i32(shared.pixels[SOURCE, slot] + added), found)

    @device
    def store(fetched: Scratch, loads: int, slab: Scratch, term: int, lane: int) -> None:
        """Widened only here: doing so as they are fetched would wait for the cells to arrive."""
        for index in range(loads):
            slab[u32(term), loaded_slot(lane, lanes, loads, index)] = widen(fetched[index])

    @device
    def multiply_term(term: int, state: tuple[Scratch, Scratch, Scratch]) -> None:
        filter_slab, source_slab, totals = state
        row, col = seat(cuda.threadIdx.x, down, across)
        for r in range(own_filters):
            factor = filter_slab[term, slot_of(row, down, r)]
            for q in range(own_pixels):
                totals[r, q] += factor * source_slab[term, slot_of(col, across, q)]

    multiply = unrolled(multiply_term, terms)

    @device
    def add_terms(
        source: Pointer,
        filter: Pointer,
        schedule: Schedule,
        shared: Shared,
        count: int,
        totals: Scratch,
    ) -> None:
        """The main loop, over the `count` terms of the table."""
        next_filter = cuda.local.array(filter_loads, held)
        next_source = cuda.local.array(source_loads, held)
        filter_term, filter_lane = loader(cuda.threadIdx.x, threads, terms, schedule.filter_along_terms)
        source_term, source_lane = loader(cuda.threadIdx.x, threads, terms, schedule.source_along_terms)
        done, stage = i32(0), u32(0)
        while done < i32(count + terms):
            fetch_filter(filter, shared, done + filter_term, filter_lane, next_filter)
            fetch_source(source, schedule, shared, done + source_term, source_lane, next_source)
            if done > 0:  # the first turn only fetches
                multiply((shared.filter_slabs[stage], shared.source_slabs[stage], totals))
            done, stage = i32(done + terms), u32(stage ^ 1)
            store(next_filter, filter_loads, shared.filter_slabs[stage], filter_term, filter_lane)
            store(next_source, source_loads, shared.source_slabs[stage], source_term, source_lane)
            cuda.syncthreads()

    @device
    def start_of(bias: Pointer, p: Relabelled, job: Job, f: int) -> float:
        return widen(bias_of(bias, p, job.group, f)) if p.biased and job.part == 0 else real(0)

    @device
    def write(
        bias: Pointer, out: Pointer, p: Relabelled, shared: Shared, totals: Scratch, first: bool
    ) -> bool:
        """Store the thread's cells, and return whether a NaN may be among them.

        The first stretch is added to the bias, and each later one to what out holds.
        """
        job, (row, col) = read_job(shared.job), seat(here(cuda.threadIdx.x), down, across)
        earlier, checksum = cuda.local.array(own_pixels, real), real(0)
        for r in range(own_filters):
            f = i32(job.first_filter + line_of(slot_of(row, down, r), filter_loads, lanes))
            if f < p.filters:
                extra, line = start_of(bias, p, job, f), i32(f * p.out.inner)
                for q in range(own_pixels):  # with no store between them, the loads wait together
                    at = shared.pixels[OUT, slot_of(col, across, q)]
                    earlier[q] = extra if first | (at == NOWHERE) else reread(out[i32(at + line)])
                for q in range(own_pixels):
                    at, total = shared.pixels[OUT, slot_of(col, across, q)], totals[r, q] + earlier[q]
                    checksum += total
                    if at != NOWHERE:
                        out[i32(at + line)] = narrow(total)
        return math.isnan(checksum)

    @device
    def redo_nans(
        source: Pointer,
        filter: Pointer,
        bias: Pointer,
        out: Pointer,
        p: Relabelled,
        schedule: Schedule,
        shared: Shared,
    ) -> None:
        """Sum each NaN cell again, without the zeros that stood in for cells outside the source.

        Times an infinite or NaN filter, such a zero spoils a sum that it is no term of.
        """
        job, (row, col) = read_job(shared.job), seat(cuda.threadIdx.x, down, across)
        for cell in range(own_filters * own_pixels):
            r, q = divide(cell, own_pixels)
            filter_slot, slot = slot_of(row, down, r), slot_of(col, across, q)
            f = i32(job.first_filter + line_of(filter_slot, filter_loads, lanes))
            at = i32(shared.pixels[OUT, slot] + f * p.out.inner)
            if f < p.filters and shared.pixels[OUT, slot] != NOWHERE and math.isnan(reread(out[at])):
                (term, stop), total, stretch = (
                    term_range(p, schedule, job),
                    start_of(bias, p, job, f),
                    real(0),
                )
                while term < stop and not math.isnan(total + stretch):
                    to_source, low, high, to_filter = locate_term(term, p, schedule, job)
                    if is_within(schedule.border, shared.pixels[POSITION, slot], low, high):
                        factor = widen(filter[i32(shared.filters[filter_slot] + to_filter)])
                        stretch += factor * widen(source[i32(shared.pixels[SOURCE, slot] + to_source)])
                    term = i32(term + 1)
                    if divide(term, table)[1] == 0:
                        total, stretch = total + stretch, real(0)
                out[at] = narrow(total + stretch)

    def tiled(
        source: Pointer, filter: Pointer, bias: Pointer, out: Pointer, p: Relabelled, schedule: Schedule
    ) -> None:
        shared = Shared(
            cuda.shared.array(filter_shape, real),
            cuda.shared.array(source_shape, real),
            cuda.shared.array(filters, int32),
            cuda.shared.array((3, pixels), int32),
            cuda.shared.array(term_shape, int32),
            cuda.shared.array(JOB_WORDS, int32),
        )
        job = job_of(cuda.blockIdx.x, p, schedule, filters, pixels)
        if job.first_pixel >= pixel_count(p, job):  # the grid is cut for the largest phase
            return
        if cuda.threadIdx.x == 0:
            write_job(job, shared.job)
        list_lines(p, schedule, job, shared)

        totals, listed = cuda.local.array((own_filters, own_pixels), real), i32(0)
        cuda.syncthreads()
        while True:
            left = list_terms(p, schedule, shared, listed)
            cuda.syncthreads()
            if in_stretches or listed == 0:
                for r in range(own_filters):
                    for q in range(own_pixels):
                        totals[r, q] = 0
            if left > 0:
                add_terms(source, filter, schedule, shared, smaller(left, table), totals)
            if in_stretches or left <= table:
                suspect = write(bias, out, p, shared, totals, listed == 0 or not in_stretches)
                if left <= table:
                    break
            listed = i32(listed + table)

        if suspect:
            redo_nans(source, filter, bias, out, p, schedule, shared)

    return tiled
