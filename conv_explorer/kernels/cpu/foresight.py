"""Compiling ahead for a model whose inputs vary in size.

Other sizes lead to other plans, whose leaves would each hold up some later step for a moment. So the first
time that a known layer has to compile for a new size, every known layer is planned at a spread of sizes.
Nothing is kept but the compiled leaves, so no plan depends on what ran before.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

from ...geometry import Geometry, dense_strides
from ...geometry.tables import PRIMITIVES
from ..cache import on_compiling
from .depthwise import FEWEST_PRODUCTS
from .planner import Choice
from .problem import KernelCall
from .program import Program

SIZES = 48  # per layer
LEAST, MOST = -3, 2  # powers of two by which an axis of an image is scaled
NEARLY = 1.1  # a choice that is this close to the best may be the best at a size in between
MOST_CELLS = 1 << 28  # beyond this, a step outlasts a compilation, and planning takes long
MOST_LAYERS = 1024

# Each layer that was planned, and a call of it unless its sizes were foreseen already.
_layers: dict[tuple[Any, ...], KernelCall | None] = {}


@contextmanager
def foreseeing(call: KernelCall, ranked: Callable[[KernelCall], list[Choice]]) -> Iterator[None]:
    """Around the building of a call's program. `ranked` gives any call's choices."""
    compiled: list[None] = []
    announce, layer = on_compiling.get(), _layer(call)
    token = on_compiling.set(lambda: compiled.append(announce()))
    try:
        yield
    finally:
        on_compiling.reset(token)
    if compiled and _layers.get(layer):
        for known, example in list(_layers.items()):
            _layers[known] = None
            if example:
                _compile(map(ranked, _other_sizes(example)))
    if len(_layers) >= MOST_LAYERS:
        _layers.clear()
    if call.products >= FEWEST_PRODUCTS:  # no toy, such as each of the hundreds of cases of a check
        _layers.setdefault(layer, call)


def _layer(call: KernelCall) -> tuple[Any, ...]:
    """What is left of a call without its sizes."""
    axes = tuple((a.kernel, a.stride, a.padding, a.dilation) for a in call.geometry.axes)
    channels = tuple(
        (shape[1], strides[1] < strides[-1]) for shape, strides in zip(call.shapes, call.strides, strict=True)
    )
    return call.primitive, call.dtype, call.geometry.groups, axes, channels, *call[-3:]


def _other_sizes(call: KernelCall) -> Iterator[KernelCall]:
    rng, sides, rank = random.Random(0), PRIMITIVES[call.primitive], call.geometry.rank
    for _ in range(SIZES):
        batch, axes = rng.choice((1, 2, call.shapes[0][0], call.shapes[0][0])), []
        for a in call.geometry.axes:
            more = round(a.y_size * 2 ** (rng.uniform(LEAST, MOST) * 2 / rank)) - a.y_size
            fits = min(a.y_size + more, a.x_size + more * a.stride) > 0
            axes.append(a._replace(x_size=a.x_size + more * a.stride, y_size=a.y_size + more) if fits else a)
        geometry = Geometry(tuple(axes), call.geometry.groups)
        shapes = tuple(
            shape if side == "w" else (batch, shape[1], *geometry.extent(side))
            for side, shape in zip(sides, call.shapes, strict=True)
        )
        strides = tuple(
            old if side == "w" else tuple(call.cell * n for n in dense_strides(shape, old[1] < old[-1]))
            for side, old, shape in zip(sides, call.strides, shapes, strict=True)
        )
        if max(map(prod, shapes)) <= MOST_CELLS:
            yield call._replace(shapes=shapes, strides=strides, geometry=geometry)


def _compile(rankings: Iterator[list[Choice]]) -> None:
    built = set()
    for found in rankings:
        for choice in found:
            kind = choice.mirrored, choice.scheme.variant(choice.slab)
            if choice.cycles <= NEARLY * found[0].cycles and kind not in built:
                built.add(kind)
                Program([choice])
