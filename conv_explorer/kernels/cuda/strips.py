"""`gather` and `scatter` with few filters per group, as in a depthwise layer.

A tile would be mostly empty, and there is little for a block's threads to share. So each thread sums a
strip of one column of out, for a few filters, straight from global memory. It reads a tap once for the
whole strip and a cell of the source once for all of its filters.
"""

from typing import NamedTuple

from numba import cuda

from .assembly import here, read_if
from .floats import Format
from .language import Kernel, Pointer, Scratch, device, divide, family, i32, inside, smaller
from .problem import Phase, Relabelled, Term, bias_of, digits, offset, phase_of, without_depth

THREADS = 128
# Filters per thread, and the cells per strip that go with them: 8 to 32 sums, which leaves registers free.
HEIGHTS = {1: 8, 4: 4, 8: 4}
MOST_FILTERS = {"float32": 8, "float64": 4}  # a float64 takes two registers


class Strips(NamedTuple):
    """How the threads are numbered."""

    filter_sets: int  # per group
    per_column: int  # strips, of all phases together
    strip_step: int  # from a strip's first cell to that of the next, within their phase
    cell_step: int  # from one cell of a strip to the next
    interleave: bool  # neighbouring threads take neighbouring channels, and not columns
    stretch: int  # terms that are summed before they are added to out


class Strip(NamedTuple):
    """What one thread computes: from position `(qd, qh, qw)` of its phases downwards."""

    n: int
    group: int
    first_filter: int
    depth: Phase
    qd: int
    rows: Phase
    qh: int
    cols: Phase
    qw: int


@device
def strip_of(thread: int, p: Relabelled, order: Strips, filters: int) -> Strip:
    volumes = i32(p.groups * order.filter_sets)
    n, rest = divide(thread, volumes * p.depth.size * order.per_column * p.cols.size)
    volume, z, line, j = digits(rest, volumes, p.depth.size, order.per_column, p.cols.size, order.interleave)
    group, filter_set = divide(volume, order.filter_sets)
    qd, first_plane = divide(z, p.depth.phases)
    index, first_row = divide(line, smaller(p.rows.phases, p.rows.size))
    qw, first_col = divide(j, p.cols.phases)
    depth, rows, cols = (
        phase_of(p.depth, first_plane),
        phase_of(p.rows, first_row),
        phase_of(p.cols, first_col),
    )
    return Strip(
        n, group, i32(filter_set * filters), depth, qd, rows, i32(index * order.strip_step), cols, qw
    )


@device
def following(term: Term, strip: Strip) -> Term:
    """One loop over all terms suits every layer. Of nested ones, the innermost may run only once."""
    c, td, th, tw = term
    if i32(tw + 1) < strip.cols.taps:
        return c, td, th, i32(tw + 1)
    if i32(th + 1) < strip.rows.taps:
        return c, td, i32(th + 1), i32(0)
    if i32(td + 1) < strip.depth.taps:
        return c, i32(td + 1), i32(0), i32(0)
    return i32(c + 1), i32(0), i32(0), i32(0)


@family
def kernel(filters: int, deep: bool, given: Format, written: Format) -> Kernel:
    height, real, widen = HEIGHTS[filters], given.real, given.widen
    narrow, reread, in_stretches = written.narrow, written.widen, not written.is_half

    @device
    def add_term(
        source: Pointer,
        filter: Pointer,
        p: Relabelled,
        order: Strips,
        strip: Strip,
        term: Term,
        totals: Scratch,
    ) -> None:
        (c, td, th, tw), depth, rows, cols = term, strip.depth, strip.rows, strip.cols
        if not deep:
            td = i32(0)
        kd, kh = depth.first_tap + td * p.depth.period, rows.first_tap + th * p.rows.period
        kw, factors = cols.first_tap + tw * p.cols.period, cuda.local.array(filters, real)
        for r in range(filters):
            f = smaller(strip.first_filter + r, p.filters - 1)
            factors[r] = widen(filter[offset(p.filter, strip.group, f, c, kd, kh, kw)])
        d = i32(depth.origin + strip.qd * p.depth.step + td * p.depth.tap_step)
        h = i32(rows.origin + strip.qh * p.rows.step + th * p.rows.tap_step)
        w = i32(cols.origin + strip.qw * p.cols.step + tw * p.cols.tap_step)
        at, step = offset(p.source, strip.group, strip.n, c, d, h, w), i32(order.cell_step * p.rows.step)
        gap, column = i32(step * p.source.row), inside(d, p.depth.source_size) & inside(w, p.cols.source_size)
        for s in range(height):
            found = inside(h + s * step, p.rows.source_size) & column
            value = widen(read_if(source, i32(at + s * gap), found))
            for r in range(filters):
                totals[r, s] = totals[r, s] + factors[r] * value if found else totals[r, s]

    @device
    def write(
        bias: Pointer, out: Pointer, p: Relabelled, order: Strips, strip: Strip, totals: Scratch, first: bool
    ) -> None:
        """The first stretch is added to the bias, and each later one to what out holds."""
        z, j = strip.depth.first + strip.qd * p.depth.phases, strip.cols.first + strip.qw * p.cols.phases
        first_filter, qh = here(strip.first_filter), here(strip.qh)
        for r in range(filters):
            f = i32(first_filter + r)
            if f < p.filters:
                extra = widen(bias_of(bias, p, strip.group, f)) if p.biased else real(0)
                for s in range(height):
                    i = i32(strip.rows.first + (qh + s * order.cell_step) * p.rows.phases)
                    if i < p.rows.size:
                        at = offset(p.out, strip.group, strip.n, f, z, i, j)
                        out[at] = narrow(totals[r, s] + (extra if first else reread(out[at])))

    def strips(
        source: Pointer, filter: Pointer, bias: Pointer, out: Pointer, problem: Relabelled, order: Strips
    ) -> None:
        p = problem if deep else without_depth(problem)
        strip = strip_of(i32(cuda.blockIdx.x * THREADS + cuda.threadIdx.x), p, order, filters)
        if strip.n >= p.batch:
            return
        totals, term = cuda.local.array((filters, height), real), (i32(0), i32(0), i32(0), i32(0))
        left, first = i32(p.channels * strip.depth.taps * strip.rows.taps * strip.cols.taps), True
        while first or left > 0:
            for r in range(filters):
                for s in range(height):
                    totals[r, s] = 0
            later = i32(left - smaller(left, order.stretch)) if in_stretches else i32(0)
            while left > later:
                add_term(source, filter, p, order, strip, term, totals)
                term, left = following(term, strip), i32(left - 1)
            write(bias, out, p, order, strip, totals, first)
            first = False

    return strips
