"""Which tuned kernel computes a problem, and how it is cut into blocks. Nothing here needs a GPU.

The constants are instruction counts and round estimates for a recent GPU. None was fitted to a timing.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numba
import numpy as np

from ...geometry import ceil_div
from . import strips, sums, tiled
from .language import Kernel
from .problem import Relabelled, Stepping
from .tiling import Schedule, Tile

# 8 x 8 sums per thread is the most that 128 registers hold, and each float64 takes two.
TILES = {
    "float32": (Tile(128, 128, 8, 8, 8), Tile(64, 128, 8, 8, 8)),
    "float64": (Tile(64, 64, 8, 4, 4),),
}
FEW_FILTERS = 16  # up to here, three quarters of the smallest tile would be empty
LONGEST_SUM = 8192  # terms that one thread adds in a row: rounding errors grow with them
LONGEST_PART = 512  # the same in `correlate`, where a split is cheap: even equal terms stay within 1e-5
WORKSPACE = 2**24  # cells, for the copies of out that a split sum fills
BUSY = 384  # threads that a multiprocessor needs to hide its waits: three warps per scheduler


class Launch(NamedTuple):
    kernel: Kernel
    blocks: int
    threads: int
    schedule: tuple[int, ...]  # the kernel's last argument
    parts: int = 1


def choose(problem: Relabelled, dtype: np.dtype, multiprocessors: int, long_sums: bool) -> Launch:
    """`long_sums` says that out is small and its sums are long, as they are in `correlate`."""
    real, few = numba.from_dtype(dtype), problem.filters <= FEW_FILTERS
    if few and long_sums:
        return team_sums(problem, real, multiprocessors)
    if few and prod(_terms(problem)) <= LONGEST_SUM:
        return _strips(problem, real)
    longest = min(LONGEST_PART, LONGEST_SUM) if long_sums else LONGEST_SUM
    return _tiled(problem, real, TILES[dtype.name], multiprocessors, longest)


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def _phases(walk: Stepping) -> int:
    return min(walk.phases, walk.size)


def _pixels(p: Relabelled) -> tuple[int, int, int]:
    """Of the largest phase."""
    return p.batch, ceil_div(p.rows.size, p.rows.phases), ceil_div(p.cols.size, p.cols.phases)


def _terms(p: Relabelled) -> tuple[int, int, int]:
    """Of the phase with the most."""
    return p.channels, ceil_div(p.rows.taps, p.rows.period), ceil_div(p.cols.taps, p.cols.period)


def _cells(p: Relabelled) -> int:
    return p.groups * p.batch * p.filters * p.rows.size * p.cols.size


def _is_closer(stride: int, than: int) -> bool:
    return 0 < abs(stride) < abs(than)


def _tiled(p: Relabelled, real: object, tiles: Sequence[Tile], multiprocessors: int, longest: int) -> Launch:
    terms, cells = prod(_terms(p)), _cells(p)
    most = max(1, min(WORKSPACE // cells, ceil_div(terms, tiles[0].terms)))
    least = min(most, ceil_div(terms, longest))
    # Beyond a few blocks per multiprocessor, more parts only add work.
    splits = range(least, min(most, least + 4 * multiprocessors) + 1)
    _, tile, parts = min(
        (_cost(p, tile, parts, multiprocessors), tile, parts) for tile in tiles for parts in splits
    )
    part_terms = ceil_div(ceil_div(terms, parts), tile.terms) * tile.terms
    parts = ceil_div(terms, part_terms)
    tile_counts = ceil_div(p.filters, tile.filters), ceil_div(prod(_pixels(p)), tile.pixels)
    schedule = Schedule(*tile_counts, part_terms, cells, *_reading_order(p))
    return Launch(tiled.kernel(tile, real), _tiles(p, tile) * parts, tile.threads, schedule, parts)


def _tiles(p: Relabelled, tile: Tile) -> int:
    per_phase = ceil_div(p.filters, tile.filters) * ceil_div(prod(_pixels(p)), tile.pixels)
    return p.groups * _phases(p.rows) * _phases(p.cols) * per_phase


def _cost(p: Relabelled, tile: Tile, parts: int, multiprocessors: int) -> float:
    """Cycles of the busiest multiprocessor, which issues 128 thread instructions in each."""
    threads = max(BUSY, ceil_div(_tiles(p, tile) * parts, multiprocessors) * tile.threads)
    # Per term, a thread multiplies its share, and fetches and reads its cells for about 12 instructions each.
    per_term = tile.own_filters * tile.own_pixels + 12 * (tile.filters + tile.pixels) / tile.threads
    setup = 2000  # the instructions outside the main loop
    cycles = threads * (ceil_div(prod(_terms(p)), parts) * per_term + setup) / 128
    if parts == 1:
        return cycles
    # A second launch takes about 5 microseconds. Each copy is written and read at about 4 cells a cycle.
    return cycles + 8000 + 2 * parts * _cells(p) / (4 * multiprocessors)


def _reading_order(p: Relabelled) -> tuple[bool, bool, bool, bool]:
    """Count pixels and terms, and deal out a slab's cells, so that a warp's reads lie close together."""
    source, filter, rows, cols = p.source, p.filter, p.rows, p.cols
    pixels = p.batch > 1 and _is_closer(source.outer, source.col or source.row)
    terms = p.channels > 1 and _is_closer(source.inner, source.col or source.row)
    by_pixel = _span(_pixels(p), (source.outer, source.row * rows.step, source.col * cols.step), pixels)
    by_term = _span(_terms(p), (source.inner, source.row * rows.tap_step, source.col * cols.tap_step), terms)
    in_filter = _span(_terms(p), (filter.inner, filter.row * rows.period, filter.col * cols.period), terms)
    return pixels, terms, by_term < by_pixel, in_filter < 7 * abs(filter.outer)


def _span(sizes: Sequence[int], strides: Sequence[int], interleaved: bool) -> int:
    """How far the eighth cell is from the first, counted as `digits` counts. Eight fill a memory sector."""
    index, span = min(7, prod(sizes) - 1), 0
    for axis in (0, 2, 1) if interleaved else (2, 1, 0):
        index, digit = divmod(index, sizes[axis])
        span += digit * abs(strides[axis])
    return span


def _strips(p: Relabelled, real: object) -> Launch:
    filters = min((size for size in strips.HEIGHTS if size >= p.filters), default=max(strips.HEIGHTS))
    per_column = _phases(p.rows) * ceil_div(_pixels(p)[1], strips.HEIGHTS[filters])
    order = strips.Strips(ceil_div(p.filters, filters), per_column, _is_closer(p.out.group, p.out.col))
    threads = p.batch * p.groups * order.filter_sets * per_column * p.cols.size
    return Launch(
        strips.kernel(filters, real), ceil_div(threads, strips.THREADS), min(threads, strips.THREADS), order
    )


def team_sums(p: Relabelled, real: object, multiprocessors: int, has_source: bool = True) -> Launch:
    filters, patch = sums.FILTERS[p.filters > 1], sums.PATCH if has_source else 1
    grid = ceil_div(p.filters, filters), ceil_div(p.rows.size, patch), ceil_div(p.cols.size, patch)
    count, cells = p.groups * p.batch * prod(grid), _cells(p)
    column_items = ceil_div(p.rows.taps, sums.HEIGHT)
    items = p.channels * column_items * p.cols.taps
    interleave = _is_closer(p.source.outer or p.source.group, p.source.col)
    side_by_side = min(32, _power_of_two(p.groups * p.batch)) if interleave else 1
    lanes = min(sums.THREADS // side_by_side, _power_of_two(items))
    blocks = ceil_div(count * lanes, sums.THREADS)
    # Enough parts to fill each multiprocessor's 2,048 threads, while a lane keeps at least 2 items.
    wanted = max(
        ceil_div(items * sums.HEIGHT, LONGEST_PART * lanes),
        min(ceil_div(2048 * multiprocessors, blocks * sums.THREADS), items // (2 * lanes)),
    )
    part_items = ceil_div(items, max(1, min(wanted, WORKSPACE // cells)))
    parts = ceil_div(items, part_items)
    teams = sums.Teams(lanes, interleave, *grid, column_items, blocks, part_items, cells)
    threads = sums.THREADS if interleave else min(count * lanes, sums.THREADS)
    return Launch(sums.kernel(filters, patch, has_source, real), blocks * parts, threads, teams, parts)


@lru_cache(maxsize=1024)
def addition(parts: int, cells: int, dtype: np.dtype) -> Launch:
    """Adding up the parts of a split sum, with about 16 of them to a lane."""
    lanes = min(sums.THREADS // 8, _power_of_two(ceil_div(parts, 16)))
    blocks = ceil_div(cells * lanes, sums.THREADS)
    return Launch(sums.adder(numba.from_dtype(dtype)), blocks, sums.THREADS, sums.Parts(parts, cells, lanes))
