"""A primitive from start to end, on views of device memory. Everything is queued, and nothing waited for."""

from collections.abc import Callable
from functools import lru_cache

import numba
import numpy as np

from ...geometry import Axis, Geometry
from . import launch, plan, simple
from .problem import FAR, Relabelled, relabel
from .views import Layout, Queue, View, dense

# The tuned kernels count in 32 bits. The margin is for the threads beyond an edge.
LIMIT = 2**31 - 2**20
TUNED = (np.dtype(np.float32), np.dtype(np.float64))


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
    """As the `run` of every backend."""
    bias_stride = None if bias is None else bias.layout.strides[0] * (bias.shape[0] > 1)
    if algorithm == "simple" or out.dtype not in TUNED or not _is_modest(geometry):
        launch.per_cell(queue, simple.KERNELS[primitive], out.layout.size, first, second, out, geometry)
        if bias is not None:
            launch.per_cell(queue, simple.add_bias, out.layout.size, bias, out)
        return
    weight = out if primitive == "correlate" else second
    if 2 * weight.layout.size >= LIMIT:  # a sum over two halves of the batch holds two copies
        raise RuntimeError(
            f"the CUDA kernels take a weight of under {LIMIT // 2:,} cells, but got {weight.shape}"
        )
    layouts = first.layout, second.layout, out.layout
    if prepared := _prepare(primitive, layouts, geometry, bias_stride, out.dtype, queue.multiprocessors):
        _launch(queue, *prepared, first, second, bias or out, out)
    elif primitive == "correlate":
        _sum_halves(
            queue,
            first,
            out,
            lambda cut, part: run(
                queue, primitive, first.samples(*cut), second.samples(*cut), part, geometry
            ),
        )
    else:
        for cut in _halves(first):
            run(queue, primitive, first.samples(*cut), second, out.samples(*cut), geometry, bias)


def channel_sum(queue: Queue, y: View, out: View) -> None:
    if out.dtype not in TUNED:
        launch.per_cell(queue, simple.channel_sum, out.layout.size, y, out)
    elif prepared := _prepare_channel_sum(y.layout, out.dtype, queue.multiprocessors):
        _launch(queue, *prepared, y, y, out, out)
    else:
        _sum_halves(queue, y, out, lambda cut, part: channel_sum(queue, y.samples(*cut), part))


@lru_cache(maxsize=1024)
def _prepare(
    primitive: str,
    layouts: tuple[Layout, Layout, Layout],
    geometry: Geometry,
    bias_stride: int | None,
    dtype: np.dtype,
    multiprocessors: int,
) -> tuple[Relabelled, plan.Launch] | None:
    """The problem and its plan, unless it is too large for one launch."""
    if not all(map(_fits, layouts)):
        return None
    problem = relabel(primitive, *layouts, geometry)
    problem = problem._replace(biased=bias_stride is not None, bias_stride=bias_stride or 0)
    return problem, plan.choose(problem, dtype, multiprocessors, long_sums=primitive == "correlate")


@lru_cache(maxsize=1024)
def _prepare_channel_sum(
    y: Layout, dtype: np.dtype, multiprocessors: int
) -> tuple[Relabelled, plan.Launch] | None:
    """The sum per channel is the grad_weight of a depthwise 1 x 1 layer whose input is all ones."""
    if not _fits(y):
        return None
    _, channels, height, width = y.shape
    geometry = Geometry((Axis(height, height, 1, 1, 0, 1), Axis(width, width, 1, 1, 0, 1)), channels)
    problem = relabel("correlate", y, y, dense((channels, 1, 1, 1)), geometry)
    return problem, plan.team_sums(problem, numba.from_dtype(dtype), multiprocessors, has_source=False)


def _launch(
    queue: Queue, problem: Relabelled, chosen: plan.Launch, source: View, filter: View, bias: View, out: View
) -> None:
    """A kernel that has no bias doesn't read `bias`, so any view can stand there."""
    kernel, blocks, threads, schedule, parts = chosen
    target = out if parts == 1 else queue.allocate(parts * out.layout.size, out.dtype)
    launch.tuned(queue, kernel, blocks, threads, (source, filter, bias, target), (problem, schedule))
    if parts > 1:
        _add_parts(queue, target, parts, out)


def _add_parts(queue: Queue, copies: View, parts: int, out: View) -> None:
    kernel, blocks, threads, schedule, _ = plan.addition(parts, out.layout.size, out.dtype)
    launch.tuned(queue, kernel, blocks, threads, (copies, out), (schedule,))


def _fits(layout: Layout) -> bool:
    lowest, highest = layout.reach
    return max(layout.size, highest - lowest) < LIMIT


@lru_cache(maxsize=1024)
def _is_modest(geometry: Geometry) -> bool:
    """Whether every position is far from overflowing, even those of the threads beyond an edge."""
    return all(
        axis.x_size + (axis.y_size + 16) * axis.stride + (axis.kernel + 16) * axis.dilation + axis.padding
        < FAR // 2
        for axis in (geometry.rows, geometry.cols)
    )


def _halves(batch: View) -> tuple[tuple[int, int], tuple[int, int]]:
    count = batch.shape[0]
    if count == 1:
        raise RuntimeError(
            f"the CUDA kernels take at most {LIMIT:,} cells in one sample of the input or of the output, "
            f"but got more from samples of shape {batch.shape[1:]}; cut the image into pieces"
        )
    return (0, count // 2), (count // 2, count)


def _sum_halves(queue: Queue, batch: View, out: View, fill: Callable[[tuple[int, int], View], None]) -> None:
    """Split a sum over the batch in two."""
    cells = out.layout.size
    cuts, copies = _halves(batch), queue.allocate(2 * cells, out.dtype)
    for index, cut in enumerate(cuts):
        fill(cut, copies.samples(index * cells, (index + 1) * cells).laid_out(out.layout))
    _add_parts(queue, copies, 2, out)
