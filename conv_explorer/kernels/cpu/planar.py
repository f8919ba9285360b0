"""Contiguous layers of stride 1 in which moving channels innermost would be much of the work, or in vain.

That is 1x1 layers, narrow groups and signals with few channels. Vectors run along a row as it lies in memory,
and the weights are broadcast. A site is a run of pixels, and a patch in scratch is [row][channel][pixel].
"""

from math import prod

from ...geometry import UNIT, Axis, ceil_div
from .machine import LINE, Machine
from .native.along_rows import add_lanes
from .native.records import Multiplication, Side, Stage, Transform
from .patches import Walk, walk
from .problem import Problem, Strides
from .scheme import PARTIAL_SUM, TILE_SUM, Cost, Pixel, Scheme, Slab, Tiling
from .tables import Scratch, Tables, round_up, unaliased

MOST_FILTERS = 32  # per group, in correlate: each weight has a vector of sums, which should stay in L2


class Planar(Scheme):
    name = "direct along planes"

    @staticmethod
    def tiles(p: Problem, machine: Machine) -> list[int]:
        """The counts of vectors per site that are worth trying: none, if the scheme doesn't apply."""
        if p.scattering or p.cols.stride > 1 or not p.x.col == p.y.col == p.cell:
            return []
        if p.correlating:
            return [1] * (p.m <= MOST_FILTERS)
        if p.taps > 1 and p.m > 2 * machine.vector_bytes // p.item:
            return []
        return sorted({2, 3, machine.panel_vectors, *[4] * (p.m < 16), *[8] * (p.m < 3)})

    def __init__(self, problem: Problem, machine: Machine, vectors: int) -> None:
        p, tile = _flattened(problem), vectors * machine.vector_bytes // problem.item
        row = Walk(p.cols, 1, 1, 1, p.cols.dilation, tile)
        super().__init__(p, machine, (walk(p.axes[0], False, True), walk(p.rows, False, True), row), tile)
        self.vectors, self.uses_per_site = vectors, 1 if p.correlating else tile
        self.ragged = p.cols.y_size % tile > 0 or bool(p.half)  # then y goes through scratch

    @property
    def smears(self) -> bool:
        """In correlate, x is multiplied by the zeros that fill y's last vector."""
        return (self.problem.correlating and self.ragged) or super().smears

    def writes_lines(self) -> bool:
        p = self.problem
        return self.cols.tile * p.item % LINE == 0 and not self.ragged and p.c * p.taps <= TILE_SUM

    def slabs(self) -> list[Slab]:
        """Enough groups for a long run of memory; of one large group, any share of its filters."""
        p = self.problem
        if p.groups == 1:
            return super().slabs()
        plane = prod(axis.x_size for axis in p.axes) * (p.c + p.m) * p.item
        return [Slab(ceil_div(p.groups, ceil_div(p.groups, max(self.machine.l2 // 16 // plane, 1))), p.m)]

    def variant(self, slab: Slab) -> tuple[object, ...]:
        return *super().variant(slab), self.vectors

    def tile_rows(self, vectors: int, rows: int | None = None) -> int:
        return super().tile_rows(vectors, rows) if vectors <= 4 else 1

    def filter_tiles(self, filters: int) -> list[tuple[int, int, int]]:
        """For each kind of correlate's tiles: its first filter, how many there are, and their filters."""
        count = ceil_div(filters, ceil_div(filters, self.machine.panel_vectors))
        copies, rest = divmod(filters, count)
        return [(0, copies, count), *[(filters - rest, 1, rest)] * (rest > 0)]

    def cost(self, slab: Slab) -> Cost:
        p, tile, terms = self.problem, self.cols.tile, self.problem.c * self.problem.taps
        crossing = (p.cols.kernel > 1) * self.machine.vector_bytes / LINE  # loads that span two lines
        filters, loads = slab.groups * slab.channels, self.vectors * (1 + crossing)
        if p.correlating:
            tiles = self.filter_tiles(slab.channels)
            per_group = (
                sum(n * (terms * max(1.1 * count, loads + count / 6) + 8 * count) for _, n, count in tiles)
                / 2
            )
            cycles, weights = slab.groups * per_group, filters * terms * self.lanes
        else:
            rows, weights = self.tile_rows(self.vectors, slab.channels), filters * terms
            per_term = max(rows * self.vectors, rows + loads + 2 * (p.taps > 1), 8) / 2
            per_term *= 1.15 if (rows + 1) * self.vectors + 1 == self.machine.registers else 1  # it spills
            ends = rows * (4 + self.vectors) + 30 * (p.taps > 1)
            cycles = slab.groups * ceil_div(slab.channels, rows) * (terms * per_term + ends)
        moving = (
            tile
            * filters
            * (0.4 if p.correlating else 0.25 if self.ragged else 0.05 if self.streaming else 0.15)
        )
        source = slab.groups * p.c * self.pixels(True)
        return Cost(
            weights * p.item,
            0.4 * weights,
            (source + filters * tile) * p.item,
            (0.35 if p.correlating else 0.2) * source,
            cycles + moving,
        )

    def stage(self, slab: Slab, tiling: Tiling, tables: Tables, scratch: Scratch) -> Stage:
        p, terms, filters = self.problem, self.problem.c * self.problem.taps, slab.groups * slab.channels
        row = terms * p.item if p.correlating else unaliased(terms * p.item)
        weights, size = scratch.take(filters * row), filters * row
        x = self.planes(p.x, slab.groups * p.c, tiling, tables, scratch)
        y = self.planes(p.y, filters, tiling, tables, scratch)
        loops = [(p.c, x.lane_pitch, p.w.c)]
        for w, pitch, stride in zip(self.walks, x.pitches, p.w.spatial, strict=True):
            loops.append((w.axis.kernel, w.dilation * pitch, stride))
        # A filter's terms lie side by side; in correlate, a term's filters do.
        term, by_filter = (slab.channels * p.item, p.item) if p.correlating else (p.item, row)
        box = [
            (n, term * prod(later[0] for later in loops[i + 1 :]), step)
            for i, (n, _, step) in enumerate(loops)
        ]
        packing = tables.packing(
            weights,
            0,
            [*box, (slab.channels, by_filter, p.w.m), (slab.groups, slab.channels * row, p.w.group)],
        )
        taps, checks = tables.nest((0,), *(loop[:2] for loop in loops)), self.checks(weights, size)
        by_group = (slab.groups, p.c * x.lane_pitch, slab.channels * y.lane_pitch)
        if p.correlating:  # each weight has a vector of sums, whose lanes are added in the end
            vector, sums, products = self.lanes * p.item, scratch.take(size * self.lanes), []
            rows = tables.nest((0,), (terms, slab.channels * vector))
            for first, copies, count in self.filter_tiles(slab.channels):
                panels = tables.nest(
                    (0, first * y.lane_pitch, sums + first * vector),
                    (*by_group, slab.channels * row * self.lanes),
                    (copies, 0, count * y.lane_pitch, count * vector),
                )
                leaves = self.microkernel(count, terms, outer=True)
                products.append(Multiplication(*leaves, panels, taps, rows, PARTIAL_SUM, False, y.lane_pitch))
            finish = Transform(add_lanes(p.item, self.lanes), weights, 0, 0, sums, 0, 0, size)
            stage = tables.stage(x, y, [packing], products, [finish, *checks])
            return stage._replace(sums=sums, sums_size=size * self.lanes)
        product = Multiplication(
            *self.microkernel(self.vectors, slab.channels),
            panels=tables.nest((0, 0, weights), (*by_group, slab.channels * row)),
            taps=taps,
            weight_rows=tables.nest((0,), (terms, p.item)),
            terms_per_call=TILE_SUM,
            adding=self.adding,
            lanes=self.cols.tile,
            planes=tables.nest((0,), (slab.channels, y.lane_pitch)),
            plane_weights=tables.nest((0,), (slab.channels, row)),
        )
        return tables.stage(x, y, [packing], [product], checks)._replace(
            dirty=scratch.size * (self.ragged or self.smears)
        )

    def planes(self, strides: Strides, count: int, tiling: Tiling, tables: Tables, scratch: Scratch) -> Side:
        """A side with so many channels."""
        p, on_x = self.problem, strides is self.problem.x
        extent = max(span.extent for span in (tiling.cuts[2].x if on_x else tiling.cuts[2].y))
        run = unaliased(round_up(extent, self.lanes) * p.item)
        pixel = Pixel(p.item, 0, 0) if on_x or self.ragged else None
        side = self.side(strides, pixel, 1, 1, tiling, tables, scratch, row_size=count * run)
        return side._replace(
            lanes=count,
            lane_pitch=run if pixel else strides.channel,
            lane_stride=strides.channel,
            lane_bias=p.bias[1] if p.bias else 0,
        )


def _flattened(p: Problem) -> Problem:
    """Where the kernel is 1x1, unbroken rows are one long row, and likewise planes."""
    for _ in range(2):
        (depth, rows, cols), size = p.axes, p.cols.x_size * p.cell
        if rows.is_pointwise and cols.is_pointwise and p.x.row == p.y.row == size:
            pixels = rows.y_size * cols.y_size
            x, y = (side._replace(row=side.plane) for side in (p.x, p.y))
            p = p._replace(
                axes=(UNIT, depth, Axis(pixels, pixels, 1, 1, 0, 1)), x=x, y=y, w=p.w._replace(row=p.w.plane)
            )
    return p
