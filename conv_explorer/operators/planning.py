"""What the CPU planner chooses for a layer, and why."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from ..geometry import dense_strides, is_channels_last, resolve
from ..geometry.settings import integer
from ..geometry.tables import OPERATORS
from ..output.markup import tag
from ..output.report import Block, Custom, Report
from .arrays import ARRAYS
from .calls import host_of
from .host import prepare
from .tasks import Task, dtype_name, parse_options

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


class Plan(Report, dict[str, Pass]):
    """A `Pass` for each of "output", "grad_input" and "grad_weight"."""

    def _data(self) -> dict[str, Any]:
        return {result: asdict(chosen) for result, chosen in self.items()}

    def _blocks(self) -> Iterator[Block]:
        lines = []
        for result, chosen in self.items():
            lines += [f"{result} = {chosen.primitive}: {chosen.algorithm}", f"    {chosen.details}"]
            lines += [
                f"    not {name}: estimated {ratio:.2f} times as long"
                for name, ratio in chosen.rejected.items()
            ]
        yield Custom(lambda: "\n".join(lines), lambda: tag("pre", "\n".join(lines)))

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
    """How `backend="cpu"` would run each pass of `op` on operands of these shapes, dtype and strides.

    No convolution is computed. The choice depends on the CPU, and may change between releases.

    >>> import numpy as np
    >>> input, weight = np.empty((8, 64, 56, 56), np.float32), np.empty((64, 64, 3, 3), np.float32)
    >>> [plan(input, weight, algorithm=name)["grad_weight"].algorithm for name in ("auto", "fastest")]
    ['direct', 'Winograd F(4x4, 3x3)']
    """
    host, options = host_of(input=input, weight=weight), parse_options("cpu", algorithm)
    conv, dtype = resolve(op, input.shape, weight.shape, **settings), dtype_name(input.dtype)
    if "float" not in dtype or not conv.input_shape[0]:
        raise ValueError(
            f"plans are for a batch of real floats, but input is {dtype} of shape {tuple(input.shape)}"
        )
    if threads is not None and integer("threads", threads) < 1:
        raise ValueError(f"threads must be at least 1, but got {threads}")
    operands = host.checked({"input": input}) | host.checked({"weight": weight})
    operands["input"] = operands["input"] if conv.batched else host.batched(operands["input"])
    last = host.task_of(conv, "output", options, operands).channels_last

    # In cells. What is padded is a dense copy, and one expanded cell stands for a dense operand.
    arrangements = {"grad_output": (conv.output_shape, dense_strides(conv.output_shape, last))}
    for name, array in operands.items():
        shape = conv.padded_shape if name == "input" and conv.padding_mode != "zeros" else conv.shape_of(name)
        unit = array.dtype.itemsize if host.in_bytes else 1
        strides = tuple(step // unit for step in host.strides(array))
        if shape != array.shape or not any(strides):
            strides = dense_strides(shape, is_channels_last(array.shape, strides))
        arrangements[name] = shape, strides
    passes, threads = Plan(), threads or (host if host.is_torch else ARRAYS).threads()
    for result, (primitive, first, second) in OPERATORS[op].items():
        task = Task(primitive, conv.geometry, options, last)
        call = arrangements[first], arrangements[second], None, False, threads
        prepared = prepare(task, dtype, *call, merely_planned=True)
        if prepared is None and input.dtype in host.half_types:  # it runs on a float32 copy
            prepared = prepare(task, "float32", *call, merely_planned=True)
        passes[result] = _pass(primitive, prepared and prepared.program)
    return passes


def _pass(primitive: str, program: Any) -> Pass:
    if program is None:
        return Pass(primitive, "reference loops", "a single window is too large for scratch memory", 1, 0, {})
    best, *others = program.choices
    scheme = best.scheme
    details = (
        f"{program.workers} thread{'s' * (program.workers > 1)}; {scheme.lanes}-lane vectors; "
        f"slabs of {best.slab.groups} x {best.slab.channels} channels; "
        f"blocks of {best.sites * scheme.pixels(False)} pixels; "
        f"{program.scratch_size / 1e6:.2f} MB of scratch"
    )
    rejected: dict[str, float] = {}
    for other in others:
        if other.scheme.name != scheme.name:
            rejected.setdefault(other.scheme.name, other.cycles / best.cycles)
    details += "; x and y exchanged, with the kernel read backwards" * best.mirrored
    return Pass(primitive, scheme.name, details, program.workers, program.scratch_size, rejected)
