"""Leaves for a small depthwise kernel, whose taps or sums all fit in registers.

A plane is one long row here, so that short rows waste no lanes. A tap that would wrap around to the
next row is masked out instead. Both leaves are called in the place of `multiply`. Their table of taps
has the offsets in x, row by row; their table of weights has the masks behind its first entry, one per
vector of a site and column of the kernel. A site's last vector overlaps the one before it.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from .vectors import Register, Value, Vectors, leaf


@contextmanager
def _vectors(v: Vectors, width: Value, table: Value, cols: int) -> Iterator[tuple[Value, list[Value]]]:
    """The loop over a site: each vector's offset, and its masks."""
    masks = v.entry(table, 0)
    with v.loop(width * v.item, step=v.bytes) as at:
        yield (
            at.at_most((width - v.lanes) * v.item),
            [v.load(masks + at * cols + j * v.bytes) for j in range(cols)],
        )


@leaf
def gather_planes(
    v: Vectors,
    y: Value,
    y_sites: Value,
    x: Value,
    x_sites: Value,
    sites: Value,
    taps: Value,
    w: Value,
    masks: Value,
    _tap_count: Value,
    adding: Value,
    width: Value,
    *,
    rows: int,
    cols: int,
    streaming: bool,
) -> None:
    """When `adding`, y holds the bias."""
    weights = [v.broadcast(w + t * v.item) for t in range(rows * cols)]
    offsets = [v.entry(taps, t) for t in range(rows * cols)]
    with v.loop(sites) as site:
        source, target, bias = x + v.entry(x_sites, site), y + v.entry(y_sites, site), Register(v.constant(0))
        with v.when(adding > 0):
            bias.value = v.broadcast(target)
        with _vectors(v, width, masks, cols) as (at, kept):
            total = bias.value
            for j in range(cols):
                column = v.load(source + at + offsets[j]) * weights[j]
                for t in range(j + cols, rows * cols, cols):
                    column = v.fma(v.load(source + at + offsets[t]), weights[t], column)
                total = total + v.masked(column, kept[j])
            v.store_row(target + at, [total], streaming)


@leaf
def correlate_planes(
    v: Vectors,
    w: Value,
    masks: Value,
    x: Value,
    taps: Value,
    _tap_count: Value,
    x_sites: Value,
    y: Value,
    y_sites: Value,
    sites: Value,
    adding: Value,
    width: Value,
    *,
    rows: int,
    cols: int,
) -> None:
    """Each tap gets a vector of sums, which `add_lanes` finishes."""
    sums = [Register(v.constant(0)) for _ in range(rows * cols)]
    offsets = [v.entry(taps, t) for t in range(rows * cols)]
    with v.loop(sites) as site:
        source, other = x + v.entry(x_sites, site), y + v.entry(y_sites, site)
        with _vectors(v, width, masks, cols) as (at, kept):
            factors = [v.masked(v.load(other + at), mask) for mask in kept]
            for t, total in enumerate(sums):
                total.value = v.fma(v.load(source + at + offsets[t]), factors[t % cols], total.value)
    with v.when(adding > 0):
        for t, total in enumerate(sums):
            total.value = total.value + v.load(w + t * v.bytes)
    for t, total in enumerate(sums):
        v.store(w + t * v.bytes, total.value)


@leaf
def add_lanes(
    v: Vectors, target: Value, _r: Value, _c: Value, source: Value, _s: Value, _t: Value, size: Value
) -> Value:
    """Fill `size` bytes with the sum of one vector per float. It is called as a `transform` that checks."""
    poison = Register(v.constant(0))
    with v.loop(size, step=v.item) as at:
        vector, half = v.load(source + at * v.lanes), v.lanes
        poison.value = v.fma(vector, 0.0, poison.value)
        while half := half // 2:
            vector = v.shuffle(vector, vector, range(half)) + v.shuffle(vector, vector, range(half, 2 * half))
        v.store(target + at, vector)
    return v.has_nan(poison.value)
