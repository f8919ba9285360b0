"""The widget that `explore_model` returns."""

from pathlib import Path
from typing import Any

import traitlets

from ..exhibit import Exhibit
from ..widget import bundle
from ..widget.explorer import Explorer
from .capture import Capture

_STATIC = Path(__file__).parent / "static"


class ModelExplorer(Explorer):
    """The explorer with a list of a model's convolutions. `layer`, one of `layers`, is a trait too."""

    _esm = bundle.script(_STATIC)
    _css = bundle.style(_STATIC)
    layer = traitlets.Any()
    network = traitlets.Dict().tag(sync=True)

    def __init__(self, capture: Capture, layer: Any) -> None:
        self._capture, self._name = capture, capture.name_of(0 if layer is None else layer)
        super().__init__(self._exhibit_of(self._name), "grad_weight", "terms", None, like=capture.like)
        self.layer = self._name

    @property
    def layers(self) -> tuple[str, ...]:
        """The names of the convolutions, in the order in which they ran."""
        return tuple(self._capture.calls)

    def _exhibit_of(self, name: str) -> Exhibit:
        case, notes = self._capture.case(name)
        return Exhibit.of(case, *notes)

    @traitlets.validate("layer")
    def _open_layer(self, proposal: Any) -> str:
        name = self._capture.name_of(proposal.value)
        if name != self._name:
            self.show(self._exhibit_of(name))
            self._name = name
        self.network = {
            "layers": [[each, self._capture.describe(each)] for each in self.layers],
            "open": name,
        }
        return name

    def _do_layer(self, name: str) -> None:
        self.layer = name
