"""The view as one HTML page that holds every scene, and needs no kernel and no network."""

import base64
import json

from ...geometry.tables import RESULTS
from ...limits import require_at_most
from ...output.markup import Markup, tag
from ..case import Case
from ..terms import Index
from ..text import title
from ..views import VIEWS
from . import bundle
from .scene import Json, Selection, operand_cells, scene_of

# A page holds each tensor and each result twice: about 20 bytes for an operand cell.
LARGEST_PAGE = 1_000_000
MOST_LISTED_MEETINGS = 2**21  # each takes 16 bytes for each result
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"
_PAGE_STYLE = (
    ":root { color-scheme: light dark; } body { max-width: 1200px; margin: 16px auto; padding: 0 16px; }"
)
_START = 'renderPage(document.body, JSON.parse(document.getElementById("data").textContent));'


def page_of(case: Case, view: str, result: str, cell: Index | None) -> str:
    if (cells := operand_cells(case)) > LARGEST_PAGE:
        raise ValueError(
            f"the operands have {cells:,} cells, but a page may hold {LARGEST_PAGE:,}; "
            "explain fewer samples or channels, or save a .png or .svg"
        )
    meetings = sum(axis.y_size * axis.kernel for axis in case.conv.geometry.axes)
    what = "the page would list {} meetings of a window with a tap"
    require_at_most(MOST_LISTED_MEETINGS, meetings, what, "save a .png or .svg")
    selection = Selection.opening(case, view, result, cell)
    scenes: dict[str, Json] = {}
    arrays: Json = {}
    for view in VIEWS:
        for result in RESULTS:
            shown = selection._replace(view=view, result=result, cell=None, sliced=False)
            key = f"{view} {result}"
            scenes[key] = scene_of(case, shown, whole=True, live=False, notes=[])
            if "tooLarge" in scenes[key]:
                sliced = scene_of(case, shown._replace(sliced=True), whole=True, live=False, notes=[])
                scenes[f"{key} sliced"] = sliced | {"positions": None}
    for scene in scenes.values():
        arrays |= scene.pop("arrays", {})
    content = {"scenes": scenes, "arrays": arrays, "selection": selection.to_json()}
    data = json.dumps(content, separators=(",", ":"), default=lambda raw: base64.b64encode(raw).decode())
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("title", title(case)),
        tag("style", Markup(_PAGE_STYLE + bundle.style())),
    ]
    body = [
        tag("noscript", "This page needs JavaScript."),
        # Without "<", no text in the data can end the element.
        tag("script", Markup(data.replace("<", "\\u003c")), type="application/json", id="data"),
        tag("script", Markup(bundle.script() + _START), type="module"),
    ]
    return "<!doctype html>\n" + tag("html", tag("head", head), tag("body", body), lang="en")
