"""Plain sums of products, without an unfolded copy.

With `site[p]` the offset of a window in x, and `tap[t]` the offset of a channel and tap in a window:

    gather      y[p, :]                += x[site[p] + tap[t]] * w[t, :]
    correlate   w[t, :]                += x[site[p] + tap[t]] * y[p, :]
    scatter     x[site[p] + tap[t], :] += y[p, m] * w[m, t, :]

No zero is ever inserted for a stride. Vectors run along the channels of one group, or, for depthwise and
narrowly grouped layers, across groups ("lanewise").
"""

from math import prod
from typing import NamedTuple

from .machine import LINE, Machine
from .native.records import Multiplication, Packing, Side, Stage
from .patches import walk
from .problem import Problem, Strides
from .scheme import PARTIAL_SUM, TILE_SUM, Cost, Panels, Pixel, Scheme, Slab, Tiling
from .tables import Scratch, Tables, round_up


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
    """Taps of the kernel that are handled together: where the first is, and the loops over all."""

    first: Loop
    loops: list[Loop]


class Direct(Scheme):
    def __init__(self, problem: Problem, machine: Machine, lanewise: bool = False) -> None:
        self.name, self.lanewise = "direct across groups" if lanewise else "direct", lanewise
        # Lattices make loads strided, so they are used only where the dilated kernel is mostly gaps.
        walks = (
            walk(axis, problem.scattering, (axis.kernel - 1) * axis.dilation > max(8, axis.y_size // 2))
            for axis in problem.axes
        )
        self.tap_counts = [problem.taps]  # of each Taps
        super().__init__(
            problem, machine, walks, self.along(problem, Slab(problem.groups, problem.vector_channels))
        )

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
        if p.half or not (by_pixel or by_plane):
            return False
        if strides is p.y:
            return all(w.axis.y_size % w.tile == 0 for w in self.walks)
        return not p.scattering and self.unpadded

    def writes_lines(self) -> bool:
        p = self.problem
        in_lines = self.along(p, Slab(p.groups, p.vector_channels)) * p.item % LINE == 0
        return in_lines and max(self.tap_counts) * p.c <= TILE_SUM and self.usable(p.sides[1], True)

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
        if p.scattering:
            cycles = sum(self.tap_counts) * self.row_cycles(length, p.m)
        elif p.correlating:
            cycles = p.taps * p.c * self.row_cycles(length, 128) / 128
        else:
            cycles = sum(self.row_cycles(length, taps * p.c) for taps in self.tap_counts)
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
        dirty = scratch.size if self.along(p, slab) % self.lanes else 0
        stage = tables.stage(sides[0], sides[1], packings, products, self.checks(weights, size))
        return stage._replace(zeroed=p.scattering, dirty=dirty, sums=weights, sums_size=size)

    def taps(self, source: Side, other: Side) -> list[Taps]:
        p = self.problem
        x = other if p.scattering else source
        loops = [
            Loop(
                w.axis.kernel, *((0, w.dilation * pitch) if p.scattering else (w.dilation * pitch, 0)), stride
            )
            for w, pitch, stride in zip(self.walks, x.pitches, p.w.spatial, strict=True)
        ]
        return [Taps(Loop(1, 0, 0, 0), loops)]

    def products(
        self, slab: Slab, weights: int, all_taps: list[Taps], pixels: list[Pixel], tables: Tables
    ) -> tuple[list[Packing], list[Multiplication]]:
        p, (source, other), (w_source, w_vector) = self.problem, pixels, self.problem.weight_strides
        by_group = Loop(slab.groups, source.group, other.group, p.w.group)
        by_channel = Loop(slab.channels, 0, other.channel, w_vector)
        along, repeat = (by_group, by_channel) if self.lanewise else (by_channel, by_group)
        packings, products = [], []
        for first, loops in all_taps:
            calls, terms = [repeat], [Loop(p.source_channels, source.channel, 0, w_source)]
            (calls if p.scattering else terms).extend(loops)
            terms.sort(key=lambda loop: -abs(loop.weights))  # then packing is a single transpose
            for kind in self.panels(along.steps):
                row = round_up(kind.real, self.lanes) * p.item
                by_panel = Loop(kind.copies, 0, 0, 0).plus(along, kind.real)
                packed, origin = _packed([by_panel, *calls, *terms], row, weights)
                corner = first.plus(along, kind.start)._replace(packed=origin)
                boxes = [
                    (kind.real, p.item, along.weights),
                    *((a.steps, a.packed, a.weights) for a in packed),
                ]
                packings.append(tables.packing(origin, corner.weights, boxes))
                products.append(
                    self.product(kind, corner, packed[: -len(terms)], packed[-len(terms) :], tables)
                )
                weights += row * prod(loop.steps for loop in packed)
        return packings, products

    def product(
        self, kind: Panels, corner: Loop, calls: list[Loop], terms: list[Loop], tables: Tables
    ) -> Multiplication:
        p = self.problem
        if p.correlating:  # the terms are the rows here, and those of a tile should share a line of x
            terms = sorted(terms, key=lambda loop: -abs(loop.source))
        return Multiplication(
            *self.microkernel(kind.vectors, p.taps * p.c if p.correlating else None),
            panels=tables.nest(
                (corner.source, corner.other, corner.packed),
                *((a.steps, a.source, a.other, a.packed) for a in calls),
            ),
            taps=tables.nest((0,), *((loop.steps, loop.source) for loop in terms)),
            weight_rows=tables.nest((0,), *((loop.steps, loop.packed) for loop in terms)),
            terms_per_call=PARTIAL_SUM if p.correlating else TILE_SUM,
            adding=p.scattering or p.bias is not None,
            lanes=kind.real,
        )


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
