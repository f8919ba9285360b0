"""The report as a widget, below which a wrong cell opens in the explorer."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
import ipywidgets
import traitlets

_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


class ReportView(anywidget.AnyWidget):
    _esm = Path(__file__).with_name("view.js").read_text(encoding="utf-8")
    html = traitlets.Unicode().tag(sync=True)


def live_view(html: str, explore: Callable[[str, tuple[int, ...]], Any]) -> dict[str, Any]:
    """The entry of a MIME bundle. `explore(result, cell)` makes the explorer."""
    view = ReportView(html=html)
    box = ipywidgets.VBox([view])
    explorers: dict[str, Any] = {}  # each result has its own case

    def open_cell(_: Any, message: dict[str, Any], buffers: Any) -> None:
        result, cell = message["result"], tuple(message["cell"])
        if result not in explorers:
            explorers[result] = explore(result, cell)
        explorers[result].result, explorers[result].cell = result, cell
        box.children = (view, explorers[result])

    view.on_msg(open_cell)
    return {_WIDGET_VIEW: box._repr_mimebundle_()[_WIDGET_VIEW]}
