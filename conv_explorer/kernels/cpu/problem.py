"""One call of a primitive, described by counts and strides alone."""

from typing import NamedTuple

from ...geometry import Axis, Geometry, Shape
from ...geometry.tables import PRIMITIVES
from .native.records import FIRST, OUT, SECOND


class Strides(NamedTuple):
    """Of x or y, in bytes."""

    operand: int
    sample: int
    group: int
    channel: int
    row: int
    col: int


class WeightStrides(NamedTuple):
    operand: int
    start: int
    group: int
    m: int
    c: int
    row: int
    col: int


class Problem(NamedTuple):
    primitive: str
    item: int  # bytes per float
    batch: int
    groups: int
    c: int  # channels of x, per group
    m: int  # channels of y, per group
    rows: Axis
    cols: Axis
    x: Strides
    y: Strides
    w: WeightStrides
    bias: tuple[int, int] | None  # strides of a group and of a channel
    swapped: bool = False  # whether x and y have each other's roles, so that the padding is made up

    @property
    def scattering(self) -> bool:
        return self.primitive == "scatter"

    @property
    def correlating(self) -> bool:
        return self.primitive == "correlate"

    @property
    def taps(self) -> int:
        return self.rows.kernel * self.cols.kernel

    @property
    def weight_bytes(self) -> int:
        return self.groups * self.m * self.c * self.taps * self.item

    @property
    def source_channels(self) -> int:
        """The channels of the source: the side whose cells the micro-kernel broadcasts."""
        return self.m if self.scattering else self.c

    @property
    def vector_channels(self) -> int:
        """The channels of the other side, along which vectors run."""
        return self.c if self.scattering else self.m

    @property
    def sides(self) -> tuple[Strides, Strides]:
        """The source, and the other side."""
        return (self.y, self.x) if self.scattering else (self.x, self.y)

    @property
    def weight_strides(self) -> tuple[int, int]:
        """Along `source_channels`, and along `vector_channels`."""
        return (self.w.m, self.w.c) if self.scattering else (self.w.c, self.w.m)

    def mirrored(self) -> "Problem":
        """The same sum with x and y exchanged, which needs stride 1: the kernel is read backwards.

        This turns gather into scatter and back, and lets vectors run along the other side's channels.
        """
        rows, cols = (
            Axis(a.y_size, a.x_size, a.kernel, 1, (a.kernel - 1) * a.dilation - a.padding, a.dilation)
            for a in (self.rows, self.cols)
        )
        w = self.w
        last_tap = w.start + (rows.kernel - 1) * w.row + (cols.kernel - 1) * w.col
        return self._replace(w=w._replace(start=last_tap, row=-w.row, col=-w.col)).exchanged(rows, cols)

    def exchanged(self, rows: Axis, cols: Axis) -> "Problem":
        """With x and y in each other's roles, related by other axes."""
        primitive = {"gather": "scatter", "scatter": "gather"}.get(self.primitive, self.primitive)
        w = self.w._replace(m=self.w.c, c=self.w.m)
        return self._replace(
            primitive=primitive, c=self.m, m=self.c, rows=rows, cols=cols, x=self.y, y=self.x, w=w
        )._replace(swapped=not self.swapped)


def describe(
    primitive: str,
    item: int,
    shapes: tuple[Shape, Shape],
    strides: tuple[Shape, Shape, Shape],
    geometry: Geometry,
    bias_stride: int | None,
) -> Problem:
    """`shapes` are the two operands', and `strides` the operands' and the result's."""
    sides = PRIMITIVES[primitive]
    if geometry.rank == 1:
        sizes = (*shapes, geometry.result_shape(primitive, *shapes))
        a, b, out = (
            (*step[:2], size[2] * step[2], step[2]) for size, step in zip(sizes, strides, strict=True)
        )
        strides = a, b, out
    shape = dict(zip(sides, (*shapes, geometry.result_shape(primitive, *shapes)), strict=True))
    stride = dict(zip(sides, strides, strict=True))
    operand = dict(zip(sides, (FIRST, SECOND, OUT), strict=True))
    channels = {side: shape[side][1] // geometry.groups for side in "xy"}
    x, y = (Strides(operand[s], stride[s][0], channels[s] * stride[s][1], *stride[s][1:]) for s in "xy")
    w = WeightStrides(operand["w"], 0, channels["y"] * stride["w"][0], *stride["w"])
    bias = None if bias_stride is None else (channels[sides.result] * bias_stride, bias_stride)
    counts = (shape["x"][0], geometry.groups, channels["x"], channels["y"])
    return Problem(primitive, item, *counts, geometry.rows, geometry.cols, x, y, w, bias)
