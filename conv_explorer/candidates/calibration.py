"""Finding out how a candidate wants to be called: in which dtype, and with pairs or with ints."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from .candidate import PAIRS, Candidate
from .cases import SeededCase
from .outcomes import Absent
from .trials import TOLERANCES, Subject, Trial

_REFUSALS = ("TypeError", "AssertionError")


def calibrated(candidate: Candidate, cases: Sequence[SeededCase], dtype: str | None) -> Candidate:
    """float64 and pairs, as torch takes them, unless another way gets further on these cases."""
    cases = [case for i, case in enumerate(cases) if i == 0 or case.cost < 10**8]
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


def _best_spelling(candidate: Candidate, cases: Sequence[SeededCase]) -> tuple[Candidate, list[Trial]]:
    """The way with the fewest ints among those that give the most results."""
    names = candidate.binding.takes | ({"kernel_size"} if candidate.kind == "module class" else set())
    pairs = names.intersection(PAIRS)
    precision = "float32" if candidate.dtype == "float64" else candidate.dtype

    @cache
    def trials(ints: frozenset[str]) -> list[Trial]:
        return [Subject(replace(candidate, ints=ints), precision).trial(case) for case in cases]

    def score(ints: frozenset[str]) -> tuple[int, int]:
        return sum(len(_produced(trial)) for trial in trials(ints)), -len(ints)

    ways = [frozenset[str]()]
    absent = [
        got for trial in trials(ways[0]) for got in trial.outcome.results.values() if isinstance(got, Absent)
    ]
    if absent:
        ways.append(frozenset(pairs))
        refused = any(got.kind == "unsupported" or got.reason.startswith(_REFUSALS) for got in absent)
        if refused or score(ways[1]) > score(ways[0]):
            ways += [frozenset(some) for name in sorted(pairs) for some in ({name}, pairs - {name})]
    best = max(ways, key=score)
    return replace(candidate, ints=best), trials(best)


def works_in_float32(subject: Subject, trials: Sequence[Trial]) -> bool:
    """Whether a candidate that takes float64 rounds to float32 inside, as against being slightly wrong."""
    inexact = [
        (trial, result) for trial in trials for result in trial.wrong if trial.verdicts[result] == "values"
    ]
    # Either it returns float32 numbers, which sums of float64 operands don't come to by chance,
    for trial, result in inexact:
        got = np.asarray(trial.values(result))
        if np.array_equal(got, got.astype(np.float32)) and not np.array_equal(got, got.astype(np.float16)):
            return True
    # or it is near, and exact where float32 is: on small integers.
    near = [(t, result) for t, result in inexact if result not in replace(t, precision="float32").wrong][:4]
    exact = (result not in subject.trial(replace(t.case, integers=True)).wrong for t, result in near)
    return bool(near) and all(exact)
