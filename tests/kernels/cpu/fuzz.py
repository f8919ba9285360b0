"""Every algorithm, with any division of the work, against the reference kernels, between guard cells.

Operands are small integers, so a direct algorithm must be exact. Some hold NaN and Inf. Run more cases with
`python -m tests.kernels.cpu.fuzz COUNT SEED [RANK]`.
"""

import random
import sys
from collections import Counter
from contextlib import contextmanager, nullcontext
from functools import partial
from unittest import mock

import numpy as np
import torch

from conv_explorer.geometry import Axis, Geometry
from conv_explorer.geometry.tables import PRIMITIVES
from conv_explorer.kernels import cpu, reference
from conv_explorer.kernels.cpu import depthwise, direct, planner, running
from conv_explorer.kernels.cpu.machine import Machine
from conv_explorer.kernels.cpu.taps import ways_apart
from conv_explorer.kernels.cpu.workspace import Workspace

DTYPES = ["float32", "float64", "bfloat16"] + ["float16"] * cpu.machine().converts_float16
GUARD = 256  # cells on each side of a buffer
MARK = 12288.0  # around `out`. Around operands it is NaN, which spoils any sum that reads it.


def pointwise_axis(rng):
    size = rng.choice((1, 2, 3, 4, 8, 9, 16, 53))
    return Axis(size, size, 1, 1, 0, rng.choice((1, 1, 2)))


def depthwise_axes(rng, variety):
    """Each pair of kernels has leaves of its own, and so has each height of a site."""
    if variety == 1:
        stride = rng.choice((1, 2))
        kernels, sizes = [(3, stride, 1)] * 2, [(15, 16), (9, 16, 21, 53)]
    else:
        kinds = [
            (1, 1, 1),
            (2, 1, 1),
            (2, 2, 1),
            (3, 1, 1),
            (3, 2, 1),
            (3, 1, 2),
            (3, 2, 3),
            (4, 2, 1),
            (7, 1, 1),
        ]
        kernels, sizes = [rng.choice(kinds), rng.choice(kinds)], [(1, 5, 15, 16), (1, 2, 3, 8, 9, 16, 53)]
    axes = [
        axis_for(rng, rng.choice(y_sizes), kernel, stride, rng.choice((0, 1, 1, 3)), dilation)
        for (kernel, stride, dilation), y_sizes in zip(kernels, sizes, strict=True)
    ]
    return axes if all(axis.x_size > 0 for axis in axes) else depthwise_axes(rng, variety)


def axis_for(rng, y_size, kernel, stride, padding, dilation):
    reach = (y_size - 1) * stride + (kernel - 1) * dilation + 1
    return Axis(
        reach - 2 * padding + rng.randrange(max(stride, dilation)), y_size, kernel, stride, padding, dilation
    )


def random_axis(rng, winograd):
    if winograd:
        kernel, stride = rng.choice(
            [(3, 1), (3, 1), (3, 2), (4, 2), (1, 1), (5, 1)] if winograd > 1 else [(3, 1)]
        )
        dilation = rng.choice((1, 1, 1, 3))
    else:
        kernel, stride = rng.choice((1, 1, 2, 3, 3, 4, 5, 7)), rng.choice((1, 1, 1, 2, 2, 3, 5))
        dilation = rng.choice((1, 1, 1, 1, 2, 3, 6))
    y_size, padding = rng.choice((1, 2, 3, 4, 5, 7, 8, 12, 19)), rng.choice((0, 0, 1, 1, 2, 5))
    axis = axis_for(rng, y_size, kernel, stride, padding, dilation)
    return axis if axis.x_size > 0 else random_axis(rng, winograd)


def at_rank(rng, rank, rows, cols):
    """A signal is longer than a row, and a volume is small."""
    if rank == 1 and rng.random() < 0.3:
        kernel, dilation = rng.choice([(cols.kernel, cols.dilation), (3, 32), (40, 1)])
        cols = axis_for(rng, rng.randrange(60, 200), kernel, cols.stride, cols.padding, dilation)
    if rank < 3:
        return (rows, cols)[-rank:]
    kinds = [
        (1, 1, 1),
        (1, 1, 1),
        (1, 2, 1),
        (2, 2, 1),
        (3, 1, 1),
        (3, 1, 1),
        (3, 2, 1),
        (2, 1, 5),
        (2, 3, 2),
    ]
    kernel, stride, dilation = rng.choice(kinds)
    depth = axis_for(rng, rng.choice((1, 2, 3, 5)), kernel, stride, rng.choice((0, 0, 1)), dilation)
    return (depth, rows, cols) if depth.x_size > 0 else at_rank(rng, rank, rows, cols)


def guarded(shape, order, dtype, fill, steps=None):
    """An array whose axes lie in memory in `order`, and the buffer around it."""
    steps = steps or [1] * len(shape)
    spaced = [shape[axis] * abs(steps[axis]) for axis in order]
    buffer = np.full(np.prod(spaced) + 2 * GUARD, fill, dtype)
    array = buffer[GUARD:-GUARD].reshape(spaced).transpose(np.argsort(order))
    return array[tuple(slice(None, None, step) for step in steps)], buffer


def random_operand(rng, values, shape, order, dtype, spoilt):
    odd = rng.random() < 0.25
    steps = [rng.choice((1, 1, 2, -1)) if odd else 1 for _ in shape]
    array, _ = guarded(
        shape, rng.sample(order, len(order)) if odd and rng.random() < 0.5 else order, dtype, np.nan, steps
    )
    array[...] = values.integers(-3, 4, shape)
    for _ in range(spoilt):  # mostly at the edges, which are next to zeros that are no terms
        cell = tuple(rng.choice((0, size - 1, rng.randrange(size))) for size in shape)
        array[cell] = rng.choice((np.nan, np.inf, -np.inf))
    return np.broadcast_to(array[:, :1, ..., :1], shape) if rng.random() < 0.03 else array


@contextmanager
def as_bfloat16(*arrays):
    """NumPy has no such type, so float16 stands in, and the buffers hold bfloat16's bits during the call."""
    buffers = [torch.from_numpy(owner(array)) for array in arrays if array is not None]
    for buffer in buffers:
        buffer.view(torch.bfloat16).copy_(buffer.bfloat16())
    yield
    for buffer in buffers:
        buffer.copy_(buffer.view(torch.bfloat16).half())


def owner(array):
    return array if array.base is None else owner(array.base)


def run_kernel(primitive, first, second, out, geometry, bias, algorithm, threads, dtype=None):
    shapes, strides = (first.shape, second.shape), (first.strides, second.strides, out.strides)
    bias_stride = None if bias is None else bias.strides[0]
    program = cpu.program_for(
        primitive, dtype or out.dtype.name, shapes, strides, geometry, bias_stride, algorithm, threads
    )
    cpu.run_one(program, [0 if a is None else a.ctypes.data for a in (bias, first, second, out)], None)


def meets_padding(primitive, first, second, out, geometry):
    """The cells in whose window a NaN or an Inf lies on the padding of x. They may be NaN, as in torch."""
    if primitive == "scatter":
        return False
    bad, inside = ~np.isfinite(second), np.empty(out.shape)
    reference.run(primitive, np.ones(first.shape), bad.astype(float), inside, geometry)
    if primitive == "gather":
        return inside < bad.reshape(len(bad), -1).sum(1).reshape(-1, *[1] * geometry.rank)
    return inside < bad.sum((0, *range(2, bad.ndim))).reshape(-1, 1, *[1] * geometry.rank)


def run(count, seed, dtypes=DTYPES, variety=2, rank=2):
    """Returns how often each algorithm ran. A `variety` of 1 keeps to 3x3 Winograd, and so compiles less."""
    rng, values, seen, buffers = random.Random(seed), np.random.default_rng(seed), Counter(), []
    chosen, machine = [], cpu.machine

    def choose_at_random(problem, machine, threads, algorithm):
        found = planner.choices(problem, machine, threads, algorithm)
        in_place = [c for c in found if isinstance(c.scheme, depthwise.Depthwise)]
        choice = rng.choice(in_place if in_place and rng.random() < 0.5 else found)
        if rng.random() < 0.7:
            slab, sites = rng.choice(choice.scheme.slabs()), rng.choice((1, 2, 5, 13, 40, 300))
            choice = choice._replace(slab=slab, sites=sites, splits=rng.choice((1, 2, 3, 5)), workers=threads)
        chosen.append(choice._replace(cycles=-bool(problem.pairs)))
        return [chosen[-1], *([] if problem.pairs else [rng.choice([c for c in found if c.scheme.is_final])])]

    def any_l3():
        """With a last cache of no size, any result that can be is written past the caches."""
        return machine()._replace(l3=rng.choice((0, 1 << 30)))

    def guarded_workspace(size):
        buffer = np.full(size + 4096, 0xFF, np.uint8)  # NaN, for whoever counts on zeros
        start = 2048 - buffer.ctypes.data % 64
        buffers.append((buffer[:start], buffer[start + size :]))
        return Workspace(buffer.ctypes.data + start, size, buffer)

    with (
        mock.patch.multiple(cpu, choices=choose_at_random, machine=any_l3),
        mock.patch.object(depthwise, "FEWEST_PRODUCTS"),
        mock.patch.object(direct, "ways_apart", lambda *axes: [rng.choice(ways_apart(*axes))]),
        mock.patch.object(Machine, "cached", property(lambda _: rng.choice((0, 4 << 20)))),
        mock.patch.object(running, "workspace", guarded_workspace),
    ):
        for _ in range(count):
            winograd = variety * (rng.random() < 0.3)
            primitive, named = rng.choice(list(PRIMITIVES)), rng.choice(dtypes)
            dtype = named.removeprefix("b")
            rows, cols = random_axis(rng, winograd), random_axis(rng, winograd)
            groups = rng.choice((1, 1, 1, 2, 5, 16, 21))
            channels = (
                (8, 9, 16, 20)
                if winograd
                else (1, 1, 2, 3, 4, 8, 11, 16, 24, 37, 70)
                if groups < 5
                else (1, 1, 2, 4)
            )
            groups = min(groups, 2) if winograd else groups
            batch, c, m = rng.choice((1, 2, 2, 3, 4)), rng.choice(channels), rng.choice(channels)
            c, m = (min(c, 9), min(m, 11)) if rank == 3 and rng.random() < 0.9 else (c, m)
            kind = 1 if winograd else rng.random()
            depthwise.FEWEST_PRODUCTS = 0 if 0.1 <= kind < 0.25 else np.inf
            if kind < 0.1:
                rows, cols, groups = pointwise_axis(rng), pointwise_axis(rng), 1
            elif kind < 0.25:
                (rows, cols), c, m = depthwise_axes(rng, variety), 1, 1
            geometry, sides = Geometry(at_rank(rng, rank, rows, cols), groups), PRIMITIVES[primitive]
            shapes = {
                "x": (batch, groups * c, *geometry.extent("x")),
                "y": (batch, groups * m, *geometry.extent("y")),
                "w": (groups * m, c, *geometry.extent("w")),
            }
            order = rng.choice(([*range(2 + rank)], [0, *range(2, 2 + rank), 1]))
            spoilt = rng.choice([(0, 0)] * 5 + [(1, 0), (0, 1), (0, 3), (2, 2)])
            first, second = (
                random_operand(rng, values, shapes[side], order, dtype, cells)
                for side, cells in zip(sides, spoilt, strict=False)
            )
            out, around = guarded(shapes[sides.result], order, dtype, MARK)
            bias = None
            if primitive != "correlate" and rng.random() < 0.5:
                bias = values.integers(-3, 4, 2 * out.shape[1]).astype(dtype)[:: rng.choice((1, 2, -1))][
                    : out.shape[1]
                ]
                if any(spoilt) and rng.random() < 0.3:
                    bias[-1] = rng.choice((np.nan, np.inf))
            expected, before = np.empty_like(out, np.float64), (first.copy(), second.copy())
            wide = [a if a is None else a.astype(np.float64) for a in (first, second, bias)]
            reference.run(primitive, *wide[:2], expected, geometry, wide[2])
            expected = torch.from_numpy(expected).to(getattr(torch, named)).double().numpy()
            chosen.clear(), buffers.clear()
            algorithm = "fastest" if winograd else rng.choice(("auto", "direct"))
            threads = rng.choice((1, 1, 1, 2, 3))
            with as_bfloat16(first, second, out, bias) if named != dtype else nullcontext():
                run_kernel(primitive, first, second, out, geometry, bias, algorithm, threads, named)

            name = chosen[-1].scheme.name.split(" F(")[0]
            case = (primitive, named, geometry, shapes, first.strides, second.strides, name, chosen[-1][1:])
            assert len(buffers) <= 1 + any(spoilt), f"a NaN came from outside the operands: {case}"
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=9)
            tolerance = (
                scale * {"float32": 1e-5, "float64": 1e-12, "float16": 1e-3, "bfloat16": 8e-3}[named]
                if name == "Winograd"
                else 0
            )
            right = np.isclose(out, expected, rtol=0, atol=tolerance, equal_nan=True)
            if any(spoilt):
                right |= np.isnan(out) & meets_padding(primitive, first, second, out, geometry)
            assert right.all(), case
            assert (around[:GUARD] == MARK).all() and (around[-GUARD:] == MARK).all(), (
                f"wrote outside out: {case}"
            )
            assert all((guard == 0xFF).all() for guards in buffers for guard in guards), (
                f"wrote outside scratch: {case}"
            )
            assert all(map(partial(np.array_equal, equal_nan=True), (first, second), before)), case
            seen[name, primitive] += 1
    return seen


if __name__ == "__main__":
    print(*sorted(run(int(sys.argv[1]), int(sys.argv[2]), rank=int([*sys.argv, 2][3])).items()), sep="\n")
