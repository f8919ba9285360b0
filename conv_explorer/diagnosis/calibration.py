"""Finding out how a candidate wants to be called: in which dtype, and with pairs or with ints."""

import random
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .candidates import PAIRS, Candidate
from .cases import Case
from .outcomes import Absent
from .sketches import EVERYDAY
from .space import Space
from .trials import TOLERANCES, Subject, Trial


def calibrated(candidate: Candidate, space: Space, dtype: str | None) -> Candidate:
    """float64 and pairs, as torch takes them, unless another way gets further on everyday cases."""
    cases = list(replace(space, square=frozenset(PAIRS)).cases(EVERYDAY, random.Random(0)))
    cases = [case for i, case in enumerate(cases) if i == 0 or case.terms < 10**8]
    dtypes = (
        [dtype]
        if dtype
        else [name for name in TOLERANCES if candidate.arrays == "torch" or name != "bfloat16"]
    )
    best, best_reach = replace(candidate, dtype=dtypes[0]), (0, 0)
    for name in dtypes:
        way, trials = _best_spelling(replace(candidate, dtype=name), cases)
        right = {
            result for trial in trials for result, verdict in trial.verdicts.items() if verdict == "right"
        }
        reach = (len({result for trial in trials for result in _produced(trial)}), len(right))
        if reach > best_reach:
            best, best_reach = way, reach
        wanted = {result for trial in trials for result in candidate.results if result in trial.expected}
        if right == wanted or (name == "float32" and best_reach[0] > (len(wanted) > 1)):
            break
    return best


def _produced(trial: Trial) -> list[str]:
    return [result for result, got in trial.outcome.results.items() if isinstance(got, np.ndarray)]


def _best_spelling(candidate: Candidate, cases: Sequence[Case]) -> tuple[Candidate, list[Trial]]:
    pairs = frozenset(PAIRS) & (
        candidate.binding.takes | {"kernel_size" * (candidate.kind == "module class")}
    )
    singles = [frozenset({name}) for name in sorted(pairs)]
    runs = []
    for ints in dict.fromkeys([frozenset(), *singles, *(pairs - single for single in singles), pairs]):
        way = replace(candidate, ints=ints)
        precision = "float32" if way.dtype == "float64" else way.dtype
        runs.append((way, [Subject(way, precision).trial(case) for case in cases]))
        if not any(
            isinstance(got, Absent) for trial in runs[-1][1] for got in trial.outcome.results.values()
        ):
            break
    return max(runs, key=lambda run: sum(len(_produced(trial)) for trial in run[1]))


def works_in_float32(subject: Subject, trials: Sequence[Trial]) -> bool:
    """Whether a candidate that takes float64 rounds to float32 inside, as against being slightly wrong."""
    rough = [
        (trial, result)
        for trial in trials
        for result, verdict in trial.verdicts.items()
        if verdict == "values"
        and np.abs(trial.errors(result)).max() <= TOLERANCES["float32"] * trial.scale(result)
    ]
    if not rough:
        return False
    # Either its results are float32 numbers, or it is exact where float32 is: on small integers.
    for trial, result in rough:
        got = trial.outcome.results[result]
        if np.array_equal(got, np.asarray(got, np.float32)):
            return True
    return all(
        result not in subject.trial(replace(trial.case, integers=True)).wrong for trial, result in rough[:4]
    )
