"""Questions about one cell of a layer, which the model answers by running again as far as that layer."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from ...autograd.interception.spellings import Request
from ...autograd.interception.watching import Seat, Watcher
from ...operators import private
from ..terms import Index
from .recording import Recorder
from .running import Arguments, watched

Visit = Callable[[int, Tensor, Callable[[], Tensor]], Tensor]


class _Arrived(BaseException):
    """Ends a forward early, past any `except Exception` of the model's."""


class _Probe(Watcher):
    """Shows `visit` each convolution: its number, its input, and a function that gives its output."""

    def __init__(self, step: Recorder, visit: Visit) -> None:
        super().__init__(step.model)
        self.layers, self.visit, self.count = step.layers, visit, 0

    def run(self, seat: Seat, request: Request, proceed: Callable[[Request], Tensor]) -> Tensor:
        if private.is_in_backward():
            return proceed(request)
        number, self.count = self.count, self.count + 1
        then, input = self.layers[number], request.input
        weight = then.tensors["weight"]
        if then.module is not seat.module or request.weight.shape != weight.shape:
            raise RuntimeError("the model runs other layers than it did; call explore_model again")
        # The weight is as it was recorded, though training may have gone on.
        request = request._replace(weight=weight.to(request.weight.dtype))
        for dim, (before, _) in zip(range(-then.conv.geometry.rank, 0), then.conv.padding, strict=True):
            if input.shape[dim] != then.conv.input_shape[dim]:  # the layer has padded it
                input = input.narrow(dim, before, then.conv.input_shape[dim])
        return self.visit(number, input, lambda: proceed(request))


def _run(step: Recorder, visit: Visit, prepare: Callable[[Arguments], Arguments] = lambda same: same) -> None:
    with watched(step.model, _Probe(step, visit)), suppress(_Arrived):
        torch.set_rng_state(step.random_state)
        prepare(step.arguments.copied()).call(step.model)
        raise RuntimeError("the model runs fewer layers than it did; call explore_model again")


def _batched(step: Recorder, number: int, tensor: Tensor) -> Tensor:
    return tensor if step.layers[number].conv.batched else tensor[None]


def effective_field(step: Recorder, number: int, side: str, cell: Index) -> Tensor:
    """The size of the derivative of one cell of a layer's "input" or "output", for the model's input."""
    found: dict[str, Tensor] = {}

    def prepare(arguments: Arguments) -> Arguments:
        main = arguments.main
        assert main is not None
        found["nudge"] = torch.zeros_like(main, requires_grad=True)
        return arguments.replaced(main, main + found["nudge"])

    def visit(at: int, input: Tensor, output: Callable[[], Tensor]) -> Tensor:
        if at < number:
            return output()
        found["cell"] = _batched(step, at, input if side == "input" else output())[cell]
        raise _Arrived

    with torch.inference_mode(False), torch.enable_grad():
        _run(step, visit, prepare)
        if not found["cell"].requires_grad:
            return found["nudge"].detach()
        return torch.autograd.grad(found["cell"], found["nudge"], materialize_grads=True)[0].abs()


def place_in_next(step: Recorder, number: int, cell: Index, following: int) -> Index | None:
    """The cell of a later layer's input that moves most when a cell of this layer's output does."""
    inputs = []
    for sign in (1, -1):

        def visit(at: int, input: Tensor, output: Callable[[], Tensor], sign: int = sign) -> Tensor:
            if at == following:
                inputs.append(_batched(step, at, input.detach()).double().cpu())
                raise _Arrived
            result = output()
            if at == number:  # far enough to get through a ReLU and to win a pooling
                result = result.detach().clone()
                _batched(step, at, result)[cell] = sign * (100 * result.nan_to_num(0, 0, 0).abs().max() + 100)
            return result

        _run(step, visit)
    change = (inputs[0].nan_to_num(0, 0, 0) - inputs[1].nan_to_num(0, 0, 0)).abs()
    return tuple(map(int, np.unravel_index(int(change.argmax()), change.shape))) if change.any() else None
