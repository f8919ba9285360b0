"""1x1 layers on contiguous tensors, where moving channels innermost would be much of the work.

Per sample, the weights multiply the matrix of x's planes. A plane is one long row here, as it lies in
memory, and vectors run along it. A site is a run of pixels, and a patch in scratch is [channel][pixel].
"""

from ...geometry import Axis, ceil_div
from .machine import LINE, Machine
from .native.records import Multiplication, Side, Stage
from .patches import Walk
from .problem import Problem, Strides
from .scheme import TILE_SUM, Cost, Pixel, Scheme, Slab, Tiling
from .tables import Scratch, Tables, round_up, unaliased


class Pointwise(Scheme):
    name = "direct along planes"

    @staticmethod
    def applies(p: Problem) -> bool:
        one_to_one = all(
            a.kernel == a.stride == 1 and a.padding == 0 and a.x_size == a.y_size for a in (p.rows, p.cols)
        )
        unbroken = p.x.col == p.y.col == p.item and p.x.row == p.y.row == p.cols.x_size * p.item
        return one_to_one and unbroken and p.groups == 1 and p.primitive == "gather"

    def __init__(self, problem: Problem, machine: Machine, vectors: int) -> None:
        pixels, tile = (
            problem.rows.y_size * problem.cols.y_size,
            vectors * machine.vector_bytes // problem.item,
        )
        row = Walk(Axis(pixels, pixels, 1, 1, 0, 1), 1, 1, 1, 1, tile)
        super().__init__(problem, machine, Walk(Axis(1, 1, 1, 1, 0, 1), 1, 1, 1, 1), row, tile)
        self.vectors, self.uses_per_site = vectors, tile
        self.ragged = pixels % tile > 0  # then y goes through scratch

    def writes_lines(self) -> bool:
        p = self.problem
        return self.cols.tile * p.item % LINE == 0 and not self.ragged and p.c <= TILE_SUM

    def cost(self, slab: Slab) -> Cost:
        p, tile, rows = self.problem, self.cols.tile, self.tile_rows(self.vectors, slab.channels)
        per_term = max(rows * self.vectors, rows + self.vectors, 8) / 2
        cycles = ceil_div(slab.channels, rows) * (p.c * per_term + rows * (4 + self.vectors))
        moving = tile * slab.channels * (0.25 if self.ragged else 0.05 if self.streaming else 0.15)
        weights = p.c * slab.channels
        return Cost(
            weights * p.item,
            0.4 * weights,
            (p.c + slab.channels) * tile * p.item,
            0.2 * tile * p.c,
            cycles + moving,
        )

    def stage(self, slab: Slab, tiling: Tiling, tables: Tables, scratch: Scratch) -> Stage:
        p, row = self.problem, unaliased(self.problem.c * self.problem.item)
        weights = scratch.take(slab.channels * row)
        x, y = (
            self.planes(p.x, p.c, tiling, tables, scratch),
            self.planes(p.y, slab.channels, tiling, tables, scratch),
        )
        product = Multiplication(
            *self.microkernel(self.vectors, slab.channels),
            panels=tables.add([(0, 0, weights)]),
            taps=tables.nest((0,), (p.c, x.lane_pitch)),
            weight_rows=tables.nest((0,), (p.c, p.item)),
            terms_per_call=TILE_SUM,
            adding=p.bias is not None,
            lanes=self.cols.tile,
            planes=tables.nest((0,), (slab.channels, y.lane_pitch)),
            plane_weights=tables.nest((0,), (slab.channels, row)),
        )
        packing = tables.packing(weights, 0, [(p.c, p.item, p.w.c), (slab.channels, row, p.w.m)])
        return tables.stage(x, y, [packing], [product])._replace(dirty=scratch.size * self.ragged)

    def planes(self, strides: Strides, count: int, tiling: Tiling, tables: Tables, scratch: Scratch) -> Side:
        """A side with so many channels."""
        p, on_x = self.problem, strides is self.problem.x
        extent = max(span.extent for span in (tiling.cols.x if on_x else tiling.cols.y))
        run = unaliased(round_up(extent, self.lanes) * p.item)
        pixel = Pixel(p.item, 0, 0) if on_x or self.ragged else None
        side = self.side(strides, pixel, 1, 1, tiling, tables, scratch, row_size=count * run)
        return side._replace(
            lanes=count,
            lane_pitch=run if pixel else strides.channel,
            lane_stride=strides.channel,
            lane_bias=p.bias[1] if p.bias else 0,
        )
