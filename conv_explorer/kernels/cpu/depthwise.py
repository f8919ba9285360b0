"""Depthwise layers without any copy: a plane at a time if contiguous, and else a pixel at a time.

A site is a few whole rows. A strided scatter runs as one gather per phase, as in `scatters.Phases`.
"""

from collections.abc import Callable
from functools import partial
from math import prod

import numpy as np

from ...geometry import ceil_div
from ..cache import compiled_once
from .machine import Machine
from .native import along_pixels, along_rows
from .native.bands import BandLayout, Pattern
from .native.records import Band, Multiplication, Packing, Stage, Transform
from .patches import Walk
from .problem import Problem
from .scatters import phase_taps, phase_window
from .scheme import PARTIAL_SUM, Cost, Scheme, Slab, Tiling
from .tables import Scratch, Tables

LONGEST_SUM = 256  # in one lane
FEWEST_PRODUCTS = 1 << 17  # each kernel shape has its own leaf, which a toy layer should not wait for
SMALL_WINDOW = 25  # taps. Of a larger one, the weights and cells of all channels would not stay in L1
STEPS_AT_ONCE = 8
WIDEST = 4096  # pixels: a row is summed in one go


class Depthwise(Scheme):
    lanewise = True

    @staticmethod
    def fits(p: Problem, machine: Machine, pixel: int) -> bool:
        """`pixel` is the bytes from one column to the next."""
        result, width = (p.x, p.cols.x_size) if p.scattering else (p.y, p.cols.y_size)
        axes = (p.rows, p.cols)
        return (
            machine.vector_bytes >= 32  # narrower units have no masked load
            and p.c == p.m == 1
            and not p.half
            and p.axes[0].is_pointwise
            and p.batch * p.groups * prod(a.y_size * a.kernel for a in p.axes) >= FEWEST_PRODUCTS
            and p.x.col == p.y.col == pixel
            and result.row == width * pixel
            and width >= 2
            and max(width, p.cols.x_size, p.cols.dilation) <= WIDEST
            and all(a.stride <= min(a.kernel, 2) and a.kernel <= 9 for a in axes)
            and (not p.scattering or (p.strides > 1 and p.rows.dilation == p.cols.dilation == 1))
        )

    def __init__(self, problem: Problem, machine: Machine, channels: int | None = None) -> None:
        """Vectors run along so many `channels`, or else along a row."""
        self.axes, self.phased = (problem.rows, problem.cols), problem.scattering
        repeats = [axis.stride if self.phased else 1 for axis in self.axes]
        p = problem.exchanged(map(phase_window, problem.axes)) if self.phased else problem
        across = Walk(p.cols, 1, 1, p.cols.stride, p.cols.dilation, p.cols.y_size, repeats[1])
        steps = ceil_div(p.cols.y_size, repeats[1])
        super().__init__(p, machine, (), channels or max(steps, machine.vector_bytes // 2 // p.item))
        self.steps = steps if channels else ceil_div(steps, self.lanes)  # along a row

        strides = max(self.axes[0].stride, self.axes[1].stride)
        # Registers hold a vector per row of y, what is being loaded, and a few columns' weights or sums.
        spare = machine.registers - 2 * strides
        self.cols_at_once = min(max((spare - 4 // strides) // p.rows.kernel, 1), p.cols.kernel)
        if p.correlating:
            most = min(
                spare - self.cols_at_once * p.rows.kernel,
                8 // strides,
                LONGEST_SUM // self.steps if not channels else 8,
            )
        else:
            most = min(spare - p.rows.kernel, 8 // strides)
        if channels and (p.correlating or problem.taps <= SMALL_WINDOW):  # its pixels should stay in L1
            most = min(most, 32 // p.cols.kernel)
        # Each height has its own leaf, so there are few. A site takes its rows, and those that it shares.
        heights = [max(most, 1), max(most - 1, 1), ceil_div(max(most, 1), 2), 1]
        tall = 4 if self.phased else min(heights, key=lambda n: ceil_div(p.rows.y_size, n) * (n + 1))
        down = Walk(p.rows, 1, 1, p.rows.stride, p.rows.dilation, tall, repeats[0])
        self.walks = Walk(p.axes[0], 1, 1, 1, 1), down, across
        # Correlate adds to memory so often per site, at most. Each time counts as a whole partial sum.
        self.flushes = ceil_div(self.steps, along_pixels.COLUMNS) if channels else 1
        self.uses_per_site = PARTIAL_SUM * self.flushes if p.correlating else tall * self.steps
        self.patterns = self.pattern(0, tall), self.pattern(1, repeats[1])
        self.taps = problem.taps

    @property
    def smears(self) -> bool:
        """In correlate, x is multiplied by the masked cells of y."""
        return self.problem.correlating or super().smears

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

    def cost(self, slab: Slab) -> Cost:
        p, (rows, cols) = self.problem, self.patterns
        loads = len(rows.reads) * len(cols.terms) + self.taps
        cycles = self.steps * max(len(rows.terms) * len(cols.terms), loads) / 2 + 10
        floats, size = (
            self.pixels(True) + self.pixels(False),
            self.copies(slab) * self.taps * self.lanes * p.item,
        )
        # Nothing has to stay in the cache, so only the larger side counts towards a block.
        site_bytes = slab.groups * max(self.pixels(True), self.pixels(False)) * p.item
        if p.correlating:  # a block's sums must stay few
            site_bytes = max(site_bytes, self.flushes * self.machine.l2 // 2 // PARTIAL_SUM)
        return Cost(size, size / 32, site_bytes, 0, self.copies(slab) * cycles + 0.08 * slab.groups * floats)

    def copies(self, slab: Slab) -> int:
        """How often each step along a row is taken."""
        return slab.groups

    def banded(
        self,
        slab: Slab,
        tiling: Tiling,
        tables: Tables,
        scratch: Scratch,
        leaf: Callable[..., int],
        panels: int,
        packings: list[Packing],
        transforms: list[Transform],
    ) -> Stage:
        """The stage around a leaf. `transforms` follow the weights' packing, or end correlate's sums."""
        p, (rows, cols) = self.problem, self.patterns
        columns = np.arange(self.steps * self.lanes * cols.x_step + cols.reads[-1])
        inside = (columns >= p.cols.padding) & (columns < p.cols.padding + p.cols.x_size)
        x_mask, y_mask = (
            tables.add_bytes(-kept.astype(f"i{p.item}")) for kept in (inside, columns < p.cols.y_size)
        )
        reach = (self.steps * cols.x_step + cols.reads[-1]) * p.x.col + columns.size * p.item
        zeros = _zeros(reach.bit_length()).ctypes.data
        layout = BandLayout(p.x.row, p.y.row, self.steps, x_mask, y_mask, zeros, p.x.col)
        product = Multiplication(
            leaf=leaf(p.item, self.lanes, rows=rows, cols=cols),
            tile_rows=1,
            short_leaf=0,
            short_rows=1,
            panels=panels,
            taps=tables.add([(0,)]),
            weight_rows=tables.add([layout]),
            terms_per_call=tiling.block,
            adding=p.bias is not None,
            lanes=max(LONGEST_SUM // (self.steps * rows.y_step), 1) * rows.y_step,
        )
        x, y = (
            self.side(strides, None, slab.groups, 1, tiling, tables, scratch)._replace(
                sites=scratch.take(8 * len(Band._fields) * tiling.block), lane_pitch=strides.group
            )
            for strides in p.sides
        )
        return tables.stage(x, y, packings, [product], transforms)._replace(by_bands=True)

    @property
    def corner(self) -> int:
        """From the first real cell of a row of x to its first window."""
        return -max(self.problem.cols.padding, 0) * self.problem.x.col


class AlongRows(Depthwise):
    name = "direct along rows"

    @staticmethod
    def applies(p: Problem, machine: Machine) -> bool:
        return Depthwise.fits(p, machine, p.item)

    def slabs(self) -> list[Slab]:
        """Enough neighbouring planes for a long run of memory."""
        p = self.problem
        plane = max(p.rows.x_size * p.cols.x_size, p.rows.y_size * p.cols.y_size) * p.item
        parts = ceil_div(p.groups, max(self.machine.l2 // 4 // plane, 1))
        return [Slab(size, 1) for size in {ceil_div(p.groups, parts + more) for more in (0, 1)}]

    def stage(self, slab: Slab, tiling: Tiling, tables: Tables, scratch: Scratch) -> Stage:
        p, (rows, cols) = self.problem, self.patterns
        size = slab.groups * self.taps * p.item
        weights, sums = scratch.take(size), scratch.take(size * self.lanes * p.correlating)
        leaf, first, pitch = along_rows.gather_along_rows, weights, self.taps * p.item
        if p.correlating:
            leaf = partial(along_rows.correlate_along_rows, cols_at_once=self.cols_at_once)
            first, pitch = sums, pitch * self.lanes
        panels = tables.nest((self.corner, 0, first), (slab.groups, p.x.group, p.y.group, pitch))
        loops = [(cols.kernel, p.item, p.w.col), (rows.kernel, cols.kernel * p.item, p.w.row)]
        packing = tables.packing(weights, 0, [*loops, (slab.groups, self.taps * p.item, p.w.group)])
        finish = Transform(along_rows.add_lanes(p.item, self.lanes), weights, 0, 0, sums, 0, 0, size)
        transforms = [finish] * p.correlating + self.checks(weights, size)
        stage = self.banded(slab, tiling, tables, scratch, leaf, panels, [packing], transforms)
        return stage._replace(sums=sums, sums_size=size * self.lanes)


class AlongPixels(Depthwise):
    name = "direct along pixels"

    @staticmethod
    def applies(p: Problem, machine: Machine) -> bool:
        pixel = p.groups * p.item
        return p.x.group == p.y.group == p.item and pixel >= 16 and Depthwise.fits(p, machine, pixel)

    def __init__(self, problem: Problem, machine: Machine) -> None:
        super().__init__(problem, machine, 1 << problem.groups.bit_length() - 1)

    def slabs(self) -> list[Slab]:
        return [Slab(self.problem.groups, 1)]

    def copies(self, slab: Slab) -> int:
        return ceil_div(slab.groups, self.lanes)

    def stage(self, slab: Slab, tiling: Tiling, tables: Tables, scratch: Scratch) -> Stage:
        p, (rows, cols), vector = self.problem, self.patterns, self.lanes * self.problem.item
        pitch, copies = (self.taps + 1) * vector, self.copies(slab)
        weights = scratch.take(copies * pitch)
        leaf = partial(
            along_pixels.gather_along_pixels, steps_at_once=1 if self.taps <= SMALL_WINDOW else STEPS_AT_ONCE
        )
        if p.correlating:
            leaf = partial(along_pixels.correlate_along_pixels, cols_at_once=self.cols_at_once)
        box = [
            (self.lanes, p.item, p.w.group),
            (cols.kernel, vector, p.w.col),
            (rows.kernel, cols.kernel * vector, p.w.row),
        ]
        last = weights + (copies - 1) * pitch, (p.groups - self.lanes) * p.w.group
        packings = [tables.packing(*last, box)]
        if copies > 1:
            packings.append(tables.packing(weights, 0, [*box, (copies - 1, pitch, self.lanes * p.w.group)]))
        checks = self.checks(weights, copies * pitch)
        panels = tables.add([(self.corner, 0, weights)])
        stage = self.banded(slab, tiling, tables, scratch, leaf, panels, packings, checks)
        return stage._replace(sums=weights, sums_size=copies * pitch, dirty=weights + copies * pitch)


@compiled_once
def _zeros(bits: int) -> np.ndarray:
    """Shared by all plans, which would otherwise each keep a row of the tensor's size."""
    return np.zeros(1 << bits, np.uint8)
