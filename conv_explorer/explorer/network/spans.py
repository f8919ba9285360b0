"""Along one axis: which cells of the model's input each position of a tensor depends on.

Positions go on past both ends, as if the input had no edge. What they depend on then repeats with some
period, moved along by some jump, so one period describes the axis whatever its length.
"""

import heapq
import itertools
import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

# For a column of positions, a row each of the positions that they read. NaN stands for none.
Reads = Callable[[np.ndarray], np.ndarray]

LONGEST_PERIOD = 4096  # unless the axis itself is longer
MOST_READS = 20_000_000  # in one step of `cells`


class Reach:
    """`low` and `high` are the ends of a span of the input, for each position of one period."""

    _numbers = itertools.count()

    def __init__(
        self, low: np.ndarray, high: np.ndarray, jump: float, parents: "list[tuple[Reach, Reads | None]]"
    ) -> None:
        self.low, self.high, self.jump, self.parents = low, high, jump, parents
        self.number, self.is_read = next(self._numbers), False
        for parent, _ in parents:
            parent.is_read = True

    @classmethod
    def of_input(cls) -> "Reach":
        return cls(np.zeros(1), np.zeros(1), 1, [])

    @property
    def extent(self) -> int:
        """The widest that any position has."""
        return round(max((self.high - self.low).max() + 1, 0))

    def at(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last cell for each. Without any, they are +Inf and -Inf."""
        turns, phases = np.divmod(positions, len(self.low))
        return self.low[phases] + turns * self.jump, self.high[phases] + turns * self.jump

    def through(self, step: Fraction, reads: Reads, size: int) -> "Reach":
        """After an operation that moves on by `step` positions for each of the `size` that it gives."""
        turns = step / len(self.low)
        period = min(turns.denominator, max(size, LONGEST_PERIOD))
        read = reads(np.arange(period)[:, None])
        low, high = self.at(np.nan_to_num(read).astype(np.int64))
        none = np.isnan(read)
        low, high = np.where(none, np.inf, low).min(1), np.where(none, -np.inf, high).max(1)
        return Reach(low, high, self.jump * float(turns * period), [(self, reads)])

    def window(self, size: int, kernel: int, stride: int, padding: int, dilation: int = 1) -> "Reach":
        if (kernel, stride, padding) == (1, 1, 0):
            return self
        taps = np.arange(kernel) * dilation - padding
        return self.through(Fraction(stride), lambda at: at * stride + taps, size)

    def transposed(self, size: int, kernel: int, stride: int, padding: int, dilation: int) -> "Reach":
        def reads(at: np.ndarray) -> np.ndarray:
            source, rest = np.divmod(at + padding - np.arange(kernel) * dilation, stride)
            return np.where(rest == 0, source, np.nan)

        return self.through(Fraction(1, stride), reads, size)

    def joined(self, other: "Reach", size: int) -> "Reach":
        if other is self:
            return self
        slope = self.jump / len(self.low)
        period = min(math.lcm(len(self.low), len(other.low)), max(size, LONGEST_PERIOD))
        if not math.isclose(slope, other.jump / len(other.low)):  # the two drift apart, and never repeat
            period = size
        (low, high), (other_low, other_high) = self.at(np.arange(period)), other.at(np.arange(period))
        parents: list[tuple[Reach, Reads | None]] = [(self, None), (other, None)]
        return Reach(np.minimum(low, other_low), np.maximum(high, other_high), slope * period, parents)

    def cells(self, positions: np.ndarray) -> np.ndarray | None:
        """Every cell of the input that these positions depend on, or None if that would take too long."""
        waiting, wanted = [(-self.number, self)], {self: [positions]}
        while True:
            _, span = heapq.heappop(waiting)
            own = np.unique(np.concatenate(wanted.pop(span)))
            if not span.parents:
                return own
            for parent, reads in span.parents:
                if reads is not None and len(own) * reads(own[:1, None]).size > MOST_READS:
                    return None
                read = own if reads is None else reads(own[:, None]).ravel()
                if parent not in wanted:
                    heapq.heappush(waiting, (-parent.number, parent))
                wanted.setdefault(parent, []).append(read[~np.isnan(read)].astype(np.int64))
