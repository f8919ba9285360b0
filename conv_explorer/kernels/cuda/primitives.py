"""A primitive from start to end, on views of device memory. Everything is queued, and nothing waited for."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ...geometry import Axis, Geometry
from . import copies, launch, plan, simple
from .floats import FORMATS
from .problem import relabel
from .views import Layout, Queue, View, dense

# The tuned kernels count in 32 bits. The margin is for the threads beyond an edge.
LIMIT = 2**31 - 2**20
FARTHEST = 2**29  # position along an axis, so that no sum of a few overflows
SIMPLE, HALVES = "simple", "halves"  # in place of a plan: the first rung, or each half of the batch


def run(
    queue: Queue,
    primitive: str,
    first: View,
    second: View,
    out: View,
    geometry: Geometry,
    bias: View | None = None,
    algorithm: str = "auto",
) -> None:
    """As the `run` of every backend. Operands of a half type may also have a float32 result."""
    layouts = first.layout, second.layout, out.layout, bias and bias.layout
    chosen = (
        SIMPLE
        if algorithm == SIMPLE
        else _prepare(primitive, layouts, geometry, first.dtype, out.dtype, queue.multiprocessors)
    )
    if isinstance(chosen, plan.Launches):
        _launch(queue, chosen, first, second, bias or second, out)
    elif chosen == SIMPLE:
        _run_simply(queue, primitive, first, second, out, geometry, bias)
    elif primitive == "correlate":

        def fill(cut: tuple[int, int], part: View) -> None:
            run(queue, primitive, first.samples(*cut), second.samples(*cut), part, geometry)

        _sum_halves(queue, first, out, fill)
    else:
        for cut in _halves(first):
            run(queue, primitive, first.samples(*cut), second, out.samples(*cut), geometry, bias)


def channel_sum(queue: Queue, y: View, out: View) -> None:
    if y.dtype not in FORMATS:
        launch.per_cell(queue, simple.channel_sum, out.layout.size, (y, out))
    elif chosen := _prepare_channel_sum(y.layout, y.dtype, out.dtype, queue.multiprocessors):
        _launch(queue, chosen, y, y, y, out)
    else:
        _sum_halves(queue, y, out, lambda cut, part: channel_sum(queue, y.samples(*cut), part))


@lru_cache(maxsize=1024)
def _prepare(
    primitive: str,
    layouts: tuple[Layout, Layout, Layout, Layout | None],
    geometry: Geometry,
    given: np.dtype,
    written: np.dtype,
    multiprocessors: int,
) -> plan.Launches | str:
    first, second, out, bias = layouts
    if given not in FORMATS or not _is_modest(geometry) or not (bias is None or _fits(bias)):
        return SIMPLE
    weight = out if primitive == "correlate" else second
    if 2 * weight.size >= LIMIT:  # a sum over two halves of the batch holds two copies
        raise RuntimeError(
            f"the CUDA kernels take a weight of under {LIMIT // 2:,} cells, but got {weight.shape}"
        )
    if not all(map(_fits, (first, second, out))):
        return HALVES
    problem = relabel(primitive, first, second, out, geometry)
    if bias:
        problem = problem._replace(biased=True, bias_stride=bias.strides[0] * (bias.size > 1))
    return plan.choose(problem, given, written, multiprocessors, long_sums=primitive == "correlate")


@lru_cache(maxsize=1024)
def _prepare_channel_sum(
    y: Layout, given: np.dtype, written: np.dtype, multiprocessors: int
) -> plan.Launches | None:
    """The sum per channel is the grad_weight of a depthwise layer with one tap, whose input is all ones."""
    if not _fits(y):
        return None
    _, channels, *sizes = y.shape
    geometry = Geometry(tuple(Axis(size, size, 1, 1, 0, 1) for size in sizes), channels)
    problem = relabel("correlate", y, y, dense((channels, 1, *geometry.extent("w"))), geometry)
    return plan.team_sums(problem, given, written, multiprocessors, has_source=False)


def _launch(queue: Queue, chosen: plan.Launches, source: View, filter: View, bias: View, out: View) -> None:
    """A kernel that has no bias doesn't read `bias`, so any view can stand there."""
    if chosen.addition is None:
        launch.tuned(queue, chosen.products, (source, filter, bias, out))
    else:
        parts = queue.allocate(chosen.workspace, chosen.addition.dtypes[0])
        launch.tuned(queue, chosen.products, (source, filter, bias, parts))
        launch.tuned(queue, chosen.addition, (parts, out))


def _run_simply(
    queue: Queue, primitive: str, first: View, second: View, out: View, geometry: Geometry, bias: View | None
) -> None:
    if first.dtype in FORMATS and FORMATS[first.dtype].is_half:
        wide = FORMATS[first.dtype].sum_dtype
        operands, sums = [copies.cast(queue, v, wide) for v in (first, second)], queue.empty(out.layout, wide)
        bias = bias and copies.cast(queue, bias, wide)
        _run_simply(queue, primitive, operands[0], operands[1], sums, geometry, bias)
        copies.fill(queue, sums, out)
        return
    launch.per_cell(queue, simple.KERNELS[primitive], out.layout.size, (first, second, out), geometry)
    if bias is not None:
        launch.per_cell(queue, simple.add_bias, out.layout.size, (bias, out))


def _fits(layout: Layout) -> bool:
    lowest, highest = layout.reach
    return max(layout.size, highest - lowest) < LIMIT


def _is_modest(geometry: Geometry) -> bool:
    """Whether every position is far from overflowing, even those of the threads beyond an edge."""
    return all(
        axis.x_size + (axis.y_size + 16) * axis.stride + (axis.kernel + 16) * axis.dilation + axis.padding
        < FARTHEST
        for axis in geometry.axes
    )


def _halves(batch: View) -> tuple[tuple[int, int], tuple[int, int]]:
    count = batch.shape[0]
    if count == 1:
        raise RuntimeError(
            f"the CUDA kernels take at most {LIMIT:,} cells in one sample of the input or of the output, "
            f"but got more from samples of shape {batch.shape[1:]}; cut the sample into pieces"
        )
    return (0, count // 2), (count // 2, count)


def _sum_halves(queue: Queue, batch: View, out: View, fill: Callable[[tuple[int, int], View], None]) -> None:
    """Split a sum over the batch in two."""
    cells = out.layout.size
    cuts, parts = _halves(batch), queue.allocate(2 * cells, FORMATS[out.dtype].sum_dtype)
    for index, cut in enumerate(cuts):
        fill(cut, parts.samples(index * cells, (index + 1) * cells).laid_out(out.layout))
    launch.tuned(queue, plan.addition(2, cells, out.dtype), (parts, out))
