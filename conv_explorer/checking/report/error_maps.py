"""Expected, got and error, side by side, for the plane of a result that holds a given cell."""

import numpy as np

from ...output.markup import Markup, tag

# Of a larger plane, the part around the cell is shown, so that every number stays legible.
_MOST_ROWS, _MOST_COLUMNS = 9, 7


def error_maps(
    result: str, expected: np.ndarray, got: np.ndarray, wrong: np.ndarray, cell: tuple[int, ...]
) -> Markup:
    """Three grids on one colour scale. Each wrong cell is a button with `data-result` and `data-cell`."""
    columns = _around(cell[-1], expected.shape[-1], _MOST_COLUMNS)
    cells: list[tuple[int, ...]]
    if expected.ndim == 1:
        cells, where = [(column,) for column in columns], [_slice(columns, len(expected))]
    else:
        rows = _around(cell[2], expected.shape[2], _MOST_ROWS)
        cells = [(*cell[:2], row, column) for row in rows for column in columns]
        where = [*map(str, cell[:2]), _slice(rows, expected.shape[2]), _slice(columns, expected.shape[3])]
    scale = max(abs(expected[index]) for index in cells) or 1.0
    errors = np.where(wrong, got - expected, 0.0)

    def grid(title: str, values: np.ndarray, marked: bool) -> Markup:
        drawn = [
            _cell(result, index, float(values[index]), scale, marked and wrong[index]) for index in cells
        ]
        layout = f"grid-template-columns: repeat({len(columns)}, auto)"
        return tag("div", tag("div", title, class_="caption"), tag("div", drawn, class_="grid", style=layout))

    grids = [grid(f"expected [{', '.join(where)}]", expected, False), grid("got", got, True)]
    return tag("div", grids, grid("got − expected", errors, True), class_="maps")


def _around(index: int, size: int, most: int) -> range:
    start = max(0, min(index - most // 2, size - most))
    return range(start, min(start + most, size))


def _slice(shown: range, size: int) -> str:
    return ":" if len(shown) == size else f"{shown.start}:{shown.stop}"


def _cell(result: str, index: tuple[int, ...], value: float, scale: float, wrong: bool) -> Markup:
    # Blue and orange, which need no telling red from green; translucent, to suit light and dark themes.
    strength = 0.6 * min(abs(value) / scale, 1.0) if np.isfinite(value) else 0.0
    shade = f"background: rgba({'230, 130, 20' if value > 0 else '50, 130, 220'}, {strength:.2f})"
    text = f"{value:.2f}" if 0.005 <= abs(value) < 100 else f"{value:.0e}" if value else "0"
    title = f"{result}{list(index)} = {value!r}"
    if not wrong:
        return tag("span", text, style=shade, title=title)
    return tag(
        "button", text, style=shade, title=title, data_result=result, data_cell=",".join(map(str, index))
    )
