"""What a notebook shows in the widget's place: a progress bar before it, and a picture after the kernel."""

import base64
import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ...kernels.cache import on_compiling
from ...output.markup import Markup, tag

_BOX = "display: flex; gap: 10px; align-items: center; padding: 12px; background: #8881; border-radius: 8px"


@contextmanager
def compiling_told(tell: Callable[[str], None]) -> Iterator[None]:
    """`tell` hears of each kernel that has to be compiled, and nothing is printed."""
    count = itertools.count(1)
    token = on_compiling.set(
        lambda: tell(f"Compiling kernel {next(count)} for this CPU. Later runs reuse it.")
    )
    try:
        yield
    finally:
        on_compiling.reset(token)


@contextmanager
def progress_shown() -> Iterator[None]:
    """While a notebook's explorer is made, a bar stands where it will be, if there is a wait."""
    if "ipykernel" not in sys.modules:
        yield
        return
    from IPython.display import DisplayHandle

    handles: list[Any] = []

    def tell(words: str) -> None:
        bar = {
            "text/html": str(
                tag("div", tag("progress"), words, role="status", class_="ce-progress-bar", style=_BOX)
            )
        }
        if handles:
            handles[0].update(bar, raw=True)
        else:
            handles.append(DisplayHandle())
            handles[0].display(bar, raw=True)

    try:
        if f"{__package__}.explorer" not in sys.modules:
            tell("Starting the explorer…")
        with compiling_told(tell):
            yield
    finally:
        for handle in handles:
            handle.update({"text/html": ""}, raw=True)


def still_of(png: bytes, name: str) -> str:
    """An output to follow the widget's. JupyterLab leaves a line of text for a widget that it can't find;
    this style sheet puts the picture in the place of that text, and does nothing to a live widget."""
    only_text = ".jp-OutputArea-output:not(:has(> *), :empty)"
    gone = f".jp-OutputArea-child:has(+ * > * > #{name}) > {only_text}"
    picture = f"url(data:image/png;base64,{base64.b64encode(png).decode()})"
    style = (
        f"{gone} {{ content: {picture}; width: auto; max-width: 100%; }}\n"
        f"[data-jp-theme-light=false] {gone} {{ filter: invert(0.933) hue-rotate(180deg); }}\n"
        f".jp-OutputArea-child:has(> .jp-OutputArea-output):not(:has(> .jp-OutputArea-output > *)) + * "
        f"#{name}::after "
        '{ content: "A saved picture. To explore, run this cell again."; }'
    )
    return str(tag("div", tag("style", Markup(style)), id=name))
