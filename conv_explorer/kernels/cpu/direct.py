"""Plain sums of products, without an unfolded copy.

With `site[p]` the offset of a window in x, and `tap[t]` the offset of a channel and tap in a window:

    gather      y[p, :]                += x[site[p] + tap[t]] * w[t, :]
    correlate   w[t, :]                += x[site[p] + tap[t]] * y[p, :]
    scatter     x[site[p] + tap[t], :] += y[p, m] * w[m, t, :]

No zero is ever inserted for a stride. Vectors run along the channels of one group, or, for depthwise and
narrowly grouped layers, across groups ("lanewise").
"""

from functools import partial
from itertools import product
from math import prod
from typing import NamedTuple

from ...geometry import ceil_div
from .machine import LINE, Machine
from .native.records import Multiplication, Packing, Piece, Side, Stage
from .patches import Walk, walk
from .problem import Problem, Strides
from .scheme import TILE_SUM, Cost, Panels, Pixel, Scheme, Slab, Tiling
from .tables import Scratch, Tables, round_up
from .taps import Apart, AxisTaps, ways_apart

LISTING_CYCLES = 3  # per site and piece
IDLE_ROWS = 2  # at the end of a product, on average


class Loop(NamedTuple):
    """A count, and how far each step moves in each operand."""

    steps: int
    source: int
    other: int
    weights: int  # in the tensor
    packed: int = 0  # in scratch

    def plus(self, loop: "Loop", steps: int = 1) -> "Loop":
        """Moved by so many steps of another loop."""
        return Loop(
            self.steps, *(own + steps * stride for own, stride in zip(self[1:], loop[1:], strict=True))
        )


class Taps(NamedTuple):
    """Taps of the kernel that are packed together: where the first is, and the loop along each axis."""

    first: Loop
    loops: list[Loop]
    axes: tuple[AxisTaps, ...]


class Direct(Scheme):
    def __init__(self, problem: Problem, machine: Machine, lanewise: bool = False) -> None:
        self.name, self.lanewise = "direct across groups" if lanewise else "direct", lanewise
        length = self.along(problem, Slab(problem.groups, problem.vector_channels))
        super().__init__(problem, machine, map(partial(self.walk, problem), range(3)), length)
        self.axis_taps = [self.taps_along(axis) for axis in range(3)]
        self.phases = list(product(*self.axis_taps))
        self.tap_counts = [prod([len(each.taps) for each in phase]) for phase in self.phases]
        ways = [Apart((), 1.0)] if lanewise else ways_apart(self.walks, self.axis_taps)
        self.apart = min(ways, key=partial(self.product_cycles, length)) if ways[1:] else ways[0]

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

    def layouts(self, slab: Slab) -> list[Pixel | None]:
        """Of the source and the other side in scratch; `None` for one that is used in place."""
        p, (source, other) = self.problem, self.problem.sides
        whole = self.along(p, slab) % self.lanes == 0
        return [
            None
            if self.usable(source, whole or not self.lanewise)
            else self.pixel(slab.groups, p.source_channels, False),
            None if self.usable(other, whole) else self.pixel(slab.groups, slab.channels, True),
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
        at_once = max(self.tap_counts) * p.c <= TILE_SUM and not self.apart.axes
        return in_lines and at_once and self.usable(p.sides[1], True)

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
        weights = repeats * round_up(length, self.lanes) * p.source_channels * sum(self.tap_counts)
        return Cost(weights * p.item, 0.6 * weights, size, moves[0], moves[1] + repeats * cycles)

    def stage(self, slab: Slab, tiling: Tiling, tables: Tables, scratch: Scratch) -> Stage:
        p, size = self.problem, self.cost(slab).weight_bytes
        weights = scratch.take(size)
        sides, pixels = [], []
        for strides, pixel, channels in zip(
            p.sides, self.layouts(slab), (p.source_channels, slab.channels), strict=True
        ):
            sides.append(self.side(strides, pixel, slab.groups, channels, tiling, tables, scratch))
            pixels.append(pixel or Pixel(strides.col, strides.group, strides.channel))
        packings, products = self.products(slab, weights, self.taps(*sides), pixels, tables)
        kept = scratch.take(16 * tiling.sites * bool(self.apart.axes))
        dirty = scratch.size if self.along(p, slab) % self.lanes else 0
        stage = tables.stage(sides[0], sides[1], packings, products, self.checks(weights, size))
        return stage._replace(
            scattering=p.scattering, zeroed=p.scattering, dirty=dirty, sums=weights, sums_size=size, kept=kept
        )

    def taps(self, source: Side, other: Side) -> list[Taps]:
        p, found = self.problem, []
        for phase in self.phases:
            first, loops = Loop(1, 0, 0, 0), []
            for (cell, taps, positions), in_source, in_other, in_weights in zip(
                phase, source.pitches, other.pitches, p.w.spatial, strict=True
            ):
                position = Loop(1, 0, in_other, 0) if p.scattering else Loop(1, in_source, 0, 0)
                first = first.plus(Loop(1, 0, cell * in_other, taps.start * in_weights))
                first = first.plus(position, positions.start)
                loops.append(Loop(len(taps), 0, 0, taps.step * in_weights).plus(position, positions.step))
            found.append(Taps(first, loops, phase))
        return found

    def products(
        self, slab: Slab, weights: int, all_taps: list[Taps], pixels: list[Pixel], tables: Tables
    ) -> tuple[list[Packing], list[Multiplication]]:
        p, (source, other), (w_source, w_vector) = self.problem, pixels, self.problem.weight_strides
        by_group = Loop(slab.groups, source.group, other.group, p.w.group)
        by_channel = Loop(slab.channels, 0, other.channel, w_vector)
        along, repeat = (by_group, by_channel) if self.lanewise else (by_channel, by_group)
        packings, products, apart = [], [], self.apart.axes
        for first, loops, axes in all_taps:
            calls, terms = [repeat], [Loop(p.source_channels, source.channel, 0, w_source)]
            (calls if p.scattering else terms).extend(a for axis, a in enumerate(loops) if axis not in apart)
            terms.sort(key=lambda loop: -abs(loop.weights))  # then packing is a single transpose
            for kind in self.panels(along.steps):
                row = round_up(kind.real, self.lanes) * p.item
                by_panel = Loop(kind.copies, 0, 0, 0).plus(along, kind.real)
                nested = [*(loops[axis] for axis in apart), by_panel, *calls, *terms]
                packed, origin = _packed(nested, row, weights)
                corner = first.plus(along, kind.start)._replace(packed=origin)
                boxes = [
                    (kind.real, p.item, along.weights),
                    *((a.steps, a.packed, a.weights) for a in packed),
                ]
                packings.append(tables.packing(origin, corner.weights, boxes))
                whole = self.product(
                    kind, corner, packed[len(apart) : -len(terms)], packed[-len(terms) :], tables
                )
                products.append(self.in_pieces(whole, axes, packed, tables) if apart else whole)
                weights += row * prod(loop.steps for loop in packed)
        return packings, products

    def product(
        self, kind: Panels, corner: Loop, calls: list[Loop], terms: list[Loop], tables: Tables
    ) -> Multiplication:
        p = self.problem
        if p.correlating:  # the terms are the rows here, and those of a tile should share a line of x
            terms = sorted(terms, key=lambda loop: -abs(loop.source))
        return Multiplication(
            *self.microkernel(kind.vectors, prod(loop.steps for loop in terms) if p.correlating else None),
            panels=tables.nest(
                (corner.source, corner.other, corner.packed),
                *((a.steps, a.source, a.other, a.packed) for a in calls),
            ),
            taps=tables.nest((0,), *((loop.steps, loop.source) for loop in terms)),
            weight_rows=tables.nest((0,), *((loop.steps, loop.packed) for loop in terms)),
            terms_per_call=TILE_SUM,
            adding=p.scattering or p.bias is not None,
            lanes=kind.real,
        )

    def in_pieces(
        self, whole: Multiplication, taps: tuple[AxisTaps, ...], loops: list[Loop], tables: Tables
    ) -> Multiplication:
        """With a `Piece` for each tap of the axes that are apart, whose `loops` come first."""
        start, nested, fullest = [0] * len(Piece._fields), [], 0
        for axis, loop in zip(self.apart.axes, loops, strict=False):
            w, own, step = self.walks[axis], taps[axis], [0] * 6
            start[3 + axis], start[6 + axis] = own.positions.start, w.site_step(True)
            step[axis] = own.positions.step
            nested.append((loop.steps, loop.source, loop.other, loop.packed, *step))
            meetings = own.meetings(w)
            fullest = fullest * loop.steps + meetings.index(max(meetings))
        return whole._replace(pieces=tables.nest(start, *nested), first_piece=fullest)


def _packed(loops: list[Loop], row: int, start: int) -> tuple[list[Loop], int]:
    """The loops with strides that pack rows of weights without gaps, and where the first row lands.

    A loop that runs backwards through the weights does so in scratch too, so the copy runs forwards.
    """
    packed = []
    for loop in reversed(loops):
        packed.append(loop._replace(packed=-row if loop.weights < 0 else row))
        start += (loop.steps - 1) * row if loop.weights < 0 else 0
        row *= loop.steps
    return packed[::-1], start
