"""Plain sums of products, without an unfolded copy.

With `site[p]` the offset of a window in x, and `tap[t]` the offset of a channel and tap in a window:

    gather      y[p, :]                += x[site[p] + tap[t]] * w[t, :]
    correlate   w[t, :]                += x[site[p] + tap[t]] * y[p, :]
    scatter     x[site[p] + tap[t], :] += y[p, m] * w[m, t, :]

No zero is ever inserted for a stride. Vectors run along the channels of one group, or, for depthwise and
narrowly grouped layers, across groups ("lanewise").
"""

from functools import cached_property, partial
from itertools import product
from math import prod

from ...geometry import ceil_div
from .loops import Loop, packed_loops, tap_loops
from .machine import LINE, Machine
from .native.records import Multiplication, Packing, Piece, Side, Stage
from .patches import Walk, walk
from .problem import Problem, Strides
from .scheme import TILE_SUM, Cost, Panels, Pixel, Scheme, Slab, Tiling
from .tables import Scratch, Tables, round_up
from .taps import TOGETHER, Apart, AxisTaps, ways_apart

LISTING_CYCLES = 3  # per site and piece
IDLE_ROWS = 2  # at the end of a product, on average


class Direct(Scheme):
    def __init__(self, problem: Problem, machine: Machine, lanewise: bool = False) -> None:
        self.name, self.lanewise = "direct across groups" if lanewise else "direct", lanewise
        length = self.along(problem, Slab(problem.groups, problem.vector_channels))
        super().__init__(problem, machine, map(partial(self.walk, problem), range(3)), length)
        self.axis_taps = [self.taps_along(axis) for axis in range(3)]
        self.kernel = [sum(len(phase.taps) for phase in phases) for phases in self.axis_taps]
        self.phases = list(product(*self.axis_taps))
        self.tap_counts = [prod([len(each.taps) for each in phase]) for phase in self.phases]

    @cached_property
    def apart(self) -> Apart:
        p = self.problem
        ways = [TOGETHER] if self.lanewise else ways_apart(self.walks, self.axis_taps)
        length = min(p.vector_channels, self.lanes * self.machine.panel_vectors)
        return min(ways, key=partial(self.product_cycles, length)) if ways[1:] else ways[0]

    def walk(self, problem: Problem, axis: int) -> Walk:
        """Lattices make loads strided, so they are used only where the dilated kernel is mostly gaps."""
        a = problem.axes[axis]
        return walk(a, problem.scattering, (a.kernel - 1) * a.dilation > max(8, a.y_size // 2))

    def taps_along(self, axis: int) -> list[AxisTaps]:
        kernel, dilation = self.walks[axis].axis.kernel, self.walks[axis].dilation
        return [AxisTaps(0, range(kernel), range(0, kernel * dilation, dilation))]

    def along(self, problem: Problem, slab: Slab) -> int:
        """The length of the axis along which vectors run."""
        return slab.groups if self.lanewise else slab.channels

    def slabs(self) -> list[Slab]:
        p = self.problem
        if self.lanewise:
            return [
                Slab(groups, p.vector_channels) for groups in self.group_counts(max(p.c, p.m), self.lanes)
            ]
        return super().slabs()

    def variant(self, slab: Slab) -> tuple[object, ...]:
        return *super().variant(slab), self.along(self.problem, slab), self.apart.pieces(self.phases[0])

    def layouts(self, slab: Slab) -> list[Pixel | None]:
        """Of the source and the other side in scratch; `None` for one that is used in place."""
        p, (source, other) = self.problem, self.problem.sides
        whole = self.along(p, slab) % self.lanes == 0
        # Adding to its part of each pixel many times, a core would draw the next part's lines away too.
        contested = not p.correlating and slab.channels < p.vector_channels and not self.at_once
        return [
            None
            if self.usable(source, whole or not self.lanewise)
            else self.pixel(slab.groups, p.source_channels, False),
            None
            if self.usable(other, whole and not contested)
            else self.pixel(slab.groups, slab.channels, True),
        ]

    def usable(self, strides: Strides, whole_vectors: bool) -> bool:
        """Whether the micro-kernel can work on the tensor itself."""
        p = self.problem
        along = strides.group if self.lanewise else strides.channel
        crowded = p.correlating and strides.col % (2 * LINE) == 0  # a column's lines evict each other
        by_pixel = along == p.item and whole_vectors and not crowded
        # Correlate's source may as well be contiguous: each row of a tile then reads along one plane.
        by_plane = p.correlating and strides is p.x and strides.col == p.item and not self.lanewise
        if p.storage(strides.operand) or not (by_pixel or by_plane):
            return False
        if strides is p.y:
            return all(w.axis.y_size % w.tile == 0 for w in self.walks)
        return not p.scattering and self.unpadded

    def writes_lines(self) -> bool:
        p = self.problem
        in_lines = self.along(p, Slab(p.groups, p.vector_channels)) * p.item % LINE == 0
        return in_lines and self.at_once and self.usable(p.sides[1], True)

    @property
    def at_once(self) -> bool:
        """Whether a tile of a gather has all of its terms when it is first stored."""
        return max(self.tap_counts) * self.problem.c <= TILE_SUM and not self.apart.axes

    def product_cycles(self, length: int, apart: Apart) -> float:
        """Per site and group."""
        p, cycles = self.problem, 0.0
        for phase, taps in zip(self.phases, self.tap_counts, strict=True):
            pieces = apart.pieces(phase)
            terms = taps // pieces * p.c
            if p.scattering:
                piece = taps // pieces * self.row_cycles(length, p.m)
            elif p.correlating:
                piece = (terms + IDLE_ROWS) * self.row_cycles(length, TILE_SUM) / TILE_SUM
            else:
                calls = ceil_div(terms, TILE_SUM)
                piece = calls * self.row_cycles(length, terms / calls)
            cycles += pieces * (apart.kept * piece + LISTING_CYCLES * bool(apart.axes))
        return cycles

    def cost(self, slab: Slab) -> Cost:
        p, length = self.problem, self.along(self.problem, slab)
        repeats = slab.channels if self.lanewise else slab.groups
        size, moves = 0, []
        for strides, pixel, channels in zip(
            p.sides, self.layouts(slab), (p.source_channels, slab.channels), strict=True
        ):
            floats = slab.groups * channels * self.pixels(strides is p.x)
            size += floats * p.item
            moves.append(self.move_cycles(strides, pixel, slab.groups, channels) if pixel else 0.15 * floats)
        cycles = self.product_cycles(length, self.apart)
        weights = self.weight_bytes(slab)
        return Cost(weights, 0.6 * weights / p.item, size, moves[0], moves[1] + repeats * cycles)

    def weight_bytes(self, slab: Slab) -> int:
        p, repeats = self.problem, slab.channels if self.lanewise else slab.groups
        row = round_up(self.along(p, slab), self.lanes) * p.item
        return repeats * row * p.source_channels * sum(self.tap_counts)

    def stage(self, slab: Slab, tiling: Tiling, tables: Tables, scratch: Scratch) -> Stage:
        p, sides, pixels = self.problem, [], []
        for strides, pixel, channels in zip(
            p.sides, self.layouts(slab), (p.source_channels, slab.channels), strict=True
        ):
            sides.append(self.side(strides, pixel, slab.groups, channels, tiling, tables, scratch))
            pixels.append(pixel or Pixel(strides.col, strides.group, strides.channel))
        kept, weights = scratch.take(16 * tiling.sites * bool(self.apart.axes)), scratch.size
        packings, products, size = self.products(slab, weights, sides, pixels, tables)
        scratch.take(size)
        # A check of the weights also reads the spare lines between them.
        has_gaps = self.along(p, slab) % self.lanes or (self.smears and size > self.weight_bytes(slab))
        return tables.stage(sides[0], sides[1], packings, products, self.checks(weights, size))._replace(
            scattering=p.scattering,
            zeroed=p.scattering,
            dirty=scratch.size if has_gaps else 0,
            sums=weights,
            sums_size=size,
            kept=kept,
        )

    def products(
        self, slab: Slab, weights: int, sides: list[Side], pixels: list[Pixel], tables: Tables
    ) -> tuple[list[Packing], list[Multiplication], int]:
        """How the weights are packed at `weights`, what is multiplied with them, and their bytes."""
        p, (source, other), (w_source, w_vector) = self.problem, pixels, self.problem.weight_strides
        by_group = Loop(slab.groups, source.group, other.group, p.w.group)
        by_channel = Loop(slab.channels, 0, other.channel, w_vector)
        along, repeat = (by_group, by_channel) if self.lanewise else (by_channel, by_group)
        inner = [Loop(p.source_channels, source.channel, 0, w_source)]
        inner += [Loop(size, 0, 0, stride) for size, stride in zip(self.kernel, p.w.spatial, strict=True)]
        packings, products, total = [], [], 0
        for kind in self.panels(along.steps):
            row = round_up(kind.real, self.lanes) * p.item
            outer = [Loop(kind.copies, 0, 0, 0).plus(along, kind.real), repeat]
            packed, origin, size = packed_loops(outer, inner, row)
            corner = Loop(1, 0, 0, 0, weights + total + origin).plus(along, kind.start)
            boxes = [(kind.real, p.item, along.weights), *((a.steps, a.packed, a.weights) for a in packed)]
            packings.append(tables.packing(corner.packed, corner.weights, boxes))
            for phase in self.phases:
                first, taps = tap_loops(phase, corner, packed[3:], sides, p.scattering)
                together = [loop for axis, loop in enumerate(taps) if axis not in self.apart.axes]
                calls, terms = packed[:2], packed[2:3]
                (calls if p.scattering else terms).extend(together)
                whole = self.product(kind, first, calls, terms, tables)
                products.append(self.in_pieces(whole, phase, taps, tables) if self.apart.axes else whole)
            total += size
        return packings, products, total

    def product(
        self, kind: Panels, corner: Loop, calls: list[Loop], terms: list[Loop], tables: Tables
    ) -> Multiplication:
        p = self.problem
        # In correlate the terms are the rows, and those of a tile should share a line of x.
        terms = sorted(terms, key=lambda loop: -abs(loop.source if p.correlating else loop.packed))
        return Multiplication(
            *self.microkernel(kind.vectors, prod(loop.steps for loop in terms) if p.correlating else None),
            panels=tables.nest(
                (corner.source, corner.other, corner.packed),
                *((a.steps, a.source, a.other, a.packed) for a in calls),
            ),
            taps=tables.nest((0,), *((loop.steps, loop.source) for loop in terms)),
            weight_rows=tables.nest((0,), *((loop.steps, loop.packed) for loop in terms)),
            terms_per_call=TILE_SUM,
            adding=self.adding,
            lanes=kind.real,
        )

    def in_pieces(
        self, whole: Multiplication, taps: tuple[AxisTaps, ...], loops: list[Loop], tables: Tables
    ) -> Multiplication:
        """With a `Piece` for each tap of the axes that are apart."""
        start, nested, fullest = [0] * len(Piece._fields), [], 0
        for axis in self.apart.axes:
            w, own, loop, step = self.walks[axis], taps[axis], loops[axis], [0] * 6
            start[3 + axis], start[6 + axis] = own.positions.start, w.site_step(True)
            step[axis] = own.positions.step
            nested.append((loop.steps, loop.source, loop.other, loop.packed, *step))
            meetings = own.meetings(w)
            fullest = fullest * loop.steps + meetings.index(max(meetings))
        return whole._replace(pieces=tables.nest(start, *nested), first_piece=fullest)
