"""Turning the planner's choice into the tables that the driver runs."""

from functools import cached_property
from itertools import pairwise
from math import isqrt

import numpy as np

from ...geometry import ceil_div
from ..cache import compiled_once
from .machine import LINE
from .native import driver, movers, records
from .native.prefetch import LONGEST_RANGE, QUEUE_HEADER
from .native.records import BIAS, FIRST, OUT, SECOND
from .planner import MEMORY, Choice, slab_count, tile
from .problem import Paired, Problem
from .scheme import PARTIAL_SUM, Scheme, Slab, Tiling
from .tables import Scratch, Tables, round_up

# A float32 sum of up to this many partial sums stays within 2e-6. Longer ones get subtotals.
LONGEST_SUM = 128


class Program:
    """The first of the planner's `choices`, ready to run."""

    def __init__(self, choices: list[Choice]) -> None:
        self.choices, self.entry, self.tables = choices, driver.entry(), Tables()
        self.address, self.workers, self.scratch_size = _assemble(choices[0], self.tables)
        best = choices[0]
        self.job_cycles = best.cycles / ceil_div(
            slab_count(best.scheme.problem, best.slab) * best.splits, best.workers
        )

    @cached_property
    def final(self) -> "Program":
        """For a second run, after this one may have smeared a NaN or an Inf, or lost faint values."""
        return Program([choice for choice in self.choices if choice.scheme.is_final])


def _assemble(choice: Choice, tables: Tables) -> tuple[int, int, int]:
    """The address of the header, the count of workers, and the bytes of scratch memory for all of them."""
    scheme, tiling = choice.scheme, tile(choice)
    p, (source, other) = scheme.problem, scheme.problem.sides
    ranges = _patch_ranges(choice, tiling)
    blocks = max(ceil_div(stop - first, tiling.block) for first, stop in ranges)
    sums_per_block = ceil_div(tiling.sites * scheme.uses_per_site, PARTIAL_SUM)
    period = blocks if blocks * sums_per_block <= LONGEST_SUM else max(isqrt(blocks // sums_per_block), 1)

    bias_group, bias_channel = p.bias or (0, 0)
    per_group = np.array([source.group, other.group, p.w.group, bias_group])
    per_channel = np.array([0, other.channel, p.weight_strides[1], bias_channel])
    jobs, scratch_size = [], 0
    for groups, group_starts in _pieces(p.groups, choice.slab.groups):
        for channels, starts in _pieces(p.vector_channels, choice.slab.channels):
            stage, size = _stage(
                scheme, Slab(groups, channels), tiling, tables, p.correlating and period < blocks
            )
            scratch_size = max(scratch_size, size)
            corners = (
                group_starts[:, None, None] * per_group + starts[:, None] * per_channel + (0, 0, p.w.start, 0)
            )
            table = np.empty((corners[..., 0].size, len(ranges), len(records.SlabJob._fields)), np.int64)
            table[..., 0], table[..., 1:5] = tables.add([stage]), corners.reshape(-1, 1, 4)
            table[..., 5:] = [(first, stop, part) for part, (first, stop) in enumerate(ranges)]
            jobs.append(table.reshape(-1, table.shape[-1]))

    scratch_size = round_up(scratch_size, 4096) + LINE
    narrowing, lanes = p.correlating and bool(p.half), scheme.machine.vector_bytes // p.item
    parts, out_size = len(ranges) if p.correlating else 1, p.weight_bytes
    partial_results = (parts - 1 + narrowing) * out_size
    workers = max(min(choice.workers, (2 * MEMORY + 4 * out_size - partial_results) // scratch_size), 1)
    header = records.Header(
        tables.add_array(np.concatenate(jobs)),
        workers,
        scratch_size,
        p.correlating,
        p.w.operand,
        tiling.block,
        period,
        parts,
        out_size,
        movers.add(p.item, lanes),
        narrowing
        and movers.copy(4, lanes if out_size >= 4 * lanes else 1, filling=False, halves=(p.half, "")),
        tables.add([_movers(p, lanes, operand) for operand in (BIAS, FIRST, SECOND, OUT)]),
        tables.add([(FIRST + i, tables.add(_steps(paired))) for i, paired in enumerate(p.pairs)]),
    )
    return tables.add([header]), workers, workers * scratch_size + partial_results


def _stage(
    scheme: Scheme, slab: Slab, tiling: Tiling, tables: Tables, subtotals: bool
) -> tuple[records.Stage, int]:
    """The scheme's stage with the regions that every scheme needs, and the size of its scratch memory."""
    scratch = Scratch()
    stage = scheme.stage(slab, tiling, tables, scratch)
    if subtotals:
        stage = stage._replace(subtotal=scratch.take(stage.sums_size))
    ahead = min(2 * tiling.sites * scheme.cost(slab).site_bytes, 4 * scheme.machine.l2)
    size = 0 if scheme.lanewise else QUEUE_HEADER + max(ahead, LONGEST_RANGE) // LINE * 8
    queue = scratch.take(size)
    return stage._replace(queue=queue, queue_limit=queue + size, streaming=scheme.streaming), scratch.size


def _pieces(total: int, size: int) -> list[tuple[int, np.ndarray]]:
    """`range(total)` in steps of `size`: each length that occurs, with where those pieces start."""
    whole = total - total % size
    return [(size, np.arange(0, whole, size))] + [(total - whole, np.array([whole]))] * (whole < total)


def _patch_ranges(choice: Choice, tiling: Tiling) -> list[tuple[int, int]]:
    """Equal shares of the patches, each starting at one that depends on no other."""
    p, starts, per_sample = choice.scheme.problem, [0], 1
    for cut in reversed(tiling.cuts):  # inside patches that add to each other, there is no other start
        own = {*cut.starts, len(cut.x)}
        starts = [i * per_sample + j for i in cut.starts for j in (starts if i + 1 in own else [0])]
        per_sample *= len(cut.x)
    units = p.batch * len(starts)
    firsts = sorted({units * split // choice.splits for split in range(choice.splits + 1)})
    return list(pairwise(unit // len(starts) * per_sample + starts[unit % len(starts)] for unit in firsts))


def _steps(operand: Paired) -> list[tuple[int, int]]:
    """Its loops in the order of memory. One along which the cells repeat is taken once."""
    loops = [(count, stride) for count, stride in operand.loops if count > 1 and stride]
    return sorted(loops, key=lambda loop: abs(loop[1])) or [(1, 0)]


def _movers(p: Problem, lanes: int, operand: int) -> records.Movers:
    storage, inward = p.storage(operand), operand != OUT
    partner = p.pairs[operand - FIRST].partner if storage == "pairs" else 0
    _, *leaves = _mover_tables(p.item, lanes, storage, inward)
    return records.Movers(inward, p.item, 2 if storage else p.item, partner, *leaves)


@compiled_once
def _mover_tables(item: int, lanes: int, half: str, inward: bool) -> tuple[Tables, int, int, int]:
    """What keeps the tables alive, and their addresses."""
    tables, part, halves = Tables(), movers.SHUFFLE_BYTES // item, ("", half) if inward else (half, "")
    counts = [count for count in (16, 8, 4, 2) if part <= count <= lanes]
    copies, fills = (
        [records.Mover(movers.copy(item, count, filling=filling, halves=halves), count, 1) for count in each]
        for filling, each in ((False, [*counts, 1]), (True, counts * inward))
    )
    # A block spans few channels, whose planes may share a set of L1, and writes whole lines of a tensor.
    line, short = LINE // item, LINE // item // 2
    blocks = [(short, part), (part, part)] if inward else [(short, line), (short, short), (part, part)]
    transposes = [
        records.Mover(movers.transpose(item, lanes, a_block=a, b_block=b, inward=inward, halves=halves), a, b)
        for a, b in blocks
    ]
    return tables, tables.add(copies), tables.add(fills), tables.add(transposes)
