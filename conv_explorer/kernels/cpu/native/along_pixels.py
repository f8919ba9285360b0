"""Depthwise leaves for channels_last. Vectors run along a pixel's channels; `bands` has the rest.

A pixel's last vector overlaps the one before it. Weights and sums lie as [vector][tap][lane], with one
more tap for the bias.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from .bands import BandLayout, Pattern, each_band, prefetch, read_layout
from .vectors import Register, Value, Vectors, leaf

AHEAD = 512  # bytes of each row between a load and its prefetch
COLUMNS = 16  # per sum of correlate: long enough to be worth storing, and short enough to stay in the cache


@contextmanager
def _channels(v: Vectors, layout: BandLayout, w: Value, taps: int) -> Iterator[tuple[Value, Value]]:
    """The loop over a pixel: each vector's offset, and its weights."""
    with v.loop(layout.pixel, step=v.bytes) as at:
        yield at.at_most(layout.pixel - v.bytes), w + at * (taps + 1)


def _cells(
    v: Vectors, layout: BandLayout, rows: dict[int, Value], corner: Value, columns: Sequence[int]
) -> Iterator[tuple[int, int, Value]]:
    """The vector at each of these rows and columns of a window."""
    for column in columns:
        mask, offset = (
            v.broadcast(layout.x_mask + (corner + column) * v.item),
            (corner + column) * layout.pixel,
        )
        for row, address in rows.items():
            yield row, column, v.load_where(address + offset, mask)


@leaf
def gather_along_pixels(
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
    steps_at_once: int,
) -> None:
    """Each vector of channels takes `steps_at_once` in a row, so that a large window stays in L1.

    When `adding`, y's first pixel holds the bias.

    A row's last step may spill into the next row. It goes first, so that what it spoils is written later.
    """
    layout, taps = read_layout(v, table), rows.kernel * cols.kernel
    with each_band(v, layout, x, x_bands, y, y_bands, bands) as (source, target):
        with _channels(v, layout, w, taps) as (at, weights):
            v.store(weights + taps * v.bytes, v.constant(0))
            with v.when(adding > 0):
                v.store(weights + taps * v.bytes, v.load(target.first + at))
        top, end = Register(source.lead * 0), target.address(target.count)
        with v.loop(target.count, step=rows.y_step) as first:
            starts = {i: source.readable(top.value + i) for i in rows.reads}
            with (
                v.loop(layout.steps, step=steps_at_once) as done,
                _channels(v, layout, w, taps) as (at, weights),
                v.loop((layout.steps - done).at_most(steps_at_once))
                if steps_at_once > 1
                else nullcontext(0) as more,
            ):
                step = (done + more > 0).choose(done + more, layout.steps) - 1
                later = (step + (steps_at_once - 1)) * layout.pixel
                x_at, y_at = (later * pixels + AHEAD for pixels in (cols.x_step, cols.y_step))
                for i in rows.reads[-rows.x_step :]:
                    v.prefetch(starts[i] + x_at + at * cols.x_step)
                for o in range(rows.y_step):
                    v.prefetch(target.address(first + o) + y_at + at * cols.y_step)

                sums = [[v.load(weights + taps * v.bytes)] * cols.y_step for _ in range(rows.y_step)]
                corners = {i: start + at for i, start in starts.items()}
                for row, column, cells in _cells(v, layout, corners, step * cols.x_step, cols.reads):
                    for o, i in rows.uses(row):
                        for phase, j in cols.uses(column):
                            weight = v.load(weights + (i * cols.kernel + j) * v.bytes)
                            sums[o][phase] = v.fma(cells, weight, sums[o][phase])
                stores = [
                    (target.address(first + o) + (step * cols.y_step + phase) * layout.pixel + at, vector)
                    for o, phases in enumerate(sums)
                    for phase, vector in enumerate(phases)
                ]
                v.store_before(stores, end)
            top.value = top.value + rows.x_step


@leaf
def correlate_along_pixels(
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
    *,
    rows: Pattern,
    cols: Pattern,
    cols_at_once: int,
) -> None:
    layout, taps = read_layout(v, table), rows.kernel * cols.kernel
    with v.when(adding < 1), _channels(v, layout, w, taps) as (_, totals):
        for tap in range(taps + 1):
            v.store(totals + tap * v.bytes, v.constant(0))
    with (
        each_band(v, layout, x, x_bands, y, y_bands, bands) as (source, other),
        v.loop(other.count, step=rows.y_step) as first,
        v.loop(layout.steps, step=COLUMNS) as done,
    ):
        count, top, turn = (
            (layout.steps - done).at_most(COLUMNS),
            first * (rows.x_step // rows.y_step),
            Register(done * 0),
        )
        # What comes next: more of these rows, or the start of the next ones.
        more = done + count < layout.steps
        later, down = (
            more.choose(done + count, done * 0) * layout.pixel,
            more.choose(first, first + rows.y_step),
        )
        x_next = [
            source.address(down * (rows.x_step // rows.y_step) + i) + later * cols.x_step
            for i in rows.reads[-rows.x_step :]
        ]
        y_next = [other.address(down + o) + later for o in range(rows.y_step)]
        with _channels(v, layout, w, taps) as (at, totals):
            starts = {i: source.readable(top + i) + at for i in rows.reads}
            y_starts = [other.readable(first + o) + at for o in range(rows.y_step)]
            for left in range(0, cols.kernel, cols_at_once):
                columns = {x: j for _, x, j in cols.terms[left : left + cols_at_once]}
                sums = {(i, j): Register(v.constant(0)) for i in range(rows.kernel) for j in columns.values()}
                with v.loop(count) as n:
                    if left == 0:
                        for start in x_next:
                            prefetch(v, start, turn.value, cols.x_step * v.bytes)
                        for start in y_next:
                            prefetch(v, start, turn.value, v.bytes)
                        turn.value = turn.value + 1
                    factors = [v.load(start + (done + n) * layout.pixel) for start in y_starts]
                    for row, column, cells in _cells(v, layout, starts, (done + n) * cols.x_step, [*columns]):
                        for o, i in rows.uses(row):
                            total = sums[i, columns[column]]
                            total.value = v.fma(cells, factors[o], total.value)
                for (i, j), total in sums.items():
                    cell = totals + (i * cols.kernel + j) * v.bytes
                    v.store(cell, total.value + v.load(cell))
