"""Holding Ctrl-C back during imports and compilation, which it would leave half done for good."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

# The stop button, and the usual way to set a time limit.
SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGALRM") if hasattr(signal, name)]

_loaded: dict[str, Any] = {}


@contextmanager
def uninterrupted() -> Iterator[None]:
    """The handler of a signal that arrives inside the block runs at its end."""
    arrived: dict[int, Any] = {}
    handlers: dict[int, Any] = {number: signal.getsignal(number) for number in SIGNALS}
    try:
        with ExitStack() as stack:
            for number, handler in handlers.items():
                if callable(handler) and threading.current_thread() is threading.main_thread():
                    stack.callback(signal.signal, number, handler)
                    signal.signal(number, arrived.__setitem__)
            yield
    finally:
        for number, frame in arrived.items():
            handlers[number](number, frame)


def load(name: str) -> Any:
    """A module of this package, imported without interruption on first use."""
    if name not in _loaded:
        with uninterrupted():
            _loaded[name] = import_module(f"{__package__}.{name}")
    return _loaded[name]


def preload(name: str) -> None:
    """`load`, in front of an import statement that `torch.compile` may trace: it runs this instead."""
    load(name)


preload._dynamo_marked_constant = True  # type: ignore[attr-defined]
