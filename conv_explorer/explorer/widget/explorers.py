"""The widgets that `explore` and `explore_model` return."""

from typing import TYPE_CHECKING, Any

import ipywidgets as widgets
import traitlets

from ..story import Story
from .explorer import CaseWidget

if TYPE_CHECKING:
    from ..network.capture import Capture


class Explorer(CaseWidget):
    """Controls and grids for one convolution.

    `result`, `view` and `cell` (the pinned cell, or None) are traits to read, set and observe. So is
    `settings`, a dict, though `update(stride=2)` and `explorer.stride = 2` are shorter.
    """

    def __init__(self, *arguments: Any, like: Any = None) -> None:
        super().__init__(*arguments)
        self._like = like.new_empty(0) if hasattr(like, "new_empty") else None

    @property
    def story(self) -> Story:
        """The case on show, as `explain` would give it."""
        return Story(self._case, self._like)


class ModelExplorer(Explorer):
    """The explorer with a list of a model's convolutions. `layer`, one of `layers`, is a trait too."""

    layer = traitlets.Any()

    def __init__(self, capture: "Capture", layer: Any) -> None:
        self._capture, self._name = capture, capture.name_of(0 if layer is None else layer)
        case, notes = capture.case(self._name)
        super().__init__(case, case.given, "grad_weight", "terms", None, notes, like=capture.like)
        options = [(capture.describe(name), name) for name in self.layers]
        self._list = widgets.Dropdown(options=options, value=self._name, description="layer")
        self._list.add_class("ce-set-layer").observe(self._on_list, "value")
        folded = widgets.Accordion([self._controls], titles=["Settings: what if this layer were different?"])
        self.children = [
            widgets.HBox([self._list]).add_class("ce-controls"),
            folded,
            self._message,
            self._grids,
        ]
        self.layer = self._name

    @property
    def layers(self) -> tuple[str, ...]:
        """The names of the convolutions, in the order in which they ran."""
        return tuple(self._capture.calls)

    @traitlets.validate("layer")
    def _open_layer(self, proposal: Any) -> str:
        name = self._capture.name_of(proposal.value)
        if name != self._name:
            case, notes = self._capture.case(name)
            self._show(case, case.given, notes, cell=None)
            self._show_settings()
            self._name = self._list.value = name
        return name

    def _on_list(self, change: Any) -> None:
        with self._reporting():
            self.layer = change.new
