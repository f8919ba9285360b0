"""The tuned CPU kernels. `docs/architecture.md` shows how the files fit together, and has a glossary."""

from ...geometry import Geometry, Shape
from .machine import machine
from .planner import choices
from .problem import describe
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
    """None if a window outgrows scratch memory, or the CPU can't convert the dtype. See `describe`."""
    if dtype == "float16" and not machine().converts_float16:
        return None
    problem = describe(primitive, dtype, shapes, strides, geometry, bias_stride)
    found = choices(problem, machine(), threads, algorithm)
    if not any(choice.scheme.is_final for choice in found):
        return None
    if dtype == "bfloat16" and machine().multiplies_pairs and algorithm != "direct":
        paired = problem.in_pairs(zip(shapes, strides, strict=False))
        found += choices(paired, machine(), threads, algorithm) if paired else []
    return Program(sorted(found, key=lambda choice: choice.cycles))
