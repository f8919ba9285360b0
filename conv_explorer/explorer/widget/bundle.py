"""The view's ES modules as the one text that anywidget and an exported page both need."""

import re
from functools import cache
from graphlib import TopologicalSorter
from importlib.resources import files

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(\w+\.js)";\n', re.MULTILINE)


def _sources(suffix: str) -> dict[str, str]:
    paths = sorted((files(__package__) / "static").iterdir(), key=lambda path: path.name)
    return {path.name: path.read_text("utf-8") for path in paths if path.name.endswith(suffix)}


@cache
def script() -> str:
    """Each module after those that it imports. They share one scope, so top-level names must differ."""
    sources = _sources(".js")
    order = TopologicalSorter({name: _IMPORT.findall(source) for name, source in sources.items()})
    return "\n".join(_IMPORT.sub("", sources[name]) for name in order.static_order())


@cache
def style() -> str:
    return "\n".join(_sources(".css").values())
