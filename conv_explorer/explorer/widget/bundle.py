"""The view's ES modules as the one text that anywidget and an exported page both need."""

import re
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

_IMPORT = re.compile(r'^import \{[^}]*\} from "[./\w]*/(\w+\.js)";\n', re.MULTILINE)


def _sources(suffix: str, folders: tuple[Path, ...]) -> dict[str, str]:
    paths = (
        path
        for folder in (Path(__file__).parent / "static", *folders)
        for path in sorted(folder.glob(suffix))
    )
    return {path.name: path.read_text("utf-8") for path in paths}


@cache
def script(*folders: Path) -> str:
    """The view's modules and those of `folders`, each after those that it imports.

    They share one scope, so the names of the files must differ, and so must top-level names.
    """
    sources = _sources("*.js", folders)
    order = TopologicalSorter({name: _IMPORT.findall(source) for name, source in sources.items()})
    return "\n".join(_IMPORT.sub("", sources[name]) for name in order.static_order())


@cache
def style(*folders: Path) -> str:
    return "\n".join(_sources("*.css", folders).values())
