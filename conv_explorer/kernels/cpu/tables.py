"""Writing a plan's records into memory that the driver can read."""

from array import array
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from .machine import LINE
from .native.records import Multiplication, Packing, Side, Stage, Transform

Loop = tuple[int, ...]  # a count, and one stride per column of the table


class Tables:
    """Owns the memory behind the addresses that it hands out."""

    def __init__(self) -> None:
        self._arrays: list[Any] = []

    def add(self, entries: Sequence[Sequence[int]]) -> int:
        """The address of a table of records, with its length in front."""
        return self._keep(array("q", chain([len(entries)], *entries)))

    def add_array(self, entries: np.ndarray) -> int:
        """The same for the rows of an int64 array."""
        table = array("q", [len(entries)])
        table.frombytes(entries.tobytes())
        return self._keep(table)

    def _keep(self, table: "array[int]") -> int:
        self._arrays.append(table)
        return table.buffer_info()[0] + table.itemsize

    def add_bytes(self, values: np.ndarray) -> int:
        """The address of a copy of `values` that starts on a cache line."""
        memory = np.empty(values.nbytes + LINE, np.uint8)
        self._arrays.append(memory)
        start = -memory.ctypes.data % LINE
        memory[start : start + values.nbytes] = values.reshape(-1).view(np.uint8)
        return memory.ctypes.data + start

    def nest(self, start: Sequence[int], *loops: Loop) -> int:
        """The table of the offsets that nested loops visit from `start`, the last loop innermost."""
        offsets, real = None, [loop for loop in loops if loop[0] > 1]
        for count, *strides in real:
            steps = np.arange(count, dtype=np.int64)[:, None] * strides
            offsets = steps + start if offsets is None else (offsets[:, None] + steps).reshape(-1, len(start))
        return self.add([start]) if offsets is None else self.add_array(offsets)

    def packing(self, scratch: int, tensor: int, loops: Sequence[Loop]) -> Packing:
        """A copy of weights over loops of (count, stride in scratch, stride in the tensor)."""
        axes: list[Loop] = []
        for count, in_scratch, in_tensor in sorted((a for a in loops if a[0] > 1), key=lambda a: abs(a[1])):
            if in_tensor < 0:
                scratch, tensor = scratch + (count - 1) * in_scratch, tensor + (count - 1) * in_tensor
                in_scratch, in_tensor = -in_scratch, -in_tensor
            if axes and (in_scratch, in_tensor) == (axes[-1][0] * axes[-1][1], axes[-1][0] * axes[-1][2]):
                axes[-1] = (axes[-1][0] * count, *axes[-1][1:])
            else:
                axes.append((count, in_scratch, in_tensor))
        # The box takes the axis that is contiguous in scratch, then those that are densest in the tensor.
        axes = [*axes[:1], *sorted(axes[1:], key=lambda a: a[2]), *[(1, 0, 0)] * 3]
        box = [number for axis in axes[:3] for number in axis]
        return Packing(self.nest((scratch, tensor), *reversed(axes[3:])), *box)

    def stage(
        self,
        source: Side,
        other: Side,
        packings: Sequence[Packing],
        products: Sequence[Multiplication],
        weight_transforms: Sequence[Transform] = (),
    ) -> Stage:
        return Stage(
            self.add([source]),
            self.add([other]),
            self.add(packings),
            self.add(products),
            self.add(weight_transforms),
        )


class Scratch:
    """Hands out offsets in a worker's scratch memory."""

    def __init__(self) -> None:
        self.size = 0

    def take(self, size: int) -> int:
        """Each region is aligned, and followed by a spare line that a ragged vector may spill into."""
        offset = self.size
        self.size += round_up(size, LINE) + LINE
        return offset


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def unaliased(pitch: int) -> int:
    """A pitch whose multiples spread over the sets of a cache, instead of evicting each other."""
    return pitch + LINE if pitch % (4 * LINE) == 0 else pitch
