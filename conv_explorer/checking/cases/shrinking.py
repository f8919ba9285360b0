"""From a failing case to the smallest that fails in the same way."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from ...candidates.cases import SeededCase
from ...candidates.trials import Trial
from .sketches import Sketch, sketch_of
from .space import SWEEP_TERMS, Space

_SIMPLEST = Sketch(1, 1, 1, 1, (1, 1), (1, 1), bias=False)
_MOST_CALLS = 200


def size_of(case: SeededCase) -> tuple[int, int, int]:
    """What shrinking lessens: the settings in play, then the cells, then the settings' values."""
    values = (*case.stride, *case.dilation, *case.output_padding, *map(sum, case.conv.padding), case.groups)
    return len(case.settings), sum(map(math.prod, case.shapes.values())), sum(values)


def shrink(trial: Trial, failure: Callable[[SeededCase], Trial | None], space: Space) -> Trial:
    """`failure` runs a case, and returns its trial if that still fails."""
    rng = random.Random(0)
    tried: set[SeededCase] = set()
    calls = min(_MOST_CALLS, SWEEP_TERMS // trial.case.cost)

    def smaller_failures(case: SeededCase) -> Iterator[Trial]:
        for other in space.cases(_simpler(sketch_of(case)), rng):
            other = replace(other, seed=case.seed)
            if size_of(other) < size_of(case) and other not in tried and len(tried) < calls:
                tried.add(other)
                if found := failure(other):
                    yield found

    while smaller := list(islice(smaller_failures(trial.case), 1)):
        trial = smaller[0]
    return failure(replace(trial.case, integers=True)) or trial


def _simpler(sketch: Sketch) -> Iterator[Sketch]:
    """The boldest steps come first."""
    fields: list[tuple[str, Any, Any]] = list(zip(Sketch._fields, sketch, _SIMPLEST, strict=True))
    for name, _, simplest in fields:
        yield sketch._replace(**{name: simplest})
    for name, value, simplest in fields:
        for lower in _lower(value, simplest):
            yield sketch._replace(**{name: lower})
    # Some faults need sizes that agree, or one axis that keeps all that it has.
    yield sketch._replace(inputs=max(sketch.inputs - 1, 1), outputs=max(sketch.outputs - 1, 1))
    pairs = [field for field in fields if isinstance(field[1], tuple)]
    yield sketch._replace(**{name: (least[0], pair[1]) for name, pair, least in pairs})  # type: ignore[arg-type]
    yield sketch._replace(**{name: (pair[0], least[1]) for name, pair, least in pairs})  # type: ignore[arg-type]


def _lower(value: Any, simplest: Any) -> list[Any]:
    if isinstance(value, tuple):
        rows, cols = (_lower(v, least) for v, least in zip(value, simplest, strict=True))
        both = [(max(value[0] - 1, simplest[0]), max(value[1] - 1, simplest[1]))]
        return [(row, value[1]) for row in rows] + [(value[0], col) for col in cols] + both
    if type(value) is int:
        return [lower for lower in (simplest, value // 2, value - 1) if simplest <= lower < value]
    return []
