"""Choosing an algorithm, a slab and a block from the problem and the machine."""

from math import gcd, isqrt, prod
from typing import NamedTuple

from ...geometry import ceil_div
from .depthwise import AlongPixels, AlongRows
from .direct import Direct
from .machine import Machine
from .patches import Walk, cut_for_reading, cut_for_writing
from .planar import Planar
from .problem import Problem
from .scatters import KernelRows, Phases
from .scheme import Cost, Scheme, Slab, Tiling
from .winograd import Winograd

# For all workers together: for blocks, and again for packed weights beyond a few copies of them.
MEMORY = 24 << 20
LAUNCH_CYCLES = 15_000  # waking a team takes about 5 microseconds
JOBS_PER_WORKER = 8  # where jobs are cheap to start: a core that runs ahead can then take over work

# Bytes per cycle and core: a line to L1, half a line from L3, and about 25 GB/s from memory at 2.5 GHz.
L1_RATE, L3_RATE, MEMORY_RATE = 64, 32, 10
ADDING_RATE = 8  # partial results are written, read and added, by one thread
TILE_ROWS = 8  # of the tallest register tile: a share with fewer uses of each weight would leave rows idle
# Uses of each packed weight per block: for two whole tiles of 6 rows, and to hide reading it from beyond L2
# (an FMA unit waits 8 cycles for a vector of them), for which correlate must also write it back.
FEWEST_USES, USES_BEYOND_L2, CORRELATE_USES_BEYOND_L2 = 12, 48, 64
PREFETCHING_USES = 128  # from here on, a block half as large loses under 1% at its ends
START_SHARE = 50  # a job is at least so many times as long as its start, which then costs 2%
TAKEOVER_SHARE = 2  # the same for a start that is made only by a worker that takes over from another
LAG = 0.1  # of a job: how long the others wait for the last worker
JOB_CYCLES = 5 * LAUNCH_CYCLES  # a shorter job gains nothing from being handed to a core that runs ahead
EVEN_ENOUGH = 8  # whole planes per share, from which the shares differ by an eighth at most
BORDER_SHARE = 4  # a small patch takes the room of a quarter of its cells, at least


class Choice(NamedTuple):
    scheme: Scheme
    mirrored: bool
    slab: Slab
    sites: int  # per block
    splits: int  # ranges of patches per slab
    workers: int
    cycles: float


def choices(problem: Problem, machine: Machine, threads: int, algorithm: str) -> list[Choice]:
    """The best way to run each scheme that applies and that `algorithm` allows, the cheapest first."""
    views = [problem]
    if problem.strides == 1:
        views.append(problem.mirrored())
    found = []
    for view in views:
        for scheme in _schemes(view, machine, algorithm):
            if best := _best(scheme, threads):
                found.append(best._replace(mirrored=view is not problem))
    return sorted(found, key=_cycles)


def _best(scheme: Scheme, threads: int) -> Choice | None:
    """Narrower slabs are tried until one loses although every thread has one, whose weights stay in L2."""
    best = None
    for slab in scheme.slabs():
        cost = scheme.cost(slab)
        option = min(_divisions(scheme, slab, cost, threads), key=_cycles, default=None)
        if option and (not best or option.cycles < best.cycles):
            best = option
        elif (
            option
            and slab_count(scheme.problem, slab) >= threads
            and cost.weight_bytes <= scheme.machine.l2 // 4
        ):
            break
    return best


def slab_count(p: Problem, slab: Slab) -> int:
    return ceil_div(p.groups, slab.groups) * ceil_div(p.vector_channels, slab.channels)


def _cycles(choice: Choice) -> float:
    return choice.cycles


def _schemes(p: Problem, machine: Machine, algorithm: str) -> list[Scheme]:
    narrow_groups = p.groups > 1 and p.vector_channels * p.item < machine.vector_bytes
    directions = (False, True) if narrow_groups else (False,)
    schemes: list[Scheme] = [Direct(p, machine, lanewise) for lanewise in directions]
    if Phases.applies(p):
        schemes += [Phases(p, machine, lanewise) for lanewise in directions]
    if KernelRows.applies(p):
        schemes.append(KernelRows(p, machine))
    schemes += [Planar(p, machine, vectors) for vectors in Planar.tiles(p, machine)]
    schemes += [kind(p, machine) for kind in (AlongRows, AlongPixels) if kind.applies(p, machine)]
    if algorithm == "fastest" and not p.pairs and Winograd.applies(p):
        schemes.append(Winograd(p, machine))
    return schemes


def _divisions(scheme: Scheme, slab: Slab, cost: Cost, threads: int) -> list[Choice]:
    """Ways to share the slabs and their sites among threads; none if one site doesn't fit in memory."""
    p, walks = scheme.problem, scheme.walks
    pixel = slab.groups * max(slab.channels if p.scattering else p.c, scheme.lanes) * p.item
    one_site = max(prod([w.window for w in walks]) * pixel, cost.site_bytes)
    room = MEMORY + 4 * p.weight_bytes
    if one_site > room:
        return []
    threads = max(min(threads, room // max(one_site, cost.weight_bytes)), 1)
    sites = p.batch * prod([w.all_sites for w in walks])
    slabs = slab_count(p, slab)
    block = _block_sites(scheme, cost, sites, threads)

    # What patches share is loaded for each of them. Scatter stores it for each as well.
    box = zip(walks, _box(scheme, block), strict=True)
    again = prod([(n + w.shared) / n for w, n in box if n < w.sites])
    again = 2 * again - 1 if p.scattering else again
    reading = _reading_cycles(cost.weight_bytes, scheme.machine)
    site_cycles = (
        cost.site_cycles + reading * (1 + p.correlating) / block + p.scattering * cost.site_bytes / L1_RATE
    )
    options = []
    for workers in {1, threads}:
        for splits in {
            1,
            min(workers // gcd(workers, slabs), ceil_div(sites * scheme.uses_per_site, TILE_ROWS), sites),
        }:
            partial_results = (splits - 1) * p.weight_bytes if p.correlating else 0
            if partial_results > MEMORY // 2 + p.weight_bytes:
                continue
            waves = ceil_div(slabs * splits, workers)
            loads = 1 if sites <= block and splits == p.groups == 1 else waves  # a lone block stays loaded
            per_job = cost.weight_cycles + reading + site_cycles * sites / splits
            cycles = (
                waves * per_job
                + loads * again * cost.source_cycles * sites / splits
                + partial_results / ADDING_RATE
            )
            if workers > 1 and slabs * splits > 1:
                cycles += LAUNCH_CYCLES
                # A worker keeps its packed weights from one job to the next; correlate's sums start anew.
                starts = 2 * START_SHARE if p.correlating else TAKEOVER_SHARE * (slabs > 1)
                limits = (
                    JOBS_PER_WORKER * workers // (slabs * splits),
                    p.batch // splits if p.scattering else sites,
                    sites // (splits * block) if reading else int(per_job / JOB_CYCLES),
                    int(per_job / (starts * cost.weight_cycles + 1)),
                    MEMORY // 2 // (splits * p.weight_bytes) if p.correlating else sites,
                )
                planes = p.batch * _lead(scheme).lattices  # more jobs are not worth thin strips
                most_strips = max(_strips(planes, splits), sites // (planes * block))
                finer = (n * splits for n in range(min(limits), 1, -1))
                splits = next(
                    (n for n in finer if planes < splits or _strips(planes, n) <= most_strips), splits
                )
                cycles += LAG * (cycles - LAUNCH_CYCLES) / ceil_div(slabs * splits, workers)
            options.append(Choice(scheme, False, slab, block, splits, min(workers, slabs * splits), cycles))
    return options


def _strips(planes: int, splits: int) -> int:
    """Into how many strips each plane is cut, so that the shares are equal, or nearly so."""
    return 1 if planes >= EVEN_ENOUGH * splits else splits // gcd(splits, planes)


def _reading_cycles(size: int, machine: Machine) -> float:
    """Packed weights that outgrow L2 come in again for every block: from L3, and the more they
    exceed a core's share of that, from memory."""
    if size <= machine.l2 // 2:
        return 0
    return size / max(L3_RATE * min(machine.cached / size, 1), MEMORY_RATE)


def _block_sites(scheme: Scheme, cost: Cost, sites: int, threads: int) -> int:
    """A block should stay in L2, but it must be large enough to be worth reading the weights for."""
    l2 = scheme.machine.l2
    block = max(l2 // 2 // cost.site_bytes, ceil_div(FEWEST_USES, scheme.uses_per_site))
    if not scheme.lanewise:  # if it is large enough, it leaves room for the next one, which is prefetched
        block = max(block // 2, min(block, ceil_div(PREFETCHING_USES, scheme.uses_per_site)))
    if cost.weight_bytes > l2 // 4:
        uses = CORRELATE_USES_BEYOND_L2 if scheme.problem.correlating else USES_BEYOND_L2
        worthwhile = ceil_div(uses, scheme.uses_per_site)
        # Half of that is the better trade with a large L2, which then holds most of the block.
        fewest = ceil_div(worthwhile, 2) if l2 >= 1 << 20 else worthwhile
        block = sites if sites <= 2 * fewest else max(block, fewest)
    block = max(block, min(scheme.cols.shared, scheme.cols.sites))  # or most that is loaded would be border
    plane = scheme.rows.sites * scheme.cols.sites
    if block < plane < 2 * block:  # two halves would each be small, and load their border twice
        block = plane
    return max(min(block, sites, MEMORY // (threads * cost.site_bytes)), 1)


def _lead(scheme: Scheme) -> Walk:
    """The axis along which a sample is cut into strips: the outermost that can be cut."""
    return next((w for w in scheme.walks if w.sites > 1), scheme.cols)


def _box(scheme: Scheme, sites: int) -> list[int]:
    """The sites of a patch along each axis: whole planes if they fit, else whole rows, else pieces of rows.

    A patch should be tall and deep enough that what it shares with the next doesn't outweigh its own cells.
    """
    depth, rows, cols = scheme.walks
    deep = 1
    if depth.shared:
        deep = max(
            min(2 * depth.shared, isqrt(sites // min(cols.sites, isqrt(sites)))),
            sites // (rows.sites * cols.sites),
        )
        deep = ceil_div(depth.sites, ceil_div(depth.sites, deep))
    sites //= deep
    widest = sites // max(min(rows.shared, rows.sites, isqrt(sites)), 1)
    wide = ceil_div(cols.sites, ceil_div(cols.sites, widest))
    return [deep, min(sites // wide, rows.sites), wide]


def tile(choice: Choice) -> Tiling:
    """Cut each axis into patches."""
    scheme, cuts, cells, sites = choice.scheme, [], 1, 1
    p, lead = scheme.problem, _lead(scheme)
    for w, count in zip(scheme.walks, _box(scheme, choice.sites), strict=True):
        strips = _strips(p.batch * w.lattices, choice.splits) if w is lead else 1
        if not p.scattering:
            count = ceil_div(w.sites, ceil_div(ceil_div(w.sites, count), strips) * strips)
            cuts.append(cut_for_reading(w, count))
        elif p.half and w.shared:  # a share that was stored would be rounded, so each cell has one patch
            cuts.append(cut_for_writing(w, w.axis.y_size, max(strips, ceil_div(w.sites, count))))
        else:
            cuts.append(cut_for_writing(w, count, strips))
        cells, sites = cells * w.reach(count * w.tile), sites * count
    if any(len(cut.starts) < len(cut.x) for cut in cuts):  # a patch must see what the last one stored
        return Tiling(tuple(cuts), 1)
    # A small patch is mostly border, which takes room as well.
    return Tiling(
        tuple(cuts), max(choice.sites // max(sites, cells // (BORDER_SHARE * scheme.pixels(True))), 1)
    )
