"""Few results with very many terms each: a depthwise layer's grad_weight, grad_bias, and split sums.

A team of threads shares one sum. Each lane adds every so-manyth term, and the lanes' totals are then
added in a fixed order. With no atomic additions, every run gives the same bits.
"""

from functools import cache
from typing import Any, NamedTuple

from numba import cuda

from .language import Kernel, Pointer, Scratch, device, divide, i32, inside, smaller, u32
from .problem import Relabelled, digits, offset

THREADS = 128
HEIGHT = 8  # a lane takes this many terms below one another, to spread the cost of finding the first
PATCH = 3  # a team sums PATCH x PATCH cells of out, which share their reads of the filter
FILTERS = (1, 4)  # per team


class Teams(NamedTuple):
    """How the threads are numbered. An item is `HEIGHT` terms."""

    lanes: int  # per team
    interleave: bool  # neighbouring threads are in neighbouring teams, which take neighbouring channels
    filter_sets: int  # per group
    patch_rows: int
    patch_cols: int
    column_items: int
    part_blocks: int
    part_items: int  # a split sum gives each team this many items,
    part_cells: int  # and each part its own copy of out, this far from the last


class Patch(NamedTuple):
    """The first of the cells that one team sums."""

    group: int
    n: int
    f: int
    i: int
    j: int


@device
def place_of(thread: int, lanes: int, interleave: bool) -> tuple[int, int]:
    """The thread's team within the block, and its lane within the team."""
    if interleave:
        lane, team = divide(thread, divide(THREADS, lanes)[0])
        return team, lane
    return divide(thread, lanes)


@device
def team_total(totals: Scratch, team: int, lanes: int) -> float:
    total = totals[u32(team * lanes)]
    for lane in range(1, lanes):
        total += totals[u32(team * lanes + lane)]
    return total


@device
def patch_of(team: int, p: Relabelled, teams: Teams, filters: int, patch: int) -> Patch:
    """Beyond the last team, `f` or `i` is beyond out."""
    planes = i32(teams.filter_sets * p.groups * p.batch)
    plane, row, col = digits(team, planes, teams.patch_rows, teams.patch_cols, teams.interleave)
    rest, n = divide(plane, p.batch)
    filter_set, group = divide(rest, p.groups)
    return Patch(group, n, i32(filter_set * filters), i32(row * patch), i32(col * patch))


@cache
def kernel(filters: int, patch: int, has_source: bool, real: Any) -> Kernel:
    """The one sum of `problem`, without phases. Without a source, it is the sum of the filter."""
    cells = filters * patch * patch
    shared_shape = (cells, THREADS + 1)  # the odd length puts each cell's totals in other banks

    @device
    def add_term(
        source: Pointer, filter: Pointer, p: Relabelled, own: Patch, c: int, kh: int, kw: int, totals: Scratch
    ) -> None:
        factors = cuda.local.array(filters, real)
        for r in range(filters):
            factors[r] = filter[offset(p.filter, own.group, smaller(own.f + r, p.filters - 1), c, kh, kw)]
        for a in range(patch):
            for b in range(patch):
                h = i32(p.rows.shift + (own.i + a) * p.rows.step + kh * p.rows.tap_step)
                w = i32(p.cols.shift + (own.j + b) * p.cols.step + kw * p.cols.tap_step)
                found = inside(h, p.rows.source_size) & inside(w, p.cols.source_size)
                value = source[offset(p.source, own.group, own.n, c, h, w)] if has_source & found else real(1)
                for r in range(filters):
                    cell = (r * patch + a) * patch + b
                    totals[cell] = totals[cell] + factors[r] * value if found else totals[cell]

    def sums(
        source: Pointer, filter: Pointer, bias: Pointer, out: Pointer, p: Relabelled, teams: Teams
    ) -> None:
        shared, totals = cuda.shared.array(shared_shape, real), cuda.local.array(cells, real)
        for cell in range(cells):
            totals[cell] = 0
        part, block = divide(cuda.blockIdx.x, teams.part_blocks)
        team, lane = place_of(cuda.threadIdx.x, teams.lanes, teams.interleave)
        own = patch_of(block * divide(THREADS, teams.lanes)[0] + team, p, teams, filters, patch)
        item = i32(part * teams.part_items + lane)
        stop = smaller((part + 1) * teams.part_items, p.channels * teams.column_items * p.cols.taps)
        while item < stop and own.f < p.filters and own.i < p.rows.size:
            c, row, kw = digits(item, p.channels, teams.column_items, p.cols.taps, False)
            kh, last = i32(row * HEIGHT), smaller((row + 1) * HEIGHT, p.rows.taps)
            while kh < last:
                add_term(source, filter, p, own, c, kh, kw, totals)
                kh = i32(kh + 1)
            item = i32(item + teams.lanes)

        for cell in range(cells):
            shared[cell, u32(team * teams.lanes + lane)] = totals[cell]
        cuda.syncthreads()
        while lane < cells:
            r, a, b = digits(lane, filters, patch, patch, False)
            f, i, j = own.f + r, own.i + a, own.j + b
            if f < p.filters and i < p.rows.size and j < p.cols.size:
                at = i32(offset(p.out, own.group, own.n, f, i, j) + part * teams.part_cells)
                out[at] = team_total(shared[u32(lane)], team, teams.lanes)
            lane = i32(lane + teams.lanes)

    return sums


class Parts(NamedTuple):
    copies: int
    cells: int
    lanes: int


@cache
def adder(real: Any) -> Kernel:
    def add_parts(copies: Pointer, out: Pointer, parts: Parts) -> None:
        """Add up the copies of out that the parts of a split sum have filled."""
        shared = cuda.shared.array(THREADS, real)
        team, lane = place_of(cuda.threadIdx.x, parts.lanes, True)
        cell, total = i32(cuda.blockIdx.x * divide(THREADS, parts.lanes)[0] + team), real(0)
        part = lane
        while cell < parts.cells and part < parts.copies:
            total += copies[i32(part * parts.cells + cell)]
            part = i32(part + parts.lanes)
        shared[u32(team * parts.lanes + lane)] = total
        cuda.syncthreads()
        if cell < parts.cells and lane == 0:
            out[cell] = team_total(shared, team, parts.lanes)

    return add_parts
