"""The smallest sets of models that reproduce the numbers which a candidate returned for one result.

Trying every set would take millions of predictions. So the observations are put in order, the right ones
first and then the simplest. Where a hypothesis first fails, it can be mended only by a model that shows
there and has not shown earlier, which leaves few.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

from .catalogue import name_of
from .evidence import Hypothesis, Observation
from .models import Model
from .models.reduction import scaled

MOST_MODELS = 3

# A search ends after this much work, counted in products: a few seconds. Counting, and not timing, makes
# the report the same on every machine.
_BUDGET = 4 * 10**9
_COST_OF_A_CALL = 2 * 10**5


def smallest_hypotheses(
    observations: Sequence[Observation], models: Sequence[Model], partial: bool
) -> list[Hypothesis]:
    """All of the smallest size that reproduce every observation.

    A `partial` search sees only a narrow family of cases, in which a term that is counted twice can look
    like a constant factor. So it tries no factor, and it gives up sooner.
    """
    search = _Search(observations, models, partial)
    for room in range(MOST_MODELS + 1):
        if found := list(search.completions((), room)):
            return found
    return []


def can_combine(models: Sequence[Model]) -> bool:
    parts = {(name_of(model), model.part) for model in models}
    return len(parts) == len(models) and (len(models) == 1 or not any(model.alone for model in models))


class _Search:
    def __init__(self, observations: Sequence[Observation], models: Sequence[Model], partial: bool) -> None:
        self.observations = sorted(observations, key=lambda seen: (not seen.right, _intricacy(seen)))
        self.budget = _BUDGET // 8 if partial else _BUDGET
        self.models = models
        self.first_shown: dict[Model, int] = {}
        self.searched = 0
        # A constant factor shows in every case that has any terms.
        nonzero = (i for i, seen in enumerate(self.observations) if seen.trial.expected[seen.result].any())
        self.factor_shows = None if partial else next(nonzero, None)

    def completions(self, chosen: Hypothesis, room: int) -> Iterator[Hypothesis]:
        """The hypotheses that add at most `room` models to `chosen` and reproduce everything."""
        stop = next((i for i, seen in enumerate(self.observations) if not self._explains(chosen, seen)), None)
        if stop is None:
            yield chosen
            return
        if not room:
            return
        seen = self.observations[stop]
        may_scale = stop == self.factor_shows and not chosen
        suspects = self._suspects(stop)
        for count in range(room + 1):
            for added in combinations([model for model in suspects if count == 1 or not model.alone], count):
                if self.budget < 0:
                    return
                trying = chosen + added
                if not can_combine(trying):
                    continue
                if added and self._explains(trying, seen):
                    yield from self.completions(trying, room - count)
                elif may_scale and count < room:
                    for factor in seen.factors(trying):
                        yield from self.completions((scaled(factor), *trying), room - count - 1)

    def _explains(self, hypothesis: Hypothesis, seen: Observation) -> bool:
        self.budget -= seen.trial.case.cost + _COST_OF_A_CALL
        return seen.is_explained_by(hypothesis)

    def _suspects(self, index: int) -> list[Model]:
        """Models that first show at `index`, and those that other mistakes or a bias may bring out."""
        for i in range(self.searched, index + 1):
            for model in self.models:
                if model not in self.first_shown and self.observations[i].is_changed_by(model):
                    self.first_shown[model] = i
        self.searched = max(self.searched, index + 1)
        shown = {model: self.first_shown.get(model, len(self.observations)) for model in self.models}
        return [
            model
            for model, i in shown.items()
            if i == index or (i > index and model.stage in ("size", "shape", "bias"))
        ]


def _intricacy(seen: Observation) -> tuple[int, int]:
    """Roughly, how many mistakes have room to show."""
    case = seen.trial.case
    sizes = (case.input_size[0], *case.weight_size)
    return 2 * len(case.settings) + sum(size > 1 for size in sizes), case.terms
