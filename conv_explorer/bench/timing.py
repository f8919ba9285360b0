"""Timing things side by side, so that a busy machine slows all of them alike."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence


def alternate(jobs: Sequence[Callable[[], object]], seconds: float, rounds: int = 5) -> list[float]:
    """The median time of each job. After a warm-up they take turns for `seconds`, and at least `rounds`."""
    for job in (*jobs, *jobs):
        job()
    times: list[list[float]] = [[] for _ in jobs]
    deadline = time.perf_counter() + seconds
    while len(times[0]) < rounds or time.perf_counter() < deadline:
        for job, taken in zip(jobs, times, strict=True):
            start = time.perf_counter()
            job()
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken) for taken in times]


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
