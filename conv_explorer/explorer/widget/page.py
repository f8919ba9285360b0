"""The view as one HTML page that holds every scene of its cases, and needs no kernel and no network."""

import base64
import gzip
import itertools
import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

from ...geometry import choice, compact
from ...geometry.tables import RESULTS, rank_of
from ...limits import require_at_most
from ...output.markup import Markup, tag
from ..examples import PRESETS, Example
from ..exhibit import Exhibit
from ..selection import Selection, operand_cells
from ..text import title
from ..views import VIEWS
from . import bundle
from .scene import Json, scene_of

# A page holds each tensor and each result twice: about 20 bytes for an operand cell.
LARGEST_PAGE = 1_000_000
MOST_CASES = 500  # about a minute of work, and 10 MB
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"
_PAGE_STYLE = (
    ":root { color-scheme: light dark; } body { max-width: 1200px; margin: 12px auto; padding: 0 8px; }"
)
_START = 'renderPage(document.body, JSON.parse(document.getElementById("data").textContent));'


def page_of(exhibit: Exhibit, selection: Selection, vary: Mapping[str, Iterable[Any]]) -> str:
    values = _listed(vary)
    cases = {
        indices: _varied(exhibit, {name: values[name][at] for name, at in zip(values, indices, strict=True)})
        for indices in itertools.product(*(range(len(listed)) for listed in values.values()))
    }
    possible = {indices: case for indices, case in cases.items() if isinstance(case, Exhibit)}
    if not possible:
        raise ValueError(f"none of the cases of vary is possible; of the first: {next(iter(cases.values()))}")
    if (cells := sum(operand_cells(each.case) for each in possible.values())) > LARGEST_PAGE:
        raise ValueError(
            f"the operands have {cells:,} cells, but a page may hold {LARGEST_PAGE:,}; "
            "explain fewer samples, channels or cases, or save a .png or .svg"
        )
    first = next(
        (at for at, each in possible.items() if each.settings == exhibit.settings), next(iter(possible))
    )
    stored: Json = {}
    for indices, case in cases.items():
        if isinstance(case, str):
            entry = {"refusal": f"{case}. The picture shows the last settings that worked."}
        else:
            preset = (
                PRESETS[values["preset"][indices[list(values).index("preset")]]]
                if "preset" in values
                else None
            )
            opening = {"view": preset.view, "result": preset.result} if preset else {}
            entry = {
                "zipped": _zipped(
                    _scenes(case, selection.carried(exhibit.case, case.case)) | {"opening": opening}
                )
            }
        stored[",".join(map(str, indices))] = entry
    varied = [
        {"name": name, "titles": [_title(name, value) for value in listed], "chosen": chosen}
        for (name, listed), chosen in zip(values.items(), first, strict=True)
    ]
    opened = selection.carried(exhibit.case, possible[first].case)._asdict() | {"turn": 0}
    return _document(
        title(possible[first].case), json.dumps({"cases": stored, "varied": varied, "selection": opened})
    )


def _listed(vary: Mapping[str, Iterable[Any]]) -> dict[str, list[Any]]:
    if not isinstance(vary, Mapping):
        raise TypeError(f"vary must be a dict, such as {{'stride': [1, 2]}}, but got {vary!r}")
    values = {}
    for name, given in vary.items():
        choice("a key of vary", name, (*Example._fields, "preset"))
        if isinstance(given, str) or not isinstance(given, Iterable):
            raise TypeError(f"vary[{name!r}] must be a list of values, but got {given!r}")
        values[name] = list(itertools.islice(given, MOST_CASES + 1))
        if not values[name]:
            raise ValueError(f"vary[{name!r}] has no values")
    count = math.prod(map(len, values.values()))
    require_at_most(MOST_CASES, count, "vary would make {} cases or more", "give fewer values")
    return values


def _varied(exhibit: Exhibit, changes: dict[str, Any]) -> Exhibit | str:
    """The exhibit with these changes, or the reason why they don't go together."""
    if not changes:
        return exhibit
    settings = exhibit.wanted(**{name: value for name, value in changes.items() if name != "preset"})
    if "preset" in changes:
        preset = PRESETS[choice("preset", changes.pop("preset"), PRESETS)].at_rank(rank_of(settings.op))
        settings = preset.changed(**exhibit.case.options._asdict() | changes)
    try:
        return exhibit.under(settings)
    except (RuntimeError, TypeError, ValueError) as error:
        return str(error)


def _title(name: str, value: Any) -> str:
    if name == "preset":
        return PRESETS[value].title
    return "×".join(map(str, value)) if isinstance(value := compact(value), tuple | list) else str(value)


def _scenes(exhibit: Exhibit, selection: Selection) -> Json:
    scenes: dict[str, Json] = {}
    arrays: Json = {}
    for view, result in [*itertools.product(VIEWS, RESULTS[:3]), ("terms", "grad_bias")]:
        shown = Selection(view, result, planes=selection.planes, centre=selection.centre)
        key = f"{view} {result}"
        scenes[key] = scene_of(exhibit, shown, whole=True, live=False)
        if "tooLarge" in scenes[key]:
            sliced = scene_of(exhibit, shown._replace(sliced=True), whole=True, live=False)
            scenes[f"{key} sliced"] = sliced | {"positions": None}
    for scene in scenes.values():
        arrays |= scene.pop("arrays", {})
    return {"scenes": scenes, "arrays": arrays}


def _zipped(content: Json) -> str:
    """Each case is packed by itself, so that a phone unpacks only the one on show."""
    data = json.dumps(content, separators=(",", ":"), default=lambda raw: base64.b64encode(raw).decode())
    return base64.b64encode(gzip.compress(data.encode(), 6, mtime=0)).decode()


def _document(name: str, data: str) -> str:
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("title", name),
        tag("style", Markup(_PAGE_STYLE + bundle.style())),
    ]
    body = [
        tag("noscript", "This page needs JavaScript."),
        # Without "<", no text in the data can end the element.
        tag("script", Markup(data.replace("<", "\\u003c")), type="application/json", id="data"),
        tag("script", Markup(bundle.script() + _START), type="module"),
    ]
    return "<!doctype html>\n" + tag("html", tag("head", head), tag("body", body), lang="en")
