"""A selection as a file: a picture, an animation or an interactive page."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from ..interrupts import load
from ..output.files import replacing
from .exhibit import Exhibit
from .selection import Selection

FORMATS = (".png", ".svg", ".pdf", ".gif", ".html")
Variations = Mapping[str, Iterable[Any]]


def save(
    path: str | os.PathLike[str], exhibit: Exhibit, selection: Selection, vary: Variations | None
) -> Path:
    suffix = Path(path).suffix.lower()
    if suffix not in FORMATS:
        raise ValueError(f"cannot save {path}: its name must end in one of {', '.join(FORMATS)}")
    if vary and suffix != ".html":
        raise ValueError(f"cannot save {path} with vary: only an .html file has controls")
    with replacing(path) as file:
        write(file, suffix, exhibit, selection, vary)
    return Path(path).expanduser()


def write(
    file: BinaryIO, suffix: str, exhibit: Exhibit, selection: Selection, vary: Variations | None = None
) -> None:
    if suffix == ".html":
        file.write(load("explorer.widget.page").page_of(exhibit, selection, vary or {}).encode())
        return
    drawing = load("explorer.figures.drawing").Drawing(exhibit.case, selection, exhibit.notes)
    if suffix == ".gif":
        load("explorer.figures.animation").write_gif(file, drawing)
    else:
        drawing.figure().savefig(file, format=suffix[1:], dpi=150)
