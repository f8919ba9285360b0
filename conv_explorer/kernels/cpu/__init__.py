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
    item: int,
    shapes: tuple[Shape, Shape],
    strides: tuple[Shape, Shape, Shape],
    geometry: Geometry,
    bias_stride: int | None,
    algorithm: str,
    threads: int,
) -> Program | None:
    """None if a single window is too large for scratch memory. The arguments are those of `describe`."""
    problem = describe(primitive, item, shapes, strides, geometry, bias_stride)
    found = choices(problem, machine(), threads, algorithm)
    return None if all(choice.scheme.smears for choice in found) else Program(found)
