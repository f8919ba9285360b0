"""The ipywidgets that edit a case's settings."""

from collections.abc import Callable
from typing import Any

import ipywidgets as widgets

from ...geometry import PADDING_MODES, Pair
from ...geometry.tables import OPERATORS
from ..case import BACKENDS
from ..examples import COUNTS, PER_AXIS, PRESETS, Example

_LARGEST = 2**31 - 1


def close_tree(widget: widgets.Widget) -> None:
    """ipywidgets holds every widget until it is closed, and a box doesn't close what it holds."""
    for part in (*getattr(widget, "children", ()), *(getattr(widget, n, None) for n in ("layout", "style"))):
        if isinstance(part, widgets.Widget):
            close_tree(part)
    widgets.Widget.close(widget)


class PairControl(widgets.HBox):
    """A field for the height and one for the width, which move together while they are linked."""

    def __init__(self, name: str, changed: Callable[[], None], look: dict[str, Any]) -> None:
        label = name.removesuffix("_size") if name != "input_size" else "input size"
        self.fields = [
            widgets.BoundedIntText(
                min=PER_AXIS[name], max=_LARGEST, description=text, tooltip=f"{name}: {axis}", **look
            )
            for text, axis in ((label, "height"), ("×", "width"))
        ]
        self.link = widgets.ToggleButton(
            True, icon="link", tooltip=f"One {name} for both axes", layout=look["layout"]
        )
        super().__init__([*self.fields, self.link], _dom_classes=["ce-pair", f"ce-set-{name}"])
        self._changed, self._is_quiet = changed, False
        for part in self.children:
            part.observe(self._follow, "value")

    def _follow(self, change: Any) -> None:
        self.link.icon = "link" if self.link.value else "unlink"
        if self._is_quiet:
            return
        if self.link.value:
            self.value = (self.fields[change.owner is self.fields[1]].value,) * 2
        self._changed()

    @property
    def value(self) -> Pair:
        return self.fields[0].value, self.fields[1].value

    @value.setter
    def value(self, pair: Pair) -> None:
        self._is_quiet = True
        self.link.value = self.link.value and pair[0] == pair[1]
        self.fields[0].value, self.fields[1].value = pair
        self._is_quiet = False


class Controls(widgets.VBox):
    """Calls `changed()` when the user edits a setting, and `chosen(name)` when they pick a preset."""

    def __init__(self, changed: Callable[[], None], chosen: Callable[[str], None]) -> None:
        self._changed, self._chosen, self._is_quiet = changed, chosen, False
        # A layout and a style are widgets too, and each widget costs the browser time: share them.
        look = {"layout": widgets.Layout(), "style": widgets.widget_description.DescriptionStyle()}
        self.pairs = {name: PairControl(name, self._report, look) for name in PER_AXIS}
        self.singles: dict[str, Any] = {
            "op": widgets.ToggleButtons(options=list(OPERATORS)[:2]),
            "backend": widgets.Dropdown(options=BACKENDS, description="backend", **look),
            **{
                name: widgets.BoundedIntText(1, min=1, max=_LARGEST, description=name, **look)
                for name in COUNTS
            },
            "bias": widgets.Checkbox(description="bias", indent=False),
            "padding_mode": widgets.Dropdown(options=PADDING_MODES, description="padding_mode"),
            "same": widgets.Checkbox(description='padding="same"', indent=False),
        }
        for name, control in self.singles.items():
            control.add_class(f"ce-set-{name}")
            control.observe(lambda _: self._report(), "value")
        titles = [("choose…", ""), *((preset.title, name) for name, preset in PRESETS.items())]
        self.preset = widgets.Dropdown(options=titles, description="preset", **look).add_class(
            "ce-set-preset"
        )
        self.preset.observe(self._pick, "value")
        op, backend, *others = self.singles.values()
        rows = [[op, self.preset, backend], [*self.pairs.values(), *others]]
        super().__init__([widgets.HBox(row).add_class("ce-controls") for row in rows])

    def _pick(self, change: Any) -> None:
        if change.new:
            self._chosen(change.new)

    def _report(self) -> None:
        if not self._is_quiet:
            self.preset.value = ""
            self._arrange()
            self._changed()

    def _arrange(self) -> None:
        """Offer only what the operator takes."""
        is_conv = self.singles["op"].value == "conv2d"
        for control in (self.singles["padding_mode"], self.singles["same"]):
            control.layout.display = None if is_conv else "none"
        self.pairs["output_padding"].layout.display = "none" if is_conv else None
        for field in self.pairs["padding"].fields:
            field.disabled = is_conv and self.singles["same"].value

    def read(self) -> dict[str, Any]:
        """The settings as they stand, possible or not."""
        values = {name: control.value for name, control in (self.pairs | self.singles).items()}
        is_same = values.pop("same")
        if values["op"] != "conv2d":
            return values | {"padding_mode": "zeros"}
        return values | {"output_padding": 0} | ({"padding": "same"} if is_same else {})

    def show(self, settings: Example) -> None:
        values = settings._asdict() | {"same": settings.padding == "same"}
        self._is_quiet = True
        for name, control in (self.pairs | self.singles).items():
            if not (name == "padding" and values["same"]):
                control.value = values[name]
        self._arrange()
        self._is_quiet = False
