"""The explorer's state, and its traffic with the browser."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import anywidget
import ipywidgets as widgets
import numpy as np
import traitlets

from ...geometry import choice
from ...geometry.tables import RESULTS
from ...output.markup import tag
from ..case import Case
from ..examples import PRESETS, Example
from ..figures.sheets import figure_of
from ..terms import Planes
from ..text import cell_name, title
from ..views import VIEWS
from . import bundle
from .controls import Controls, close_tree
from .scene import LARGEST_WHOLE, WINDOW, Selection, operand_cells, pack_digest, scene_of


class Grids(anywidget.AnyWidget):
    """The grids. Python writes `scene` and `digest`; either side writes `selection`."""

    _esm = bundle.script()
    _css = bundle.style()
    scene = traitlets.Dict().tag(sync=True)
    digest = traitlets.Dict().tag(sync=True)
    selection = traitlets.Dict().tag(sync=True)


class CaseWidget(widgets.VBox):
    """Keeps the controls, the grids and the public traits in step with one case and one selection."""

    result = traitlets.Unicode("grad_weight")
    view = traitlets.Unicode("terms")
    cell = traitlets.Any(None, allow_none=True)
    settings = traitlets.Dict()

    def __init__(
        self,
        case: Case,
        own: dict[str, np.ndarray],
        result: str,
        view: str,
        cell: Any,
        notes: Sequence[str] = (),
    ) -> None:
        """`own` are the operands that the user brought, which return whenever the settings fit them."""
        self._case, self._own, self._notes = case, own, list(notes)
        self._drawn: list[Any] = []
        self._selection = Selection.opening(case, view, result, cell)
        scene = self._scene(self._selection)  # before any widget exists, in case it raises
        self._controls = Controls(self._on_controls, self._on_preset)
        self._message = widgets.HTML(layout={"display": "none"}).add_class("ce-message")
        self._grids = Grids(scene=scene, selection=self._selection.to_json())
        super().__init__([self._controls, self._message, self._grids])
        self._show_settings()
        self._publish()
        self._grids.observe(self._on_selection, "selection")
        self._grids.on_msg(self._on_message)

    def update(self, **settings: Any) -> None:
        """Change settings, such as `stride=2`. An impossible one raises, and nothing changes."""
        self._load(Example.of(self._case).changed(**settings))
        self._show_settings()
        self._controls.preset.value = ""

    def close(self) -> None:
        for child in getattr(self, "children", ()):
            close_tree(child)
        if self.comm is not None:
            self.layout.close()
        super().close()

    def __repr__(self) -> str:
        return f"<explorer of {self.result} of {title(self._case)}>"

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """With a picture, for where widgets don't run."""
        view, result, cell, planes, *_ = self._selection
        shown = "terms" if {"tooLarge", "slice"} & self._grids.scene.keys() else view
        picture = figure_of(self._case, shown, result, cell or self._case.cell_near(result, planes), planes)
        return super()._repr_mimebundle_(**options) | {"image/png": picture._repr_png_()}

    # What to draw

    def _kept_cell(self, result: str) -> Any:
        """The pinned cell, if `result` has it."""
        try:
            return self._selection.cell and self._case.cell(result, self._selection.cell)
        except IndexError:
            return None

    def _scene(self, selection: Selection) -> dict[str, Any] | None:
        """The scene for a selection, or None if the browser has all that it needs."""
        case = self._case
        whole = operand_cells(case) <= LARGEST_WHOLE
        is_cropped = max(max(operand.shape[2:], default=0) for operand in case.operands.values()) > WINDOW
        needs = [case.serial, selection.view, selection.result, selection.sliced]
        needs += [selection.planes] * (selection.sliced or not whole)
        needs += [selection.centre] * (selection.sliced or (is_cropped and not whole))
        if needs == self._drawn:
            return None
        notes = self._notes + [
            f"Your {name}, of shape {own.shape}, doesn't fit these settings, so small integers stand in."
            for name, own in self._own.items()
            if name in case.operands and own.shape != case.shape(name)
        ]
        scene = scene_of(case, selection, whole=whole, live=True, notes=notes)
        self._drawn = needs
        return scene

    def _select(self, selection: Selection, *, is_news: bool = True) -> None:
        """What the browser chose itself is no news to it: sent back, it would undo later keystrokes."""
        scene, self._selection = self._scene(selection), selection
        with self._grids.hold_sync():
            if is_news:
                self._grids.selection = selection.to_json()
            if scene:
                self._grids.scene = scene
        self._publish()

    def _publish(self) -> None:
        """Bring the public traits up to date. Their observers in this class then find nothing to do."""
        with self.hold_trait_notifications():
            self.settings = Example.of(self._case)._asdict()
            self.result, self.view, self.cell = (
                getattr(self._selection, n) for n in ("result", "view", "cell")
            )

    def _load(self, settings: Example, own: dict[str, np.ndarray] | None = None, **selected: Any) -> None:
        own = self._own if own is None else own
        self._show(settings.case(own, self._case.candidate), own, self._notes, **selected)

    def _show(self, case: Case, own: dict[str, np.ndarray], notes: list[str], **selected: Any) -> None:
        """Go over to another case. If that fails, the last one stays."""
        before = self._case, self._own, self._notes
        self._case, self._own, self._notes = case, own, notes
        try:
            selection = self._selection._replace(**selected)
            if any(case.shape(name) != before[0].shape(name) for name in RESULTS) or case.op != before[0].op:
                cell = selection.cell and self._kept_cell(selection.result)
                selection = Selection.opening(case, selection.view, selection.result, cell)
            self._select(selection)
        except BaseException:
            self._case, self._own, self._notes = before
            raise
        self._say(None)

    def _show_settings(self) -> None:
        self._controls.show(Example.of(self._case))

    def _say(self, message: str | None) -> None:
        self._message.value = tag("span", message, role="alert") if message else ""
        self._message.layout.display = None if message else "none"

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """An error that the browser caused has no traceback to go to, so it goes on the page."""
        try:
            yield
        except Exception as error:
            self._say(f"{error}. The picture shows the last settings that worked.")

    # From Python

    @traitlets.validate("result", "view")
    def _valid_name(self, proposal: Any) -> str:
        name = proposal.trait.name
        return choice(name, proposal.value, RESULTS if name == "result" else VIEWS)

    @traitlets.validate("cell")
    def _valid_cell(self, proposal: Any) -> Any:
        return None if proposal.value is None else self._case.cell(self.result, proposal.value)

    @traitlets.validate("settings")
    def _valid_settings(self, proposal: Any) -> dict[str, Any]:
        if proposal.value != Example.of(self._case)._asdict():
            self.update(**proposal.value)  # here, so that the trait keeps its value if this raises
        return Example.of(self._case)._asdict()

    @traitlets.observe("result", "view", "cell")
    def _on_trait(self, change: Any) -> None:
        if (self.result, self.view, self.cell) != tuple(
            getattr(self._selection, n) for n in ("result", "view", "cell")
        ):
            cell = self._kept_cell(self.result) if self.cell == self._selection.cell else self.cell
            self._select(
                self._selection._replace(result=self.result, view=self.view).pinned(self._case, cell)
            )

    # From the browser

    def _on_controls(self) -> None:
        with self._reporting():
            self._load(Example.of(self._case).changed(**self._controls.read()))

    def _on_preset(self, name: str) -> None:
        preset = PRESETS[name]
        settings = preset.settings._replace(**self._case.options._asdict())
        with self._reporting():
            self._load(settings, result=preset.result, view=preset.view, cell=None)
            self._show_settings()

    def _on_selection(self, change: Any) -> None:
        if change.new == self._selection.to_json():
            return
        sent = Selection(**change.new)
        oh, ow = self._selection.centre if sent.centre == change.old["centre"] else sent.centre
        selection = sent._replace(planes=Planes(*sent.planes), centre=(oh, ow))
        with self._reporting():
            try:
                self._select(selection.pinned(self._case, sent.cell), is_news=False)
            except Exception:
                self._select(self._selection)  # or the browser would wait for a scene that never comes
                raise

    def _on_message(self, _: Any, message: dict[str, Any], buffers: Any) -> None:
        with self._reporting():
            if "edit" in message:
                self._edit(message["edit"], tuple(message["index"]), message["text"])
            elif message["result"] == self.result:
                self._answer(message["digest"])

    def _answer(self, cell: Any) -> None:
        case = self._case.counting() if self.view == "coverage" else self._case
        packed = pack_digest(case, self.result, case.cell(self.result, cell))
        self._grids.digest = packed | {
            "case": self._case.serial,
            "answer": self._grids.digest.get("answer", 0) + 1,
        }

    def _edit(self, name: str, index: tuple[int, ...], text: str) -> None:
        operand = self._case.operands[name].copy()
        try:
            with np.errstate(over="ignore"):
                operand[index] = operand.dtype.type(text.strip().replace("−", "-"))
        except (ValueError, OverflowError):
            raise ValueError(
                f"{cell_name(name, index)} takes a {operand.dtype} number, not {text!r}"
            ) from None
        self._load(Example.of(self._case), self._own | {name: operand})


def _setting(name: str) -> property:
    return property(lambda self: self.settings[name], lambda self, value: self.update(**{name: value}))


for _name in Example._fields:
    setattr(CaseWidget, _name, _setting(_name))
