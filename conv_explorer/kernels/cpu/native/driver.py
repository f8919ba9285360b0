"""The loop around the micro-kernel, shared by every algorithm, dtype and size of vector.

For gather and scatter, each block goes through

    load the source -> (to Winograd's points) -> multiply -> (back) -> store the result

and for correlate both sides are loaded, and the products add up in the place of the weights. What
differs between algorithms is all in the plan: see `records`.
"""

from typing import Any

from numba import types

from ...cache import cached_cfunc, compiled_once
from ..machine import LINE
from .faint import is_faint
from .memory import add_atomically, call, clear, length, put, record
from .prefetch import queue_patch, reset_queue
from .products import multiply_block
from .records import (
    ARRIVED,
    BIAS,
    DONE,
    OUT,
    POISONED,
    SHARES,
    STARTED,
    TAKEN,
    Band,
    Frame,
    Header,
    Scan,
    Side,
    SlabJob,
    Stage,
    Transform,
)
from .transfer import (
    INWARD,
    OUTWARD,
    Spans,
    clear_padding,
    move_pixels,
    move_weights,
    movers_of,
    real_size,
    spans_of,
    spread_bias,
    step,
    word,
)

BAND_WORDS = len(Band._fields)


@step
def locate(side: Side, tensor: int, scratch: int, index: int, slot: int) -> tuple[Spans, int, int, int]:
    """Patch `index`: its spans, its corner, and its first real cell there and in the tensor."""
    sample, (depth, rows, cols) = spans_of(side, index)
    cell = tensor + sample * side.sample + depth.offset + rows.offset + cols.offset
    if side.in_place:
        return (depth, rows, cols), cell, cell, cell
    patch = scratch + side.patches + slot * side.patch_pitch
    lead = depth.lead * side.plane_pitch + rows.lead * side.row_pitch + cols.lead * side.col_pitch
    return (depth, rows, cols), patch, patch + lead, cell


@step
def list_sites(stage: Stage, side: Side, table: int, count: int, patch: int, spans: Spans) -> int:
    depth, rows, cols = spans
    if stage.by_bands:
        for field, value in enumerate(Band(patch, rows.lead, rows.real)):
            put(table, BAND_WORDS * count + field, value)
        return count + 1
    first = (
        patch + depth.origin * side.plane_pitch + rows.origin * side.row_pitch + cols.origin * side.col_pitch
    )
    outer, outer_step, inner, inner_step = rows.sites, side.site_row, cols.sites, side.site_col
    if stage.by_columns:
        outer, outer_step, inner, inner_step = inner, inner_step, outer, outer_step
    for plane in range(depth.sites):
        for i in range(outer):
            for j in range(inner):
                put(table, count + j, first + plane * side.site_plane + i * outer_step + j * inner_step)
            count += inner
    return count


@step
def run_transforms(transforms: int, inward: int, cells: int, points: int) -> int:
    poisoned = 0
    for i in range(length(transforms)):
        t = record(Transform, transforms, i)
        at_cells, at_points = (
            (cells + t.cells, t.cell_row, t.cell_col),
            (points + t.points, t.point_row, t.point_col),
        )
        poisoned |= call(t.leaf, (at_points + at_cells if inward else at_cells + at_points) + (t.size,))
    return poisoned


@step
def transform_sites(side: Side, inward: int, scratch: int, count: int) -> int:
    poisoned = 0
    if length(side.transforms):
        for i in range(count):
            cells = word(scratch + side.sites, i)
            points = scratch + side.points + word(side.point_sites, i)
            poisoned |= run_transforms(side.transforms, inward, cells, points)
    return poisoned


@step
def load_block(
    program: Header, stage: Stage, side: Side, tensor: int, scratch: int, first: int, stop: int
) -> int:
    """Make an operand's patches ready to multiply, and return how many sites they have."""
    count, ways = 0, movers_of(program, side.operand)
    for index in range(first, stop):
        spans, patch, real, cell = locate(side, tensor, scratch, index, index - first)
        if not side.in_place:
            clear_padding(ways, side, patch, spans)
            move_pixels(ways, side, real, cell, real_size(spans))
        count = list_sites(stage, side, scratch + side.sites, count, patch, spans)
    transform_sites(side, INWARD, scratch, count)
    return count


@step
def start_result(
    program: Header, stage: Stage, side: Side, tensor: int, bias: int, scratch: int, first: int, stop: int
) -> int:
    """Give the result's patches the values to which this block adds."""
    count, ways = 0, movers_of(program, BIAS)  # the result is stored as the bias is
    for index in range(first, stop):
        spans, patch, real, cell = locate(side, tensor, scratch, index, index - first)
        (depth, rows, cols), size = spans, real_size(spans)
        if stage.zeroed:
            clear(patch, (depth.extent - 1) * side.plane_pitch + rows.extent * side.row_pitch)
        if bias:
            spread_bias(ways, side, real, bias, (1, 1, 1) if stage.by_bands else size)
        for seen in (
            (depth.seen, size[1], size[2]),
            (size[0], rows.seen, size[2]),
            (size[0], size[1], cols.seen),
        ):
            move_pixels(ways, side, real, cell, seen)
        count = list_sites(stage, side, scratch + side.sites, count, patch, spans)
    return count


@step
def store_result(program: Header, side: Side, tensor: int, scratch: int, first: int, stop: int) -> None:
    if not side.in_place:
        for index in range(first, stop):
            spans, _, real, cell = locate(side, tensor, scratch, index, index - first)
            move_pixels(movers_of(program, OUT), side, real, cell, real_size(spans))


@step
def look_ahead(
    program: Header, stage: Stage, side: Side, tensor: int, scratch: int, job: SlabJob, block: int
) -> None:
    if block < block_count(program, job) and stage.queue_limit > stage.queue:
        (first, stop), ways = block_range(program, job, block), movers_of(program, side.operand)
        queue = scratch + stage.queue, scratch + stage.queue_limit
        for index in range(first, stop):
            spans, _, _, cell = locate(side, tensor, scratch, index, index - first)
            for start in range(1 + (ways.partner != 0)):
                queue_patch(ways, queue, side, cell + start * ways.partner, real_size(spans))


@step
def block_range(program: Header, job: SlabJob, block: int) -> tuple[int, int]:
    """The patches of a block. A job's blocks are as equal as can be."""
    patches, blocks = job.stop - job.first, block_count(program, job)
    return job.first + patches * block // blocks, job.first + patches * (block + 1) // blocks


@step
def block_count(program: Header, job: SlabJob) -> int:
    return (job.stop - job.first + program.block - 1) // program.block


@step
def apply_weights(frame: int, program: Header, job: SlabJob, scratch: int, packed: bool, loaded: bool) -> int:
    """One job of gather or scatter."""
    stage = record(Stage, job.stage, 0)
    source, result = record(Side, stage.source, 0), record(Side, stage.other, 0)
    tensor, out = word(frame, source.operand) + job.source, word(frame, result.operand) + job.other
    bias = record(Frame, frame, 0).bias
    poisoned = 0
    if not packed:
        weights = word(frame, program.weights_operand) + job.weights
        move_weights(movers_of(program, program.weights_operand), stage.packings, scratch, weights)
        poisoned = run_transforms(stage.weight_transforms, INWARD, scratch, scratch)
    for block in range(block_count(program, job)):
        first, stop = block_range(program, job, block)
        if not loaded:
            load_block(program, stage, source, tensor, scratch, first, stop)
        count = start_result(
            program, stage, result, out, bias + job.bias if bias else 0, scratch, first, stop
        )
        if not stage.streaming or out % LINE:
            look_ahead(program, stage, result, out, scratch, job, block + result.in_place)
        look_ahead(program, stage, source, tensor, scratch, job, block + 1)
        multiply_block(program, stage, scratch, (first, stop), count, block < 0)
        poisoned |= transform_sites(result, OUTWARD, scratch, count)
        store_result(program, result, out, scratch, first, stop)
    return poisoned


@step
def correlate(frame: int, program: Header, job: SlabJob, scratch: int, loaded: bool) -> int:
    """One job of correlate."""
    stage = record(Stage, job.stage, 0)
    x, y = record(Side, stage.source, 0), record(Side, stage.other, 0)
    sums, subtotal = scratch + stage.sums, scratch + stage.subtotal
    blocks, period = block_count(program, job), program.subtotal_blocks
    if blocks > period:
        clear(subtotal, stage.sums_size)
    for block in range(blocks):
        first, stop = block_range(program, job, block)
        if block and block % period == 0:
            call(program.add, (subtotal, sums, stage.sums_size))
        if not loaded:
            load_block(program, stage, x, word(frame, x.operand) + job.source, scratch, first, stop)
        count = load_block(program, stage, y, word(frame, y.operand) + job.other, scratch, first, stop)
        look_ahead(program, stage, x, word(frame, x.operand) + job.source, scratch, job, block + 1)
        look_ahead(program, stage, y, word(frame, y.operand) + job.other, scratch, job, block + 1)
        multiply_block(program, stage, scratch, (first, stop), count, block % period > 0)
    if blocks > period:
        call(program.add, (sums, subtotal, stage.sums_size))
    poisoned = run_transforms(stage.weight_transforms, OUTWARD, scratch, scratch)
    move_weights(
        movers_of(program, OUT), stage.packings, scratch, part(frame, program, job.part) + job.weights
    )
    return poisoned


@step
def part(frame: int, program: Header, index: int) -> int:
    """Where a partial result of correlate goes: `out`, or behind the workers' scratch memory."""
    call_ = record(Frame, frame, 0)
    if index == 0 and not program.narrow:
        return call_.out
    slot = index if program.narrow else index - 1
    return call_.scratch + program.workers * program.scratch_size + slot * program.out_size


@step
def take_jobs(frame: int) -> None:
    """Take jobs until none is left. Which thread runs a job makes no difference to the result.

    A worker starts on a share of its own, in which one job mostly has the weights of the last.
    """
    program = record(Header, record(Frame, frame, 0).program, 0)
    worker = add_atomically(frame, ARRIVED, 1)
    if worker >= program.workers:
        return
    scratch = record(Frame, frame, 0).scratch + worker * program.scratch_size
    jobs, previous = length(program.jobs), -1
    for i in range(length(program.scans) if worker == 0 else 0):
        scan = record(Scan, program.scans, i)
        add_atomically(frame, POISONED, is_faint(word(frame, scan.operand), scan.loops))
    shares, emptied = min(program.workers, SHARES), 0
    while emptied < shares:
        share = (worker + emptied) % shares
        index = jobs * share // shares + add_atomically(frame, TAKEN + share, 1)
        if index >= jobs * (share + 1) // shares:
            emptied += 1
            continue
        job, last = record(SlabJob, program.jobs, index), record(SlabJob, program.jobs, max(previous, 0))
        # What this worker's last job left in scratch may be just what this one needs.
        same = previous >= 0 and last.stage == job.stage
        if not same:
            clear(scratch, record(Stage, job.stage, 0).dirty)
            reset_queue(scratch + record(Stage, job.stage, 0).queue)
        packed = same and last.weights == job.weights
        loaded = same and last.source == job.source and last.first == job.first
        loaded = loaded and block_count(program, job) == 1
        if program.correlating:
            poisoned = correlate(frame, program, job, scratch, loaded)
        else:
            poisoned = apply_weights(frame, program, job, scratch, packed, loaded)
        if poisoned:
            add_atomically(frame, POISONED, 1)
        previous = index
        if add_atomically(frame, DONE, 1) == jobs - 1:
            total = part(frame, program, 0)
            for other in range(1, program.parts):
                call(program.add, (total, part(frame, program, other), program.out_size))
            if program.narrow:
                cells = program.out_size // 4
                call(program.narrow, (record(Frame, frame, 0).out, total, cells, 2, 4, 1, 0, 0, 1, 0, 0))


def work(frame: int) -> None:
    """With a partner, a thread starts on one of the two calls, and goes on to the other when done."""
    partner = record(Frame, frame, 0).partner
    if partner and add_atomically(frame, STARTED, record(Frame, frame, 0).alternating) % 2:
        frame, partner = partner, frame
    take_jobs(frame)
    if partner:
        take_jobs(partner)


@compiled_once
def entry() -> Any:
    return cached_cfunc(work, types.void(types.int64), "cpu", "driver")
