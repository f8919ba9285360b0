"""From a failing case to the smallest that fails in the same way."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from ...candidates.cases import SeededCase
from ...candidates.sketches import Sketch, sketch_of
from ...candidates.space import SWEEP_TERMS, Space
from ...candidates.trials import Trial
from ..pace import Pace

_SIMPLEST = Sketch(1, 1, 1, 1, (1, 1), (1, 1), bias=False)
_MOST_CALLS = 300


def size_of(case: SeededCase) -> tuple[int, int, int]:
    """What shrinking lessens: the settings in play, then the cells, then the settings' values."""
    values = (*case.stride, *case.dilation, *case.output_padding, *map(sum, case.conv.padding), case.groups)
    return len(case.settings), sum(map(math.prod, case.shapes.values())), sum(values)


def shrink(trial: Trial, failure: Callable[[SeededCase], Trial | None], space: Space, pace: Pace) -> Trial:
    """`failure` runs a case, and returns its trial if that still fails."""
    rng = random.Random(0)
    tried: set[SeededCase] = set()

    def smaller_failures(case: SeededCase) -> Iterator[Trial]:
        for other in space.cases(_simpler(sketch_of(case)), rng):
            other = replace(other, seed=case.seed)
            if len(tried) >= _MOST_CALLS or pace.is_overdue or sum(c.cost for c in tried) > SWEEP_TERMS:
                return
            if size_of(other) < size_of(case) and other not in tried:
                tried.add(other)
                if found := failure(other):
                    yield found

    while smaller := list(islice(smaller_failures(trial.case), 1)):
        trial = smaller[0]
    return failure(replace(trial.case, integers=True)) or trial


def _simpler(sketch: Sketch) -> Iterator[Sketch]:
    """The boldest steps come first."""
    fields: list[tuple[str, Any, Any]] = list(
        zip(Sketch._fields, sketch, _SIMPLEST.at_rank(len(sketch.windows)), strict=True)
    )
    for name, _, simplest in fields:
        yield sketch._replace(**{name: simplest})
    for name, value, simplest in fields:
        for lower in _lower(value, simplest):
            yield sketch._replace(**{name: lower})
    # Some faults need sizes that agree, or one axis that keeps all that it has.
    yield sketch._replace(inputs=max(sketch.inputs - 1, 1), outputs=max(sketch.outputs - 1, 1))
    pairs = [field for field in fields if isinstance(field[1], tuple)]
    for a in range(len(sketch.windows)):
        yield sketch._replace(**{name: _with(values, a, least[a]) for name, values, least in pairs})
    # An input keeps its size while the kernel shrinks and the windows grow.
    if min(sketch.kernel_size) > 1:
        windows = tuple(n + k - 1 for n, k in zip(sketch.windows, sketch.kernel_size, strict=True))
        yield sketch._replace(kernel_size=(1,) * len(windows), windows=windows)


def _with(values: tuple[int, ...], axis: int, value: int) -> Any:
    return (*values[:axis], value, *values[axis + 1 :])


def _lower(value: Any, simplest: Any) -> list[Any]:
    if isinstance(value, tuple):
        each = [_with(value, a, n) for a in range(len(value)) for n in _lower(value[a], simplest[a])]
        return [*each, tuple(max(n - 1, least) for n, least in zip(value, simplest, strict=True))]
    if type(value) is int:
        return [lower for lower in (simplest, value // 2, value - 1) if simplest <= lower < value]
    return []
