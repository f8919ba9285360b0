"""A GIF that steps through the terms of one cell, or through the cells of one plane."""

import io
from typing import BinaryIO

import numpy as np
from PIL import Image

from ..case import Case
from ..terms import Index, Planes
from ..views import sheet_of
from .sheets import Drawing

MOST_FRAMES = 48  # of a longer run, evenly spaced steps are shown
FRAME_MS, LAST_FRAME_MS = 900, 2200


def write_gif(file: BinaryIO, case: Case, view: str, result: str, cell: Index | None) -> None:
    drawing, shape = Drawing(case, sheet_of(case, view, result)), case.shape(result)
    steps: list[tuple[Index, int | None]]
    if cell is None:
        plane = shape[-2:]
        lead = (0,) * (len(shape) - len(plane))
        steps = [((*lead, *map(int, np.unravel_index(at, plane))), None) for at in _spaced(np.prod(plane))]
    else:
        steps = [(cell, term) for term in _spaced(len(drawing.counted.sum(result, cell)))] or [(cell, None)]
    pictures = [Image.open(io.BytesIO(drawing.figure(at, Planes(), term)._repr_png_())) for at, term in steps]
    width, height = np.max([picture.size for picture in pictures], 0).tolist()
    frames = [Image.new("RGB", (width, height), "white") for _ in pictures]
    for frame, picture in zip(frames, pictures, strict=True):
        frame.paste(picture, ((width - picture.width) // 2, 0))
    first, *rest = (frame.quantize(dither=Image.Dither.NONE) for frame in frames)
    durations = [FRAME_MS] * len(rest) + [LAST_FRAME_MS]
    first.save(
        file, "GIF", save_all=True, append_images=rest, duration=durations if rest else FRAME_MS, loop=0
    )


def _spaced(count: int | np.integer) -> list[int]:
    return np.linspace(0, count - 1, min(int(count), MOST_FRAMES)).round().astype(int).tolist()
