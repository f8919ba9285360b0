"""Depthwise layers on contiguous tensors, a plane at a time and without any copy.

A site is a few whole rows. A strided scatter runs as one gather per phase, as in `scatters.Phases`.
"""

from functools import partial

import numpy as np

from ...geometry import ceil_div
from .machine import Machine
from .native import stencil
from .native.records import Band, Product, Side, Stage, Transform
from .native.stencil import Pattern, Planes
from .patches import Walk
from .problem import Problem, Strides
from .scatters import phase_taps, phase_window
from .scheme import Cost, Scheme, Slab, Tiling
from .tables import Scratch, Tables

LONGEST_SUM = 256  # in one lane
FEWEST_PRODUCTS = 1 << 17  # each kernel shape has its own leaf, which a toy layer should not wait for
WIDEST = 4096  # pixels: a row is summed in one go


class Depthwise(Scheme):
    name = "direct along rows"
    lanewise = True

    @staticmethod
    def applies(p: Problem, machine: Machine) -> bool:
        result, width = (p.x, p.cols.x_size) if p.scattering else (p.y, p.cols.y_size)
        axes = (p.rows, p.cols)
        return (
            machine.vector_bytes >= 32  # narrower units have no masked load
            and p.c == p.m == 1
            and p.batch * p.groups * p.rows.y_size * p.cols.y_size * p.taps >= FEWEST_PRODUCTS
            and p.x.col == p.y.col == p.item
            and result.row == width * p.item
            and width >= 2
            and max(width, p.cols.x_size, p.cols.dilation) <= WIDEST
            and all(a.stride <= min(a.kernel, 2) and a.kernel <= 9 for a in axes)
            and (
                not p.scattering
                or (p.rows.stride * p.cols.stride > 1 and p.rows.dilation == p.cols.dilation == 1)
            )
        )

    def __init__(self, problem: Problem, machine: Machine) -> None:
        self.axes, self.phased = (problem.rows, problem.cols), problem.scattering
        repeats = [axis.stride if self.phased else 1 for axis in self.axes]
        p = problem.exchanged(*map(phase_window, self.axes)) if self.phased else problem
        self.smears = p.correlating  # x is multiplied by the masked cells of y
        across = Walk(p.cols, 1, 1, p.cols.stride, p.cols.dilation, p.cols.y_size, repeats[1])
        super().__init__(p, machine, across, across, ceil_div(p.cols.y_size, repeats[1]))
        self.vectors = ceil_div(p.cols.y_size, repeats[1] * self.lanes)

        strides = max(self.axes[0].stride, self.axes[1].stride)
        # Registers hold a vector per row of y, what is being loaded, and a few columns' weights or sums.
        spare = machine.registers - 2 * strides
        self.cols_at_once = min(max((spare - 4 // strides) // p.rows.kernel, 1), p.cols.kernel)
        if p.correlating:
            most = min(spare - self.cols_at_once * p.rows.kernel, 8 // strides, LONGEST_SUM // self.vectors)
        else:
            most = min(spare - p.rows.kernel, 8 // strides)
        tall = 4 if self.phased else ceil_div(p.rows.y_size, ceil_div(p.rows.y_size, max(most, 1)))
        self.rows = Walk(p.rows, 1, 1, p.rows.stride, p.rows.dilation, tall, repeats[0])
        self.uses_per_site = tall * self.vectors
        self.patterns = self.pattern(0, tall), self.pattern(1, repeats[1])
        self.taps = problem.taps

    def pattern(self, index: int, count: int) -> Pattern:
        """For `count` positions of the result along an axis, counted from the corner of their window."""
        a = self.axes[index]
        if self.phased:
            corner = phase_window(a).padding
            terms = [
                (o, corner + (o + a.padding - k) // a.stride, k)
                for o in range(count)
                for k in phase_taps(a, o)
            ]
            return Pattern(tuple(terms), count, count // a.stride, a.kernel)
        terms = [(o, o * a.stride + k * a.dilation, k) for o in range(count) for k in range(a.kernel)]
        return Pattern(tuple(terms), count, count * a.stride, a.kernel)

    def slabs(self) -> list[Slab]:
        """Enough neighbouring planes for a long run of memory."""
        p = self.problem
        plane = max(p.rows.x_size * p.cols.x_size, p.rows.y_size * p.cols.y_size) * p.item
        parts = ceil_div(p.groups, max(self.machine.l2 // 4 // plane, 1))
        return [Slab(size, 1) for size in {ceil_div(p.groups, parts + more) for more in (0, 1)}]

    def cost(self, slab: Slab) -> Cost:
        p, (rows, cols) = self.problem, self.patterns
        loads = len({x for _, x, _ in rows.terms}) * len(cols.terms) * cols.x_step + self.taps
        cycles = self.vectors * max(len(rows.terms) * len(cols.terms), loads) / 2 + 10
        floats, size = self.pixels(True) + self.pixels(False), slab.groups * self.taps * self.lanes * p.item
        # Nothing has to stay in the cache, so only the larger side counts towards a block.
        site_bytes = slab.groups * max(self.pixels(True), self.pixels(False)) * p.item
        return Cost(size, size / 32, site_bytes, 0, slab.groups * (cycles + 0.08 * floats))

    def stage(self, slab: Slab, tiling: Tiling, tables: Tables, scratch: Scratch) -> Stage:
        p, (rows, cols) = self.problem, self.patterns
        size = slab.groups * self.taps * p.item
        weights, sums = scratch.take(size), scratch.take(size * self.lanes * p.correlating)
        x, y = (self.bands(strides, slab.groups, tiling, tables, scratch) for strides in p.sides)
        leaf, first, pitch, finish = stencil.gather_planes, weights, self.taps * p.item, []
        if p.correlating:
            leaf = partial(stencil.correlate_planes, cols_at_once=self.cols_at_once)
            first, pitch = sums, pitch * self.lanes
            finish = [Transform(stencil.add_lanes(p.item, self.lanes), weights, 0, 0, sums, 0, 0, size)]
        columns = np.arange(self.vectors * self.lanes * cols.x_step + max(x for _, x, _ in cols.terms))
        inside = (columns >= p.cols.padding) & (columns < p.cols.padding + p.cols.x_size)
        masks = (
            tables.add_bytes(-kept.astype(f"i{p.item}"))
            for kept in (inside, columns < p.cols.y_size, columns < 0)
        )
        product = Product(
            leaf=leaf(p.item, self.lanes, rows=rows, cols=cols),
            tile_rows=1,
            short_leaf=0,
            short_rows=1,
            panels=tables.nest(
                (-max(p.cols.padding, 0) * p.item, 0, first), (slab.groups, p.x.group, p.y.group, pitch)
            ),
            taps=tables.add([0]),
            weight_rows=tables.add([Planes(p.x.row, p.y.row, self.vectors, *masks)]),
            depth=tiling.block,
            adding=p.bias is not None,
            width=max(LONGEST_SUM // self.uses_per_site, 1) * rows.y_step,
        )
        loops = [(cols.kernel, p.item, p.w.col), (rows.kernel, cols.kernel * p.item, p.w.row)]
        packing = tables.packing(weights, 0, [*loops, (slab.groups, self.taps * p.item, p.w.group)])
        stage = tables.stage(x, y, [packing], [product], finish)
        return stage._replace(by_bands=True, sums=sums, sums_size=size * self.lanes)

    def bands(self, strides: Strides, groups: int, tiling: Tiling, tables: Tables, scratch: Scratch) -> Side:
        side = self.side(strides, None, groups, 1, tiling, tables, scratch)
        bands = scratch.take(8 * len(Band._fields) * tiling.block)
        return side._replace(sites=bands, lane_pitch=strides.group)
