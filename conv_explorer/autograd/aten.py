"""backend="torch": the three primitives in torch's own kernels, which torch differentiates itself."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..geometry import Geometry, Pair
from ..operators.tasks import Task


def run(task: Task, first: Tensor, second: Tensor, bias: Tensor | None) -> Tensor:
    if task.primitive == "correlate":
        return _correlate(first, second, task.geometry)
    return (_gather if task.primitive == "gather" else _scatter)(first, second, bias, task.geometry)


def _gather(x: Tensor, w: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    rows, cols, groups = geometry
    y = F.conv2d(_evenly_padded(x, geometry), w, bias, *_settings(geometry), groups)
    return _cropped(y, rows.y_size, cols.y_size)


def _scatter(y: Tensor, w: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    rows, cols, groups = geometry
    stride, padding, dilation = _settings(geometry)
    x = F.conv_transpose2d(y, w, bias, stride, padding, _output_padding(geometry), groups, dilation)
    return _cropped(x, rows.x_size, cols.x_size)


def _correlate(x: Tensor, y: Tensor, geometry: Geometry) -> Tensor:
    if x.is_complex():  # torch's backward kernels are real
        (a, b), (c, d) = (x.real, x.imag), (y.real, y.imag)
        real = _correlate(a, c, geometry) - _correlate(b, d, geometry)
        return torch.complex(real, _correlate(a, d, geometry) + _correlate(b, c, geometry))
    rows, cols, groups = geometry
    shape_only = x.new_empty(1).expand(geometry.result_shape("correlate", x.shape, y.shape))
    x, extra = _evenly_padded(x, geometry), _output_padding(geometry)
    # An x with room for more windows than y has cells is the output of a transposed convolution.
    transposed = extra[0] >= rows.stride or extra[1] >= cols.stride
    sides, extra = ((x, y), extra) if transposed else ((y, x), (0, 0))
    return torch.ops.aten.convolution_backward(
        *sides, shape_only, None, *_settings(geometry), transposed, extra, groups, (False, True, False)
    )[1]


def _settings(geometry: Geometry) -> tuple[Pair, Pair, Pair]:
    rows, cols, _ = geometry
    return (rows.stride, cols.stride), (rows.padding, cols.padding), (rows.dilation, cols.dilation)


def _output_padding(geometry: Geometry) -> Pair:
    return max(geometry.rows.surplus, 0), max(geometry.cols.surplus, 0)


def _evenly_padded(x: Tensor, geometry: Geometry) -> Tensor:
    """`x` with the odd cell of "same" padding, which torch's pair of paddings can't express."""
    bottom, right = max(-geometry.rows.surplus, 0), max(-geometry.cols.surplus, 0)
    return F.pad(x, (0, right, 0, bottom)) if bottom or right else x


def _cropped(side: Tensor, height: int, width: int) -> Tensor:
    return side if side.shape[2:] == (height, width) else side[:, :, :height, :width].clone()
