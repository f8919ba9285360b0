"""Many independent calls of a primitive as one call: the mapped axis joins the batch, or the groups."""

from collections.abc import Callable

from torch import Tensor

from ..geometry.tables import PRIMITIVES
from ..operators.tasks import Task

Apply = Callable[[Task, Tensor, Tensor, Tensor | None], Tensor]

# The axis of each side along which the groups lie one after another.
GROUPED_AXIS = {"x": 1, "y": 1, "w": 0}


def as_samples(apply: Apply, task: Task, firsts: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Calls that share their weight are more samples. `firsts` and the result have the calls in front."""
    return apply(task, firsts.flatten(0, 1), weight, bias).unflatten(0, firsts.shape[:2])


def as_groups(apply: Apply, task: Task, firsts: Tensor, seconds: Tensor, biases: Tensor | None) -> Tensor:
    """Calls that share nothing are more groups. The operands and the result have the calls in front."""
    calls, geometry = firsts.shape[0], task.geometry
    first_axis, second_axis, axis = (GROUPED_AXIS[side] for side in PRIMITIVES[task.primitive])
    if calls == 0:  # there can't be 0 groups; the sums over nothing keep the result differentiable
        result = apply(task, firsts.sum(0), seconds.sum(0), None if biases is None else biases.sum(0))
        return result[None][:0]
    result = apply(
        task._replace(geometry=geometry._replace(groups=calls * geometry.groups)),
        firsts.movedim(0, first_axis).flatten(first_axis, first_axis + 1),
        seconds.movedim(0, second_axis).flatten(second_axis, second_axis + 1),
        None if biases is None else biases.flatten(),
    )
    return result.unflatten(axis, (calls, result.shape[axis] // calls)).movedim(axis, 0)
