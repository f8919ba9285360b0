"""Timing things side by side, so that a busy machine slows all of them alike."""

import random
import statistics
import time
from collections.abc import Callable, Iterable, Sequence


def alternate(jobs: Sequence[Callable[[], object]], seconds: float, rounds: int = 5) -> list[float]:
    """The median time of each job. After a warm-up they take turns for `seconds`, and at least `rounds`."""
    return [statistics.median(taken) for taken in turns(jobs, seconds, rounds)]


def turns(jobs: Sequence[Callable[[], object]], seconds: float, rounds: int = 5) -> list[list[float]]:
    """Each job's times. The order changes, since a job finds the caches as the one before it left them."""
    for job in (*jobs, *jobs):
        job()
    times: list[list[float]] = [[] for _ in jobs]
    deadline, rng = time.perf_counter() + seconds, random.Random(0)
    while len(times[0]) < rounds or time.perf_counter() < deadline:
        for job, taken in rng.sample(list(zip(jobs, times, strict=True)), len(jobs)):
            start = time.perf_counter()
            job()
            taken.append(time.perf_counter() - start)
    return times


def paired_ratio(times: Sequence[float], others: Sequence[float]) -> tuple[float, float, float]:
    """The median ratio of times from the same round, and the two ends of its 95% confidence interval.

    Pairs cancel what drifts slowly. The interval is the sign test's, which assumes no distribution.

    >>> paired_ratio(range(1, 102), [1] * 101)
    (51.0, 41.0, 61.0)
    """
    ratios = sorted(time / other for time, other in zip(times, others, strict=True))
    outside = max(int(len(ratios) / 2 - 0.98 * len(ratios) ** 0.5), 0)
    return statistics.median(ratios), ratios[outside], ratios[-1 - outside]


def columns(rows: Iterable[Sequence[str]]) -> str:
    """A plain table: the first column is flush left, and the others flush right."""
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = (
        [
            row[0].ljust(widths[0]),
            *(cell.rjust(width) for cell, width in zip(row[1:], widths[1:], strict=True)),
        ]
        for row in table
    )
    return "\n".join("  ".join(line).rstrip() for line in lines)
