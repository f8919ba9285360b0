"""Few results with very many terms each: a depthwise layer's grad_weight, grad_bias, and split sums.

A team of threads shares one sum. Each lane adds every so-manyth term, and the lanes' totals are then
added in a fixed order. With no atomic additions, every run gives the same bits.
"""

from typing import NamedTuple

from numba import cuda

from .assembly import read_if
from .floats import Format
from .language import Kernel, Pointer, Scratch, device, divide, family, i32, inside, smaller, u32
from .problem import Relabelled, Term, digits, offset

THREADS = 128
HEIGHT = 8  # a lane takes this many terms below one another, to spread the cost of finding the first
STRETCH = 32  # items, or parts, that a lane sums before it adds them to its total: short sums round less
SQUARE, COLUMN = (3, 3), (4, 1)  # the cells of out that a team sums, which share their reads of the filter
FILTERS = {"float32": 4, "float64": 2}  # per team, where there are several: 36 registers of sums


class Teams(NamedTuple):
    """How the threads are numbered. An item is `HEIGHT` terms."""

    lanes: int  # per team
    interleave: bool  # neighbouring threads are in neighbouring teams, which take neighbouring channels
    filter_sets: int  # per group
    patch_rows: int
    patch_cols: int
    column_items: int
    item_step: int  # from an item's first term to that of the next one in its column
    term_step: int  # from one term of an item to the next
    part_blocks: int
    part_items: int  # a split sum gives each team this many items,
    part_cells: int  # and each part its own copy of out, this far from the last


class Patch(NamedTuple):
    """The first of the cells that one team sums."""

    group: int
    n: int
    f: int
    z: int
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
def patch_of(team: int, p: Relabelled, teams: Teams, filters: int, height: int, width: int) -> Patch:
    """Beyond the last team, `f` or `z` is beyond out."""
    volumes = i32(teams.filter_sets * p.groups * p.batch)
    volume, z, row, col = digits(
        team, volumes, p.depth.size, teams.patch_rows, teams.patch_cols, teams.interleave
    )
    rest, n = divide(volume, p.batch)
    filter_set, group = divide(rest, p.groups)
    return Patch(group, n, i32(filter_set * filters), z, i32(row * height), i32(col * width))


@family
def kernel(filters: int, patch: tuple[int, int], has_source: bool, given: Format, written: Format) -> Kernel:
    """The one sum of `problem`, without phases. Without a source, it is the sum of the filter."""
    (height, width), real, widen, narrow = patch, given.real, given.widen, written.narrow
    cells = filters * height * width
    shared_shape = (cells, THREADS + 1)  # the odd length puts each cell's totals in other banks

    @device
    def add_term(
        source: Pointer, filter: Pointer, p: Relabelled, own: Patch, term: Term, d: int, totals: Scratch
    ) -> None:
        (c, kd, kh, kw), factors = term, cuda.local.array(filters, real)
        for r in range(filters):
            f = smaller(own.f + r, p.filters - 1)
            factors[r] = widen(filter[offset(p.filter, own.group, f, c, kd, kh, kw)])
        for a in range(height):
            for b in range(width):
                h = i32(p.rows.shift + (own.i + a) * p.rows.step + kh * p.rows.tap_step)
                w = i32(p.cols.shift + (own.j + b) * p.cols.step + kw * p.cols.tap_step)
                found = inside(h, p.rows.source_size) & inside(w, p.cols.source_size)
                at = offset(p.source, own.group, own.n, c, d, h, w)
                value = widen(read_if(source, at, found)) if has_source else real(1)
                for r in range(filters):
                    cell = (r * height + a) * width + b
                    totals[cell] = totals[cell] + factors[r] * value if found else totals[cell]

    @device
    def add_item(
        source: Pointer, filter: Pointer, p: Relabelled, teams: Teams, own: Patch, item: int, totals: Scratch
    ) -> None:
        c, kd, row, kw = digits(item, p.channels, p.depth.taps, teams.column_items, p.cols.taps, False)
        d, kh = i32(p.depth.shift + own.z * p.depth.step + kd * p.depth.tap_step), i32(row * teams.item_step)
        stop = smaller(kh + HEIGHT * teams.term_step, p.rows.taps) if inside(d, p.depth.source_size) else kh
        while kh < stop:
            add_term(source, filter, p, own, (c, kd, kh, kw), d, totals)
            kh = i32(kh + teams.term_step)

    def sums(
        source: Pointer, filter: Pointer, bias: Pointer, out: Pointer, p: Relabelled, teams: Teams
    ) -> None:
        shared, totals = cuda.shared.array(shared_shape, real), cuda.local.array(cells, real)
        part, block = divide(cuda.blockIdx.x, teams.part_blocks)
        team, lane = place_of(cuda.threadIdx.x, teams.lanes, teams.interleave)
        own = patch_of(block * divide(THREADS, teams.lanes)[0] + team, p, teams, filters, height, width)
        in_out, slot = (own.f < p.filters) & (own.z < p.depth.size), u32(team * teams.lanes + lane)
        for cell in range(cells):
            shared[cell, slot] = 0
        item, items = (
            i32(part * teams.part_items + lane),
            p.channels * p.depth.taps * teams.column_items * p.cols.taps,
        )
        stop = smaller((part + 1) * teams.part_items, items) if in_out else i32(0)
        while item < stop:
            for cell in range(cells):
                totals[cell] = 0
            pause = smaller(item + STRETCH * teams.lanes, stop)
            while item < pause:
                add_item(source, filter, p, teams, own, item, totals)
                item = i32(item + teams.lanes)
            for cell in range(cells):
                shared[cell, slot] += totals[cell]

        cuda.syncthreads()
        while in_out and lane < cells:
            r, _, a, b = digits(lane, filters, 1, height, width, False)
            f, i, j = own.f + r, own.i + a, own.j + b
            if f < p.filters and i < p.rows.size and j < p.cols.size:
                at = i32(offset(p.out, own.group, own.n, f, own.z, i, j) + part * teams.part_cells)
                out[at] = narrow(team_total(shared[u32(lane)], team, teams.lanes))
            lane = i32(lane + teams.lanes)

    return sums


class Parts(NamedTuple):
    copies: int
    cells: int
    lanes: int


@family
def adder(written: Format) -> Kernel:
    real, narrow = written.real, written.narrow

    def add_parts(copies: Pointer, out: Pointer, parts: Parts) -> None:
        """Add up the copies of out that the parts of a split sum have filled."""
        shared = cuda.shared.array(THREADS, real)
        team, lane = place_of(cuda.threadIdx.x, parts.lanes, True)
        cell, total = i32(cuda.blockIdx.x * divide(THREADS, parts.lanes)[0] + team), real(0)
        part = lane
        while cell < parts.cells and part < parts.copies:
            stretch, pause = real(0), smaller(part + STRETCH * parts.lanes, parts.copies)
            while part < pause:
                stretch += copies[i32(part * parts.cells + cell)]
                part = i32(part + parts.lanes)
            total += stretch
        shared[u32(team * parts.lanes + lane)] = total
        cuda.syncthreads()
        if cell < parts.cells and lane == 0:
            out[cell] = narrow(team_total(shared, team, parts.lanes))

    return add_parts
