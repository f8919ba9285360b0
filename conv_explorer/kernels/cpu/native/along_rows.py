"""Depthwise leaves for contiguous planes. Vectors run along a row; `bands` has the rest.

The CPU's own prefetcher can't follow several rows of one page, so the next rows are prefetched here, in
the order of memory. Without that, a large layer takes more than twice as long.
"""

from collections.abc import Iterator

from .bands import Pattern, each_band, prefetch, read_layout
from .movers import SHUFFLE_BYTES
from .vectors import Register, Value, Vectors, leaf


def _even_lanes(v: Vectors) -> list[int]:
    """Of two vectors, in the order that needs no shuffle across 128-bit parts."""
    part = SHUFFLE_BYTES // v.item
    return [
        side + i
        for base in range(0, v.lanes, part)
        for side in (0, v.lanes)
        for i in range(base, base + part, 2)
    ]


def _cells(
    v: Vectors,
    rows: dict[int, Value],
    mask: Value,
    at: Value,
    cols: Pattern,
    terms: list[tuple[int, int, int]],
) -> Iterator[tuple[int, Value, int, int]]:
    """Each row's vector of x for each of these terms: the row, the vector, and the term's phase and tap.

    At stride 2 the lanes are in the order of `_even_lanes`.
    """
    corner = terms[0][1]
    for start in sorted({x - (x - corner) % cols.x_step for _, x, _ in terms}):
        offsets = [at * cols.x_step + (start + i * v.lanes) * v.item for i in range(cols.x_step)]
        masks = [v.load(mask + offset) for offset in offsets]
        for row, address in rows.items():
            loaded = [
                v.load_where(address + offset, kept) for offset, kept in zip(offsets, masks, strict=True)
            ]
            for phase, x, tap in terms:
                if 0 <= x - start < cols.x_step:
                    picks = [lane + x - start for lane in _even_lanes(v)]
                    yield row, v.shuffle(loaded[0], loaded[1], picks) if loaded[1:] else loaded[0], phase, tap


@leaf
def gather_along_rows(
    v: Vectors,
    y: Value,
    y_bands: Value,
    x: Value,
    x_bands: Value,
    bands: Value,
    _taps: Value,
    w: Value,
    table: Value,
    _tap_count: Value,
    adding: Value,
    *,
    rows: Pattern,
    cols: Pattern,
) -> None:
    """When `adding`, y's first cell holds the bias.

    A row's last vector spills into the next row. It goes first, so that what it spoils is written later.
    """
    layout = read_layout(v, table)
    with each_band(v, layout, x, x_bands, y, y_bands, bands) as (source, target):
        bias, top, end = Register(v.constant(0)), Register(source.lead * 0), target.address(target.count)
        with v.when(adding > 0):
            bias.value = v.broadcast(target.first)
        with v.loop(target.count, step=rows.y_step) as first:
            starts = {i: source.readable(top.value + i) for i in rows.reads}
            with v.loop(layout.steps) as n:
                prefetch(v, source.address(top.value + max(starts)), n, rows.x_step * cols.x_step * v.bytes)
                prefetch(v, target.address(first + rows.y_step), n, rows.y_step * cols.y_step * v.bytes)
                at = ((n > 0).choose(n, layout.steps) - 1) * v.bytes
                sums = [[bias.value] * cols.y_step for _ in range(rows.y_step)]
                for row, cells, phase, j in _cells(v, starts, layout.x_mask, at, cols, list(cols.terms)):
                    for o, i in rows.uses(row):
                        weight = v.broadcast(w + (i * cols.kernel + j) * v.item)
                        sums[o][phase] = v.fma(cells, weight, sums[o][phase])
                stores = [
                    (target.address(first + o) + at * cols.y_step + i * v.bytes, vector)
                    for o, phases in enumerate(sums)
                    for i, vector in enumerate(_in_order(v, phases, cols))
                ]
                v.store_before(stores, end)
            top.value = top.value + rows.x_step


def _in_order(v: Vectors, phases: list[Value], cols: Pattern) -> list[Value]:
    if cols.x_step > 1:
        return [v.shuffle(phases[0], phases[0], [_even_lanes(v).index(2 * i) for i in range(v.lanes)])]
    if cols.y_step > 1:
        picks = [i + side for i in range(v.lanes) for side in (0, v.lanes)]
        return [v.shuffle(phases[0], phases[1], half) for half in (picks[: v.lanes], picks[v.lanes :])]
    return phases


@leaf
def correlate_along_rows(
    v: Vectors,
    w: Value,
    table: Value,
    x: Value,
    _taps: Value,
    _tap_count: Value,
    x_bands: Value,
    y: Value,
    y_bands: Value,
    bands: Value,
    adding: Value,
    span: Value,
    *,
    rows: Pattern,
    cols: Pattern,
    cols_at_once: int,
) -> None:
    """Each tap gets a vector of sums, which leaves its register every `span` rows. `add_lanes` ends it."""
    layout = read_layout(v, table)
    with v.when(adding < 1):
        for tap in range(rows.kernel * cols.kernel):
            v.store(w + tap * v.bytes, v.constant(0))
    with (
        each_band(v, layout, x, x_bands, y, y_bands, bands) as (source, other),
        v.loop(other.count, step=span) as done,
    ):
        for left in range(0, cols.kernel, cols_at_once):
            terms = list(cols.terms[left : left + cols_at_once])
            sums = {(i, j): Register(v.constant(0)) for i in range(rows.kernel) for _, _, j in terms}
            with v.loop((other.count - done).at_most(span), step=rows.y_step) as more:
                first = done + more
                top = first * (rows.x_step // rows.y_step)
                starts = {i: source.readable(top + i) for i in rows.reads}
                y_starts = [other.readable(first + o) for o in range(rows.y_step)]
                with v.loop(layout.steps) as n:
                    if left == 0:
                        prefetch(v, source.address(top + max(starts)), n, rows.x_step * cols.x_step * v.bytes)
                        prefetch(v, other.address(first + rows.y_step), n, rows.y_step * v.bytes)
                    at = n * v.bytes
                    factors = [v.load_where(start + at, v.load(layout.y_mask + at)) for start in y_starts]
                    if cols.x_step > 1:
                        factors = [v.shuffle(f, f, [lane // 2 for lane in _even_lanes(v)]) for f in factors]
                    for row, cells, _, j in _cells(v, starts, layout.x_mask, at, cols, terms):
                        for o, i in rows.uses(row):
                            sums[i, j].value = v.fma(cells, factors[o], sums[i, j].value)
            for (i, j), total in sums.items():
                cell = w + (i * cols.kernel + j) * v.bytes
                v.store(cell, total.value + v.load(cell))


@leaf
def add_lanes(
    v: Vectors, target: Value, _r: Value, _c: Value, source: Value, _s: Value, _t: Value, size: Value
) -> None:
    """Fill `size` bytes with the sum of one vector per float. It is called as a `transform`."""
    with v.loop(size, step=v.item) as at:
        vector, half = v.load(source + at * v.lanes), v.lanes
        while half := half // 2:
            vector = v.shuffle(vector, vector, range(half)) + v.shuffle(vector, vector, range(half, 2 * half))
        v.store(target + at, vector)
