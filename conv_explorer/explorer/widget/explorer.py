"""The explorer's state, and its traffic with the browser."""

import io
import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from ...geometry import choice
from ...geometry.tables import RESULTS
from ...interrupts import load
from .. import exporting
from ..examples import PRESETS, Example
from ..exhibit import Edits, Exhibit
from ..selection import LARGEST_WHOLE, Selection, operand_cells
from ..story import Story
from ..terms import Planes
from ..text import title
from ..views import VIEWS
from . import bundle
from .display import compiling_told, still_of
from .form import form_of
from .scene import WINDOWS, Json, pack_digest, scene_of

MOST_UNDONE = 100


class Derived(traitlets.Any):
    """A trait that holds nothing: it reads the explorer's state, and setting it changes that or raises."""

    def get(self, obj: Any, cls: Any = None) -> Any:
        return obj._public.get(self.name)

    def set(self, obj: Any, value: Any) -> None:
        obj._assign(self.name, value)


class Explorer(anywidget.AnyWidget):
    """Controls and grids for one convolution.

    `result`, `view`, `cell` (the pinned cell, or None), each setting, and `settings` (all of them, as a
    dict) are traits to read, set, observe and link. An impossible value raises, and nothing changes.

    A subclass shows another case with `show`. To add a panel, it bundles a folder of its own
    (`_esm = bundle.script(folder)`, and `_css` alike) with a module that pushes a function onto `PANELS`
    of hosts.js. There `app.line.ask({do: "name", ...})` calls the subclass's method `_do_name`.
    """

    _esm = bundle.script()
    _css = bundle.style()
    # Python writes `scene` and `form`; either side writes `selection`.
    scene = traitlets.Dict().tag(sync=True)
    form = traitlets.Dict().tag(sync=True)
    selection = traitlets.Dict().tag(sync=True)

    result, view, cell, settings = (Derived() for _ in range(4))
    _public: Json = {}  # noqa: RUF012

    def __init__(self, exhibit: Exhibit, result: str, view: str, cell: Any, *, like: Any = None) -> None:
        self._exhibit, self._selection = exhibit, Selection.opening(exhibit.case, view, result, cell)
        self._like = like.new_empty(0) if hasattr(like, "new_empty") else None
        self._history: deque[tuple[Example | None, Edits]] = deque(maxlen=MOST_UNDONE)
        # The controls' changes that are impossible so far, and why. A further change may make them possible.
        self._refused: Json = {}
        self._refusal = ""
        self._turn = (
            0  # counts Python's own selections, so that one from the browser that crossed it is known
        )
        self._drawn = self._needs(exhibit, self._selection)
        scene = self._scene(exhibit, self._selection)  # before the widget exists, in case it raises
        super().__init__(scene=scene, selection=self._selection_json(), form=self._form())
        self._public = self._state()
        self.observe(self._on_selection, "selection")
        self.on_msg(self._on_message)

    def update(self, **settings: Any) -> None:
        """Change settings, such as `stride=2`. An impossible one raises, and nothing changes."""
        self._settle(self._exhibit.under(self._exhibit.wanted(**settings)))

    def reset(self) -> None:
        """Drop the edits."""
        if self._exhibit.edits:
            self._edit(self._exhibit.under(self._exhibit.settings, {}))

    def save(self, path: str | os.PathLike[str], *, vary: exporting.Variations | None = None) -> Path:
        """Write what is on screen: a picture (.png, .svg, .pdf), a .gif or an interactive page (.html).

        A GIF steps through the stamps in the stamp view. Elsewhere it steps through the terms if a cell
        is pinned or a term is chosen, else through the cells. With `vary`, such as `{"stride": [1, 2]}`,
        a page has a control for each key, and holds every combination of the values.
        """
        return exporting.save(path, self._exhibit, self._selection, vary)

    def show(
        self, exhibit: Exhibit, *, result: str | None = None, view: str | None = None, cell: Any = None
    ) -> None:
        """Go over to another case, such as `Exhibit.of(case, "a note")`. If that fails, this one stays."""
        self._settle(exhibit, Selection.opening(exhibit.case, view or self.view, result or self.result, cell))
        self._history.clear()
        self.form = self._form()

    @property
    def story(self) -> Story:
        """The case on show, as `explain` would give it."""
        return Story(self._exhibit, self._like)

    def close(self) -> None:
        if getattr(self, "comm", None) is not None:
            self.layout.close()
        super().close()

    def __repr__(self) -> str:
        return f"<explorer of {self.result} of {title(self._exhibit.case)}>"

    def _repr_mimebundle_(self, **options: Any) -> Any:
        """With a picture, for where widgets don't run."""
        selection = self._selection
        if {"tooLarge", "slice"} & self.scene.keys():
            selection = selection._replace(view="terms", sliced=False, focus=None, held=None, step=None)
        case, notes = self._exhibit.case, self._exhibit.notes
        picture = load("explorer.figures.drawing").Drawing(case, selection, notes).figure()
        data, metadata = super()._repr_mimebundle_(**options)  # type: ignore[misc]
        return data | {"image/png": picture._repr_png_()}, metadata

    def _ipython_display_(self, **options: Any) -> None:
        from IPython.display import display

        data, metadata = self._repr_mimebundle_()
        display(data, metadata=metadata, raw=True)
        display({"text/html": still_of(data["image/png"], f"ce-{os.urandom(6).hex()}")}, raw=True)

    # What to draw

    @staticmethod
    def _needs(exhibit: Exhibit, selection: Selection) -> list[Any]:
        """All that a scene depends on."""
        case = exhibit.case
        whole = operand_cells(case) <= LARGEST_WHOLE
        sizes = (
            zip(operand.shape[2:], WINDOWS[case.rank], strict=False) for operand in case.operands.values()
        )
        is_cropped = not whole and any(size > window for pairs in sizes for size, window in pairs)
        needs = [case.serial, selection.view, selection.result, selection.sliced]
        needs += [selection.planes] * (selection.sliced or not whole)
        return needs + [selection.centre] * (selection.sliced or is_cropped)

    @staticmethod
    def _scene(exhibit: Exhibit, selection: Selection) -> Json:
        return scene_of(exhibit, selection, whole=operand_cells(exhibit.case) <= LARGEST_WHOLE, live=True)

    def _selection_json(self) -> Json:
        listed = {
            name: list(v) if isinstance(v, tuple) else v for name, v in self._selection._asdict().items()
        }
        return listed | {"turn": self._turn}

    def _form(self, message: str = "") -> Json:
        exhibit = self._exhibit
        try:
            wanted = exhibit.wanted(**self._refused)
        except (RuntimeError, TypeError, ValueError):  # no control can hold this
            wanted = exhibit.settings
        edits = sum(len(exhibit.edits_of(name)) for name in exhibit.case.operands)
        state = {"refused": list(self._refused), "edits": edits, "canUndo": bool(self._history)}
        return form_of(wanted, self._selection) | state | {"message": message or self._refusal}

    def _state(self) -> Json:
        settings = self._exhibit.settings._asdict()
        selected = {name: getattr(self._selection, name) for name in ("result", "view", "cell")}
        return {"settings": settings, **settings, **selected}

    def _go(self, exhibit: Exhibit, selection: Selection, *, is_news: bool = True) -> None:
        """What the browser chose itself is no news to it: sent back, it would undo later keystrokes."""
        needs, scene = self._needs(exhibit, selection), None
        if needs != self._drawn:
            scene = self._scene(exhibit, selection)
        self._exhibit, self._selection, self._drawn = exhibit, selection, needs
        self._turn += is_news and scene is not None
        with self.hold_sync():
            if is_news:
                self.selection = self._selection_json()
            if scene:
                self.scene = scene | {"turn": self._turn}
            self.form = self._form()
        before, self._public = self._public, self._state()
        for name, value in self._public.items():
            if value != before[name]:
                self._notify_trait(name, before[name], value)

    def _settle(self, exhibit: Exhibit, selection: Selection | None = None) -> None:
        """Go over to other settings, which ends any refusal."""
        selection = selection or self._selection.carried(self._exhibit.case, exhibit.case)
        self._refused, self._refusal = {}, ""
        self._go(exhibit, selection)

    def _edit(self, exhibit: Exhibit) -> None:
        self._history.append((None, self._exhibit.edits))
        self._go(exhibit, self._selection, is_news=False)

    def _select(self, **changes: Any) -> None:
        case, selection = self._exhibit.case, self._selection._replace(**changes)
        if changes.keys() - {"centre"}:
            selection = selection._replace(focus=None, held=None, step=None)
        if changes.keys() & {"cell", "result"}:
            selection = selection.pinned(case, changes.get("cell", selection.kept_cell(case)))
        self._go(self._exhibit, selection)

    def _assign(self, name: str, value: Any) -> None:
        if name == "cell":
            value = None if value is None else self._exhibit.case.cell(self.result, value)
        elif name in ("result", "view"):
            choice(name, value, RESULTS if name == "result" else VIEWS)
        else:
            changes = dict(value) if name == "settings" else {name: value}
            if self._exhibit.wanted(**changes) != self._exhibit.settings:
                self.update(**changes)
            return
        if value != self._public[name]:
            self._select(**{name: value})

    # From the browser

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """An error that the browser caused has no traceback to go to, so it goes on the page."""
        try:
            with compiling_told(self._say_busy):
                yield
        except Exception as error:
            self.form = self._form(f"{error}.")
        finally:
            if "busy" in self.form:
                self.form = self._form()

    def _say_busy(self, words: str) -> None:
        self.form = self.form | {"busy": words}

    def _on_selection(self, change: Any) -> None:
        sent = change.new
        if sent == self._selection_json():
            return
        if sent.get("turn") != self._turn:  # it is about a scene that has been replaced
            self.selection = self._selection_json()
            return
        with self._reporting():
            spots: Json = {name: sent[name] and tuple(sent[name]) for name in ("focus", "held")}
            selection = self._selection._replace(planes=Planes(*sent["planes"]), step=sent["step"], **spots)
            if (sent["cell"] and tuple(sent["cell"])) != selection.cell:
                selection = selection.pinned(self._exhibit.case, sent["cell"])
            self._go(self._exhibit, selection, is_news=False)

    def _on_message(self, _: Any, message: Json, buffers: Any = None) -> None:
        """`{do: "name", ...}` calls `_do_name(...)`, which returns the answer. Its "content" is binary."""
        arguments, answer = dict(message), Json()
        number = arguments.pop("id", None)
        with self._reporting():
            answer = getattr(self, f"_do_{arguments.pop('do')}")(**arguments) or {}
        content = answer.pop("content", None)
        self.send(answer | {"id": number}, None if content is None else [content])

    def _do_ping(self) -> None:
        """The answer alone shows that Python is there."""

    def _do_select(self, changes: Json) -> None:
        self._select(**{name: tuple(v) if isinstance(v, list) else v for name, v in changes.items()})

    def _do_change(self, settings: Json) -> None:
        # What was refused for one operator may not even be a setting of another.
        changes = settings if "op" in settings and "op" not in self._refused else self._refused | settings
        try:
            self.update(**changes)
        except (RuntimeError, TypeError, ValueError) as error:
            self._refused, self._refusal = (
                changes,
                f"{error}. The picture shows the last settings that worked.",
            )
            self.form = self._form()

    def _do_take_back(self) -> None:
        self._refused, self._refusal = {}, ""
        self.form = self._form()

    def _do_preset(self, name: str) -> None:
        preset, old = PRESETS[name], self._exhibit
        exhibit = old.under(preset.at_rank(old.case.rank)._replace(**old.case.options._asdict()), {})
        if old.edits:
            self._history.append((old.settings, old.edits))
        self._settle(exhibit, Selection.opening(exhibit.case, preset.view, preset.result, None))

    def _do_edit(self, name: str, index: list[int], text: str) -> None:
        self._edit(self._exhibit.edited(name, tuple(index), text))

    def _do_reset(self) -> None:
        self.reset()

    def _do_undo(self) -> None:
        if self._history:
            settings, edits = self._history.pop()
            if settings:  # a preset had dropped the edits
                self._settle(self._exhibit.under(settings, edits))
            else:
                self._go(self._exhibit.under(self._exhibit.settings, edits), self._selection, is_news=False)

    def _do_digest(self, cell: list[int], turn: int) -> Json:
        if turn != self._turn:
            return {}
        case = self._exhibit.case
        summed = case.counting() if self._selection.shown_view == "coverage" else case
        return {
            "digest": pack_digest(summed, self.result, case.cell(self.result, cell)) | {"case": case.serial}
        }

    def _do_save(self, suffix: str) -> Json:
        self._say_busy(f"Making the {choice('suffix', suffix, exporting.FORMATS)} file…")
        with io.BytesIO() as file:
            exporting.write(file, suffix, self._exhibit, self._selection)
            return {
                "name": f"{self._exhibit.case.op}-{self.result}-{self.view}{suffix}",
                "content": file.getvalue(),
            }


for _name in Example._fields:
    setattr(Explorer, _name, _trait := Derived())
    _trait.class_init(Explorer, _name)
