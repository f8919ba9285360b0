"""Grids of numbered, coloured cells: who does what in a CUDA kernel."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from .picture import LINE, SOFT, Picture, pair_colour, write

CELL = 0.3  # inches


class Grid(NamedTuple):
    """Cells with the same entry in `colours` get the same colour, and those with a negative one none."""

    title: str
    numbers: np.ndarray
    colours: np.ndarray
    down: str = ""
    across: str = ""


def draw(*grids: Grid) -> Picture:
    """The grids side by side, with cells of one size.

    >>> threads = np.arange(6).reshape(2, 3)
    >>> len(draw(Grid("a", threads, threads // 4), Grid("b", threads, threads % 2)).axes)
    2
    """
    sizes = [np.shape(grid.numbers) for grid in grids]
    margin, height = 1.5, max(rows for rows, _ in sizes) + 2.8  # in cells: room for the labels
    width = sum(cols + margin for _, cols in sizes) + margin / 2
    figure, left = Picture(figsize=(CELL * width, CELL * height)), margin
    for grid, (rows, cols) in zip(grids, sizes, strict=True):
        _fill(figure.add_axes((left / width, 1 - (rows + 1.4) / height, cols / width, rows / height)), grid)
        left += cols + margin
    return figure


def _fill(axes: Axes, grid: Grid) -> None:
    colours = [[pair_colour(key) if key >= 0 else (1, 1, 1) for key in row] for row in grid.colours]
    axes.pcolormesh(np.array(colours, float), edgecolors=LINE, linewidth=0.5)
    for (row, col), number in np.ndenumerate(grid.numbers):
        write(axes, col + 0.5, row + 0.52, str(number), size=8.5)
    axes.invert_yaxis()
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_color(SOFT)
    axes.set_title(grid.title, size=10, weight="bold", parse_math=False)
    axes.set_xlabel(grid.across, size=9, color=SOFT, parse_math=False)
    axes.set_ylabel(grid.down, size=9, color=SOFT, parse_math=False)
