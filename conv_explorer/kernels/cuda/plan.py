"""Which tuned kernel computes a problem, and how it is cut into blocks. Nothing here needs a GPU.

The constants are instruction counts and round estimates for a recent GPU. None was fitted to a timing.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ...geometry import ceil_div
from . import strips, sums, tiled
from .borders import Rim, border_of
from .floats import FORMATS, Format
from .language import Kernel
from .launch import Launch
from .problem import Relabelled, Stepping
from .tiling import Schedule, Tile

# By the type of the sums. 8 x 8 per thread is the most that 128 registers hold, and each float64 takes two.
TILES = {
    "float32": (Tile(128, 128, 8, 8, 8), Tile(64, 128, 8, 8, 8), Tile(32, 128, 16, 8, 4)),
    "float64": (Tile(64, 64, 8, 4, 4), Tile(32, 64, 8, 4, 4)),
}
NO_ROOM_TO_WIDEN = Tile(64, 128, 8, 8, 8)  # on a half type it would spill two registers
FEW_FILTERS = 16  # up to here, half of the narrowest tile would be empty
# Equal terms all round the same way, so that n of them added in a row can end n / 2^26 off in float32. A
# thread therefore sums a stretch of terms at a time, and adds that to its cell of out.
STRETCH = 512
LONGEST_SUM = 64 * STRETCH  # terms of one thread; a longer sum is split, as far as the workspace allows
LONGEST_STRIP = 8192  # terms; the tiled kernel takes longer sums, because it can split them
LONGEST_HALF = 8192  # a result of a half type can't hold a stretch's sum, but has 100 times the tolerance
WORKSPACE = 2**24  # cells, for the copies of out that a split sum fills
BUSY = 384  # threads that a multiprocessor needs to hide its waits: three warps per scheduler


class Launches(NamedTuple):
    """`products` fills out, or else so many cells of workspace, which `addition` adds up into out."""

    products: Launch
    workspace: int = 0
    addition: Launch | None = None


def choose(
    p: Relabelled, given: np.dtype, written: np.dtype, multiprocessors: int, long_sums: bool
) -> Launches:
    """`long_sums` says that out is small and its sums are long, as they are in `correlate`."""
    few = p.filters <= FEW_FILTERS and (long_sums or prod(_terms(p)) <= LONGEST_STRIP)
    if not few and (border := border_of(p)):
        return _tiled(p, given, written, multiprocessors, border)
    return team_sums(p, given, written, multiprocessors) if long_sums else _strips(p, given, written)


def tiles_for(given: Format) -> list[Tile]:
    return [tile for tile in TILES[given.sum_dtype.name] if not (given.is_half and tile == NO_ROOM_TO_WIDEN)]


def _launches(
    p: Relabelled,
    kernel: Callable[[Format, Format], Kernel],
    given: np.dtype,
    written: np.dtype,
    blocks: int,
    threads: int,
    schedule: tuple[Any, ...],
    parts: int,
    in_a_row: float,
) -> Launches:
    """`blocks` is for one part, in which a thread has `in_a_row` terms."""
    direct = parts == 1 and not (FORMATS[written].is_half and in_a_row > LONGEST_HALF)
    target = written if direct else FORMATS[given].sum_dtype
    dtypes = given, given, given, target
    products = Launch(kernel(FORMATS[given], FORMATS[target]), blocks * parts, threads, dtypes, (p, schedule))
    if direct:
        return Launches(products)
    return Launches(products, parts * _cells(p), addition(parts, _cells(p), written))


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def _phases(walk: Stepping) -> int:
    return min(walk.phases, walk.size)


def _pixels(p: Relabelled) -> tuple[int, ...]:
    """Of the largest phase."""
    return p.batch, *(ceil_div(walk.size, walk.phases) for walk in p.walks)


def _terms(p: Relabelled) -> tuple[int, ...]:
    """Of the phase with the most."""
    return p.channels, *(ceil_div(walk.taps, walk.period) for walk in p.walks)


def _cells(p: Relabelled) -> int:
    return p.groups * p.batch * p.filters * prod(walk.size for walk in p.walks)


def _is_closer(stride: int, than: int) -> bool:
    return 0 < abs(stride) < abs(than)


def _tiled(p: Relabelled, given: np.dtype, written: np.dtype, multiprocessors: int, border: Rim) -> Launches:
    terms, cells = prod(_terms(p)), _cells(p)
    choices = []
    for tile in tiles_for(FORMATS[given]):
        counts = ceil_div(p.filters, tile.filters), ceil_div(prod(_pixels(p)), tile.pixels)
        blocks = p.groups * prod(map(_phases, p.walks)) * prod(counts)
        most = max(1, min(WORKSPACE // cells, ceil_div(terms, tile.terms)))
        least = min(most, ceil_div(terms, LONGEST_SUM))
        # Beyond a few blocks per multiprocessor, more parts only add work.
        for parts in range(least, min(most, least + ceil_div(8 * multiprocessors, blocks)) + 1):
            cost = _cost(tile, blocks, terms, cells, parts, multiprocessors)
            choices.append((cost, tile, parts, blocks, counts))
    _, tile, parts, blocks, counts = min(choices)
    part_terms = ceil_div(ceil_div(terms, parts), tile.terms) * tile.terms
    schedule = Schedule(*counts, part_terms, cells, *_reading_order(p), border)
    kernel, parts = partial(tiled.kernel, tile), ceil_div(terms, part_terms)
    return _launches(p, kernel, given, written, blocks, tile.threads, schedule, parts, part_terms)


def _cost(tile: Tile, blocks: int, terms: int, cells: int, parts: int, multiprocessors: int) -> float:
    """Cycles of the busiest multiprocessor, which issues 128 thread instructions in each."""
    threads = max(BUSY, ceil_div(blocks * parts, multiprocessors) * tile.threads)
    # Per term, a thread multiplies its share, and fetches and reads its cells for about 12 instructions each.
    per_term = tile.own_filters * tile.own_pixels + 12 * (tile.filters + tile.pixels) / tile.threads
    setup = 2000  # the instructions outside the main loop
    cycles = threads * (ceil_div(terms, parts) * per_term + setup) / 128
    if parts == 1:
        return cycles
    # A second launch takes about 5 microseconds. Each copy is written and read at about 4 cells a cycle.
    return cycles + 8000 + 2 * parts * cells / (4 * multiprocessors)


def _reading_order(p: Relabelled) -> tuple[bool, bool, bool, bool]:
    """Count pixels and terms, and deal out a slab's cells, so that a warp's reads lie close together."""
    source, filter = p.source, p.filter
    pixels = p.batch > 1 and _is_closer(source.outer, source.along)
    terms = p.channels > 1 and _is_closer(source.inner, source.along)
    by_pixel = _span(_pixels(p), source.outer, source.spatial, [walk.step for walk in p.walks], pixels)
    by_term = _span(_terms(p), source.inner, source.spatial, [walk.tap_step for walk in p.walks], terms)
    in_filter = _span(_terms(p), filter.inner, filter.spatial, [walk.period for walk in p.walks], terms)
    return pixels, terms, by_term < by_pixel, in_filter < 7 * abs(filter.outer)


def _span(
    sizes: Sequence[int], lead: int, strides: Sequence[int], steps: list[int], interleaved: bool
) -> int:
    """How far the eighth cell is from the first, counted as `digits` counts. Eight fill a memory sector."""
    gaps = lead, *(stride * step for stride, step in zip(strides, steps, strict=True))
    index, span = min(7, prod(sizes) - 1), 0
    for axis in (0, 3, 2, 1) if interleaved else (3, 2, 1, 0):
        index, digit = divmod(index, sizes[axis])
        span += digit * abs(gaps[axis])
    return span


def _spacing(pieces: int, length: int, spread: bool) -> tuple[int, int]:
    """From one piece of a column to the next, and from one of its `length` cells to the next.

    Neighbouring threads take neighbouring columns. A signal has only one, so there they take neighbouring
    cells of it, and each piece is spread over the whole.
    """
    return (1, pieces) if spread else (length, 1)


def _strips(p: Relabelled, given: np.dtype, written: np.dtype) -> Launches:
    wanted = min(p.filters, strips.MOST_FILTERS[FORMATS[given].sum_dtype.name])
    filters = min(size for size in strips.HEIGHTS if size >= wanted)
    height, terms = strips.HEIGHTS[filters], prod(_terms(p))
    pieces, interleave = ceil_div(_pixels(p)[2], height), _is_closer(p.out.group, p.out.along)
    spacing = _spacing(pieces, height, p.cols.size == 1 and not interleave)
    order = strips.Strips(
        ceil_div(p.filters, filters), _phases(p.rows) * pieces, *spacing, interleave, STRETCH
    )
    threads = p.batch * p.groups * order.filter_sets * p.depth.size * order.per_column * p.cols.size
    kernel = partial(strips.kernel, filters, p.is_deep)
    grid = ceil_div(threads, strips.THREADS), min(threads, strips.THREADS)
    return _launches(p, kernel, given, written, *grid, order, 1, terms)


def team_sums(
    p: Relabelled, given: np.dtype, written: np.dtype, multiprocessors: int, has_source: bool = True
) -> Launches:
    filters = sums.FILTERS[FORMATS[given].sum_dtype.name] if p.filters > 1 else 1
    patch = (1, 1) if not has_source else sums.SQUARE if p.cols.size > 1 else sums.COLUMN
    grid = ceil_div(p.filters, filters), ceil_div(p.rows.size, patch[0]), ceil_div(p.cols.size, patch[1])
    count, cells = p.groups * p.batch * p.depth.size * prod(grid), _cells(p)
    column_items = ceil_div(p.rows.taps, sums.HEIGHT)
    items = p.channels * p.depth.taps * column_items * p.cols.taps
    interleave = _is_closer(p.source.outer or p.source.group, p.source.along)
    side_by_side = min(32, _power_of_two(p.groups * p.batch)) if interleave else 1
    lanes = min(sums.THREADS // side_by_side, _power_of_two(items))
    blocks = ceil_div(count * lanes, sums.THREADS)
    # Enough parts to fill each multiprocessor's 2,048 threads, while a lane keeps at least 2 items.
    wanted = max(
        ceil_div(items * sums.HEIGHT, LONGEST_SUM * lanes),
        min(ceil_div(2048 * multiprocessors, blocks * sums.THREADS), items // (2 * lanes)),
    )
    part_items = ceil_div(items, max(1, min(wanted, WORKSPACE // cells)))
    spacing = _spacing(column_items, sums.HEIGHT, p.cols.taps == 1 and not interleave)
    teams = sums.Teams(lanes, interleave, *grid, column_items, *spacing, blocks, part_items, cells)
    threads = sums.THREADS if interleave else min(count * lanes, sums.THREADS)
    kernel, parts = partial(sums.kernel, filters, patch, has_source), ceil_div(items, part_items)
    # These sums are nearly always split, so a half type always leaves its rounding to the addition.
    return _launches(p, kernel, given, written, blocks, threads, teams, parts, float("inf"))


@lru_cache(maxsize=1024)
def addition(parts: int, cells: int, written: np.dtype) -> Launch:
    """Adding up the parts of a split sum, with about 16 of them to a lane."""
    lanes = min(sums.THREADS // 8, _power_of_two(ceil_div(parts, 16)))
    blocks, dtypes = ceil_div(cells * lanes, sums.THREADS), (FORMATS[written].sum_dtype, written)
    return Launch(
        sums.adder(FORMATS[written]), blocks, sums.THREADS, dtypes, (sums.Parts(parts, cells, lanes),)
    )
