"""What the CPU planner chooses for a layer, and why."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..functional import host_of
from ..geometry import dense_strides, resolve
from ..geometry.settings import integer
from ..geometry.tables import OPERATORS
from ..kernels.cpu.machine import machine
from ..kernels.cpu.planner import Choice, choices
from ..kernels.cpu.problem import describe
from ..kernels.cpu.program import assemble
from ..kernels.cpu.threads import default_threads
from .arrays import is_channels_last, parse_options

__all__ = ["plan"]


@dataclass(frozen=True)
class Pass:
    """How one result is computed. `rejected` gives each other algorithm's estimated time over this one's."""

    primitive: str
    algorithm: str
    details: str
    threads: int
    scratch_bytes: int
    rejected: dict[str, float]


class Plan(dict[str, Pass]):
    """A `Pass` for each of "output", "grad_input" and "grad_weight"."""

    def __repr__(self) -> str:
        lines = []
        for result, chosen in self.items():
            lines += [f"{result} = {chosen.primitive}: {chosen.algorithm}", f"    {chosen.details}"]
            lines += [
                f"    not {name}: estimated {ratio:.2f} times as long"
                for name, ratio in chosen.rejected.items()
            ]
        return "\n".join(lines)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


def plan(
    input: Any,
    weight: Any,
    *,
    op: str = "conv2d",
    algorithm: str = "auto",
    threads: int | None = None,
    **settings: Any,
) -> Plan:
    """How `backend="cpu"` would run each pass of `op` on operands of these shapes, dtype and memory format.

    No convolution is computed. The choice depends on the CPU, and may change between releases.

    >>> input, weight = np.empty((8, 64, 56, 56), np.float32), np.empty((64, 64, 3, 3), np.float32)
    >>> [plan(input, weight, algorithm=name)["grad_weight"].algorithm for name in ("auto", "fastest")]
    ['direct', 'Winograd F(4x4, 3x3)']
    """
    host_of(input=input, weight=weight)
    conv = resolve(op, input.shape, weight.shape, **settings)
    parse_options("cpu", algorithm)
    dtype = str(input.dtype).removeprefix("torch.")
    if "float" not in dtype or not conv.input_shape[0]:
        raise ValueError(
            f"plans are for a batch of real floats, but input is {dtype} of shape {tuple(input.shape)}"
        )
    if threads is None:
        threads = (
            default_threads() if isinstance(input, np.ndarray) else sys.modules["torch"].get_num_threads()
        )
    elif integer("threads", threads) < 1:
        raise ValueError(f"threads must be at least 1, but got {threads}")

    item, channels_last = 8 if dtype == "float64" else 4, _channels_last(input) or _channels_last(weight)
    rows, cols, _ = geometry = conv.geometry
    plane = (rows.x_size, cols.x_size) if op == "conv2d" else conv.input_shape[2:]  # with any border
    shapes = {
        "input": (*conv.input_shape[:2], *plane),
        "weight": conv.weight_shape,
        "grad_output": conv.output_shape,
    }
    passes = Plan()
    for result, (primitive, first, second) in OPERATORS[op].items():
        pair = shapes[first], shapes[second]
        a, b, out = (
            tuple(item * step for step in dense_strides(shape, channels_last))
            for shape in (*pair, geometry.result_shape(primitive, *pair))
        )
        problem = describe(primitive, item, pair, (a, b, out), geometry, None)
        passes[result] = _pass(primitive, choices(problem, machine(), threads, algorithm))
    return passes


def _pass(primitive: str, found: list[Choice]) -> Pass:
    if not found:
        return Pass(primitive, "reference loops", "a single window is too large for scratch memory", 1, 0, {})
    best, *others = found
    scheme, program = best.scheme, assemble(best)
    details = (
        f"{best.workers} thread{'s' * (best.workers > 1)}; {scheme.lanes}-lane vectors; "
        f"slabs of {best.slab.groups} x {best.slab.width} channels; "
        f"blocks of {best.sites * scheme.pixels(False)} pixels; "
        f"{program.scratch_size / 1e6:.2f} MB of scratch"
    )
    rejected: dict[str, float] = {}
    for other in others:
        if other.scheme.name != scheme.name:
            rejected.setdefault(other.scheme.name, other.cycles / best.cycles)
    details += "; x and y exchanged, with the kernel read backwards" * best.mirrored
    return Pass(primitive, scheme.name, details, best.workers, program.scratch_size, rejected)


def _channels_last(operand: Any) -> bool:
    batched = operand if operand.ndim == 4 else operand[None]
    if isinstance(operand, np.ndarray):
        return is_channels_last(batched)
    from ..autograd import tensors

    return tensors.is_channels_last(batched)
