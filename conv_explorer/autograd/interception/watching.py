"""Which module is running, and the mode that shows its convolutions to whoever watches it.

A watched module gets a `forward` of its own, which calls its class's. Hooks would not do: Ctrl-C skips the
one that has to leave the mode, and the compiler reuses code that was compiled without them.
"""

import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NoReturn
from uuid import uuid4
from weakref import WeakValueDictionary

from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.jit import ScriptModule
from torch.overrides import TorchFunctionMode

from ...geometry import Settings
from ...geometry.tables import OPERATORS
from ...operators import calls, private
from ...operators.tasks import Options
from ..rules import FORMAT, check_format
from . import recomputing
from .spellings import OUT_OF_REACH, SPELLINGS, Request, read

_SEATS: WeakValueDictionary[str, "Seat"] = WeakValueDictionary()
LOCK = threading.RLock()


class Watcher:
    """Is told of the convolutions of one model. Each method gets the seat of the innermost running module."""

    sees_all = False  # whether `run_other` wants every other call of torch

    def __init__(self, model: nn.Module | None) -> None:
        self.model, self.seats, self.present = model, dict[Any, Seat](), True
        self.lineage = uuid4().hex  # shared with its copies

    def admit(self, seat: "Seat") -> None:
        """A module is new."""

    def begin(self, seat: "Seat") -> None:
        """A module is called, and no other of the model is running."""

    def end(self, seat: "Seat", output: Any) -> None:
        """That module has returned."""

    def decide(self, seat: "Seat", request: Request, settled: bool) -> Request | None:
        """The convolution to run in place of this one, if any. `settled`: a later watcher has given one."""
        return None

    def run(self, seat: "Seat", request: Request, proceed: Callable[[Request], Tensor]) -> Tensor:
        return proceed(request)

    def miss(self, seat: "Seat", name: str) -> None:
        """A convolution runs whose arguments can't be read."""

    def run_other(
        self, seat: "Seat", function: Any, args: Any, kwargs: Any, proceed: Callable[[], Any]
    ) -> Any:
        return proceed()

    def scan(self) -> None:
        """Follow the model, which may have gained, lost or renamed modules."""
        if self.model is None or not self.present:
            return
        names: dict[nn.Module, list[str]] = {}
        for name, module in self.model.named_modules(remove_duplicate=False):
            names.setdefault(module, []).append(name)
        with LOCK:
            for module in self.seats.keys() - names.keys():
                self.seats.pop(module).leave()
            for module, own in names.items():
                if module in self.seats:
                    self.seats[module].names = own
                else:
                    self.admit(seat := Seat(self, module, own))
                    self.seats[module] = seat
                    seat.take()

    def withdraw(self) -> None:
        with LOCK:
            self.present = False
            for seat in self.seats.values():
                seat.leave()

    @contextmanager
    def returned(self) -> Iterator[None]:
        """Watch again, after `withdraw`."""
        with LOCK:
            self.present = True
            for seat in self.seats.values():
                seat.take()
        try:
            yield
        finally:
            self.withdraw()

    def __getstate__(self) -> dict[str, Any]:
        """Without the model, so that a copy of one layer is not a copy of all. The seats bring it back."""
        return vars(self) | {"model": None, "seats": {}, "format": FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state.pop("format"))
        vars(self).update(state)


class Seat:
    """One watcher at one module, or at a thread, where the module is None."""

    def __init__(self, watcher: Watcher, module: Any, names: list[str]) -> None:
        self.watcher, self.module, self.names = watcher, module, names
        self.forward: Watched | None = None
        self.choice: Any = None  # the watcher's own
        self._register()

    def _register(self) -> None:
        self.token = uuid4().hex
        _SEATS[self.token] = self

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._register()
        self.watcher.seats[self.module] = self
        if self.names == [""]:
            self.watcher.model = self.module

    def take(self) -> None:
        module = self.module
        if isinstance(module, ScriptModule) or module is None:
            return
        if installed := watched_forward(module):
            self.forward = installed
        else:
            self.forward = self.forward or Watched(module)
            self.forward.install()
        others = [seat for seat in self.forward.seats if seat.watcher.lineage != self.watcher.lineage]
        self.forward.seats = (self, *others)

    def leave(self) -> None:
        if self.forward is not None:
            self.forward.seats = tuple(seat for seat in self.forward.seats if seat is not self)
            if not self.forward.seats:
                self.forward.uninstall()


@private.run_while_compiling
def tell(token: str, method: str, *constants: Any) -> None:
    """Call a method of a seat's watcher. The compiler does so as it traces, and keeps none of it."""
    seat = _SEATS[token]
    getattr(seat.watcher, method)(seat, *constants)


class Watched:
    """The `forward` of a watched module."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.inner: Any = None  # what another tool had put in this place
        self.seats: tuple[Seat, ...] = ()  # the latest first

    def install(self) -> None:
        self.inner = vars(self.module).get("forward")
        vars(self.module).update(forward=self, _replicate_for_data_parallel=self.replicate)

    def uninstall(self) -> None:
        """Where another tool has wrapped this in turn, it stays, and without seats does nothing."""
        attributes = vars(self.module)
        if attributes.get("forward") is self:
            del attributes["forward"], attributes["_replicate_for_data_parallel"]
            if self.inner is not None:
                attributes["forward"] = self.inner

    def replicate(self) -> nn.Module:
        """`DataParallel` makes shallow copies, which must not run the original."""
        replica = type(self.module)._replicate_for_data_parallel(self.module)
        twin = Watched(replica)
        twin.install()
        twin.inner = self.inner
        for seat in self.seats:
            twin.seats += (Seat(seat.watcher, replica, seat.names),)
            twin.seats[-1].choice = seat.choice
        return replica

    @property
    def __wrapped__(self) -> Any:
        return self.inner or type(self.module).forward.__get__(self.module)

    # What libraries read of a model's forward, to learn its arguments.
    __signature__ = property(lambda self: inspect.signature(self.__wrapped__))
    __code__ = property(lambda self: self.__wrapped__.__code__)
    __name__ = "forward"

    @property
    def __globals__(self) -> NoReturn:
        raise AttributeError(
            "TorchScript can't keep what intercept does; use ce.unconvert on the model first"
        )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        mode = current()
        if mode is not None:
            return self._run(mode, args, kwargs)
        mode = Watching()
        with mode:  # for the compiler, `as` would give None
            return self._run(mode, args, kwargs)

    def _run(self, mode: "Watching", args: Any, kwargs: Any) -> Any:
        outer = mode.seats
        starting = [s for s in self.seats if not any(s.watcher is other.watcher for other in outer)]
        for seat in starting:
            tell(seat.token, "begin")
        inherited = [s for s in outer if not any(s.watcher is own.watcher for own in self.seats)]
        if not is_dynamo_compiling() and private.may_be_recomputed():
            again = partial(resumed, outer, (*outer, *self.seats))
            recomputing.follow(sys._getframe(1), Watched._run.__code__, again)
        try:
            mode.seats = (*self.seats, *inherited)
            if self.inner is None:
                output = type(self.module).forward(self.module, *args, **kwargs)
            else:
                output = self.inner(*args, **kwargs)
        finally:
            mode.seats = outer
        if not is_dynamo_compiling():
            for seat in starting:
                seat.watcher.end(seat, output)
        return output


def watched_forward(module: nn.Module) -> Watched | None:
    """Found also where another tool has wrapped it."""
    return getattr(vars(module).get("_replicate_for_data_parallel"), "__self__", None)


class Watching(TorchFunctionMode):
    """A thread has one at most. While it handles a call, torch takes it off, so nothing is met twice."""

    seats: tuple[Seat, ...] = ()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in SPELLINGS and self.seats:
            if not is_dynamo_compiling() and private.is_in_compiled_graph(Watched._run.__code__):
                return function(*args, **kwargs)  # it was met when the graph was traced
            request = read(SPELLINGS[function], args, kwargs)
            if request.op in OPERATORS:
                return _meet(self.seats, request)
        if function in OUT_OF_REACH:
            for seat in self.seats:
                tell(seat.token, "miss", OUT_OF_REACH[function])
        for seat in self.seats:
            if seat.watcher.sees_all:
                return seat.watcher.run_other(seat, function, args, kwargs, lambda: function(*args, **kwargs))
        return function(*args, **kwargs)

    def meet_ours(self, function: Any, op: str, result: str, given: Any, arguments: Any, more: Any) -> Any:
        """`calls.compute`, for a call of one of this package's functions."""
        seats = self.seats
        try:
            self.seats = ()
            if result != "output":
                return calls.compute(function, op, result, given, arguments, **more)
            settings, options = Settings(*arguments[:-2]), Options(*arguments[-2:])
            request = Request(
                op, given["input"], given["weight"], given["bias"], settings, options, more["rules"]
            )
            return _meet(seats, request)
        finally:
            self.seats = seats


def _meet(seats: tuple[Seat, ...], asked: Request) -> Tensor:
    if not is_dynamo_compiling() and private.may_be_recomputed():
        function = recomputing.follow(sys._getframe(), Watched._run.__code__, partial(resumed, seats, seats))
        asked = asked._replace(sealed_in=function)
    decided = None
    for seat in seats:
        decided = seat.watcher.decide(seat, asked, decided is not None) or decided

    def proceed(depth: int, request: Request) -> Tensor:
        if depth < len(seats):
            return seats[depth].watcher.run(seats[depth], request, partial(proceed, depth + 1))
        return request.run()

    if is_dynamo_compiling():
        return (decided or asked).run()
    return proceed(0, decided or asked)


def current() -> Watching | None:
    for mode in private.function_modes():
        if isinstance(mode, Watching):
            return mode
    return None


@contextmanager
def resumed(seats: tuple[Seat, ...], involved: tuple[Seat, ...]) -> Iterator[None]:
    """Watch as at an earlier moment, also if some of the watchers involved have withdrawn since."""
    with ExitStack() as stack:
        for seat in involved:
            if not seat.watcher.present:
                stack.enter_context(seat.watcher.returned())
        mode = current() or stack.enter_context(Watching())
        stack.callback(setattr, mode, "seats", mode.seats)
        mode.seats = seats
        yield
