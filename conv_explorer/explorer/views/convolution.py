"""Every result as one forward convolution of rearranged operands."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...geometry import Axis, Shape, compact, resolve
from ...operators.arrays import ARRAYS
from ...operators.calls import evaluate
from ..case import Case
from ..sheet import FILLER, Panel, Sheet, Step, Window, require_drawable
from ..terms import PADDING, names_of, roles_of
from ..text import by_axis, letters_of
from .fillers import masked, sum_of_terms
from .parts import (
    ending,
    fold_words,
    ids_of,
    padded_ids,
    picked_ids,
    plain_panel,
    planes_words,
    rearranged,
    written_out,
)


def sheet(case: Case, result: str) -> Sheet:
    route = {"gather": _gather, "scatter": _scatter, "correlate": _correlate}
    return ending(case, result, route[roles_of(case.op, result).primitive](case, result))


def _gather(case: Case, result: str) -> list[Step]:
    names, stride, dilation = names_of(case.op, result), case.settings["stride"], case.settings["dilation"]
    steps, x = _padding(case, names["x"])
    w = plain_panel(case, "weight", "w")
    values, axes = _convolve(case, masked(x), w.values, stride, dilation, case.conv.geometry.groups)
    caption = f"{result} is a forward convolution already: the kernel, not flipped, slides over {names['x']}"
    caption += f" with stride {compact(stride)} and dilation {compact(dilation)}."
    return [*steps, _last_step(case, result, caption, [x, w], _cropped(case, result, "y", values), axes)]


def _scatter(case: Case, result: str) -> list[Step]:
    names, (lines, groups) = names_of(case.op, result), case.conv.geometry
    ids = picked_ids(ids_of(case, names["y"]), [_spread(axis) for axis in lines])
    is_folded = case.conv.padding_mode != "zeros"
    state, spread = _spread_words(names["y"], lines, is_folded)
    y = rearranged(case, f"{names['y']}, {state}", names["y"], "y", ids, filler="inserted zero")
    w = rearranged(
        case, "weight, flipped", "weight", "w", np.flip(ids_of(case, "weight"), tuple(range(-case.rank, 0)))
    )
    # The kernel now leads from m to c, so its two channel axes trade places within each group.
    swapped = w.values.reshape(groups, -1, *w.values.shape[1:]).swapaxes(1, 2)
    swapped = swapped.reshape(-1, *swapped.shape[2:])
    values, axes = _convolve(case, masked(y), swapped, (1,) * case.rank, case.settings["dilation"], groups)
    total = Panel("the convolution", values, "x", result, (padded_ids if is_folded else ids_of)(case, result))
    total = written_out(case, total) if is_folded else total

    before = Step(
        spread, [plain_panel(case, names["y"], "y"), "→", y, "", plain_panel(case, "weight", "w"), "→", w]
    )
    caption = (
        "Then slide the flipped kernel over it, with stride 1. Why flipped? As a window moves on, "
        f"a cell of {result} meets the kernel's cells in reverse order."
    )
    if max(w.values.shape[0] // groups, w.values.shape[1]) > 1:
        caption += " The kernel's two channel axes trade places too."
    caption += fold_words(case, result)
    return [before, _last_step(case, result, caption, [y, w], total, axes)]


def _spread(axis: Axis) -> np.ndarray:
    """The position of y at each place of the axis that the flipped kernel slides along."""
    reach = axis.dilation * (axis.kernel - 1)
    require_drawable("with its zeros, an axis", axis.x_size + reach)
    o, between = np.divmod(np.arange(axis.x_size + reach) - (reach - axis.padding), axis.stride)
    return np.where((between == 0) & (o >= 0) & (o < axis.y_size), o, PADDING)


def _spread_words(name: str, axes: Sequence[Axis], is_folded: bool) -> tuple[str, str]:
    """What `_spread` does to y, in a word and in a caption. Both leave out what doesn't happen."""

    def counted(counts: np.ndarray, noun: str) -> str:
        parts = by_axis(counts.clip(0).tolist(), noun)
        words = " and ".join(f"{count} {line}{'s' * (count > 1)}" for count, line in parts if count)
        return words + " of zeros" * (noun == "zero" and len(parts) > 1)

    gaps = np.array([(a.stride - 1) * (a.y_size > 1) for a in axes])
    start = np.array([a.dilation * (a.kernel - 1) - a.padding for a in axes])
    end = np.array([a.x_size + a.padding - (a.y_size - 1) * a.stride - 1 for a in axes])
    done = {}
    if gaps.any():
        done["spread"] = f"Spread {name} out, with {counted(gaps, 'zero')} between its cells (stride − 1)."
    for state, verb, noun, sign in (("padded", "Pad", "zero", 1), ("cropped", "Crop", "cell", -1)):
        edges = {"start": sign * start, "end": sign * end}
        parts = [f"{counted(n, noun)} at the {edge}" for edge, n in edges.items() if n.max() > 0]
        if parts:
            done[state] = f"{verb} {'it' if done else name} by {' and '.join(parts)}."
    rule = "dilation·(kernel − 1)" + " − padding" * (not is_folded)
    why = [f"The count at the start is {rule}."] * bool(start.max() > 0)
    return next(iter(done), "unchanged"), " ".join([*done.values(), *why, "Flip the kernel."])


def _correlate(case: Case, result: str) -> list[Step]:
    names, stride, dilation = names_of(case.op, result), case.settings["stride"], case.settings["dilation"]
    steps, x = _padding(case, names["x"])
    y, groups = plain_panel(case, names["y"], "y"), case.conv.geometry.groups
    # The sum now runs over samples, so they become the channels, and each group's channels the batch.
    images = masked(x).reshape(len(x.values), groups, -1, *x.values.shape[2:]).swapaxes(0, 2)
    images = images.reshape(len(images), -1, *images.shape[3:])
    values, axes = _convolve(case, images, y.values.swapaxes(0, 1), dilation, stride, groups)
    total = _cropped(case, result, "w", values.swapaxes(0, 1))
    caption = (
        f"Slide {names['y']} over {names['x']} as if it were the kernel, with stride and dilation swapped: "
        f"stride {compact(dilation)}, dilation {compact(stride)}."
    )
    caption += " Samples take the place of channels." * (len(x.values) > 1)
    return [*steps, _last_step(case, result, caption, [x, y], total, axes)]


def _padding(case: Case, name: str) -> tuple[list[Step], Panel]:
    plain = plain_panel(case, name, "x")
    if not np.any(case.conv.padding):
        return [], plain
    padded = written_out(case, rearranged(case, f"{name}, padded", name, "x", padded_ids(case, name)))
    return [Step(f"Write out the padding of {name}.", [plain, "→", padded])], padded


def _convolve(
    case: Case, image: np.ndarray, kernel: np.ndarray, stride: Shape, dilation: Shape, groups: int
) -> tuple[np.ndarray, tuple[Axis, ...]]:
    """A forward convolution without padding, and its axes."""
    conv = resolve(f"conv{case.rank}d", image.shape, kernel.shape, stride, 0, dilation, groups)
    require_drawable("the convolution", *conv.output_shape)

    def slide(input: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return evaluate(ARRAYS, conv, "output", {"input": input, "weight": weight}, case.options)

    return sum_of_terms(slide, image, kernel), conv.geometry.axes


def _cropped(case: Case, result: str, side: str, values: np.ndarray) -> Panel:
    """The convolution may have room for more positions than the result has."""
    ids = ids_of(case, result)
    spare = [(0, have - need) for have, need in zip(values.shape, ids.shape, strict=True)]
    ids = np.pad(ids, spare, constant_values=FILLER)
    return Panel("the convolution", values, side, result, ids, f"cropped: {result} ends before it")


def _last_step(
    case: Case, result: str, caption: str, operands: list[Panel], total: Panel, axes: tuple[Axis, ...]
) -> Step:
    if total.side != "x" and np.any(total.ids == FILLER):
        caption += f" Crop to the size of {result}."
    caption += planes_words(case, result)
    total.letters = letters_of(case, roles_of(case.op, result).side)
    operands = [replace(panel) for panel in operands]  # an earlier step shows them too
    link = Window(roles_of(case.op, result), operands, total, axes, "xwy")
    return Step(caption, [operands[0], "⋆", operands[1], "=", total], link)
