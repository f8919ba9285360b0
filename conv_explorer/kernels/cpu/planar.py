"""For contiguous tensors with few terms per cell, where moving channels innermost would be most of the work.

Here a plane is one long row, as it lies in memory, and vectors run along it. A site is a run of pixels,
and a patch in scratch is [channel][pixel].
"""

from functools import partial

import numpy as np

from ...geometry import Axis, ceil_div, x_position
from .machine import LINE, Machine
from .native import stencil
from .native.records import Product, Side, Stage, Transform
from .patches import Walk
from .problem import Problem, Strides
from .scheme import Cost, Pixel, Scheme, Slab, Tiling
from .tables import Scratch, Tables, round_up, unaliased

LONGEST_BAND = 2048  # pixels: in L1 with its result, and short enough for an accurate sum in each lane


def _flattens(p: Problem) -> bool:
    """Whether each tap is one offset between the two sides' planes."""
    unbroken = p.x.col == p.y.col == p.item and p.x.row == p.y.row == p.cols.x_size * p.item
    return (
        unbroken
        and p.cols.x_size == p.cols.y_size
        and p.rows.stride == p.cols.stride == 1
        and not p.scattering
    )


class Planar(Scheme):
    def __init__(self, problem: Problem, machine: Machine, tile: int) -> None:
        rows, cols = problem.rows, problem.cols
        window = (rows.kernel - 1) * rows.dilation * cols.x_size + (cols.kernel - 1) * cols.dilation + 1
        padding = rows.padding * cols.x_size + cols.padding
        row = Axis(rows.x_size * cols.x_size, rows.y_size * cols.y_size, window, 1, padding, 1)
        walks = Walk(Axis(1, 1, 1, 1, 0, 1), 1, 1, 1, 1), Walk(row, 1, 1, 1, 1, tile)
        super().__init__(problem, machine, *walks, 1 << tile.bit_length() - 1)
        self.ragged = row.y_size % tile > 0  # then y goes through scratch

    def writes_lines(self, depth: int) -> bool:
        p = self.problem
        return self.cols.tile * p.item % LINE == 0 and not self.ragged and p.c <= depth

    def planes(self, strides: Strides, count: int, tiling: Tiling, tables: Tables, scratch: Scratch) -> Side:
        """A side with so many planes per sample: channels, or, if `lanewise`, groups of one channel."""
        p, on_x = self.problem, strides is self.problem.x
        extent = max(span.extent for span in (tiling.cols.x if on_x else tiling.cols.y))
        run = unaliased(round_up(extent, self.lanes) * p.item)
        pixel = Pixel(p.item, 0, 0) if on_x or self.ragged else None
        side = self.side(strides, pixel, 1, 1, tiling, tables, scratch, row_size=count * run)
        bias_group, bias_channel = p.bias or (0, 0)
        plane, bias = (strides.group, bias_group) if self.lanewise else (strides.channel, bias_channel)
        return side._replace(
            lanes=count, lane_stride=plane, lane_bias=bias, lane_pitch=run if pixel else plane
        )


class PlanarPointwise(Planar):
    """A 1x1 gather: per sample, the weights times the matrix of x's planes."""

    name = "direct along planes"

    @staticmethod
    def applies(p: Problem) -> bool:
        pointwise = p.taps == 1 and p.cols.padding == 0
        return _flattens(p) and pointwise and p.groups == 1 and not p.correlating

    def __init__(self, problem: Problem, machine: Machine, vectors: int) -> None:
        super().__init__(problem, machine, vectors * machine.vector_bytes // problem.item)
        self.vectors = vectors
        self.uses_per_site = self.cols.tile

    def cost(self, slab: Slab) -> Cost:
        p, tile, rows = self.problem, self.cols.tile, self.tile_rows(self.vectors, slab.width)
        per_term = max(rows * self.vectors, rows + self.vectors, 8) / 2
        cycles = ceil_div(slab.width, rows) * (p.c * per_term + rows * (4 + self.vectors))
        moving = tile * slab.width * (0.25 if self.ragged else 0.05 if self.streaming else 0.15)
        weights = p.c * slab.width
        return Cost(
            weights * p.item,
            0.4 * weights,
            (p.c + slab.width) * tile * p.item,
            0.2 * tile * p.c,
            cycles + moving,
        )

    def stage(self, slab: Slab, tiling: Tiling, tables: Tables, scratch: Scratch) -> Stage:
        p, row = self.problem, unaliased(self.problem.c * self.problem.item)
        weights = scratch.take(slab.width * row)
        x, y = (
            self.planes(p.x, p.c, tiling, tables, scratch),
            self.planes(p.y, slab.width, tiling, tables, scratch),
        )
        product = Product(
            *self.microkernel(self.vectors, slab.width),
            panels=tables.add([(0, 0, weights)]),
            taps=tables.nest((0,), (p.c, x.lane_pitch)),
            weight_rows=tables.nest((0,), (p.c, p.item)),
            depth=self.machine.depth(self.vectors),
            adding=p.bias is not None,
            width=self.cols.tile,
            planes=tables.nest((0,), (slab.width, y.lane_pitch)),
            plane_weights=tables.nest((0,), (slab.width, row)),
        )
        packing = tables.packing(weights, 0, [(p.c, p.item, p.w.c), (slab.width, row, p.w.m)])
        return tables.stage(x, y, [packing], [product])._replace(dirty=scratch.size * self.ragged)


class PlanarDepthwise(Planar):
    """A small kernel over one plane at a time. A site is a band of whole rows."""

    name = "direct along rows"
    lanewise = True

    @staticmethod
    def applies(p: Problem, machine: Machine) -> bool:
        fits = p.taps + p.cols.kernel + 3 <= machine.registers and p.cols.x_size <= LONGEST_BAND
        return _flattens(p) and p.c == p.m == 1 and fits and p.rows.y_size * p.cols.y_size >= 16

    def __init__(self, problem: Problem, machine: Machine) -> None:
        height, width = problem.rows.y_size, problem.cols.y_size
        most = min(LONGEST_BAND // width, height)
        # Bands that divide the plane evenly can be written in place.
        even = (rows for rows in range(most, most // 4, -1) if height % rows == 0)
        super().__init__(problem, machine, width * next(even, ceil_div(height, ceil_div(height, most))))
        self.uses_per_site = ceil_div(self.cols.tile, self.lanes)
        self.smears = problem.correlating  # x is multiplied by the masked cells of y

    def slabs(self) -> list[Slab]:
        """Enough neighbouring planes for a long run of memory."""
        p = self.problem
        groups = max(self.machine.l2 // 8 // (self.cols.axis.x_size * p.item), 1)
        return [
            Slab(size, 1)
            for size in {ceil_div(p.groups, ceil_div(p.groups, groups) + more) for more in (0, 1)}
        ]

    def cost(self, slab: Slab) -> Cost:
        p, floats = self.problem, slab.groups * self.cols.tile
        # Nearly every load of 512 bits straddles two lines, and nearly every other one of 256 bits.
        loads = p.taps * (1 + (self.lanes - 1) * p.item / 64) + p.cols.kernel
        cycles = slab.groups * (self.uses_per_site * loads / 2 + 10) + floats * 0.2 * self.ragged
        size = slab.groups * p.taps * self.lanes * p.item
        loading = 0.15 * slab.groups * self.cols.reach(self.cols.tile)
        return Cost(size, size / 16, 2 * floats * p.item, loading, cycles)

    def stage(self, slab: Slab, tiling: Tiling, tables: Tables, scratch: Scratch) -> Stage:
        p, (rows, cols) = self.problem, (self.problem.rows, self.problem.cols)
        size = slab.groups * p.taps * p.item
        weights, sums = scratch.take(size), scratch.take(size * self.lanes * p.correlating)
        x, y = (self.planes(strides, slab.groups, tiling, tables, scratch) for strides in p.sides)
        leaf = (
            stencil.correlate_planes
            if p.correlating
            else partial(stencil.gather_planes, streaming=self.streaming)
        )
        first, pitch = (sums, p.taps * p.item * self.lanes) if p.correlating else (weights, p.taps * p.item)
        product = Product(
            leaf=leaf(p.item, self.lanes, rows=rows.kernel, cols=cols.kernel),
            tile_rows=1,
            short_leaf=0,
            short_rows=1,
            panels=tables.nest((0, 0, first), (slab.groups, x.lane_pitch, y.lane_pitch, pitch)),
            taps=tables.nest(
                (0,), (rows.kernel, rows.dilation * p.x.row), (cols.kernel, cols.dilation * p.item)
            ),
            weight_rows=tables.add([tables.add_bytes(self.masks())]),
            depth=max(256 // self.uses_per_site, 1) if p.correlating else p.taps,
            adding=p.bias is not None,
            width=self.cols.tile,
        )
        loops = [(cols.kernel, p.item, p.w.col), (rows.kernel, cols.kernel * p.item, p.w.row)]
        packing = tables.packing(weights, 0, [*loops, (slab.groups, p.taps * p.item, p.w.group)])
        finish = (
            [Transform(stencil.add_lanes(p.item, self.lanes), weights, 0, 0, sums, 0, 0, size)]
            if p.correlating
            else []
        )
        return tables.stage(x, y, [packing], [product], finish)._replace(
            sums=sums, sums_size=size * self.lanes
        )

    def masks(self) -> np.ndarray:
        """[vector][column of the kernel][lane]: all bits set where the tap stays in its row."""
        cols, starts = self.problem.cols, np.arange(0, self.cols.tile, self.lanes)[:, None, None]
        pixels = np.minimum(starts, self.cols.tile - self.lanes) + np.arange(self.lanes)
        positions = x_position(cols, pixels % cols.y_size, np.arange(cols.kernel)[:, None])  # type: ignore[arg-type]
        kept = np.logical_and(positions >= 0, positions < cols.x_size)
        if self.problem.correlating:  # no pixel counts twice
            kept &= pixels >= starts
        return -kept.astype(f"i{self.problem.item}")
