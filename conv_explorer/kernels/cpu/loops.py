"""The loops of a direct sum, as strides through its operands and its packed weights."""

from typing import NamedTuple

from .machine import LINE
from .native.records import Side
from .taps import AxisTaps

ALIASING = 8 * LINE  # rows that lie a multiple of this apart evict each other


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


def packed_loops(outer: list[Loop], inner: list[Loop], row: int) -> tuple[list[Loop], int, int]:
    """The loops with strides that pack rows of weights; where the first row lands; and the bytes of all.

    `inner` are the source's channels and the kernel's axes. They lie in scratch as in the tensor, backwards
    too, so that packing is a single transpose.
    """
    loops, start, channels = [*outer, *inner], 0, len(outer)
    order = sorted(range(channels, len(loops)), key=lambda i: abs(loops[i].weights))
    for i in [*order, *reversed(range(channels))]:
        loop = loops[i]
        if i == channels and loop.steps > 1 and row % ALIASING == 0:
            row += LINE
        loops[i] = loop._replace(packed=-row if loop.weights < 0 else row)
        start += (loop.steps - 1) * row if loop.weights < 0 else 0
        row *= loop.steps
    return loops, start, row


def tap_loops(
    phase: tuple[AxisTaps, ...], corner: Loop, kernel: list[Loop], sides: list[Side], scattering: bool
) -> tuple[Loop, list[Loop]]:
    """Where a phase's first tap is, and the loop over its taps along each axis."""
    loops, pitches = [], zip(sides[0].pitches, sides[1].pitches, strict=True)
    for (cell, taps, positions), tap, (source, other) in zip(phase, kernel, pitches, strict=True):
        to_source, to_other = (0, other) if scattering else (source, 0)
        start, step = positions.start, positions.step
        first = Loop(1, start * to_source, start * to_other + cell * other, 0, taps.start * tap.packed)
        corner = corner.plus(first)
        loops.append(Loop(len(taps), step * to_source, step * to_other, 0, taps.step * tap.packed))
    return corner, loops
