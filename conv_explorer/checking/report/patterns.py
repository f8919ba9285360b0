"""What failures have in common: the settings that trigger them, and where the wrong cells lie."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ...candidates.cases import SeededCase
from ...candidates.sketches import sketch_of
from ...candidates.trials import Trial
from ...geometry.tables import is_transposed


class Sighting(NamedTuple):
    """A trial without its arrays."""

    case: SeededCase
    verdicts: dict[str, str]
    sharers: dict[str, list[str]]  # for each result, the others that the same error stopped

    @classmethod
    def of(cls, trial: Trial) -> "Sighting":
        return cls(
            trial.case, trial.verdicts, {result: trial.shares_error(result) for result in trial.verdicts}
        )


class Trigger(NamedTuple):
    text: str = ""
    hides: bool = False  # some cases with a single tap or window meet it and pass


def _overlaps(case: SeededCase) -> bool:
    return any(
        o * axis.stride == k * axis.dilation
        for axis in case.conv.geometry.axes
        for o in range(1, min(axis.y_size, axis.dilation * axis.kernel))
        for k in range(1, axis.kernel)
    )


def _unequal(values: Sequence[object]) -> bool:
    return len(set(values)) > 1


def _pads(case: SeededCase) -> list[int]:
    return [max(pads) for pads in case.conv.padding]


def is_roomy(case: SeededCase) -> bool:
    """With a single tap or window along an axis, many mistakes have no effect, and others coincide."""
    return all(axis.kernel > 1 and axis.y_size > 1 for axis in case.conv.geometry.axes)


# The plainest first: of conditions that fit equally well, the first is reported.
CONDITIONS: dict[str, Callable[[SeededCase], bool]] = {
    "stride > 1": lambda c: max(c.stride) > 1,
    "padding > 0": lambda c: max(_pads(c)) > 0,
    "dilation > 1": lambda c: max(c.dilation) > 1,
    "groups > 1": lambda c: c.groups > 1,
    "output_padding > 0": lambda c: max(c.output_padding) > 0,
    "batch > 1": lambda c: c.input_size[0] > 1,
    "in_channels > 1": lambda c: c.input_size[1] > 1,
    "out_channels > 1": lambda c: c.conv.output_shape[1] > 1,
    "the kernel has several taps": lambda c: max(c.weight_size[2:]) > 1,
    "padding is 0": lambda c: max(_pads(c)) == 0,
    "batch is 1": lambda c: c.input_size[0] == 1,
    "in_channels is 1": lambda c: c.input_size[1] == 1,
    "out_channels is 1": lambda c: c.conv.output_shape[1] == 1,
    "the kernel isn't square": lambda c: _unequal(c.weight_size[2:]),
    "the input isn't square": lambda c: _unequal(c.input_size[2:]),
    "the strides differ": lambda c: _unequal(c.stride),
    "the paddings differ": lambda c: _unequal(c.conv.padding),
    "there is a bias": lambda c: c.bias,
    "there is no bias": lambda c: not c.bias,
    "stride is 1": lambda c: max(c.stride) == 1,
    "dilation is 1": lambda c: max(c.dilation) == 1,
    "groups is 1": lambda c: c.groups == 1,
    "padding is 0 along an axis": lambda c: min(_pads(c)) == 0,
    "stride and dilation differ": lambda c: c.stride != c.dilation,
    "in_channels and out_channels differ": lambda c: c.input_size[1] != c.conv.output_shape[1],
    "the stride leaves rows or columns over": lambda c: not is_transposed(c.op) and any(sketch_of(c).extra),
    "output_padding >= stride": lambda c: any(np.array(c.output_padding) >= c.stride),
    "windows overlap": _overlaps,
    "the dilations differ": lambda c: _unequal(c.dilation),
    "the kernel's sides aren't all 3": lambda c: set(c.weight_size[2:]) != {3},
    "a side of the kernel is even": lambda c: any(side % 2 == 0 for side in c.weight_size[2:]),
    'padding is "same"': lambda c: c.padding == "same",
    'padding_mode isn\'t "zeros"': lambda c: c.padding_mode != "zeros",
    'padding_mode is "reflect"': lambda c: c.padding_mode == "reflect",
    "the padding is as wide as the kernel": lambda c: any(
        pads[0] > axis.dilation * (axis.kernel - 1)
        for pads, axis in zip(c.conv.padding, c.conv.geometry.axes, strict=True)
    ),
    "a group has several input channels": lambda c: c.input_size[1] > c.groups,
    "a group has several output channels": lambda c: c.conv.output_shape[1] > c.groups,
}
_ALTERNATIVES = list(CONDITIONS)[:17]  # those that may be joined by "or"
_AXIS_NAMES = ("depth", "height", "width")


@lru_cache(maxsize=4096)
def _facts(case: SeededCase) -> tuple[list[str], dict[str, int]]:
    """The conditions that a case meets, and its sizes by a text with a place for a threshold."""
    batch, inputs, outputs, kernel = case.sizes.values()
    counts = {"in_channels": inputs, "out_channels": outputs, "batch": batch}
    met = [text for text, test in CONDITIONS.items() if test(case)]
    met.append(f"the kernel is {'×'.join(map(str, kernel))}" + " long" * (case.rank == 1))
    sizes = {f"{name} >= {{}}": count for name, count in counts.items()}
    sizes |= {f"{name} >= {{}} per group": counts[name] // case.groups for name in list(counts)[:2]}
    for name, plane in {"input": case.input_size[2:], "output": case.conv.output_shape[2:]}.items():
        sizes |= {
            f"the {name}'s {a} >= {{}}": n for a, n in zip(_AXIS_NAMES[-case.rank :], plane, strict=True)
        }
        sizes |= {f"each side of the {name} >= {{}}": min(plane), f"a side of the {name} >= {{}}": max(plane)}
        counts[f"the {name}'s width"] = plane[-1]
    for name, values in {"padding": _pads(case), "stride": case.stride, "dilation": case.dilation}.items():
        axes = zip(_AXIS_NAMES[-case.rank :], values, strict=True)
        met += [
            f"{name} > {int(name != 'padding')} along the {a}" for a, n in axes if n > (name != "padding")
        ]
        sizes[f"{name} >= {{}}"] = max(values)
    sizes |= {"a side of the kernel >= {}": max(kernel), "each side of the kernel >= {}": min(kernel)}
    sizes["groups >= {}"] = case.groups
    met += [
        f"{name} is a multiple of {n}"
        for name, count in counts.items()
        for n in (2, 4, 8, 16, 32)
        if count % n == 0
    ]
    return met, sizes


def trigger(
    failing: Sequence[SeededCase], passing: Sequence[SeededCase], provisional: bool = False
) -> Trigger:
    """The plainest condition that all the failing cases meet, and none of the passing ones with any room.

    A threshold needs a passing case just below it, unless it is `provisional`.
    """
    if not failing or not passing:
        return Trigger()
    facts = [_facts(case) for case in (*failing, *passing)]
    # A set of cases is an int, with a bit for each.
    failures = (1 << len(failing)) - 1
    roomy = sum(1 << i for i, case in enumerate(passing, len(failing)) if is_roomy(case))
    met = dict.fromkeys(CONDITIONS, 0)
    for i, (texts, _) in enumerate(facts):
        for text in texts:
            met[text] = met.get(text, 0) | 1 << i
    # Each option: what it costs to read, and where it holds.
    options = {text: (1.0 if text in CONDITIONS else 1.2, cases) for text, cases in met.items()}
    for text in facts[0][1]:
        sizes = [sizes[text] for _, sizes in facts]
        least = min(sizes[: len(failing)])
        if provisional or least - 1 in sizes:
            options[text.format(least)] = (1.1, sum(1 << i for i, size in enumerate(sizes) if size >= least))
    necessary = {text: option for text, option in options.items() if failures & option[1] == failures}
    telling = [item for item in necessary.items() if item[1][1].bit_count() < len(facts)]
    for count in (2, 3):
        for parts in combinations(telling[:24], count):
            cases = parts[0][1][1] & parts[1][1][1] & parts[-1][1][1]
            necessary[" and ".join(text for text, _ in parts)] = (sum(cost for _, (cost, _) in parts), cases)
    usable = [text for text in _ALTERNATIVES if met[text] & failures and not met[text] & roomy]
    for count in (2, 3, 4):
        for alternatives in combinations(usable, count):
            cases = (
                met[alternatives[0]] | met[alternatives[1]] | met[alternatives[-2]] | met[alternatives[-1]]
            )
            necessary |= {" or ".join(alternatives): (count, cases)} if failures & cases == failures else {}
    spared = {
        text: (cases & ~failures).bit_count() for text, (_, cases) in necessary.items() if not cases & roomy
    }
    # An exception costs as much as one more condition.
    fitting = [text for text, count in spared.items() if count <= min(len(failing), len(passing)) / 2]
    best = min(fitting, key=lambda text: necessary[text][0] + 1.5 * bool(spared[text]), default="")
    return Trigger(best, bool(spared.get(best)))


def _axes(result: str, rank: int) -> tuple[str, ...]:
    plane = ("plane", "row", "column")[-rank:]
    if result == "grad_weight":
        return "index of axis 0", "index of axis 1", *(f"kernel {name}" for name in plane)
    return ("channel",) if result == "grad_bias" else ("sample", "channel", *plane)


def location(trials: Sequence[Trial], result: str) -> str:
    """Where the wrong cells lie in all of `trials`, whose results have the right shape."""
    masks = [trial.wrong_cells(result) for trial in trials]
    places = [
        text
        for axis, name in enumerate(_axes(result, trials[0].case.rank))
        if (text := _along(masks, axis, name))
    ]
    if not places and masks[0].ndim > 2:
        places = _in_the_plane(masks)
    share = sum(mask.sum() for mask in masks) / sum(mask.size for mask in masks)
    where = ", ".join(places) or ("everywhere" if share > 0.9 else f"scattered over {share:.0%} of the cells")
    got = np.concatenate([t.outcome.results[result][mask] for t, mask in zip(trials, masks, strict=True)])
    if not np.isfinite(got).any():
        return f"{where}; they hold NaN or infinity"
    return where if got.any() else f"{where}; they hold zero"


def _along(masks: Sequence[np.ndarray], axis: int, name: str) -> str:
    lines = [np.moveaxis(mask, axis, 0).reshape(mask.shape[axis], -1).any(axis=1) for mask in masks]
    if max(map(len, lines)) < 2:
        return ""
    if not any(line[1:].any() for line in lines):
        return f"only in the first {name}"
    if not any(line[:-1].any() for line in lines):
        return f"only in the last {name}"
    first = min(int(line.argmax()) for line in lines)
    if first and (len(lines) > 2 or first > 2):
        return f"never in the first {name}" if first == 1 else f"only from {name} {first} on"
    return ""


def _in_the_plane(masks: Sequence[np.ndarray]) -> list[str]:
    planes = [mask.any(axis=(0, 1)) for mask in masks]
    if max(min(plane.shape) for plane in planes) < 3:
        return []
    clean = {
        "at the start of an axis": np.s_[1:],
        "at the end of an axis": np.s_[:-1],
        "on the border": np.s_[1:-1],
    }
    return [
        f"only {text}" for text, rest in clean.items() if not any(p[(rest,) * p.ndim].any() for p in planes)
    ][:1]
