"""The settings that the controls change, the presets, and the case that they describe."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import geometry
from ..geometry import Pair, Settings, resolve
from ..geometry.settings import integer, pair
from ..limits import require_at_most
from .bounds import require_viewable
from .case import Case, small_integers

# A slip of the finger in a control must not fill the memory. The user's own tensors may be larger.
LARGEST_EXAMPLE = 2**23
# The smallest value of each setting that has one value per axis.
PER_AXIS = {"input_size": 1, "kernel_size": 1} | geometry.PER_AXIS
COUNTS = ("batch", "in_channels", "out_channels", "groups")


class Example(NamedTuple):
    op: str = "conv2d"
    input_size: Pair = (5, 5)
    kernel_size: Pair = (3, 3)
    stride: Pair = (1, 1)
    padding: Pair | str = (0, 0)
    dilation: Pair = (1, 1)
    output_padding: Pair = (0, 0)
    padding_mode: str = "zeros"
    batch: int = 1
    in_channels: int = 1
    out_channels: int = 1
    groups: int = 1
    bias: bool = False
    backend: str = "auto"
    algorithm: str = "auto"

    def changed(self, **changes: Any) -> "Example":
        """With these changes, each parsed. A change of operator drops what only the other one has."""
        for name, value in changes.items():
            if name not in self._fields:
                raise TypeError(f"{name} is not a setting; the settings are {', '.join(self._fields)}")
            if name in PER_AXIS and not (name == "padding" and isinstance(value, str)):
                changes[name] = pair(name, value, PER_AXIS[name])
            elif name in COUNTS:
                changes[name] = integer(name, value)
                if changes[name] < 1:
                    raise RuntimeError(f"{name} must be at least 1, but got {value}")
        if changes.get("op", self.op) != self.op:
            padding = (0, 0) if isinstance(self.padding, str) else self.padding
            changes = {"output_padding": (0, 0), "padding_mode": "zeros", "padding": padding} | changes
        return self._replace(**changes)

    @classmethod
    def of(cls, case: Case) -> "Example":
        (batch, channels, *plane), output = case.conv.input_shape, case.conv.output_shape
        sizes = {"input_size": plane, "kernel_size": case.conv.weight_shape[2:], "batch": batch}
        sizes |= {"in_channels": channels, "out_channels": output[1], "bias": "bias" in case.operands}
        return cls(case.op).changed(**sizes, **case.settings, **case.options._asdict())

    def case(self, own: Mapping[str, np.ndarray], candidate: tuple[Any, str] | None = None) -> Case:
        """Each operand is the one in `own` if that has the right shape, and else small integers."""
        for name in ("in_channels", "out_channels"):
            if getattr(self, name) % self.groups:
                raise RuntimeError(f"groups={self.groups} must divide {name}={getattr(self, name)}")
        m, c = (self.out_channels, self.in_channels)[:: 1 if self.op == "conv2d" else -1]
        sizes = (self.batch, self.in_channels, *self.input_size), (m, c // self.groups, *self.kernel_size)
        settings = {name: getattr(self, name) for name in Settings._fields}
        conv = resolve(self.op, *sizes, **settings)
        dtype = next((array.dtype for array in own.values()), np.float32)
        limit = max([LARGEST_EXAMPLE, *(array.size for array in own.values())])
        shapes = {
            name: conv.shape_of(name)
            for name in ("input", "weight", "grad_output", "bias")[: 4 if self.bias else 3]
        }
        kept = {name: own[name] for name, shape in shapes.items() if name in own and own[name].shape == shape}
        for name, shape in shapes.items():
            what = f"{name} would have shape {shape}, with {{}} cells"
            require_at_most(limit, math.prod(shape), what, "choose a smaller example")
        require_viewable(conv)
        operands = {
            name: kept[name] if name in kept else small_integers(name, shape, dtype)
            for name, shape in shapes.items()
        }
        options = {"backend": self.backend, "algorithm": self.algorithm}
        return Case(self.op, operands, candidate, **options, **settings)


class Preset(NamedTuple):
    title: str
    result: str
    view: str
    changes: dict[str, Any]

    @property
    def settings(self) -> Example:
        return Example().changed(**self.changes)


def _preset(title: str, result: str = "grad_weight", view: str = "terms", **changes: Any) -> Preset:
    return Preset(title, result, view, changes)


_UP: dict[str, Any] = {"op": "conv_transpose2d", "input_size": 3, "stride": 2}
PRESETS = {
    "plain": _preset("Plain 3×3"),
    "strided": _preset("Stride 2 with padding", stride=2, padding=1),
    "dilated": _preset("Dilation 2", input_size=7, dilation=2),
    "non-square": _preset("Nothing square", input_size=(5, 7), kernel_size=(2, 3), stride=(1, 2)),
    "dead-rows": _preset("Cells without gradient", "grad_input", input_size=6, kernel_size=2, stride=3),
    "same": _preset("Uneven 'same' padding", "output", input_size=4, kernel_size=2, padding="same"),
    "reflect": _preset("Reflected padding", "grad_input", input_size=4, padding=1, padding_mode="reflect"),
    "batch": _preset("Samples and channels", input_size=4, batch=3, in_channels=2, out_channels=2, bias=True),
    "groups": _preset("Two groups", "grad_input", input_size=4, in_channels=4, out_channels=4, groups=2),
    "depthwise": _preset("Depthwise", input_size=4, in_channels=3, out_channels=3, groups=3),
    "flip": _preset("Why the kernel flips", "grad_input", "convolution", stride=2),
    "upsample": _preset("Transposed: upsample by 2", "output", "stamp", **_UP),
    "transposed": _preset("Transposed: grad_weight", **_UP, padding=1),
    "output-padding": _preset("Transposed: output_padding", "output", **_UP, output_padding=1),
    "checkerboard": _preset("Transposed: checkerboard", "output", "coverage", **_UP | {"input_size": 4}),
}
