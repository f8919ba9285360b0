"""A GIF of what the view's player steps through: stamps, the terms of one cell, or the cells of one plane."""

import io
from typing import BinaryIO

import numpy as np
from PIL import Image

from .drawing import Drawing
from .trail import Moment, Spot, stamp_count

MOST_FRAMES = 48  # of a longer run, evenly spaced steps are shown
FRAME_MS, LAST_FRAME_MS = 900, 2200


def moments(drawing: Drawing) -> list[Moment]:
    now = drawing.moment
    if now.stamp is not None:
        count = stamp_count(drawing.case, drawing.links[0], now.planes)
        return [drawing.at_stamp(now, stamp) for stamp in _spaced(count)]
    now = now._replace(probe=None)
    if drawing.selection.cell or now.term is not None:
        trail = drawing.trail(now)
        return [now._replace(planes=trail.planes_of(term), term=term) for term in _spaced(len(trail))] or [
            now
        ]
    panel = now.subject.panel
    sizes = panel.values.shape[2:]
    spots = (Spot(panel, tuple(map(int, np.unravel_index(at, sizes)))) for at in _spaced(int(np.prod(sizes))))
    return [now._replace(subject=spot) for spot in spots if drawing.is_cell(spot, now.planes)] or [now]


def write_gif(file: BinaryIO, drawing: Drawing) -> None:
    pictures = [Image.open(io.BytesIO(drawing.figure(moment)._repr_png_())) for moment in moments(drawing)]
    width, height = np.max([picture.size for picture in pictures], 0).tolist()
    frames = [Image.new("RGB", (width, height), "white") for _ in pictures]
    for frame, picture in zip(frames, pictures, strict=True):
        frame.paste(picture, ((width - picture.width) // 2, 0))
    first, *rest = (frame.quantize(dither=Image.Dither.NONE) for frame in frames)
    durations = [FRAME_MS] * len(rest) + [LAST_FRAME_MS]
    first.save(
        file, "GIF", save_all=True, append_images=rest, duration=durations if rest else FRAME_MS, loop=0
    )


def _spaced(count: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, MOST_FRAMES)).round().astype(int).tolist()
