"""Moving patches and weights between tensors of any layout and scratch memory.

In scratch, channels are innermost and padding is written out as zeros, so that no later step knows of
memory formats or borders.
"""

from typing import TypeVar

import numpy as np
from numba.extending import register_jitable

from ..machine import LINE
from .memory import call, clear, length, read, record
from .records import BIAS, Corner, Header, Mover, Movers, Packing, Side, Span, Word

Function = TypeVar("Function")


def step(function: Function) -> Function:
    """A part of the driver, compiled into it."""
    return register_jitable(_nrt=False, error_model="numpy")(function)


# As plain ints, Numba would compile each function once per value.
INWARD, OUTWARD = np.array([1, 0])

PLANES_AT_ONCE = 16

BoxAxis = tuple[int, int, int]  # count, stride in scratch, stride in the tensor
Spans = tuple[Span, Span, Span]  # of a patch: depth, rows and columns
Size = tuple[int, int, int]


@step
def word(table: int, index: int) -> int:
    return record(Word, table, index).value


@step
def movers_of(program: Header, operand: int) -> Movers:
    return record(Movers, program.movers, operand - BIAS)


@step
def move(ways: Movers, scratch: int, tensor: int, a: BoxAxis, b: BoxAxis, c: BoxAxis) -> None:
    """Copy a box with the fastest leaf that fits it. Scratch is contiguous along `a`."""
    if b[0] == 1:
        b, c = c, b
    if c[1] == b[0] * b[1] and c[2] == b[0] * b[2]:
        b, c = (b[0] * c[0], b[1], b[2]), (1, 0, 0)
    if a[0] == 1:
        a, b, c = b, c, a
    elif b[1] == a[0] * a[1] and b[2] == a[0] * a[2]:
        a, b, c = (a[0] * b[0], a[1], a[2]), c, (1, 0, 0)

    leaf = 0
    if a[1] == ways.item and (a[2] == ways.cell or b[2] == ways.cell or (a[2] == 0 and ways.inward)):
        movers = (
            ways.copies if a[2] == ways.cell else ways.fills if a[2] == 0 and ways.inward else ways.transposes
        )
        for i in range(length(movers)):
            mover = record(Mover, movers, i)
            if a[0] >= mover.a_block and b[0] >= mover.b_block:
                leaf = mover.leaf
                break
    if leaf == 0:
        leaf = record(Mover, ways.copies, length(ways.copies) - 1).leaf
        if a[0] < 8 and a[0] < b[0]:  # one float at a time, in the longer loop
            a, b = b, a
        elif abs(b[2]) < LINE <= abs(a[2]):  # a few planes at a time, or each float would miss the TLB
            while a[0] > PLANES_AT_ONCE:
                call_mover(leaf, ways, scratch, tensor, (PLANES_AT_ONCE, a[1], a[2]), b, c)
                scratch, tensor = scratch + PLANES_AT_ONCE * a[1], tensor + PLANES_AT_ONCE * a[2]
                a = (a[0] - PLANES_AT_ONCE, a[1], a[2])
    call_mover(leaf, ways, scratch, tensor, a, b, c)


@step
def call_mover(
    leaf: int, ways: Movers, scratch: int, tensor: int, a: BoxAxis, b: BoxAxis, c: BoxAxis
) -> None:
    if ways.inward:
        call(leaf, (scratch, tensor, a[0], a[1], a[2], b[0], b[1], b[2], c[0], c[1], c[2], ways.partner))
    else:
        call(leaf, (tensor, scratch, a[0], a[2], a[1], b[0], b[2], b[1], c[0], c[2], c[1]))


@step
def move_weights(ways: Movers, packings: int, scratch: int, tensor: int) -> None:
    for i in range(length(packings)):
        box = record(Packing, packings, i)
        a = (box.a_count, box.a_scratch, box.a_tensor)
        b = (box.b_count, box.b_scratch, box.b_tensor)
        c = (box.c_count, box.c_scratch, box.c_tensor)
        for j in range(length(box.corners)):
            corner = record(Corner, box.corners, j)
            move(ways, scratch + corner.scratch, tensor + corner.tensor, a, b, c)


@step
def spans_of(side: Side, index: int) -> tuple[int, Spans]:
    """The sample of a patch, and its spans."""
    band, col = divmod(index, length(side.col_spans))
    layer, row = divmod(band, length(side.row_spans))
    sample, plane = divmod(layer, length(side.plane_spans))
    depth, rows = read(Span, side.plane_spans, plane), read(Span, side.row_spans, row)
    return sample, (depth, rows, read(Span, side.col_spans, col))


@step
def real_size(spans: Spans) -> Size:
    return spans[0].real, spans[1].real, spans[2].real


@step
def move_planes(
    ways: Movers, side: Side, patch: int, tensor: int, size: Size, strides: tuple[int, ...]
) -> None:
    """So many pixels of every channel. `strides` are the tensor's: of lanes, runs and the three axes."""
    if size[1] > 0 and size[2] > 0:
        a, b = (side.lanes, side.lane_pitch, strides[0]), (size[2], side.col_pitch, strides[4])
        c = (size[1], side.row_pitch, strides[3])
        if side.col_pitch == ways.item:
            a, b, c = b, c, a
        for run in range(side.runs):
            for plane in range(size[0]):
                in_scratch = patch + run * side.run_pitch + plane * side.plane_pitch
                move(ways, in_scratch, tensor + run * strides[1] + plane * strides[2], a, b, c)


@step
def move_pixels(ways: Movers, side: Side, patch: int, tensor: int, size: Size) -> None:
    strides = (side.lane_stride, side.run_stride, side.plane, side.row, side.col)
    move_planes(ways, side, patch, tensor, size, strides)


@step
def spread_bias(ways: Movers, side: Side, patch: int, bias: int, size: Size) -> None:
    move_planes(ways, side, patch, bias, size, (side.lane_bias, side.run_bias, 0, 0, 0))


@step
def clear_padding(ways: Movers, side: Side, patch: int, spans: Spans) -> None:
    depth, rows, cols = spans
    below, right = rows.lead + rows.real, cols.lead + cols.real
    in_pieces = side.col_pitch == ways.item and cols.real < cols.extent  # too many to clear one by one
    for plane in range(depth.extent):
        corner = patch + plane * side.plane_pitch
        if in_pieces or not depth.lead <= plane < depth.lead + depth.real:
            clear(corner, rows.extent * side.row_pitch)
            continue
        if rows.lead:
            clear(corner, rows.lead * side.row_pitch)
        if below < rows.extent:
            clear(corner + below * side.row_pitch, (rows.extent - below) * side.row_pitch)
        for row in range(rows.lead, below):
            start = corner + row * side.row_pitch
            if cols.lead:
                clear(start, cols.lead * side.col_pitch)
            if right < cols.extent:
                clear(start + right * side.col_pitch, (cols.extent - right) * side.col_pitch)
