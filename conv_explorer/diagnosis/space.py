"""The cases that a candidate may be given, and the sweep through them."""

import math
import random
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..geometry import PADDING_MODES, Pair, choice
from ..geometry.settings import integer, pair, shape
from .cases import DEFAULTS, Case
from .sketches import DESIGNED, Sketch, random_sketch

SIZES = ("input_size", "weight_size", "batch", "in_channels", "out_channels", "kernel_size")
NARROWABLE = (*DEFAULTS, "bias", *SIZES)

# The models unfold an operand once per tap, in float64: a gigabyte or so at this size.
LARGEST_OPERAND = 2**24
# A sweep of large fixed shapes stops after this many products, but not before `FEWEST_CASES`.
SWEEP_TERMS = 10**9
FEWEST_CASES = 6

_ATTEMPTS = 12


@dataclass(frozen=True)
class Space:
    """An operator, the values allowed for some of `NARROWABLE`, and the pairs that must be square."""

    op: str
    choices: Mapping[str, list[Any]]
    square: frozenset[str] = frozenset()

    def sweep(self, count: int, rng: random.Random) -> list[Case]:
        """The designed cases, then random ones: `count` in all, or fewer where `choices` leave fewer."""
        drawn = [random_sketch(rng) for _ in range(4 * count)]
        distinct = {replace(case, seed=0): case for case in self.cases([*DESIGNED, *drawn], rng)}
        if not distinct:
            raise ValueError(f"the settings allow no valid call of {self.op}: {self._objection(rng)}")
        cases: list[Case] = []
        terms = 0
        for case in list(distinct.values())[:count]:
            terms += case.terms
            if terms > SWEEP_TERMS and len(cases) >= FEWEST_CASES:
                break
            cases.append(case)
        while len(cases) < FEWEST_CASES:
            cases.append(replace(rng.choice(cases), seed=rng.getrandbits(32)))
        return cases

    def cases(self, sketches: Iterable[Sketch], rng: random.Random) -> Iterator[Case]:
        """The allowed case nearest to each sketch that has one."""
        for sketch in sketches:
            for attempt in range(_ATTEMPTS):
                try:
                    yield self._case(sketch, rng)
                    break
                except RuntimeError:
                    # Most misfits are too much padding for the size, or groups that don't divide.
                    rows, cols = sketch.windows
                    sketch = sketch._replace(
                        windows=(rows + 1, cols + 1), groups=1 if attempt else sketch.groups
                    )
                    if attempt > _ATTEMPTS // 2:
                        sketch = sketch._replace(kernel_size=(1, 1), dilation=(1, 1), padding=(0, 0))

    def _objection(self, rng: random.Random) -> str:
        try:
            return str(self._case(Sketch(kernel_size=(1, 1), windows=(_ATTEMPTS, _ATTEMPTS)), rng))
        except RuntimeError as error:
            return str(error)

    def _case(self, sketch: Sketch, rng: random.Random) -> Case:
        def pick(name: str, wish: Any) -> Any:
            if name in self.square and isinstance(wish, tuple):
                wish = (wish[0], wish[0])
            allowed = self.choices.get(name, [wish])
            return wish if wish in allowed else rng.choice(allowed)

        transposed = self.op == "conv_transpose2d"
        padding, dilation = pick("padding", sketch.padding), pick("dilation", sketch.dilation)
        stride = pick("stride", (1, 1) if padding == "same" else sketch.stride)
        input_size, weight_size = pick("input_size", None), pick("weight_size", None)
        inputs = input_size[-3] if input_size else pick("in_channels", None)
        outputs = pick("out_channels", None)
        known = outputs if transposed else inputs  # the count that the weight holds per group
        groups = pick("groups", max(known // weight_size[1], 1) if weight_size and known else sketch.groups)
        if not weight_size:
            sides = (inputs or sketch.inputs * groups, outputs or sketch.outputs * groups)
            whole, grouped = sides if transposed else sides[::-1]
            weight_size = (whole, grouped // groups, *pick("kernel_size", sketch.kernel_size))
        limits = [max(pair) for pair in zip(stride, dilation, strict=True)] if transposed else stride
        extra: Pair = (sketch.extra[0] % limits[0], sketch.extra[1] % limits[1])
        if not input_size:
            plane = list(sketch.windows)
            for a in (0, 1) if not transposed and padding != "same" else ():
                span = dilation[a] * (weight_size[2 + a] - 1) + 1
                plane[a] = (plane[a] - 1) * stride[a] + span + extra[a]
                plane[a] -= 0 if padding == "valid" else 2 * padding[a]
            channels = inputs or (weight_size[0] if transposed else weight_size[1] * groups)
            input_size = (pick("batch", sketch.batch), channels, *plane)
        output_padding = pick("output_padding", extra) if transposed else (0, 0)
        rest = (groups, pick("padding_mode", sketch.padding_mode), pick("bias", sketch.bias))
        case = Case(self.op, input_size, weight_size, stride, padding, output_padding, dilation, *rest)
        if outputs not in (None, case.conv.output_shape[1]):
            raise RuntimeError(
                f"weight_size={weight_size} with groups={groups} gives no {outputs} out_channels"
            )
        for name, size in case.shapes.items():
            if math.prod(size) > LARGEST_OPERAND:
                raise RuntimeError(f"{name} of shape {size} has more than {LARGEST_OPERAND} cells, the limit")
        return replace(case, seed=rng.getrandbits(32))


def parse_choices(op: str, settings: Mapping[str, Any] | None) -> dict[str, list[Any]]:
    """The user's `settings`: each is one value or a list of choices.

    >>> parse_choices("conv2d", {"stride": [1, (2, 3)], "padding": (1, 0)})
    {'stride': [(1, 1), (2, 3)], 'padding': [(1, 0)]}
    """
    if not isinstance(settings, Mapping | None):
        raise TypeError(f"settings must be a dict, but got {type(settings).__name__}")
    transposed_only, forward_only = ("output_padding",), ("padding_mode",)
    valid = [name for name in NARROWABLE if name not in (transposed_only if op == "conv2d" else forward_only)]
    choices = {}
    for name, given in (settings or {}).items():
        choice(f"each key of settings for {op}", name, valid)
        values = list(given) if isinstance(given, (list, range)) else [given]
        if not values:
            raise ValueError(f"settings[{name!r}] must offer at least one choice")
        if name in ("input_size", "weight_size") and not isinstance(values[0], (tuple, list)):
            values = [given]
        try:
            choices[name] = [parse_choice(op, name, value) for value in values]
        except RuntimeError as error:
            raise ValueError(str(error)) from None
    return choices


def parse_choice(op: str, name: str, value: Any) -> Any:
    if name == "bias":
        if not isinstance(value, bool):
            raise TypeError(f"bias must be True or False, but got {value!r}")
        return value
    if name == "padding_mode":
        return choice(name, value, PADDING_MODES)
    if name == "padding" and isinstance(value, str) and op == "conv2d":
        return choice(name, value, ("same", "valid"))
    if name in ("input_size", "weight_size"):
        size = shape(name, value)
        if len(size) != 4 or min(size) < 1:
            raise ValueError(f"{name} must be four sizes of at least 1, but got {size}")
        return size
    if name in ("groups", "batch", "in_channels", "out_channels"):
        return pair(name, integer(name, value), 1)[0]
    return pair(name, value, 0 if name.endswith("padding") else 1)
