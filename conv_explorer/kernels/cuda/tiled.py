"""The default kernel: the one sum of `problem` as a matrix product that is never written down.

    out[f, (n, i, j)] = sum over (c, kh, kw) of filter[f, (c, kh, kw)] * source[(c, kh, kw), (n, i, j)]

A block computes one tile of this product. For a few terms at a time, its threads copy a slab of each
factor to shared memory, and each multiplies its share of the two slabs into registers while the next
slabs are on their way. `tiling` says who has which share.

A cell's offset is what its line adds plus what its term adds. Both are looked up in small shared
tables, so the main loop never divides and has its registers free for the sums.
"""

import math
from functools import cache
from typing import Any, NamedTuple

from numba import cuda, int32

from .language import Kernel, Pointer, Scratch, device, divide, i32, inside, smaller, u32, unrolled
from .problem import FAR, Phase, Relabelled, bias_of
from .tiling import (
    NOWHERE,
    RUN,
    Job,
    Schedule,
    Tile,
    job_of,
    line_of,
    loader,
    locate_pixel,
    locate_term,
    pixel_count,
    seat,
    slot_of,
    term_range,
)

SOURCE, H, W, OUT, FILTER = 0, 1, 2, 3, 3  # the fields of the tables
JOB_WORDS = 4 + 2 * len(Phase._fields)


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
    w[0], w[1], w[2], w[3], (w[4], w[5], w[6], w[7], w[8]), (w[9], w[10], w[11], w[12], w[13]) = job


@device
def read_job(w: Scratch) -> Job:
    rows, cols = Phase(w[4], w[5], w[6], w[7], w[8]), Phase(w[9], w[10], w[11], w[12], w[13])
    return Job(w[0], w[1], w[2], w[3], rows, cols)


@device
def in_source(p: Relabelled, shared: Shared, slot: int, h: int, w: int) -> bool:
    rows, cols = p.rows.source_size, p.cols.source_size
    return inside(shared.pixels[H, slot] + h, rows) & inside(shared.pixels[W, slot] + w, cols)


@cache
def kernel(tile: Tile, real: Any) -> Kernel:
    """The kernel for one tile and one float type. The sizes become constants, so the loops unroll."""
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
                for field in range(4):
                    shared.pixels[field, slot] = entry[field]
            if slot < filters:
                f = smaller(job.first_filter + line_of(slot, filter_loads, lanes), p.filters - 1)
                shared.filters[slot] = i32(f * p.filter.outer)

    @device
    def list_terms(p: Relabelled, schedule: Schedule, shared: Shared, listed: int) -> int:
        """Fill the table with the terms that follow the first `listed`, and return how many."""
        job = read_job(shared.job)
        start, stop = term_range(p, schedule, job)
        count, index = smaller(table, stop - start - listed), cuda.threadIdx.x
        while count > 0 and index < count + overrun:
            to_source, h, w, to_filter = locate_term(
                start + listed + smaller(index, count - 1), p, schedule, job
            )
            entry = shared.terms[u32(index)]
            entry[SOURCE], entry[W], entry[FILTER] = to_source, w, to_filter
            entry[H] = h if index < count else FAR  # a term past the last finds only zeros in the source
            index = i32(index + threads)
        return count

    @device
    def fetch_filter(filter: Pointer, shared: Shared, term: int, lane: int, into: Scratch) -> None:
        added = shared.terms[u32(term), FILTER]
        for index in range(filter_loads):
            into[index] = filter[i32(shared.filters[u32(lane * filter_loads + index)] + added)]

    @device
    def fetch_source(
        source: Pointer, p: Relabelled, shared: Shared, term: int, lane: int, into: Scratch
    ) -> None:
        entry = shared.terms[u32(term)]
        added, h, w = entry[SOURCE], entry[H], entry[W]
        for index in range(source_loads):
            slot = u32(lane * source_loads + index)
            at = i32(shared.pixels[SOURCE, slot] + added)
            into[index] = source[at] if in_source(p, shared, slot, h, w) else real(0)

    @device
    def store(fetched: Scratch, loads: int, slab: Scratch, term: int, lane: int) -> None:
        for index in range(loads):
            slab[u32(term), u32(lane * loads + index)] = fetched[index]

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
        p: Relabelled,
        schedule: Schedule,
        shared: Shared,
        count: int,
        totals: Scratch,
    ) -> None:
        """The main loop, over the `count` terms of the table."""
        next_filter = cuda.local.array(filter_loads, real)
        next_source = cuda.local.array(source_loads, real)
        filter_term, filter_lane = loader(cuda.threadIdx.x, threads, terms, schedule.filter_along_terms)
        source_term, source_lane = loader(cuda.threadIdx.x, threads, terms, schedule.source_along_terms)
        done, stage = i32(0), u32(0)
        while done < i32(count + terms):
            fetch_filter(filter, shared, done + filter_term, filter_lane, next_filter)
            fetch_source(source, p, shared, done + source_term, source_lane, next_source)
            if done > 0:  # the first turn only fetches
                multiply((shared.filter_slabs[stage], shared.source_slabs[stage], totals))
            done, stage = i32(done + terms), u32(stage ^ 1)
            store(next_filter, filter_loads, shared.filter_slabs[stage], filter_term, filter_lane)
            store(next_source, source_loads, shared.source_slabs[stage], source_term, source_lane)
            cuda.syncthreads()

    @device
    def start_of(bias: Pointer, p: Relabelled, job: Job, f: int) -> float:
        return bias_of(bias, p, job.group, f) if p.biased and job.part == 0 else real(0)

    @device
    def write(bias: Pointer, out: Pointer, p: Relabelled, shared: Shared, totals: Scratch) -> bool:
        """Store the thread's cells, and return whether a NaN may be among them."""
        job, (row, col), checksum = read_job(shared.job), seat(cuda.threadIdx.x, down, across), real(0)
        for r in range(own_filters):
            f = i32(job.first_filter + line_of(slot_of(row, down, r), filter_loads, lanes))
            if f < p.filters:
                extra = start_of(bias, p, job, f)
                for q in range(own_pixels):
                    checksum += totals[r, q]
                    at = shared.pixels[OUT, slot_of(col, across, q)]
                    if at != NOWHERE:
                        out[i32(at + f * p.out.inner)] = totals[r, q] + extra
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
            if f < p.filters and shared.pixels[OUT, slot] != NOWHERE and math.isnan(out[at]):
                (term, stop), total = term_range(p, schedule, job), start_of(bias, p, job, f)
                while term < stop and not math.isnan(total):
                    to_source, h, w, to_filter = locate_term(term, p, schedule, job)
                    if in_source(p, shared, slot, h, w):
                        factor = filter[i32(shared.filters[filter_slot] + to_filter)]
                        total += factor * source[i32(shared.pixels[SOURCE, slot] + to_source)]
                    term = i32(term + 1)
                out[at] = total

    def tiled(
        source: Pointer, filter: Pointer, bias: Pointer, out: Pointer, p: Relabelled, schedule: Schedule
    ) -> None:
        shared = Shared(
            cuda.shared.array(filter_shape, real),
            cuda.shared.array(source_shape, real),
            cuda.shared.array(filters, int32),
            cuda.shared.array((4, pixels), int32),
            cuda.shared.array(term_shape, int32),
            cuda.shared.array(JOB_WORDS, int32),
        )
        job = job_of(cuda.blockIdx.x, p, schedule, filters, pixels)
        if job.first_pixel >= pixel_count(p, job):  # the grid is cut for the largest phase
            return
        if cuda.threadIdx.x == 0:
            write_job(job, shared.job)
        list_lines(p, schedule, job, shared)

        totals = cuda.local.array((own_filters, own_pixels), real)
        for r in range(own_filters):
            for q in range(own_pixels):
                totals[r, q] = 0
        listed = i32(0)
        cuda.syncthreads()
        while True:
            count = list_terms(p, schedule, shared, listed)
            if count <= 0:
                break
            cuda.syncthreads()
            add_terms(source, filter, p, schedule, shared, count, totals)
            listed = i32(listed + count)

        suspect = write(bias, out, p, shared, totals)
        if suspect:
            redo_nans(source, filter, bias, out, p, schedule, shared)

    return tiled
