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
    # A row of one axis is drawn as a plane of one row.
    has_rows = expected.ndim > 3
    rows = _around(cell[-2], expected.shape[-2], _MOST_ROWS) if has_rows else range(1)
    lead = cell[: -1 - has_rows]
    lines = [[(*lead, *[row] * has_rows, column) for column in columns] for row in rows]
    where = [*map(str, lead), *([_slice(rows, expected.shape[-2])] if has_rows else [])]
    where.append(_slice(columns, expected.shape[-1]))
    scale = max(abs(expected[index]) for line in lines for index in line) or 1.0
    errors = np.where(wrong, got - expected, 0.0)

    def grid(title: str, values: np.ndarray, marked: bool) -> Markup:
        """A table keeps its shape where a notebook is shown without its styles."""
        drawn = [
            tag(
                "tr",
                [tag("td", _cell(result, i, float(values[i]), scale, marked and wrong[i])) for i in line],
            )
            for line in lines
        ]
        return tag("div", tag("div", title, class_="caption"), tag("table", drawn, class_="grid"))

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
