"""The tuned CPU kernels. `docs/architecture.md` shows how the files fit together, and has a glossary."""

from ...geometry import Geometry, Shape
from .foresight import foreseeing
from .machine import machine
from .planner import Choice, choices
from .problem import KernelCall, describe
from .program import Program
from .running import run_both, run_one
from .sums import channel_sum
from .threads import default_threads

__all__ = ["Program", "channel_sum", "default_threads", "program_for", "run_both", "run_one"]


def program_for(
    primitive: str,
    dtype: str,
    shapes: tuple[Shape, Shape],
    strides: tuple[Shape, Shape, Shape],
    geometry: Geometry,
    bias_stride: int | None,
    algorithm: str,
    threads: int,
) -> Program | None:
    """None if a window outgrows scratch memory, or the CPU can't convert the dtype.

    `shapes` are the two operands', and `strides` the operands' and the result's.
    """
    if dtype == "float16" and not machine().converts_float16:
        return None
    all_shapes = (*shapes, geometry.result_shape(primitive, *shapes))
    call = KernelCall(primitive, dtype, all_shapes, strides, geometry, bias_stride, algorithm, threads)
    found = _ranked(call)
    if not any(choice.scheme.is_final for choice in found):
        return None
    with foreseeing(call, _ranked):
        return Program(found)


def _ranked(call: KernelCall) -> list[Choice]:
    problems = [describe(call)]
    if call.dtype == "bfloat16" and machine().multiplies_pairs and call.algorithm != "direct":
        problems += filter(None, [problems[0].in_pairs(zip(call.shapes[:2], call.strides[:2], strict=True))])
    found = [
        choice for problem in problems for choice in choices(problem, machine(), call.threads, call.algorithm)
    ]
    return sorted(found, key=lambda choice: choice.cycles)
