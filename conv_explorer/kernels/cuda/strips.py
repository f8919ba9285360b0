"""`gather` and `scatter` with few filters per group, as in a depthwise layer.

A tile would be mostly empty, and there is little for a block's threads to share. So each thread sums a
strip of one column of out, for a few filters, straight from global memory. It reads a tap once for the
whole strip and a cell of the source once for all of its filters.
"""

from functools import cache
from typing import Any, NamedTuple

from numba import cuda

from .language import Kernel, Pointer, Scratch, device, divide, i32, inside, smaller
from .problem import Phase, Relabelled, bias_of, digits, offset, phase_of

THREADS = 128
# Filters per thread, and the cells per strip that go with them: 8 to 32 sums, which leaves registers free.
HEIGHTS = {1: 8, 4: 4, 8: 4}

Term = tuple[int, int, int]  # a channel, and a tap of each axis's phase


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
def strip_of(thread: int, p: Relabelled, strips: Strips, filters: int, height: int) -> Strip:
    planes = i32(p.groups * strips.filter_sets)
    n, rest = divide(thread, planes * strips.per_column * p.cols.size)
    plane, line, j = digits(rest, planes, strips.per_column, p.cols.size, strips.interleave)
    group, filter_set = divide(plane, strips.filter_sets)
    index, first_row = divide(line, smaller(p.rows.phases, p.rows.size))
    qw, first_col = divide(j, p.cols.phases)
    rows, cols = phase_of(p.rows, first_row), phase_of(p.cols, first_col)
    return Strip(n, group, i32(filter_set * filters), rows, i32(index * height), cols, qw)


@device
def following(term: Term, strip: Strip) -> Term:
    """One loop over all terms suits every layer. Of three nested ones, the innermost may run only once."""
    c, th, tw = term
    if i32(tw + 1) < strip.cols.taps:
        return c, th, i32(tw + 1)
    if i32(th + 1) < strip.rows.taps:
        return c, i32(th + 1), i32(0)
    return i32(c + 1), i32(0), i32(0)


@cache
def kernel(filters: int, real: Any) -> Kernel:
    height = HEIGHTS[filters]

    @device
    def add_term(
        source: Pointer, filter: Pointer, p: Relabelled, strip: Strip, term: Term, totals: Scratch
    ) -> None:
        c, th, tw = term
        kh, kw = strip.rows.first_tap + th * p.rows.period, strip.cols.first_tap + tw * p.cols.period
        factors = cuda.local.array(filters, real)
        for r in range(filters):
            f = smaller(strip.first_filter + r, p.filters - 1)
            factors[r] = filter[offset(p.filter, strip.group, f, c, kh, kw)]
        h = i32(strip.rows.origin + strip.qh * p.rows.step + th * p.rows.tap_step)
        w = i32(strip.cols.origin + strip.qw * p.cols.step + tw * p.cols.tap_step)
        at, gap = offset(p.source, strip.group, strip.n, c, h, w), i32(p.rows.step * p.source.row)
        for s in range(height):
            found = inside(h + s * p.rows.step, p.rows.source_size) & inside(w, p.cols.source_size)
            value = source[i32(at + s * gap)] if found else real(0)
            for r in range(filters):
                totals[r, s] = totals[r, s] + factors[r] * value if found else totals[r, s]

    def strips(
        source: Pointer, filter: Pointer, bias: Pointer, out: Pointer, p: Relabelled, order: Strips
    ) -> None:
        strip = strip_of(i32(cuda.blockIdx.x * THREADS + cuda.threadIdx.x), p, order, filters, height)
        if strip.n >= p.batch:
            return
        totals = cuda.local.array((filters, height), real)
        for r in range(filters):
            for s in range(height):
                totals[r, s] = 0
        term = i32(0), i32(0), i32(0)
        while term[0] < p.channels and strip.rows.taps > 0 and strip.cols.taps > 0:
            add_term(source, filter, p, strip, term, totals)
            term = following(term, strip)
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
