"""Test cases as data: a seeded generator, and the cases on which other libraries were reported wrong."""

import json
import random
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Case:
    op: str
    input: tuple
    weight: tuple
    settings: dict = field(default_factory=dict)
    bias: bool = True
    layout: str = "contiguous"  # or "channels_last", "channels_last weight", "expanded weight"
    name: str = field(default="", repr=False)


def reported_cases(file="reported.json"):
    cases = []
    for row in json.loads((Path(__file__).parent / "data" / file).read_text()):
        names = ("stride", "padding", "dilation", "groups", "output_padding")
        settings = {name: row[name] for name in names if name in row}
        shapes = tuple(row["input"]), tuple(row["weight"])
        layout = row.get("layout", "contiguous")
        cases.append(Case(row["op"], *shapes, settings, row["bias"], layout, row["source"]))
    return cases


def random_cases(
    count, seed, *, size=11, channels=(1, 1, 2, 3, 5, 8, 9, 17), groups=(1, 1, 1, 2, 3, 9), rank=2
):
    """Valid cases of both operators, with every setting drawn per axis."""
    rng = random.Random(seed)
    cases = []
    while len(cases) < count:
        case = _draw(rng, size, channels, groups, rank)
        if case:
            cases.append(case)
    return cases


def _draw(rng, size, channels, group_counts, rank):
    def per_axis(*choices):
        return tuple(rng.choice(choices) for _ in range(rank))

    plane, kernel = per_axis(*range(1, size + 1)), per_axis(1, 1, 2, 3, 3, 4, 5)
    stride, padding, dilation = (
        per_axis(1, 1, 1, 2, 2, 3, 4),
        per_axis(0, 0, 1, 1, 2, 4),
        per_axis(1, 1, 1, 2, 3),
    )
    batch, groups = rng.choice((1, 2, 3)), rng.choice(group_counts)
    c, m = rng.choice(channels), rng.choice(channels)
    spans = [d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True)]
    settings = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    rest = rng.random() < 0.5, rng.choice(("contiguous", "contiguous", "channels_last"))
    if rng.random() < 0.5:
        extra = tuple(rng.randrange(max(s, d)) for s, d in zip(stride, dilation, strict=True))
        if any((plane[a] - 1) * stride[a] + spans[a] + extra[a] <= 2 * padding[a] for a in range(rank)):
            return None
        settings["output_padding"] = extra
        return Case(
            f"conv_transpose{rank}d", (batch, m * groups, *plane), (m * groups, c, *kernel), settings, *rest
        )
    if rng.random() < 0.1:
        settings |= {"stride": 1, "padding": "same"}
        padding = [span // 2 for span in spans]
    elif any(plane[a] + 2 * padding[a] < spans[a] for a in range(rank)):
        return None
    if rng.random() < 0.3 and all(padding[a] < plane[a] for a in range(rank)):
        settings["padding_mode"] = rng.choice(("reflect", "replicate", "circular"))
    return Case(f"conv{rank}d", (batch, c * groups, *plane), (m * groups, c, *kernel), settings, *rest)
