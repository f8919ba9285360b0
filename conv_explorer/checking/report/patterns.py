"""What failures have in common: the settings that trigger them, and where the wrong cells lie."""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from ...candidates.cases import SeededCase
from ...candidates.trials import Trial
from ..cases.sketches import sketch_of


def _overlaps(case: SeededCase) -> bool:
    return any(
        o * axis.stride == k * axis.dilation
        for axis in case.conv.geometry.axes
        for o in range(1, min(axis.y_size, axis.dilation + 1))
        for k in range(1, axis.kernel)
    )


def _unequal(pair: Sequence[object]) -> bool:
    return pair[0] != pair[1]


# The plainest first: of conditions that fit equally well, the first is reported.
CONDITIONS: dict[str, Callable[[SeededCase], bool]] = {
    "stride > 1": lambda c: max(c.stride) > 1,
    "padding > 0": lambda c: max(map(max, c.conv.padding)) > 0,
    "dilation > 1": lambda c: max(c.dilation) > 1,
    "groups > 1": lambda c: c.groups > 1,
    "output_padding > 0": lambda c: max(c.output_padding) > 0,
    "batch > 1": lambda c: c.input_size[0] > 1,
    "in_channels > 1": lambda c: c.input_size[1] > 1,
    "out_channels > 1": lambda c: c.conv.output_shape[1] > 1,
    "the kernel is larger than 1×1": lambda c: max(c.weight_size[2:]) > 1,
    "there is a bias": lambda c: c.bias,
    "there is no bias": lambda c: not c.bias,
    "stride and dilation differ": lambda c: c.stride != c.dilation,
    "in_channels and out_channels differ": lambda c: c.input_size[1] != c.conv.output_shape[1],
    "the stride leaves rows or columns over": lambda c: c.op == "conv2d" and max(sketch_of(c).extra) > 0,
    "output_padding >= stride": lambda c: any(
        o >= s for o, s in zip(c.output_padding, c.stride, strict=True)
    ),
    "windows overlap": _overlaps,
    "the kernel isn't square": lambda c: _unequal(c.weight_size[2:]),
    "the input isn't square": lambda c: _unequal(c.input_size[2:]),
    "the two strides differ": lambda c: _unequal(c.stride),
    "the two paddings differ": lambda c: _unequal(c.conv.padding),
    "the two dilations differ": lambda c: _unequal(c.dilation),
    "the kernel isn't 3×3": lambda c: c.weight_size[2:] != (3, 3),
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
_SETTINGS = list(CONDITIONS)[:9]

_SIZES: dict[str, Callable[[SeededCase], int]] = {
    "batch": lambda c: c.input_size[0],
    "in_channels": lambda c: c.input_size[1],
    "out_channels": lambda c: c.conv.output_shape[1],
    "the input's height": lambda c: c.input_size[2],
    "the input's width": lambda c: c.input_size[3],
    "the kernel's longer side": lambda c: max(c.weight_size[2:]),
    "stride": lambda c: max(c.stride),
    "padding": lambda c: max(map(max, c.conv.padding)),
    "dilation": lambda c: max(c.dilation),
    "groups": lambda c: c.groups,
}


def trigger(failing: Sequence[SeededCase], passing: Sequence[SeededCase]) -> str:
    """A condition that all the failing cases meet and most of the others don't, or "" if there is none."""

    def meeting(test: Callable[[SeededCase], bool]) -> set[int]:
        return {i for i, case in enumerate([*failing, *passing]) if test(case)}

    failures = set(range(len(failing)))
    met = {text: meeting(test) for text, test in CONDITIONS.items()}
    # Each option: what it costs to read, in cases that it must rule out to be worth it, and where it holds.
    options = {text: (0.0, cases) for text, cases in met.items()}
    for count in (2, 3, 4):
        for texts in combinations(_SETTINGS, count):
            options[" or ".join(texts)] = (1.5 * (count - 1), set().union(*(met[text] for text in texts)))
    for name, size in _SIZES.items():
        least = min(map(size, failing))
        options[f"{name} >= {least}"] = (0.5, meeting(lambda case: size(case) >= least))  # noqa: B023
    necessary = {text: option for text, option in options.items() if failures <= option[1]}
    for (first, (cost, cases)), (second, (more, others)) in combinations(list(necessary.items()), 2):
        if " or " not in first + second:
            necessary[f"{first} and {second}"] = (cost + more + 2.5, cases & others)
    best = min(necessary, key=lambda text: necessary[text][0] + len(necessary[text][1]))
    spared = len(necessary[best][1]) - len(failing)
    return best if passing and spared <= len(passing) / 2 else ""


AXES = {
    "output": ("sample", "channel", "row", "column"),
    "grad_input": ("sample", "channel", "row", "column"),
    "grad_weight": ("index of axis 0", "index of axis 1", "kernel row", "kernel column"),
    "grad_bias": ("channel",),
}


def location(trials: Sequence[Trial], result: str) -> str:
    """Where the wrong cells lie in all of `trials`, whose results have the right shape."""
    masks = [trial.wrong_cells(result) for trial in trials]
    places = [text for axis, name in enumerate(AXES[result]) if (text := _along(masks, axis, name))]
    if not places and masks[0].ndim == 4:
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
        "in the first row or column": np.s_[1:, 1:],
        "in the last row or column": np.s_[:-1, :-1],
        "on the border": np.s_[1:-1, 1:-1],
    }
    return [f"only {text}" for text, rest in clean.items() if not any(plane[rest].any() for plane in planes)][
        :1
    ]
