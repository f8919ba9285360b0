"""What the views share: the tensors as panels, rearranged copies of them, and the way back."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...geometry.tables import is_transposed
from ..case import Case
from ..sheet import FILLER, Note, Panel, Sheet, Step, Window, planar, require_drawable
from ..terms import PADDING, Planes, frame_of, meetings, picked, roles_of
from ..text import SIGNS, letters_of


def padding_reason(case: Case) -> str:
    if is_transposed(case.op):
        return "cropped by padding: it gives no term"
    return (
        "zero padding: it gives no term"
        if case.conv.padding_mode == "zeros"
        else f"{case.conv.padding_mode} padding"
    )


def fold_words(case: Case, result: str) -> str:
    """A sentence to append if a padding mode folds the padding into this result, else nothing."""
    if result != "grad_input" or case.conv.padding_mode == "zeros" or not np.any(case.conv.padding):
        return ""
    return " What lands on the padding is then added to the cell that the padding copies."


def planes_words(case: Case, result: str) -> str:
    """A sentence to append if the sum runs over more planes than the one that is drawn, else nothing."""
    roles = roles_of(case.op, result)
    count = len(Planes().blocks(case.conv, roles))
    noun = "samples" if roles.summed == "n" else "channels"
    return f" The sum also runs over {count:,} {noun}, of which one is drawn." * (count > 1)


def plain_panel(case: Case, name: str, side: str, values: np.ndarray | None = None) -> Panel:
    """An operand, or the `values` of a result, as it is."""
    values = case.operands[name] if values is None else values
    return Panel(
        name, planar(values, case.rank), side, name, letters=letters_of(case, side)[: max(values.ndim, 2)]
    )


def framed_panel(case: Case, name: str, side: str, values: np.ndarray | None = None) -> Panel:
    """The same, with its padding, and with notes on the positions that are special."""
    panel = plain_panel(case, name, side, values)
    panel.notes = _notes(case, name, side)
    if side == "x":
        panel.frames, panel.filler = (
            [frame_of(case.conv, axis) for axis in range(case.rank)],
            padding_reason(case),
        )
    return panel


def _notes(case: Case, name: str, side: str) -> list[Note]:
    found: dict[tuple[str, str], list[np.ndarray]] = {}
    effect = "so it gets no term" if name == "output" else "so it gets no gradient"
    effect = "so it is never used" if name == "grad_output" else effect
    for axis in range(case.rank):
        table, positions = meetings(case.conv, axis), np.arange(case.shape(name)[2 + axis])
        dead = positions[~np.isin(positions, table[side][table["x"] != PADDING], kind="table")]
        reasons = {("dead", f"it meets only padding, {effect}"): dead}
        if side == "x":
            past = dead > table["padded"].max()
            reasons = {
                ("added", "added by output_padding"): positions[::-1][: case.conv.output_padding[axis]],
                ("dead", f"the windows step over it, {effect}"): dead[~past],
                ("dead", f"the last window ends before it, {effect}"): dead[past],
            }
        for key, lines in reasons.items():
            if len(lines):
                found.setdefault(key, [lines[:0]] * case.rank)[axis] = lines
    return [Note(*key, lines) for key, lines in found.items()]


def window_step(case: Case, result: str, values: np.ndarray, caption: str = "") -> Step:
    """The operands and the result's `values`, joined by the convolution's own sum."""
    roles = roles_of(case.op, result)
    first, second = (framed_panel(case, name, side) for name, side in roles.operands.items())
    total = framed_panel(case, result, roles.side, values)
    total.folds = bool(fold_words(case, result))
    axes = [
        a._replace(padding=before)
        for a, (before, _) in zip(case.conv.geometry.axes, case.conv.padding, strict=True)
    ]
    bias = plain_panel(case, "bias", roles.side) if result == "output" and "bias" in case.operands else None
    added: list[Panel | str] = ["+", bias] if bias else []
    link = Window(roles, [first, second], total, axes, "".join([*roles.operands.values(), roles.side]), bias)
    return Step(caption, [first, SIGNS[roles.primitive], second, *added, "=", total], link)


def ids_of(case: Case, name: str) -> np.ndarray:
    """Each cell's flat index. Rearranging these, not the values, remembers where a cell came from."""
    shape = case.shape(name)
    require_drawable(name, *shape)
    return np.arange(math.prod(shape)).reshape(shape)


def picked_ids(ids: np.ndarray, lines: Sequence[np.ndarray]) -> np.ndarray:
    """These positions of each plane, and fillers where they say `PADDING`."""
    require_drawable("with its padding, a tensor", *ids.shape[:2], *map(len, lines))
    return picked(ids, lines, FILLER)


def padded_ids(case: Case, name: str) -> np.ndarray:
    """The ids of a tensor on the x side, with its padding written out."""
    return picked_ids(ids_of(case, name), [frame_of(case.conv, axis).sources for axis in range(case.rank)])


def outside(case: Case, name: str) -> np.ndarray:
    """Which of `padded_ids` are padding that stands for a cell. Zero padding is told by its id."""
    inside = np.zeros(case.shape(name), bool)
    return np.pad(
        inside, [(0, 0), (0, 0), *case.conv.padding], constant_values=case.conv.padding_mode != "zeros"
    )


def written_out(case: Case, panel: Panel) -> Panel:
    """A panel of `padded_ids`, with its padding marked and the tensor's own indices."""
    return replace(
        panel,
        outside=outside(case, panel.tensor),
        filler=padding_reason(case),
        origin=tuple(-before for before, _ in case.conv.padding),
        letters=letters_of(case, "x"),
    )


def rearranged(case: Case, title: str, name: str, side: str | None, ids: np.ndarray, **more: Any) -> Panel:
    """The cells of an operand that `ids` name, and zeros for the fillers."""
    values = np.where(ids == FILLER, 0, case.operands[name].ravel()[ids])
    letters = letters_of(case, side)[:2] if side else ()
    return Panel(title, planar(values, 2), side, name, planar(ids, 2), letters=letters, **more)


def collected(case: Case, result: str, values: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Each of `values` added to the cell of the result that its id names, and then the bias."""
    kept, shape = ids != FILLER, case.shape(result)
    total = np.bincount(ids[kept], values[kept], math.prod(shape)).astype(np.float64).reshape(shape)
    return (
        total + planar(case.operands["bias"], case.rank)
        if result == "output" and "bias" in case.operands
        else total
    )


def ending(case: Case, result: str, steps: list[Step]) -> Sheet:
    """The sheet whose last step gives the result's cells in some arrangement, which this undoes."""
    caption, items, link = steps[-1]
    assert link is not None and link.result.ids is not None
    ids = link.result.ids
    values = collected(case, result, link.result.values, ids)
    side = roles_of(case.op, result).side
    final = plain_panel(case, result, side, values)
    if result == "output" and "bias" in case.operands:
        link = link._replace(bias=plain_panel(case, "bias", side))
        items = [*items, "+", link.bias]  # type: ignore[list-item]
    elif np.array_equal(ids, ids_of(case, result)) and link.result.side:
        link.result.title, link.result.ids, link.result.letters = result, None, final.letters
        return judged(case, steps, link.result)
    return judged(case, [*steps[:-1], Step(caption, [*items, "→", final], link)], final)


def judged(case: Case, steps: list[Step], final: Panel) -> Sheet:
    """The sheet whose own route arrives at `final`."""
    comparison = case.compare(final.tensor, final.values, by_view=True)
    final.marks = comparison.marks
    return Sheet(steps, final, case.autograd(final.tensor), comparison, "this view")
