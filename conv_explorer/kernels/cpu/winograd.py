"""Winograd's algorithm for all three primitives: a 3x3 kernel takes 36 products per 16 cells, not 144.

At each point, the sum over channels is one matrix product. A dilated layer is undilated on its
lattices. A layer of stride 2 is four of stride 1, one per *phase*: the taps of equal parity, which meet
only the cells of x of that parity. The phases share y.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from math import gcd
from typing import NamedTuple

from ...geometry import ceil_div
from .machine import LINE, Machine
from .native.prefetch import LONGEST_RANGE
from .native.records import Multiplication, Packing, Side, Stage, Transform
from .native.transforms import Matrix, transform
from .patches import Walk, walk
from .problem import Problem, Strides
from .scheme import Cost, Pixel, Scheme, Slab, Tiling
from .tables import Scratch, Tables, round_up, unaliased
from .toomcook import LARGEST_TILE, POINTS, Matrices, matrices, transposed

# Below this, the transforms cost more than they save.
FEWEST_CHANNELS = 8
# The way back from the points magnifies a sum's rounding error: most on the way to x, about eightfold.
LONGEST_SUM = {"gather": 128, "correlate": 128, "scatter": 48}


class Parity(NamedTuple):
    row: int
    col: int
    left: Matrices
    right: Matrices
    first_point: int  # counted over all phases

    @property
    def grid(self) -> tuple[int, int]:
        return len(self.left.x), len(self.right.x)


class Winograd(Scheme):
    @property
    def smears(self) -> bool:
        return True

    @staticmethod
    def applies(p: Problem) -> bool:
        walks = [walk(axis, p.scattering, True) for axis in (p.rows, p.cols)]
        fits = all(w.stride <= min(2, w.axis.kernel) and w.dilation == 1 and _taps(w) <= 5 for w in walks)
        return (
            fits
            and p.axes[0].kernel == p.axes[0].stride == 1
            and max(map(_taps, walks)) > 1
            and min(p.c, p.m) >= FEWEST_CHANNELS
        )

    def __init__(self, problem: Problem, machine: Machine) -> None:
        rows, cols = (_tiled(walk(axis, problem.scattering, True)) for axis in (problem.rows, problem.cols))
        super().__init__(
            problem,
            machine,
            (walk(problem.axes[0], problem.scattering, False), rows, cols),
            min(problem.c, problem.m),
        )
        self.name = f"Winograd F({rows.tile}x{cols.tile}, {_taps(rows)}x{_taps(cols)})"
        self.phases: list[Parity] = []
        self.points = 0
        for (row, left), (col, right) in product(_phases(rows), _phases(cols)):
            self.phases.append(Parity(row, col, left, right, self.points))
            self.points += len(left.x) * len(right.x)
        self.y_points = self.phases[0].grid[0] * self.phases[0].grid[1]

    def variant(self, slab: Slab) -> tuple[object, ...]:
        return *super().variant(slab), slab.groups

    def plane(self, slab: Slab) -> int:
        """The bytes of one tap of the weights, or of one point."""
        return (
            slab.groups
            * self.problem.source_channels
            * round_up(slab.channels, self.lanes)
            * self.problem.item
        )

    def cost(self, slab: Slab) -> Cost:
        p, size, cycles = self.problem, 0, []
        for strides, channels in zip(p.sides, (p.source_channels, slab.channels), strict=True):
            pixel, on_x = self.pixel(slab.groups, channels, True), strides is p.x
            points = self.points if on_x else self.y_points
            size += pixel.pitch * (points + self.pixels(on_x))
            vectors = pixel.pitch / self.vector_for(slab.groups * pixel.group)
            cycles.append(self.move_cycles(strides, pixel, slab.groups, channels) + 4 * points * vectors)
        per_point = (
            p.c * self.row_cycles(slab.channels, 48) / 48
            if p.correlating
            else self.row_cycles(slab.channels, p.source_channels)
        )
        plane = self.plane(slab)
        packing = plane * (0.8 * p.taps / p.item + 4 * self.points / self.vector_for(plane))
        return Cost(
            self.points * plane,
            packing,
            size,
            cycles[0],
            cycles[1] + 1.1 * self.points * slab.groups * per_point,
        )

    def stage(self, slab: Slab, tiling: Tiling, tables: Tables, scratch: Scratch) -> Stage:
        p, plane = self.problem, self.plane(slab)
        pitch = unaliased(round_up(plane, LINE))
        taps, weights = scratch.take(p.taps * pitch), scratch.take(self.points * pitch)
        sides, pixels, point_pitches = [], [], []
        for strides, channels in zip(p.sides, (p.source_channels, slab.channels), strict=True):
            pixel = self.pixel(slab.groups, channels, True)
            side = self.side(strides, pixel, slab.groups, channels, tiling, tables, scratch)
            side, point_pitch = self.with_transforms(
                side, strides, pixel, slab.groups, tiling, tables, scratch
            )
            sides.append(side)
            pixels.append(pixel)
            point_pitches.append(point_pitch)
        weight_transforms = [
            Transform(
                self.leaf(phase.left.w, phase.right.w, plane, outward=p.correlating),
                taps + (phase.row * p.cols.kernel + phase.col) * pitch,
                self.rows.stride * p.cols.kernel * pitch,
                self.cols.stride * pitch,
                weights + phase.first_point * pitch,
                phase.grid[1] * pitch,
                pitch,
                plane,
            )
            for phase in self.phases
        ]
        packings, products = self.products(slab, taps, weights, pitch, pixels, point_pitches, tables)
        return tables.stage(sides[0], sides[1], packings, products, weight_transforms)._replace(
            zeroed=p.scattering or p.bias is not None,
            dirty=scratch.size if slab.channels % self.lanes or p.source_channels % self.lanes else 0,
            sums=weights,
            sums_size=self.points * pitch,
        )

    def vector_for(self, size: int) -> int:
        """The bytes of a transform's vectors, which may span several narrow groups."""
        return gcd(size, self.machine.vector_bytes)

    def leaf(self, left: Matrix, right: Matrix, size: int, outward: bool, adding: bool = False) -> int:
        if outward:
            left, right = transposed(left), transposed(right)
        item = self.problem.item
        lanes = self.vector_for(size) // item
        return transform(item, lanes, left=left, right=right, adding=adding, checking=outward)

    def with_transforms(
        self,
        side: Side,
        strides: Strides,
        pixel: Pixel,
        groups: int,
        tiling: Tiling,
        tables: Tables,
        scratch: Scratch,
    ) -> tuple[Side, int]:
        """The side with its sites at the points, as [point][site][channel], and the pitch of a point."""
        p, on_x = self.problem, strides is self.problem.x
        outward = not p.correlating and strides is p.sides[1]
        pitch = unaliased(round_up(tiling.sites * pixel.pitch, LINE))
        transforms = [
            Transform(
                self.leaf(
                    *((phase.left.x, phase.right.x) if on_x else (phase.left.y, phase.right.y)),
                    groups * pixel.group,
                    outward=outward,
                    adding=outward and (on_x or p.bias is not None),
                ),
                phase.row * side.row_pitch + phase.col * side.col_pitch,
                side.row_pitch * (self.rows.stride if on_x else 1),
                side.col_pitch * (self.cols.stride if on_x else 1),
                phase.first_point * pitch,
                phase.grid[1] * pitch,
                pitch,
                groups * pixel.group,
            )
            for phase in (self.phases if on_x else self.phases[:1])
        ]
        points = scratch.take((self.points if on_x else self.y_points) * pitch)
        sites = tables.nest((0,), (tiling.sites, pixel.pitch))
        return side._replace(transforms=tables.add(transforms), points=points, point_sites=sites), pitch

    def products(
        self,
        slab: Slab,
        taps: int,
        weights: int,
        pitch: int,
        pixels: list[Pixel],
        point_pitches: list[int],
        tables: Tables,
    ) -> tuple[list[Packing], list[Multiplication]]:
        p, (w_source, w_vector) = self.problem, self.problem.weight_strides
        (source, other), (source_point, other_point) = pixels, point_pitches
        y_cols = self.phases[0].grid[1]
        packings, products, offset = [], [], 0
        for start, count, vectors, real in self.panels(slab.channels):
            row = vectors * self.lanes * p.item
            panel = p.source_channels * row
            ahead = min(panel, LONGEST_RANGE) if self.points * self.plane(slab) >= self.machine.cached else 0
            boxes = [
                (real, p.item, w_vector),
                (p.source_channels, row, w_source),
                (count, panel, real * w_vector),
                (slab.groups, count * panel, p.w.group),
                (p.cols.kernel, pitch, p.w.col),
                (p.rows.kernel, p.cols.kernel * pitch, p.w.row),
            ]
            packings.append(tables.packing(taps + offset, start * w_vector, boxes))
            channels, weight_rows = (
                tables.nest((0,), (p.source_channels, p.item)),
                tables.nest((0,), (p.source_channels, row)),
            )
            for phase in self.phases:
                point_rows, point_cols = phase.grid
                # y's points are the first phase's; x has its own for each phase, as the weights do.
                on_x, on_y = (phase.first_point, point_cols), (0, y_cols)
                (source_first, source_cols), (other_first, other_cols) = (
                    (on_y, on_x) if p.scattering else (on_x, on_y)
                )
                corner = (
                    source_first * source_point,
                    other_first * other_point + start * p.item,
                    weights + phase.first_point * pitch + offset,
                )
                panels = tables.nest(
                    corner,
                    (point_rows, source_cols * source_point, other_cols * other_point, point_cols * pitch),
                    (point_cols, source_point, other_point, pitch),
                    (slab.groups, source.group, other.group, count * panel),
                    (count, 0, real * p.item, panel),
                )
                adding = p.primitive == "gather" and phase.first_point > 0
                fields = (panels, channels, weight_rows, LONGEST_SUM[p.primitive], adding, real)
                products.append(Multiplication(*self.microkernel(vectors), *fields, weights_ahead=ahead))
            offset += slab.groups * count * panel
        return packings, products


def _taps(w: Walk) -> int:
    """Of the longest phase."""
    return ceil_div(w.axis.kernel, w.stride)


def _tiled(w: Walk) -> Walk:
    """The walk with the tile that needs the fewest points for the whole axis."""
    taps = _taps(w)
    if taps == 1:
        return w
    tiles = [points - taps + 1 for points in POINTS if 1 < points - taps + 1 <= LARGEST_TILE]
    return min((replace(w, tile=tile) for tile in tiles), key=lambda t: t.all_sites * (t.tile + taps - 1))


def _phases(w: Walk) -> Iterator[tuple[int, Matrices]]:
    for parity in range(w.stride):
        yield parity, matrices(w.tile, _taps(w), ceil_div(w.axis.kernel - parity, w.stride) < _taps(w))
