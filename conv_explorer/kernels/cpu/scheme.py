"""What the algorithms share: how a slab lies in scratch memory, and what moving it there costs."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property, partial
from math import prod
from typing import NamedTuple

from ...geometry import ceil_div, x_position
from .machine import LINE, Machine
from .native.microkernel import STREAMING, multiply
from .native.records import Side, Stage, Transform
from .native.transforms import check
from .patches import Cut, Walk
from .problem import Problem, Strides
from .tables import Scratch, Tables, round_up, unaliased

# Terms that a tile sums in registers before it adds to memory. More would take a float32 sum beyond 4e-6.
# Fewer would keep the widest panels of weights in L1, which gains less than the extra stores cost.
TILE_SUM = 256
PARTIAL_SUM = 128  # correlate counts its sums in this unit, to know when they need a subtotal


class Slab(NamedTuple):
    """A count of groups, and of each group's channels along `Problem.vector_channels`."""

    groups: int
    channels: int


class Cost(NamedTuple):
    """Of one slab. Cycles are a model of a core with two FMA units: good for comparing, not predicting."""

    weight_bytes: int
    weight_cycles: float
    site_bytes: int
    source_cycles: float  # per site: bringing in the source
    site_cycles: float  # per site: all the rest


class Tiling(NamedTuple):
    cuts: tuple[Cut, ...]  # of depth, rows and columns
    block: int  # patches per block

    @property
    def sites(self) -> int:
        """Per block, at most."""
        return self.block * prod(max(span.sites for span in cut.y) for cut in self.cuts)


class Pixel(NamedTuple):
    """Where a pixel's channels are, in bytes."""

    pitch: int
    group: int
    channel: int


class Run(NamedTuple):
    """A loop over channels or groups, and its strides."""

    steps: int
    tensor: int
    bias: int
    scratch: int


class Panels(NamedTuple):
    """Equal register-wide slices of the vector axis."""

    start: int
    copies: int
    vectors: int
    real: int  # lanes of each that hold a channel


class Scheme(ABC):
    """An algorithm applied to a problem."""

    name: str
    lanewise = False  # whether vectors run across groups, rather than along one group's channels
    uses_per_site = 1  # how often a site uses each packed weight

    def __init__(self, problem: Problem, machine: Machine, walks: Iterable[Walk], length: int) -> None:
        self.problem, self.machine, self.walks = problem, machine, tuple(walks)
        # Narrow layers get narrow vectors, down to 128 bits, which then need no padding.
        needed = 1 << (length * problem.item - 1).bit_length()
        self.lanes = min(max(needed, 16), machine.vector_bytes) // problem.item

    @property
    def rows(self) -> Walk:
        return self.walks[1]

    @property
    def cols(self) -> Walk:
        return self.walks[2]

    @abstractmethod
    def cost(self, slab: Slab) -> Cost: ...

    @abstractmethod
    def stage(self, slab: Slab, tiling: Tiling, tables: Tables, scratch: Scratch) -> Stage: ...

    def variant(self, slab: Slab) -> tuple[object, ...]:
        """Of one layer's schemes, those that agree in this need the same leaves."""
        return (
            self.name,
            self.lanes,
            self.smears,
            bool(self.problem.pairs),
            self.rows.tile,
            slab.channels,
        )

    @property
    def smears(self) -> bool:
        """Whether a NaN or an Inf can reach cells whose sum doesn't hold it. The stage must then notice it.

        With x and y swapped, the zeros around y are no terms, but they are multiplied like any padding.
        """
        p = self.problem
        return p.swapped and not p.scattering and not self.unpadded

    @property
    def is_final(self) -> bool:
        """Whether its result stands whatever the values are."""
        return not (self.smears or self.problem.pairs)

    @cached_property
    def unpadded(self) -> bool:
        """Whether every window lies inside x."""
        return all(
            a.padding <= 0 and x_position(a, (a.y_size - 1) // w.repeat, a.kernel - 1) < a.x_size
            for w in self.walks
            for a in [w.axis]
        )

    def checks(self, start: int, size: int) -> list[Transform]:
        """For a scheme that smears: a look at the packed weights, or at correlate's sums, for NaN and Inf."""
        if not self.smears:
            return []
        p = self.problem
        leaf = check(p.item, self.machine.vector_bytes // p.item, paired=bool(p.pairs) and not p.correlating)
        return [Transform(leaf, start, 0, 0, start, 0, 0, size)]

    @cached_property
    def streaming(self) -> bool:
        """Whether the products write the result past the caches, which spares reading each line first.

        That is for a result that would be gone from them before anyone reads it.
        """
        p = self.problem
        large = not p.correlating and p.batch * p.sides[1].sample > self.machine.l3 // 2
        return large and p.bias is None and self.writes_lines()

    @property
    def adding(self) -> int:
        """What the micro-kernel does with the first sums of a result."""
        return STREAMING if self.streaming else self.problem.scattering or self.problem.bias is not None

    def writes_lines(self) -> bool:
        """Whether the products store whole lines into the tensor itself, after TILE_SUM terms at most."""
        return False

    def slabs(self) -> list[Slab]:
        """The shapes worth considering, the largest first."""
        p, panel = self.problem, self.lanes * self.machine.panel_vectors
        if p.groups > 1 and max(p.c, p.m) < panel * 2:
            return [Slab(groups, p.vector_channels) for groups in self.group_counts(max(p.c, p.m), 1)]
        panels = ceil_div(p.vector_channels, panel)
        counts = {min(ceil_div(panels, parts) * panel, p.vector_channels) for parts in _part_counts(panels)}
        return [Slab(1, length) for length in sorted(counts, reverse=True)]

    def group_counts(self, channels: int, unit: int) -> list[int]:
        """How many small groups to take at once: long runs of memory, in either format."""
        p = self.problem
        channels_last = abs(p.x.group) < abs(p.x.col) or abs(p.y.group) < abs(p.y.col)
        target = (16 if channels_last else 1) * LINE // (channels * p.cell)
        fewest = ceil_div(p.groups, max(target, unit))
        counts = {min(round_up(ceil_div(p.groups, parts), unit), p.groups) for parts in (fewest, 2 * fewest)}
        return sorted(counts, reverse=True) if p.batch == 1 else [max(counts)]

    def panels(self, length: int) -> list[Panels]:
        widest = self.machine.panel_vectors
        count, rest = divmod(length, widest * self.lanes)
        if count and 0 < rest <= self.lanes:  # a panel of one vector would wait for its loads
            count, rest = count - 1, rest + widest * self.lanes
        kinds = [
            Panels(0, count, widest, widest * self.lanes),
            Panels(length - rest, int(rest > 0), ceil_div(rest, self.lanes), rest),
        ]
        if self.lanewise:  # the micro-kernel itself steps along these, so that memory is read in order
            kinds[0] = Panels(0, int(count > 0), widest, length - rest)
        return [kind for kind in kinds if kind.copies]

    def tile_rows(self, vectors: int, rows: int | None = None) -> int:
        """The height of a tile. If C has just so many `rows`, they are divided evenly."""
        most = self.machine.tile_rows(vectors)
        return ceil_div(rows, ceil_div(rows, most)) if rows else most

    def microkernel(
        self, vectors: int, rows: int | None = None, outer: bool = False
    ) -> tuple[int, int, int, int]:
        """The leaf for a panel and the height of its tile; then the same for the last rows."""
        tall = self.tile_rows(vectors, rows)
        short = ceil_div(2 * tall, 3)
        if short * vectors < 8 or self.lanewise or (rows and rows % tall == 0):  # it would save no time
            short = tall
        leaf = partial(
            multiply,
            self.problem.item,
            self.lanes,
            vectors=vectors,
            lanewise=self.lanewise,
            paired=bool(self.problem.pairs),
            outer=outer,
        )
        return leaf(rows=tall), tall, leaf(rows=short), short

    def row_cycles(self, length: int, terms: float) -> float:
        """For one row of C: its FMAs or its loads, whichever are slower, and its share of a tile's ends."""
        cycles, per_load = 0.0, max(self.lanes * self.problem.item / 32, 1)  # caches give 2 x 32 bytes
        for _, copies, vectors, real in self.panels(length):
            count = copies * ceil_div(real, vectors * self.lanes)
            loads = (vectors * per_load if self.lanewise else 1) + vectors / self.machine.tile_rows(vectors)
            cycles += count * (terms * max(vectors, loads) / 2 + 4 + vectors)
        return cycles

    def pixel(self, groups: int, channels: int, in_vectors: bool) -> Pixel:
        item = self.problem.item
        if self.lanewise:
            run = round_up(groups, self.lanes) * item
            return Pixel(unaliased(channels * run), item, run)
        run = round_up(channels, self.lanes if in_vectors else 1) * item
        return Pixel(unaliased(groups * run), run, item)

    def runs(self, strides: Strides, pixel: Pixel, groups: int, channels: int) -> tuple[Run, Run]:
        """The channels that are neighbours in scratch, and the loop over such runs."""
        bias_group, bias_channel = self.problem.bias or (0, 0)
        by_group = Run(groups, strides.group, bias_group, pixel.group)
        by_channel = Run(channels, strides.channel, bias_channel, pixel.channel)
        if self.lanewise:
            return by_group, by_channel
        if (pixel.group, strides.group) == (channels * pixel.channel, channels * strides.channel):
            return by_channel._replace(steps=groups * channels), Run(1, 0, 0, 0)
        return by_channel, by_group

    def move_cycles(self, strides: Strides, pixel: Pixel, groups: int, channels: int) -> float:
        """Per site: copying vectors is cheap, transposing dearer, and moving single floats dearest."""
        p, on_x = self.problem, strides is self.problem.x
        (lanes, lane_stride, _, _), _ = self.runs(strides, pixel, groups, channels)
        col = strides.col * (self.cols.x_step if on_x else self.cols.y_step)
        cell = p.cell_of(strides)
        per_float = 1.2 if lanes < 4 else 0.2 if lane_stride == cell else 0.4 if col == cell else 1.2
        return per_float * groups * channels * self.pixels(on_x)

    def pixels(self, on_x: bool) -> int:
        """Per site."""
        depth, rows, cols = self.walks
        return depth.site_step(on_x) * rows.site_step(on_x) * cols.site_step(on_x)

    def side(
        self,
        strides: Strides,
        pixel: Pixel | None,
        groups: int,
        channels: int,
        tiling: Tiling,
        tables: Tables,
        scratch: Scratch,
        row_size: int | None = None,
    ) -> Side:
        """A side without transforms. With no `pixel`, it is used in place."""
        on_x, spans, extents, steps = strides is self.problem.x, [], [], []
        for walk, cut, stride in zip(self.walks, tiling.cuts, strides.spatial, strict=True):
            own = cut.x if on_x else cut.y
            spans.append(tables.add([(span.offset * stride, *span[1:]) for span in own]))
            extents.append(max(span.extent for span in own))
            steps.append(stride * (walk.x_step if on_x else walk.y_step))
        plane, row, col = plane_pitch, row_pitch, col_pitch = steps
        patch_pitch = 0
        if pixel:
            row_pitch, col_pitch = unaliased(row_size or extents[2] * pixel.pitch), pixel.pitch
            plane_pitch = unaliased(extents[1] * row_pitch)
            patch_pitch = round_up(extents[0] * plane_pitch, LINE) + LINE
        lanes, runs = self.runs(strides, pixel or self.pixel(groups, channels, False), groups, channels)
        return Side(
            operand=strides.operand,
            in_place=pixel is None,
            plane_spans=spans[0],
            row_spans=spans[1],
            col_spans=spans[2],
            sample=strides.sample,
            plane=plane,
            row=row,
            col=col,
            lanes=lanes.steps,
            lane_stride=lanes.tensor,
            lane_bias=lanes.bias,
            lane_pitch=lanes.scratch,
            runs=runs.steps,
            run_stride=runs.tensor,
            run_bias=runs.bias,
            run_pitch=runs.scratch,
            patches=scratch.take(tiling.block * patch_pitch),
            patch_pitch=patch_pitch,
            plane_pitch=plane_pitch,
            row_pitch=row_pitch,
            col_pitch=col_pitch,
            site_plane=plane_pitch * self.walks[0].site_step(on_x),
            site_row=row_pitch * self.rows.site_step(on_x),
            site_col=col_pitch * self.cols.site_step(on_x),
            sites=scratch.take(8 * tiling.sites),
            transforms=tables.add([]),
            points=0,
            point_sites=0,
        )


def _part_counts(limit: int) -> list[int]:
    """1, 2, 3, 4, 6, 8, 12, ... and `limit` itself."""
    return [n for power in range(limit.bit_length()) for n in (1 << power, 3 << power) if n < limit] + [limit]
