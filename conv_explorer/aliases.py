"""The paths by which released notebooks and docs import modules that have moved."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "figures": "explorer.figures",
    "figures.cuda": "explorer.figures.grids",
    "figures.speed": "bench.charts",
    "reports": "output",
    "reports.tracing": "tracing",
}


class Aliases:
    """A finder and loader, for Python's import system."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, old = name.partition(".")
        return ModuleSpec(name, self) if package == __package__ and old in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        new = MOVED[module.__name__.partition(".")[2]]
        sys.modules[module.__name__] = import_module(f".{new}", __package__)


def install() -> None:
    sys.meta_path.append(Aliases())
