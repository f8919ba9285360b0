"""The link between a report's HTML and the kernel, through which a wrong cell opens in the explorer."""

import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
import traitlets


class ReportListener(anywidget.AnyWidget):
    """A widget that is never displayed. `explore(result, cell)` makes the explorer."""

    _esm = Path(__file__).with_name("view.js").read_text(encoding="utf-8")
    report = traitlets.Unicode().tag(sync=True)

    def __init__(self, explore: Callable[[str, tuple[int, ...]], Any]) -> None:
        super().__init__(report=uuid.uuid4().hex)
        self._explore = explore
        self.explorer: Any = None
        self.on_msg(self._open)

    def _open(self, _: Any, message: dict[str, Any], buffers: Any) -> None:
        """Each click gets a new explorer, whatever was done to the last."""
        if self.explorer is not None:
            self.explorer.close()
        try:
            self.explorer = self._explore(message["result"], tuple(message["cell"]))
        except (ValueError, RuntimeError) as error:  # a case that is too large to draw
            self.explorer = None
            self.send({"error": str(error)})
        else:
            self.send({"explorer": self.explorer.model_id})
