"""One call of a primitive, described by counts and strides alone."""

from collections.abc import Iterable
from math import prod
from typing import NamedTuple

from ...geometry import UNIT, Axis, Geometry, Shape
from ...geometry.tables import PRIMITIVES
from .native.records import BIAS, FIRST, OUT, SECOND


class Strides(NamedTuple):
    """Of x or y, in bytes."""

    operand: int
    sample: int
    group: int
    channel: int
    plane: int
    row: int
    col: int

    @property
    def spatial(self) -> Shape:
        return self[-3:]


class WeightStrides(NamedTuple):
    operand: int
    start: int
    group: int
    m: int
    c: int
    plane: int
    row: int
    col: int

    @property
    def spatial(self) -> Shape:
        return self[-3:]


class Paired(NamedTuple):
    """A bfloat16 operand that is read two cells at a time."""

    partner: int  # bytes from a cell to the one that it is paired with
    loops: tuple[tuple[int, int], ...]  # over all of its cells: counts and strides


class Problem(NamedTuple):
    primitive: str
    item: int  # bytes per float, in the arithmetic
    half: str  # the tensors' dtype, if that is float16 or bfloat16
    batch: int
    groups: int
    c: int  # channels of x, per group
    m: int  # channels of y, per group
    axes: tuple[Axis, ...]  # depth, rows and columns: a lower rank has `UNIT` in front
    x: Strides
    y: Strides
    w: WeightStrides
    bias: tuple[int, int] | None  # strides of a group and of a channel
    swapped: bool = False  # whether x and y have each other's roles, so that the padding is made up
    pairs: tuple[Paired, ...] = ()  # of the first and second operand: see `in_pairs`

    @property
    def cell(self) -> int:
        """Bytes per float in the tensors."""
        return 2 if self.half else self.item

    @property
    def rows(self) -> Axis:
        return self.axes[1]

    @property
    def cols(self) -> Axis:
        return self.axes[2]

    @property
    def strides(self) -> int:
        """Cells of x per cell of y."""
        return self.axes[0].stride * self.axes[1].stride * self.axes[2].stride

    @property
    def scattering(self) -> bool:
        return self.primitive == "scatter"

    @property
    def correlating(self) -> bool:
        return self.primitive == "correlate"

    @property
    def taps(self) -> int:
        return self.axes[0].kernel * self.axes[1].kernel * self.axes[2].kernel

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
        axes = (
            Axis(a.y_size, a.x_size, a.kernel, 1, (a.kernel - 1) * a.dilation - a.padding, a.dilation)
            for a in self.axes
        )
        w = self.w
        last_tap = w.start + sum((a.kernel - 1) * step for a, step in zip(self.axes, w.spatial, strict=True))
        return self._replace(w=w._replace(start=last_tap, plane=-w.plane, row=-w.row, col=-w.col)).exchanged(
            axes
        )

    def in_pairs(self, operands: Iterable[tuple[Shape, Shape]]) -> "Problem | None":
        """For bfloat16 `operands` of these shapes and strides: the same sum with half as many terms.

        Two neighbours along the axis that is summed, channels or samples, take the place of one float32,
        and one instruction adds both of their products. None if that axis is odd.
        """
        count, on_sides = {
            "gather": ("c", {"x": "channel", "w": "c"}),
            "scatter": ("m", {"y": "channel", "w": "m"}),
            "correlate": ("batch", {"x": "sample", "y": "sample"}),
        }[self.primitive]
        if getattr(self, count) % 2:
            return None
        changes, pairs = {count: getattr(self, count) // 2}, []
        for (side, axis), (shape, strides) in zip(on_sides.items(), operands, strict=True):
            partner = getattr(getattr(self, side), axis)
            changes[side] = getattr(self, side)._replace(**{axis: 2 * partner})
            pairs.append(Paired(partner, tuple(zip(shape, strides, strict=True))))
        return self._replace(**changes, pairs=tuple(pairs))

    def storage(self, operand: int) -> str:
        """How an operand's cells are read or written: see `native.halves.Cells`."""
        if operand == OUT:
            return "" if self.correlating else self.half
        if self.pairs and operand != BIAS:  # neighbours in memory are moved as if they were a float32
            return "" if self.pairs[operand - FIRST].partner == self.cell else "pairs"
        return self.half

    def cell_of(self, strides: Strides) -> int:
        """Bytes per cell of a side, as it is moved."""
        return self.cell if self.storage(strides.operand) else self.item

    def exchanged(self, axes: Iterable[Axis]) -> "Problem":
        """With x and y in each other's roles, related by other axes."""
        primitive = {"gather": "scatter", "scatter": "gather"}.get(self.primitive, self.primitive)
        w = self.w._replace(m=self.w.c, c=self.w.m)
        return self._replace(
            primitive=primitive, c=self.m, m=self.c, axes=tuple(axes), x=self.y, y=self.x, w=w
        )._replace(swapped=not self.swapped)


class KernelCall(NamedTuple):
    primitive: str
    dtype: str
    shapes: tuple[Shape, ...]  # of the two operands and the result
    strides: tuple[Shape, ...]  # likewise, in bytes
    geometry: Geometry
    bias_stride: int | None
    algorithm: str
    threads: int

    @property
    def cell(self) -> int:
        return int(self.dtype[-2:]) // 8

    @property
    def products(self) -> int:
        shape = dict(zip(PRIMITIVES[self.primitive], self.shapes, strict=True))
        return prod(shape["y"]) * prod(shape["w"][1:])


def describe(call: KernelCall) -> Problem:
    primitive, dtype, shapes, strides, geometry, bias_stride, *_ = call
    sides = PRIMITIVES[primitive]
    shape = dict(zip(sides, shapes, strict=True))
    stride, missing = {}, 3 - geometry.rank
    for side, steps in zip(sides, strides, strict=True):  # an axis that is missing spans all of the next
        stride[side] = (*steps[:2], *[shape[side][2] * steps[2]] * missing, *steps[2:])
    half = dtype if dtype.endswith("16") else ""
    if half and primitive == "correlate":  # its result is put together in float32
        stride["w"] = tuple(2 * step for step in stride["w"])
    operand = dict(zip(sides, (FIRST, SECOND, OUT), strict=True))
    channels = {side: shape[side][1] // geometry.groups for side in "xy"}
    x, y = (Strides(operand[s], stride[s][0], channels[s] * stride[s][1], *stride[s][1:]) for s in "xy")
    w = WeightStrides(operand["w"], 0, channels["y"] * stride["w"][0], *stride["w"])
    bias = None if bias_stride is None else (channels[sides.result] * bias_stride, bias_stride)
    counts = (shape["x"][0], geometry.groups, channels["x"], channels["y"])
    return Problem(
        primitive,
        8 if dtype == "float64" else 4,
        half,
        *counts,
        (UNIT, UNIT, *geometry.axes)[-3:],
        x,
        y,
        w,
        bias,
    )
