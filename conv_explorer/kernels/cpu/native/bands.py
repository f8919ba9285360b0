"""What the depthwise leaves share: `along_rows` and `along_pixels`.

They work on the tensors themselves, and on a few rows of y together, which share the loads from x. There
is no padded copy: columns outside a plane are masked out of the load, and rows outside are a row of zeros.

Each is called in the place of `multiply`. Its tables of sites hold a `Band` per patch, and its table of
weights is a `BandLayout`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..machine import LINE
from .records import Band
from .vectors import Value, Vectors


class BandLayout(NamedTuple):
    """Integers in the plan, and `Value`s in a leaf."""

    x_pitch: Any  # of a row
    y_pitch: Any
    steps: Any  # along a row
    x_mask: Any  # a float per column, with all bits set where the plane is
    y_mask: Any
    zeros: Any
    pixel: Any  # its bytes, if channels are innermost


class Pattern(NamedTuple):
    """One step along an axis: what it adds up, and how far it moves."""

    terms: tuple[tuple[int, int, int], ...]  # positions in y and x, and the tap
    y_step: int
    x_step: int
    kernel: int

    @property
    def reads(self) -> list[int]:
        """The positions in x."""
        return sorted({x for _, x, _ in self.terms})

    def uses(self, position: int) -> list[tuple[int, int]]:
        """Each position in y that this one in x adds to, and by which tap."""
        return [(o, tap) for o, x, tap in self.terms if x == position]


class Rows:
    """One side of a band, in the machine code."""

    def __init__(
        self, v: Vectors, base: Value, bands: Value, index: Value, pitch: Value, zeros: Value
    ) -> None:
        first, self.lead, self.count = (v.entry(bands, index * len(Band._fields) + i) for i in range(3))
        self.v, self.first, self.pitch, self.zeros = v, base + first, pitch, zeros

    def address(self, row: Value) -> Value:
        return self.first + (row - self.lead) * self.pitch

    def readable(self, row: Value) -> Value:
        return (row - self.lead).is_index(self.count).choose(self.address(row), self.zeros)


def prefetch(v: Vectors, start: Value, step: Value, size: int) -> None:
    """For a loop that takes `size` bytes per step."""
    for offset in range(0, size, LINE):
        v.prefetch(start + step * size + offset)


def read_layout(v: Vectors, table: Value) -> BandLayout:
    return BandLayout(*(v.entry(table, i) for i in range(len(BandLayout._fields))))


@contextmanager
def each_band(
    v: Vectors, layout: BandLayout, x: Value, x_bands: Value, y: Value, y_bands: Value, count: Value
) -> Iterator[tuple[Rows, Rows]]:
    with v.loop(count) as i:
        yield (
            Rows(v, x, x_bands, i, layout.x_pitch, layout.zeros),
            Rows(v, y, y_bands, i, layout.y_pitch, layout.zeros),
        )
