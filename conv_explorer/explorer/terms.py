"""The terms behind any cell of any result, as data.

A cell's sum runs over one leading axis (a channel, or the sample) and over the places where the kernel
meets `x`. The terms that share an index of that leading axis are a *block*: they lie in one plane of
each operand. The spatial axes meet independently, so a block has one axis of meetings for each of them.
"Plane" means all spatial axes together, at any rank. The index letters are explained in `geometry.tables`.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..geometry import Axis, Convolution, x_position
from ..geometry.tables import OPERATORS, PRIMITIVES
from ..limits import require_at_most

Index = tuple[int, ...]
PADDING = -1  # in place of a position: zero padding, which gives no term
# A corner under replicated padding can have far more terms than any operand has cells.
MOST_TERMS = 2**25


class Factor(NamedTuple):
    """One cell of an operand."""

    name: str
    index: Index  # type: ignore[assignment]
    value: float


class Term(NamedTuple):
    """A product of two cells, or one cell alone: the bias, or a term of grad_bias."""

    factors: tuple[Factor, ...]

    @property
    def product(self) -> float:
        return math.prod(factor.value for factor in self.factors)

    def __repr__(self) -> str:
        cells = " * ".join(f"{name}{list(index)}" for name, index, _ in self.factors)
        return f"{cells} = {' * '.join(f'{factor.value:g}' for factor in self.factors)}"


class Roles(NamedTuple):
    """How a result is formed: its primitive, the side of each operand by name, and its own side."""

    primitive: str  # "sum" for grad_bias, which adds up a channel of its one operand
    operands: dict[str, str]
    side: str

    @property
    def summed(self) -> str:
        """The letter of the leading axis that the sum runs over."""
        return {"gather": "c", "scatter": "m"}.get(self.primitive, "n")


def roles_of(op: str, result: str) -> Roles:
    """
    >>> roles_of("conv_transpose2d", "grad_weight")
    Roles(primitive='correlate', operands={'grad_output': 'x', 'input': 'y'}, side='w')
    """
    if result == "grad_bias":
        side = roles_of(op, "output").side
        return Roles("sum", {"grad_output": side}, side)
    step = OPERATORS[op][result]
    sides = PRIMITIVES[step.primitive]
    return Roles(step.primitive, {step.first: sides.first, step.second: sides.second}, sides.result)


def names_of(op: str, result: str | None = None) -> dict[str, str]:
    """The tensor on each side of a result's sum; without a result, the operand on each side."""
    roles = roles_of(op, result or "grad_weight")
    return {side: name for name, side in roles.operands.items()} | {roles.side: result or "weight"}


class Planes(NamedTuple):
    """One plane of each side. `c` counts within the group of `m`."""

    n: int = 0
    m: int = 0
    c: int = 0

    def lead(self, conv: Convolution, side: str) -> tuple[int, int]:
        """The first two indices of that side's plane."""
        ms, cs = _group_sizes(conv)
        leads = {"x": (self.n, self.m // ms * cs + self.c), "y": (self.n, self.m), "w": (self.m, self.c)}
        return leads[side]

    def showing(self, conv: Convolution, roles: Roles, cell: Index) -> "Planes":
        """The nearest planes among which is that of a result's `cell`."""
        ms, cs = _group_sizes(conv)
        first, second = (self.n, cell[0]) if roles.primitive == "sum" else cell[:2]
        if roles.side == "x":
            return Planes(first, second // cs * ms + self.m % ms, second % cs)
        return Planes(first, second, self.c) if roles.side == "y" else Planes(self.n, first, second)

    def blocks(self, conv: Convolution, roles: Roles) -> list["Planes"]:
        """The planes of every block of the cell in these planes."""
        ms, cs = _group_sizes(conv)
        first = self.m - self.m % ms
        ranges = {"n": range(conv.input_shape[0]), "m": range(first, first + ms), "c": range(cs)}
        return [self._replace(**{roles.summed: value}) for value in ranges[roles.summed]]


def _group_sizes(conv: Convolution) -> tuple[int, int]:
    return conv.weight_shape[0] // conv.geometry.groups, conv.weight_shape[1]


class Border(NamedTuple):
    """One axis of x with its padding: `sources[before + p]` is the cell that position `p` holds."""

    before: int
    sources: np.ndarray


def frame_of(conv: Convolution, axis: int) -> Border:
    """The padding holds `PADDING`, or under a padding mode the position that it copies."""
    before, after = conv.padding[axis]
    if conv.padding_mode != "zeros":
        return Border(before, conv.source(axis, np.arange(conv.padded_plane[axis])))
    inner = np.arange(conv.geometry.axes[axis].x_size)
    return Border(before, np.pad(inner, (before, after), constant_values=PADDING))


def picked(array: np.ndarray, lines: Sequence[np.ndarray], filler: int) -> np.ndarray:
    """These positions along each of the last axes, and `filler` where one of them is `PADDING`."""
    mesh = np.ix_(*lines)
    return np.where(reduce(np.logical_or, (line == PADDING for line in mesh)), filler, array[..., *mesh])


def axis_meetings(axis: Axis) -> np.ndarray:
    """Three rows, `i`, `k` and `o`, with a column for each meeting, in the order of the kernel's loops."""
    o, k = np.indices((axis.y_size, axis.kernel)).reshape(2, -1)
    return np.array([x_position(axis, o, k), k, o])  # type: ignore[arg-type]


def meetings(conv: Convolution, axis: int) -> dict[str, np.ndarray]:
    """Every meeting of a position of y with a tap along one axis.

    "y", "w" and "x" are the positions on each side. "padded" is the position of x before padding is
    looked up: it may be negative or past the end.
    """
    line, frame = conv.geometry.axes[axis], frame_of(conv, axis)
    padded, k, o = axis_meetings(line._replace(padding=frame.before))
    return {"y": o, "w": k, "padded": padded, "x": frame.sources[padded + frame.before]}


def term_counts(conv: Convolution, result: str, axis: int) -> np.ndarray:
    """How many meetings give a term to each position of a result, along one axis."""
    table = meetings(conv, axis)
    positions = table[roles_of(conv.op, result).side][table["x"] != PADDING]
    return np.bincount(positions, minlength=conv.shape_of(result)[2 + axis])


class Sum:
    """All terms of one cell, held as arrays."""

    def __init__(
        self, conv: Convolution, operands: Mapping[str, np.ndarray], result: str, cell: Index
    ) -> None:
        self.operands, self.roles = operands, roles_of(conv.op, result)
        blocks = Planes().showing(conv, self.roles, cell).blocks(conv, self.roles)
        sides = self.roles.operands
        self.leads = {name: np.array([b.lead(conv, side) for b in blocks]) for name, side in sides.items()}
        self.lines = [self._positions(conv, axis, cell) for axis in range(conv.geometry.rank)]
        count = len(blocks) * math.prod(len(line[next(iter(sides))]) for line in self.lines)
        limit = max(MOST_TERMS, *(operand.size for operand in operands.values()))
        require_at_most(
            limit, count, f"this cell of {result} has {{}} terms", "choose another, or less padding"
        )
        self.bias = None
        if result == "output" and "bias" in operands:
            self.bias = Term((Factor("bias", cell[1:2], operands["bias"][cell[1]].item()),))
        with np.errstate(all="ignore"):
            first, *second = (self._values(name).astype(np.float64) for name in sides)
            # Blocks by the meetings along each axis.
            self.products: np.ndarray = first * second[0] if second else first

    def _positions(self, conv: Convolution, axis: int, cell: Index) -> dict[str, np.ndarray]:
        if self.roles.primitive == "sum":
            return {"grad_output": np.arange(conv.output_shape[2 + axis])}
        table = meetings(conv, axis)
        kept = (table[self.roles.side] == cell[2 + axis]) & (table["x"] != PADDING)
        return {name: table[side][kept] for name, side in self.roles.operands.items()}

    def _values(self, name: str) -> np.ndarray:
        block, *lines = np.ix_(range(len(self.leads[name])), *(line[name] for line in self.lines))
        return self.operands[name][self.leads[name][block, 0], self.leads[name][block, 1], *lines]

    def __len__(self) -> int:
        return self.products.size + (self.bias is not None)

    def __iter__(self) -> Iterator[Term]:
        yield from (self.term(*place) for place in np.ndindex(self.products.shape))
        if self.bias:
            yield self.bias

    def term(self, block: int, *places: int) -> Term:
        factors = []
        for name, leads in self.leads.items():
            position = (line[name].item(place) for line, place in zip(self.lines, places, strict=True))
            index = (*leads[block].tolist(), *position)
            factors.append(Factor(name, index, self.operands[name].item(index)))
        return Term(tuple(factors))

    def running(self) -> np.ndarray:
        """The sum after each term."""
        with np.errstate(all="ignore"):
            return np.cumsum(np.append(self.products, [self.bias.product] if self.bias else []))

    @property
    def total(self) -> float:
        return float(self.running()[-1]) if len(self) else 0.0
