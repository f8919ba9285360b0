"""A sheet as the browser takes it: JSON with binary arrays, cut down to what is in view if it is large."""

import hashlib
import json
from typing import Any

import numpy as np

from ...geometry import x_position
from ...geometry.tables import RESULTS, is_transposed
from .. import text
from ..case import Case
from ..digest import digest
from ..exhibit import Exhibit
from ..selection import Selection, first_cell, require_small, sliced, wrong_cells
from ..sheet import Panel, Product, Sheet, Step, TooLarge
from ..terms import Index, names_of, roles_of
from ..views import VIEWS, is_wired, sheet_of

Json = dict[str, Any]

# Of a large case, one plane of each tensor travels, cropped to these sizes: that of an ImageNet image fits.
WINDOWS = {1: (4096,), 2: (256, 256), 3: (16, 64, 64)}


def pack(array: np.ndarray) -> Json:
    """In the narrowest of the browser's types that loses nothing."""
    kind = "uint8" if array.dtype in (np.uint8, np.bool_) else "int32"
    with np.errstate(all="ignore"):
        if array.dtype.kind == "f" or not np.array_equal(array, array.astype(kind)):
            kind = "float32" if np.array_equal(array, array.astype(np.float32), equal_nan=True) else "float64"
    return {"type": kind, "shape": list(array.shape), "data": array.astype(kind).tobytes()}


def pack_digest(case: Case, result: str, cell: Index) -> Json:
    """Single numbers go as text, since JSON has no NaN."""
    found = digest(case.sum(result, cell))
    largest = [
        {
            "term": place,
            "factors": [[text.cell_name(name, at), json.dumps(v)] for name, at, v in term.factors],
        }
        for place, term in found.largest.items()
    ]
    arrays = {name: pack(getattr(found, name)) for name in ("subtotals", "contributions", "curve")}
    about = {"case": case.serial, "result": result, "cell": cell}
    return about | arrays | {"total": json.dumps(found.total), "largest": largest}


def scene_of(exhibit: Exhibit, selection: Selection, *, whole: bool, live: bool) -> Json:
    """`whole` sends every plane. `live` says that Python is there to take edits."""
    case, view = exhibit.case, selection.shown_view
    scene: Json = {
        "op": case.op,
        "case": case.serial,
        "turn": 0,
        "view": view,
        "result": selection.result,
        "views": [[name, title] for name, (title, _) in VIEWS.items()],
        "results": [[name, name] for name in RESULTS],
        "centre": selection.centre,
        "positions": list(zip(text.letters_of(case, "y")[2:], case.conv.geometry.extent("y"), strict=True)),
        "notes": exhibit.notes,
    }
    try:
        require_small(case, view)
        sheet = sheet_of(case, view, selection.result)
    except TooLarge as error:
        if not selection.sliced:
            return scene | {"tooLarge": str(error), "offersSlice": True}
        case, selection, scene["slice"] = sliced(case, selection)
        exhibit, whole, live = Exhibit(case), True, False
        try:
            sheet = sheet_of(case, view, selection.result)
        except TooLarge as again:
            return scene | {"tooLarge": f"even in a slice, {again}"}
    scene |= _Packer(exhibit, selection, whole, live and view != "coverage").sheet(sheet)
    if view == "terms":
        scene["code"] = _code(case, selection.result)
    return scene


def _code(case: Case, result: str) -> Json:
    roles = roles_of(case.op, result)
    names = names_of(case.op, result)
    if result == "grad_bias":
        names = {"y": "grad_output", "total": result}
    is_padded = case.conv.padding_mode != "zeros"
    if is_padded and "x" in names:
        names["x"] += " with its padding"
    swapped = (
        "; so here i and o, c and m have traded places" if is_transposed(case.op) and "x" in names else ""
    )
    return {
        "listing": text.listing(roles.primitive),
        "roles": ", ".join(f"{side} = {name}" for side, name in names.items()) + swapped,
        "shift": [before * is_padded for before, _ in case.conv.padding],
        "snippet": text.snippet(case, result),
    }


class _Packer:
    """Writes a sheet's panels and steps, and collects their arrays under keys that name their content."""

    def __init__(self, exhibit: Exhibit, selection: Selection, whole: bool, editable: bool) -> None:
        self.exhibit, self.case, self.selection = exhibit, exhibit.case, selection
        self.whole, self.editable = whole, editable
        self.arrays: dict[str, Json] = {}

    def sheet(self, sheet: Sheet) -> Json:
        case, result, panels = self.case, self.selection.result, sheet.panels
        start = first_cell(case, sheet, self.selection)
        wired = is_wired(case, self.selection.view, result)
        has_digest = not self.whole and self.selection.shown_view == "terms"
        return {
            "title": text.title(case),
            "formula": text.formula(case, result),
            "key": text.key(case, result, sheet, wired),
            "headline": sheet.headline,
            "wired": wired,
            "labels": sheet.labels,
            "unjudged": bool(sheet.unjudged or sheet.ruled),
            "ruled": bool(sheet.ruled),
            "shapes": {name: case.shape(name) for name in (*RESULTS, *case.operands)},
            "groupSizes": [case.conv.weight_shape[0] // case.conv.geometry.groups, case.conv.weight_shape[1]],
            "whole": self.whole,
            "panels": [self.panel(panel) for panel in panels],
            "steps": [self.step(step, panels) for step in sheet.steps],
            "final": panels.index(sheet.result),
            "expected": self.piece(sheet.expected, sheet.result.side),
            "source": sheet.source,
            "verdict": sheet.verdict,
            "ok": bool(sheet.comparison and sheet.comparison.ok),
            "limit": sheet.comparison and json.dumps(sheet.comparison.limit),
            "wrong": wrong_cells(case, sheet),
            "start": start,
            "digest": pack_digest(case, result, start) if has_digest else None,
            "arrays": self.arrays,
        }

    def panel(self, panel: Panel) -> Json:
        arrays = {"values": panel.values, "ids": panel.ids, "marks": panel.marks}
        arrays["outside"] = panel.outside if panel.has_outside else None
        start, size = self.window(panel.values.shape, panel.side)
        notes = [
            note._asdict()
            | {
                "lines": [
                    line[(line >= first) & (line < first + count)].tolist()
                    for line, first, count in zip(note.lines, start[2:], size[2:], strict=True)
                ]
            }
            for note in panel.notes
        ]
        frames = [  # what stands before the tensor, and after it
            [frame.sources[: frame.before].tolist(), frame.sources[frame.before + count :].tolist()]
            for frame, count in zip(panel.frames or (), panel.values.shape[2:], strict=False)
        ]
        editable = self.editable and panel.ids is None and panel.tensor in self.case.operands
        named = (
            "title",
            "side",
            "tensor",
            "filler",
            "folds",
            "origin",
            "tiles",
            "shaded",
            "letters",
            "place",
        )
        return {
            **{key: getattr(panel, key) for key in named},
            **{
                key: None if array is None else self.piece(array, panel.side) for key, array in arrays.items()
            },
            "frames": frames or None,
            "notes": notes,
            "editable": editable,
            "edited": list(self.exhibit.edits_of(panel.tensor)) if editable else [],
        }

    def step(self, step: Step, panels: list[Panel]) -> Json:
        items = [item if isinstance(item, str) else panels.index(item) for item in step.items]
        link: Json | None = None
        if step.link:
            link = {
                "operands": [panels.index(panel) for panel in step.link.operands],
                "result": panels.index(step.link.result),
                "bias": step.link.bias and panels.index(step.link.bias),
            }
            if not isinstance(step.link, Product):
                link |= {"axes": [axis._asdict() for axis in step.link.axes], "sides": list(step.link.sides)}
                link |= {
                    "summed": step.link.roles.summed,
                    "letter": text.summed_letter(self.case, self.selection.result),
                }
        return {"caption": step.caption, "items": items, "link": link}

    def piece(self, array: np.ndarray, side: str | None) -> str:
        start, size = self.window(array.shape, side)
        part = array[tuple(slice(first, first + count) for first, count in zip(start, size, strict=True))]
        return self.keep(pack(part) | {"shape": list(array.shape), "start": start, "size": size})

    def window(self, shape: Index, side: str | None) -> tuple[list[int], list[int]]:
        """The start and the size of the part of an array that travels."""
        if self.whole or not side:
            return [0] * len(shape), list(shape)
        size = np.minimum(shape, (1, 1, *WINDOWS[self.case.rank]))
        wanted = [*self.selection.planes.lead(self.case.conv, side), *(self.centre(side) - size[2:] // 2)]
        return np.clip(wanted, 0, np.subtract(shape, size)).tolist(), size.tolist()

    def centre(self, side: str) -> list[int]:
        cell, conv = self.selection.cell, self.case.conv
        if cell and len(cell) > 1 and side == roles_of(self.case.op, self.selection.result).side:
            return list(cell[2:])
        if self.selection.result == "grad_bias":  # whose sum has no kernel, and so no positions of y
            return list(self.selection.centre)
        axes = zip(conv.geometry.axes, self.selection.centre, strict=True)
        return [{"x": x_position(axis, o, axis.kernel // 2), "y": o, "w": 0}[side] for axis, o in axes]

    def keep(self, packed: Json) -> str:
        about = repr([value for name, value in packed.items() if name != "data"])
        key = hashlib.blake2b(about.encode() + packed["data"], digest_size=8).hexdigest()
        self.arrays[key] = packed
        return key
