"""Cases for the fast paths of tuned kernels: many channels, common kernels, and sizes around the usual tiles.

Each value of one property meets each value of every other in some case, which takes some hundred cases where
all combinations would take a hundred thousand.
"""

import math
from functools import cache
from itertools import combinations, product
from typing import Any

from ...candidates.sketches import Sketch

# Of each, the first is the one that a case gets where no pair asks for another.
PROPERTIES: dict[str, tuple[Any, ...]] = {
    "inputs": (1, 3, 4, 7, 8, 9, 16, 17, 32, 64),
    "outputs": (1, 3, 4, 7, 8, 9, 16, 17, 32, 64),
    "side": (4, 7, 8, 14, 15, 16, 17, 32, 33),
    "kernel": (3, 1, 2, 4, 5, 7),
    "stride": (1, 2),
    "padded": (True, False),
    "dilation": (1, 2),
    "groups": (1, 2),
    "batch": (1, 2, 4),
    "bias": (True, False),
}
_MOST_TERMS = 2 * 10**7  # a case of three axes loses depth beyond this

# Layers that kernels are tuned for need more than two properties at once.
_LAYERS: list[dict[str, Any]] = [
    {"inputs": 8, "outputs": 8, "side": 8, "batch": 2},  # 3×3 at stride 1 is Winograd's shape
    {"inputs": 16, "outputs": 16, "side": 16},
    {"inputs": 32, "outputs": 32, "side": 14, "padded": False, "bias": False},
    {"inputs": 64, "outputs": 64, "side": 16, "bias": False},
    {"inputs": 33, "outputs": 31, "side": 17},
    {"inputs": 128, "outputs": 128, "side": 8, "kernel": 1},
    {"inputs": 65, "outputs": 129, "side": 4},
    {"inputs": 16, "outputs": 32, "side": 8, "stride": 2},
    {"inputs": 16, "outputs": 8, "side": 8, "kernel": 4, "stride": 2},
    {"inputs": 3, "outputs": 16, "side": 16, "kernel": 7, "stride": 2},
    {"inputs": 3, "outputs": 8, "side": 2, "kernel": 16, "stride": 16, "padded": False},
    {"inputs": 3, "outputs": 2, "side": 4, "kernel": 11, "stride": 4},
    {"groups": 32, "side": 16},
    {"groups": 16, "side": 8, "kernel": 5, "stride": 2},
    {"groups": 8, "side": 8, "kernel": 7},
    {"groups": 4, "inputs": 8, "outputs": 8, "side": 8},
    {"batch": 8, "inputs": 8, "outputs": 8},
    {"batch": 33, "outputs": 2},
    {"side": 64, "inputs": 2},
    {"side": 65, "outputs": 2},
]


def _covering() -> list[dict[str, Any]]:
    """Greedily: start from a missing pair, and give each other property its most useful value."""
    missing = {
        frozenset(pair): None
        for one, other in combinations(PROPERTIES, 2)
        for pair in product(product([one], PROPERTIES[one]), product([other], PROPERTIES[other]))
    }
    rows: list[dict[str, Any]] = []
    while missing:
        row = dict(next(reversed(missing)) if len(rows) % 2 else next(iter(missing)))
        for name in (name for name in PROPERTIES if name not in row):
            gains = [
                sum(frozenset([(name, v), set_]) in missing for set_ in row.items()) for v in PROPERTIES[name]
            ]
            row[name] = PROPERTIES[name][gains.index(max(gains))]
        for pair in combinations(row.items(), 2):
            missing.pop(frozenset(pair), None)
        rows.append(row)
    return rows


def _sketch(row: dict[str, Any], rank: int) -> Sketch:
    row = {name: values[0] for name, values in PROPERTIES.items()} | row
    padding = row["dilation"] * (row["kernel"] - 1) // 2 * row["padded"]
    settings = [(value,) * rank for value in (row["stride"], padding, row["dilation"], row["stride"] - 1)]
    counts = [row[name] for name in ("batch", "inputs", "outputs", "groups")]
    windows = [row["side"]] * rank
    for axis in range(rank - 2):
        terms = math.prod([*counts, *windows]) * row["kernel"] ** rank
        windows[axis] = max(2, min(windows[axis], windows[axis] * _MOST_TERMS // terms))
    return Sketch._make([*counts, (row["kernel"],) * rank, tuple(windows), *settings, row["bias"], "zeros"])


@cache
def wide_sketches(rank: int) -> list[Sketch]:
    """Those that cover the most come first."""
    rows = [{"side": side, "inputs": 2, "kernel": 9} for side in (127, 256, 1025)] if rank == 1 else []
    return [_sketch(row, rank) for row in (*_LAYERS, *rows, *_covering())]
