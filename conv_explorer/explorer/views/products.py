"""What the two views that write a result as a matrix product share."""

from dataclasses import replace

import numpy as np

from ..sheet import Panel, Product, Step, planar


def _transposed(panel: Panel) -> Panel:
    assert panel.ids is not None
    values, ids = panel.values.swapaxes(2, 3), panel.ids.swapaxes(2, 3)
    return replace(panel, title=f"{panel.title}ᵀ", values=values, ids=ids, tiles=panel.tiles[::-1])


def product_step(caption: str, made: dict[str, Panel], result: str, ids: np.ndarray, filler: str) -> Step:
    """From the matrices `made` of two sides, that of the third, whose cells `ids` place in the result."""
    if "y" not in made:
        first, second = made["w"], made["x"]
    elif "x" not in made:
        first, second = _transposed(made["w"]), made["y"]
    else:
        first, second = made["y"], _transposed(made["x"])
    values = planar(first.values[0, 0].astype(np.float64) @ second.values[0, 0].astype(np.float64))
    tiles = first.tiles[0], second.tiles[1]
    total = Panel(f"{first.title} {second.title}", values, None, result, planar(ids), filler, tiles=tiles)
    first, second = replace(first), replace(second)  # an earlier step may show them too
    return Step(caption, [first, "@", second, "=", total], Product([first, second], total))
