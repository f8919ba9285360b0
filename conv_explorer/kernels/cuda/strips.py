"""`gather` and `scatter` with few filters per group, as in a depthwise layer.

A tile would be mostly empty, and there is little for a block's threads to share. So each thread sums a
strip of one column of out, for a few filters, straight from global memory. It reads a tap once for the
whole strip and a cell of the source once for all of its filters.
"""

from functools import cache
from typing import Any, NamedTuple

from numba import cuda

from .language import Kernel, Pointer, Scratch, device, divide, i32, inside, smaller
from .problem import Phase, Problem, bias_of, digits, offset, phase_of

THREADS = 128
# Filters per thread, and the cells per strip that go with them: 8 to 32 sums, which leaves registers free.
HEIGHTS = {1: 8, 4: 4, 8: 4}


class Strips(NamedTuple):
    """How the threads are numbered."""

    filter_sets: int  # per group
    per_column: int  # strips, of all phases together
    interleave: bool  # neighbouring threads take neighbouring channels, and not columns


class Strip(NamedTuple):
    """What one thread computes: from position `(qh, qw)` of its phases downwards."""

    n: int
    group: int
    first_filter: int
    rows: Phase
    qh: int
    cols: Phase
    qw: int


@device
def strip_of(thread: int, p: Problem, strips: Strips, filters: int, height: int) -> Strip:
    planes = i32(p.groups * strips.filter_sets)
    n, rest = divide(thread, planes * strips.per_column * p.cols.size)
    plane, line, j = digits(rest, planes, strips.per_column, p.cols.size, strips.interleave)
    group, filter_set = divide(plane, strips.filter_sets)
    index, first_row = divide(line, smaller(p.rows.phases, p.rows.size))
    qw, first_col = divide(j, p.cols.phases)
    rows, cols = phase_of(p.rows, first_row), phase_of(p.cols, first_col)
    return Strip(n, group, i32(filter_set * filters), rows, i32(index * height), cols, qw)


@cache
def kernel(filters: int, real: Any) -> Kernel:
    height = HEIGHTS[filters]

    @device
    def add_tap(
        source: Pointer, filter: Pointer, p: Problem, strip: Strip, th: int, tw: int, totals: Scratch
    ) -> None:
        h = i32(strip.rows.origin + strip.qh * p.rows.step + th * p.rows.tap_step)
        w = i32(strip.cols.origin + strip.qw * p.cols.step + tw * p.cols.tap_step)
        if not inside(w, p.cols.source_size):
            return
        kh, kw = strip.rows.first_tap + th * p.rows.period, strip.cols.first_tap + tw * p.cols.period
        factors, cells = cuda.local.array(filters, real), cuda.local.array(height, real)
        c = i32(0)
        while c < p.channels:
            for r in range(filters):
                f = smaller(strip.first_filter + r, p.filters - 1)
                factors[r] = filter[offset(p.filter, strip.group, f, c, kh, kw)]
            for s in range(height):
                at = offset(p.source, strip.group, strip.n, c, h + s * p.rows.step, w)
                cells[s] = source[at] if inside(h + s * p.rows.step, p.rows.source_size) else real(0)
            for s in range(height):
                found = inside(h + s * p.rows.step, p.rows.source_size)
                for r in range(filters):
                    totals[r, s] = totals[r, s] + factors[r] * cells[s] if found else totals[r, s]
            c = i32(c + 1)

    def strips(
        source: Pointer, filter: Pointer, bias: Pointer, out: Pointer, p: Problem, order: Strips
    ) -> None:
        strip = strip_of(i32(cuda.blockIdx.x * THREADS + cuda.threadIdx.x), p, order, filters, height)
        if strip.n >= p.batch:
            return
        totals = cuda.local.array((filters, height), real)
        for r in range(filters):
            for s in range(height):
                totals[r, s] = 0
        for th in range(strip.rows.taps):
            for tw in range(strip.cols.taps):
                add_tap(source, filter, p, strip, th, tw, totals)
        j = strip.cols.first + strip.qw * p.cols.phases
        for r in range(filters):
            f = i32(strip.first_filter + r)
            if f < p.filters:
                extra = bias_of(bias, p, strip.group, f) if p.biased else real(0)
                for s in range(height):
                    i = i32(strip.rows.first + (strip.qh + s) * p.rows.phases)
                    if i < p.rows.size:
                        out[offset(p.out, strip.group, strip.n, f, i, j)] = totals[r, s] + extra

    return strips
