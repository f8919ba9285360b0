"""Leaves that move a box of floats between a tensor and scratch memory.

A box has three axes, each with a count and a stride on both sides. Axis `a` is the one along which
scratch memory is contiguous. A count that is no multiple of the block ends in a block that overlaps the
one before it, so nothing outside the box is read or written. `halves` say how the target and the source
are stored: see `Cells`.
"""

from .halves import Cells
from .vectors import Value, Vectors, leaf

SHUFFLE_BYTES = 16  # shuffles are cheap only inside a 128-bit part of a vector


@leaf
def copy(
    v: Vectors,
    target: Value,
    source: Value,
    a_count: Value,
    a_target: Value,
    a_source: Value,
    b_count: Value,
    b_target: Value,
    b_source: Value,
    c_count: Value,
    c_target: Value,
    c_source: Value,
    partner: Value,
    *,
    filling: bool,
    halves: tuple[str, str],
) -> None:
    """With more than one lane, axis `a` is contiguous on both sides, or, if `filling`, one value repeats."""
    written, read = (Cells(v, half, partner) for half in halves)

    def move(to: Value, origin: Value) -> None:
        cells = read.load([origin], 1 if filling else v.lanes)
        written.store(to, v.shuffle(cells, cells, [0] * v.lanes) if filling else cells)

    with v.loop(c_count) as c, v.loop(b_count) as b:
        to, origin = target + c * c_target + b * b_target, source + c * c_source + b * b_source
        if v.lanes == 1:
            with v.loop(a_count, unroll=4) as a:
                move(to + a * a_target, origin + a * a_source)
        else:
            last, step = a_count - v.lanes, 0 if filling else read.size
            with v.when(last > 0), v.loop(last, step=v.lanes) as a:
                move(to + a * written.size, origin + a * step)
            move(to + last * written.size, origin + last * step)


@leaf
def transpose(
    v: Vectors,
    target: Value,
    source: Value,
    a_count: Value,
    a_target: Value,
    a_source: Value,
    b_count: Value,
    b_target: Value,
    b_source: Value,
    c_count: Value,
    c_target: Value,
    c_source: Value,
    partner: Value,
    *,
    a_block: int,
    b_block: int,
    inward: bool,
    halves: tuple[str, str],
) -> None:
    """For a tensor that is contiguous along `b`. It is the source if `inward`, and else the target."""
    written, read = sides = Cells(v, halves[0]), Cells(v, halves[1], partner)
    # `a` is outermost so that the tensor is walked in a few long streams, which the CPU prefetches.
    with v.loop(a_count, step=a_block) as a, v.loop(c_count) as c, v.loop(b_count, step=b_block) as b:
        a, b = a.at_most(a_count - a_block), b.at_most(b_count - b_block)
        if inward:
            to = target + c * c_target + b * b_target + a * written.size
            origin = source + c * c_source + a * a_source + b * read.size
            _transpose_block(sides, to, b_target, origin, a_source, a_block, b_block)
        else:
            to = target + c * c_target + a * a_target + b * written.size
            origin = source + c * c_source + b * b_source + a * read.size
            _transpose_block(sides, to, a_target, origin, b_source, b_block, a_block)


def _transpose_block(
    sides: tuple[Cells, Cells],
    target: Value,
    target_row: Value,
    source: Value,
    source_row: Value,
    rows: int,
    cols: int,
) -> None:
    """Loads put 128-bit parts of different rows side by side, so no shuffle has to cross a part."""
    (written, read), v = sides, sides[0].v
    part, lanes = SHUFFLE_BYTES // v.item, min(rows, v.lanes)
    for row in range(0, rows, lanes):
        for col in range(0, cols, part):
            corner = source + source_row * row + col * read.size
            vectors = [
                read.load([corner + source_row * r for r in range(i, lanes, part)], part) for i in range(part)
            ]
            for i, vector in enumerate(_transpose_parts(v, vectors, lanes)):
                written.store(target + target_row * (col + i) + row * written.size, vector)


def _transpose_parts(v: Vectors, vectors: list[Value], lanes: int) -> list[Value]:
    """Interleaving the first half of n vectors with the second, log2(n) times, transposes them."""
    part = len(vectors)
    half = part // 2
    picks = [
        [
            base + start + i + side
            for base in range(0, lanes, part)
            for i in range(half)
            for side in (0, lanes)
        ]
        for start in (0, half)
    ]
    for _ in range(part.bit_length() - 1):
        vectors = [v.shuffle(vectors[i], vectors[i + half], pick) for i in range(half) for pick in picks]
    return vectors


@leaf
def add(v: Vectors, target: Value, source: Value, size: Value) -> None:
    """`target += source` over `size` bytes."""
    whole = size - (v.bytes - 1)
    with v.when(whole > 0), v.loop(whole, step=v.bytes) as at:
        v.store(target + at, v.load(target + at) + v.load(source + at))
    rest = size & (v.bytes - 1)
    with v.when(rest > 0), v.loop(rest, step=v.item) as at:
        at = at + size - rest
        v.store(target + at, v.load(target + at, 1) + v.load(source + at, 1))
