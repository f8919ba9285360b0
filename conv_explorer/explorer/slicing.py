"""A small piece of a large case, as a convolution of its own."""

import numpy as np

from .case import Case
from .terms import Index, Planes, frame_of, meetings, names_of, picked, roles_of

SLICE_SIDE = 3  # positions of y along each axis: enough for windows to overlap on both sides


def y_position_near(case: Case, result: str, cell: Index) -> Index | None:
    """A position of y that takes part in the cell's sum, or the nearest to it. None if all take part."""
    side, positions = roles_of(case.op, result).side, []
    if result == "grad_bias" or side == "w":
        return None
    for axis in range(case.rank):
        table = meetings(case.conv, axis)
        distance = np.abs(table["padded" if side == "x" else side] - cell[2 + axis])
        nearest = table["y"][distance == distance.min()]
        positions.append(int(nearest[len(nearest) // 2]))
    return tuple(positions)


def slice_of(case: Case, planes: Planes, centre: Index) -> tuple[Case, str]:
    """One plane of each side, cut down to the windows around a position of y, and its description."""
    conv, spans, sources = case.conv, [], []
    for axis, line in enumerate(conv.geometry.axes):
        start = max(0, min(centre[axis] - SLICE_SIDE // 2, line.y_size - SLICE_SIDE))
        spans.append(range(start, min(start + SLICE_SIDE, line.y_size)))
        table, frame = meetings(conv, axis), frame_of(conv, axis)
        met = table["padded"][np.isin(table["y"], spans[-1])] + frame.before
        sources.append(frame.sources[met.min() : met.max() + 1])
    names = names_of(case.op)
    cut = {side: case.operands[name][planes.lead(conv, side)] for side, name in names.items()}
    cut["x"] = picked(cut["x"], sources, 0)
    cut["y"] = cut["y"][np.ix_(*spans)]
    settings = {name: case.settings[name] for name in ("stride", "dilation")}
    operands = {names[side]: plane[None, None] for side, plane in cut.items()}
    where = ", ".join(f"{span[0]}:{span[-1] + 1}" for span in spans)
    description = (
        f"{names['y']}[{planes.n}, {planes.m}, {where}], weight[{planes.m}, {planes.c}] and the cells of "
        f"{names['x']} that they meet, taken as a convolution of their own"
    )
    return Case(case.op, operands, **case.options._asdict(), **settings), description
