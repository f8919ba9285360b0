"""A sheet as the browser takes it: JSON with binary arrays, cut down to what is in view if it is large."""

import hashlib
import json
from typing import Any, NamedTuple

import numpy as np

from ...geometry import Pair, choice, x_position
from ...geometry.tables import RESULTS
from .. import text
from ..bounds import require_viewable
from ..case import MISMATCH, Case
from ..digest import digest
from ..sheet import Panel, Product, Sheet, Step, TooLarge
from ..slicing import slice_of, y_position_near
from ..terms import Index, Planes, names_of, roles_of
from ..views import VIEWS, sheet_of

Json = dict[str, Any]

# Up to this many operand cells travel whole (a few hundred kB), and pointing never asks Python.
LARGEST_WHOLE = 50_000
# Of a larger case, one plane of each tensor travels, cropped to this side: that of an ImageNet image fits.
WINDOW = 256
# These views draw only the tensors themselves, so they can be cut down.
SCALABLE_VIEWS = ("terms", "coverage")
MOST_WRONG_CELLS = 200


class Selection(NamedTuple):
    """What the user looks at. `centre` is the position of y around which a window or a slice lies."""

    view: str = "terms"
    result: str = "grad_weight"
    cell: Index | None = None
    planes: Planes = Planes()
    centre: Pair = (0, 0)
    sliced: bool = False

    @classmethod
    def opening(cls, case: Case, view: str, result: str, cell: Any) -> "Selection":
        """On `cell`. Without one, in the first planes that have a wrong cell, or else more than zeros."""
        require_viewable(case.conv)
        (rows, cols), _ = case.conv.geometry
        names = choice("view", view, VIEWS), choice("result", result, RESULTS)
        selection = cls(*names, centre=(rows.y_size // 2, cols.y_size // 2))
        if cell is None and not isinstance(shown := case.shown(result), str):
            wrong = case.compare(result, shown).marks == MISMATCH
            if wrong.any():
                selection = selection.pinned(case, np.unravel_index(wrong.argmax(), wrong.shape))
            else:
                first = np.unravel_index((shown != 0).argmax(), shown.shape)
                selection = selection._replace(planes=selection.pinned(case, first).planes)
        return selection.pinned(case, cell)

    def pinned(self, case: Case, cell: Any) -> "Selection":
        if cell is None:
            return self._replace(cell=None)
        cell = case.cell(self.result, cell)
        planes = self.planes.showing(case.conv, roles_of(case.op, self.result), cell)
        return self._replace(
            cell=cell, planes=planes, centre=y_position_near(case, self.result, cell) or self.centre
        )

    def to_json(self) -> Json:
        return json.loads(json.dumps(self._asdict()))


def operand_cells(case: Case) -> int:
    return sum(operand.size for operand in case.operands.values())


def pack(array: np.ndarray) -> Json:
    """In the narrowest of the browser's types that loses nothing."""
    kind = "uint8" if array.dtype == np.uint8 else "int32"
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


def scene_of(case: Case, selection: Selection, *, whole: bool, live: bool, notes: list[str]) -> Json:
    """`whole` sends every plane. `live` says that Python is there to take edits."""
    view = "terms" if selection.result == "grad_bias" else selection.view
    scene: Json = {
        "op": case.op,
        "case": case.serial,
        "view": view,
        "result": selection.result,
        "views": [[name, title] for name, (title, _) in VIEWS.items()],
        "results": [[name, name] for name in RESULTS],
        "centre": selection.centre,
        "positions": [case.conv.geometry.rows.y_size, case.conv.geometry.cols.y_size],
    }
    try:
        if view not in SCALABLE_VIEWS and operand_cells(case) > LARGEST_WHOLE:
            raise TooLarge(f"the operands have {operand_cells(case):,} cells, and it takes {LARGEST_WHOLE:,}")
        sheet = sheet_of(case, view, selection.result)
    except TooLarge as error:
        if not selection.sliced:
            return scene | {"tooLarge": str(error), "offersSlice": True}
        case, scene["slice"] = slice_of(case, selection.planes, selection.centre)
        selection, whole, live = Selection(view, selection.result, centre=(1, 1)), True, False
        try:
            sheet = sheet_of(case, view, selection.result)
        except TooLarge as again:
            return scene | {"tooLarge": f"even in a slice, {again}"}
    scene |= _Packer(case, selection, whole, live and view != "coverage").sheet(sheet)
    scene["notes"] = notes + ([sheet.remark] if sheet.remark and sheet.comparison else [])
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
    return {
        "listing": text.listing(roles.primitive),
        "roles": ", ".join(f"{side} = {name}" for side, name in names.items()),
        "shift": [before * is_padded for before, _ in case.conv.padding],
        "snippet": text.snippet(case, result),
    }


class _Packer:
    """Writes a sheet's panels and steps, and collects their arrays under keys that name their content."""

    def __init__(self, case: Case, selection: Selection, whole: bool, editable: bool) -> None:
        self.case, self.selection, self.whole, self.editable = case, selection, whole, editable
        self.arrays: dict[str, Json] = {}

    def sheet(self, sheet: Sheet) -> Json:
        case, result, panels = self.case, self.selection.result, sheet.panels
        wrong: list[Any] = []
        if sheet.comparison:
            flat = np.flatnonzero(sheet.comparison.marks == MISMATCH)[:MOST_WRONG_CELLS]
            wrong = np.transpose(np.unravel_index(flat, case.shape(result))).tolist()
        start = case.cell_near(result, self.selection.planes, self.selection.centre)
        if self.whole:  # a wrong cell of this plane is of more interest
            start = next((tuple(cell) for cell in wrong if tuple(cell[:2]) == start[:2]), start)
        start = self.selection.cell or start
        has_digest = not self.whole and self.selection.view == "terms"
        return {
            "title": text.title(case),
            "formula": text.formula(case, result),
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
            "wrong": wrong,
            "start": start,
            "digest": pack_digest(case, result, start) if has_digest else None,
            "arrays": self.arrays,
        }

    def panel(self, panel: Panel) -> Json:
        arrays = {"values": panel.values, "ids": panel.ids, "marks": panel.marks}
        frames = panel.frames and [{"before": f.before, "sources": f.sources.tolist()} for f in panel.frames]
        return {
            **{key: getattr(panel, key) for key in ("title", "side", "tensor", "filler", "tiles", "shaded")},
            **{
                key: None if array is None else self.piece(array, panel.side) for key, array in arrays.items()
            },
            "frames": frames,
            "notes": [note._asdict() for note in panel.notes],
            "editable": self.editable and panel.ids is None and panel.tensor in self.case.operands,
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
                tables = [self.keep(pack(table)) for table in (step.link.rows, step.link.cols)]
                link |= {"summed": step.link.roles.summed, "tables": tables}
        return {"caption": step.caption, "items": items, "link": link}

    def piece(self, array: np.ndarray, side: str | None) -> str:
        start, size = [0, 0, 0, 0], list(array.shape)
        if not self.whole and side:
            lead, size = (
                self.selection.planes.lead(self.case.conv, side),
                [1, 1, *np.minimum(size[2:], WINDOW)],
            )
            wanted = [*lead, *(position - WINDOW // 2 for position in self.centre(side))]
            start = np.clip(wanted, 0, np.subtract(array.shape, size)).tolist()
        part = array[tuple(slice(first, first + count) for first, count in zip(start, size, strict=True))]
        return self.keep(pack(part) | {"shape": list(array.shape), "start": start, "size": list(part.shape)})

    def centre(self, side: str) -> list[int]:
        cell, ((rows, cols), _) = self.selection.cell, self.case.conv.geometry
        if cell and len(cell) == 4 and side == roles_of(self.case.op, self.selection.result).side:
            return list(cell[2:])
        axes = zip((rows, cols), self.selection.centre, strict=True)
        return [{"x": x_position(axis, o, axis.kernel // 2), "y": o, "w": 0}[side] for axis, o in axes]

    def keep(self, packed: Json) -> str:
        about = repr([value for name, value in packed.items() if name != "data"])
        key = hashlib.blake2b(about.encode() + packed["data"], digest_size=8).hexdigest()
        self.arrays[key] = packed
        return key
