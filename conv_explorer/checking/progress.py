"""The progress bar of a slow check."""

import sys
from importlib import import_module
from typing import Any

from tqdm import tqdm

from ..output.markup import tag

_QUIET_SECONDS = 2  # a check that ends sooner shows no bar


class _NotebookBar(tqdm):  # type: ignore[type-arg]
    """Plain HTML. Jupyter paints a bar on stderr red, and a widget leaves an error in a saved notebook."""

    _handle: Any = None

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        # How many cases it takes to describe a failure is not known beforehand.
        share = {"value": self.n, "max": self.total} if self.n < (self.total or 0) else {}
        bar = tag("progress", style="width: 16em; vertical-align: middle", **share)
        words = f" {self.desc}: {self.n}{f' of {self.total}' * bool(share)} cases"
        shown = {"text/html": str(tag("div", bar, words))} if msg is None else {}
        if self._handle:
            self._handle.update(shown or {"text/html": "", "text/plain": ""}, raw=True)
        elif shown:
            self._handle = import_module("IPython.display").display(shown, raw=True, display_id=True)


def progress_bar(name: str) -> Any:
    ipython = sys.modules.get("IPython")
    options: dict[str, Any] = {"desc": f"checking {name}", "delay": _QUIET_SECONDS, "leave": False}
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return _NotebookBar(**options, mininterval=0.25)
    return tqdm(**options, unit=" cases", disable=not (sys.stderr and sys.stderr.isatty()))
