"""`intercept`, and what it returns."""

from collections.abc import Iterator
from typing import Any

from torch import nn
from torch.jit import ScriptModule

from ...operators import private
from ...operators.tasks import parse_options
from ...output.report import Block, Paragraph, Report, Table
from ..rules.choosing import Include, RulesByLayer, check_choice
from .interceptor import Interceptor, SeenCall
from .watching import Seat, Watching, current


def intercept(
    model: nn.Module | None = None,
    *,
    rules: RulesByLayer = None,
    include: Include = None,
    backend: str = "auto",
    algorithm: str = "auto",
) -> "Interception":
    """Put `rules`, and our kernels, on every convolution that `model` runs, of any rank and spelling.

    No class, parameter or state dict changes. `rules` and `include` are as in `convert`, for the innermost
    module that is running. Without a model, it covers the calls of this thread. It lasts until the handle
    is removed or, as a `with`, is left.

    >>> import torch, conv_explorer as ce
    >>> model = torch.nn.Sequential(torch.nn.Conv1d(1, 2, 3), torch.nn.ConvTranspose1d(2, 1, 3))
    >>> with intercept(model, rules=ce.recipes.clipped_gradients(0.1), include="0") as handle:
    ...     model(torch.randn(1, 1, 8)).sum().backward()
    >>> [(call.name, call.op, call.reached) for call in handle.calls]
    [('0', 'conv1d', True), ('1', 'conv_transpose1d', False)]
    """
    if model is not None and not isinstance(model, nn.Module):
        hint = "; rules go by keyword, as rules=..." if hasattr(model, "grad_weight") else ""
        raise TypeError(f"model must be a torch.nn.Module or None, but got {type(model).__name__}{hint}")
    check_choice(rules, include)
    return Interception(Interceptor(model, rules, include, parse_options(backend, algorithm)))


class Interception(Report):
    """Prints the convolutions of the latest forward, and whether each was reached."""

    def __init__(self, interceptor: Interceptor) -> None:
        self._interceptor = interceptor
        self._mode: Watching | None = None  # that of the thread, where there is no model
        if interceptor.model is None:
            seat = Seat(interceptor, None, [""])
            interceptor.begin(seat)
            self._mode = mode = current() or Watching().__enter__()
            mode.seats = (seat, *mode.seats)
            return
        try:
            interceptor.scan()
        except BaseException:
            self.remove()
            raise
        if isinstance(interceptor.model, ScriptModule):  # which will never tell that it runs
            interceptor.begin(interceptor.seats[interceptor.model])

    @property
    def calls(self) -> list[SeenCall]:
        """Each has `name`, `op`, `reached`, and a `reason` where it was not."""
        return self._interceptor.calls()

    def remove(self) -> None:
        """Later calls are torch's again. What has run keeps its rules for its backward."""
        mode = self._mode
        if mode is not None:
            if mode is not current():
                raise RuntimeError("an intercept without a model must be removed in the thread that made it")
            mode.seats, self._mode = tuple(s for s in mode.seats if s.watcher is not self._interceptor), None
            if not mode.seats:
                private.drop_function_mode(mode)
        self._interceptor.withdraw()

    def __enter__(self) -> "Interception":
        if not self._interceptor.present:
            raise RuntimeError("this handle has been removed; call intercept again")
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def _data(self) -> dict[str, Any]:
        return {"calls": [call._asdict() for call in self.calls]}

    def _blocks(self) -> Iterator[Block]:
        calls = self.calls
        if not calls:
            yield Paragraph("No convolution has run yet.")
            return
        yield Paragraph(f"Reached {sum(call.reached for call in calls)} of {len(calls)} convolutions.")
        root = "(no module)" if self._interceptor.model is None else "(the model)"
        rows = [(c.name or root, c.op, "yes" if c.reached else f"no: {c.reason}") for c in calls]
        yield Table(rows, ("module", "op", "reached"))
