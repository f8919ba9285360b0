"""The view's ES modules as the one text that anywidget and an exported page both need."""

import re
from functools import cache
from graphlib import TopologicalSorter
from importlib.resources import files

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(\w+\.js)";\n', re.MULTILINE)


@cache
def script() -> str:
    """Each module after those that it imports. They share one scope, so top-level names must differ."""
    folder = files(__package__) / "static"
    sources = {path.name: path.read_text("utf-8") for path in folder.iterdir() if path.name.endswith(".js")}
    order = TopologicalSorter({name: _IMPORT.findall(sources[name]) for name in sorted(sources)})
    return "\n".join(_IMPORT.sub("", sources[name]) for name in order.static_order())


@cache
def style() -> str:
    return (files(__package__) / "static" / "explorer.css").read_text("utf-8")
