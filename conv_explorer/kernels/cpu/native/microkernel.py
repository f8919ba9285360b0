"""The one routine that multiplies. Every algorithm spends its time here."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext

from .records import BURST, CURSOR, END
from .vectors import Register, Value, Vectors, leaf

STREAMING = -1  # as `adding`: C is written past the caches
TERMS_PER_PAUSE = 32  # about a memory latency's worth of FMAs


@leaf
def multiply(
    v: Vectors,
    c: Value,
    c_rows: Value,
    a: Value,
    a_rows: Value,
    row_count: Value,
    a_terms: Value,
    b: Value,
    b_terms: Value,
    term_count: Value,
    adding: Value,
    floats: Value,
    queue: Value,
    *,
    rows: int,
    vectors: int,
    lanewise: bool,
    paired: bool = False,
    outer: bool = False,
) -> None:
    """A matrix product whose rows and terms are found through tables of offsets:

        C[c_rows[i]][:floats] (+)= sum over k of A[a_rows[i] + a_terms[k]] * B[b_terms[k]][:floats]

    With pixels in `a_rows` and taps in `a_terms` this is a convolution without an unfolded copy, and
    with the two tables exchanged it is the weight's gradient. A tile of `rows` by `vectors` sums stays
    in registers while the terms go by.

    An entry of A is one float for all lanes, and `floats` fits in one tile. When `adding`, rows of C may
    overlap, and lanes beyond `floats` keep their values.

    If `lanewise`, an entry of A is instead a row like B's, and `floats` is any number of tiles. Such
    products wait for memory anyway, so they don't prefetch.

    If `outer`, an entry of A is one vector, which multiplies each of B's. Those lie `floats` bytes apart.

    If `paired`, each float of A and B is two bfloat16.
    """
    starts = [Register(a) for _ in range(rows)]
    # Only a small tile gains by unrolling. A tall one has its broadcasts moved to the front, and spills.
    unroll = 2 if rows * vectors <= 12 and vectors in (2, 4) else 1
    with v.loop(row_count, step=rows) as first:
        rows_left, entries = row_count - first, a_rows + first * 8
        with v.when(rows_left < rows):  # a ragged last tile repeats its last row, and stores it once
            for i, start in enumerate(starts):
                start.value = a + v.entry(entries, (rows_left - 1).at_most(i))
        with v.when(rows_left > rows - 1):
            for i, start in enumerate(starts):
                start.value = a + v.entry(entries, i)

        with v.loop(floats * v.item, step=vectors * v.bytes) if lanewise else nullcontext(0) as at:
            tile = [[Register(v.constant(0)) for _ in range(vectors)] for _ in range(rows)]
            with _terms(v, term_count, None if lanewise else queue, unroll) as k:
                a_term, b_row = v.entry(a_terms, k) + at, b + at + v.entry(b_terms, k)
                cells = [start.value + a_term for start in starts]
                add_term(v, tile, cells, b_row, lanewise, floats if outer else None, paired)
            last_lanes = None if lanewise or outer else floats - (vectors - 1) * v.lanes
            _store(v, tile, c + at, c_rows + first * 8, rows_left, adding, last_lanes)


@contextmanager
def _terms(v: Vectors, count: Value, queue: Value | None, unroll: int) -> Iterator[Value]:
    """The loop over terms, which pauses now and then to prefetch from `queue`."""
    if queue is None:
        with v.loop(count) as k:
            yield k
        return
    with v.loop(count, step=TERMS_PER_PAUSE) as done:
        _prefetch_some(v, queue)
        with v.loop((count - done).at_most(TERMS_PER_PAUSE), unroll=unroll) as k:
            yield done + k


def add_term(
    v: Vectors,
    tile: list[list[Register]],
    a_cells: list[Value],
    b_row: Value,
    lanewise: bool,
    planes: Value | None = None,  # the bytes between B's vectors, if each is of another plane
    paired: bool = False,
) -> None:
    fma, load = v.fma_pairs if paired else v.fma, v.load if planes else v.broadcast
    factors = [v.load(b_row + (planes or v.bytes) * j) for j in range(len(tile[0]))]
    for cell, sums in zip(a_cells, tile, strict=True):
        for j, total in enumerate(sums):
            value = v.load(cell + j * v.bytes) if lanewise else load(cell)
            total.value = fma(value, factors[j], total.value)


def _store(
    v: Vectors,
    tile: list[list[Register]],
    c: Value,
    c_rows: Value,
    rows_left: Value,
    adding: Value,
    last_lanes: Value | None,
) -> None:
    for add, streaming in ((False, False), (True, False), (False, True)):
        with ExitStack() as conditions:
            conditions.enter_context(
                v.when(adding > 0 if add else adding < 0 if streaming else adding * adding < 1)
            )
            for i, sums in enumerate(tile):
                conditions.enter_context(v.when(rows_left > i))
                row, values = c + v.entry(c_rows, i), [total.value for total in sums]
                if add and last_lanes:
                    values[-1] = v.keep(values[-1], last_lanes)
                if add:
                    values = [value + v.load(row + j * v.bytes) for j, value in enumerate(values)]
                v.store_row(row, values, streaming)


def _prefetch_some(v: Vectors, queue: Value) -> None:
    """Ask for the next few lines of the PrefetchQueue that `prefetch` filled."""
    cursor = v.entry(queue, CURSOR)
    size = (v.entry(queue, END) - cursor).at_most(v.entry(queue, BURST))
    with v.when(size > 0):
        with v.loop(size, step=8) as at:
            v.prefetch(v.entry(cursor + at, 0))
        v.set_entry(queue, CURSOR, cursor + size)
