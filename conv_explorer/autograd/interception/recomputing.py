"""Activation checkpointing runs part of a forward again during the backward, outside any `with`.

torch tells nobody which function it will run again, so the running checkpoint is looked up on Python's stack.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from types import CodeType, FrameType
from typing import Any

import torch
from torch.utils import checkpoint

Surroundings = Callable[[], AbstractContextManager[None]]

_APPLY = torch.autograd.Function.apply.__func__.__code__  # type: ignore[attr-defined]
_REENTRANT = checkpoint.CheckpointFunction.forward.__code__


class _Rerun:
    def __init__(self, function: Callable[..., Any], surroundings: Surroundings) -> None:
        self.function, self.surroundings = function, surroundings

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with self.surroundings():
            return self.function(*args, **kwargs)


def follow(frame: FrameType | None, until: CodeType, surroundings: Surroundings) -> str | None:
    """Have the checkpoints between `frame` and the nearest frame of `until` run again in `surroundings`.

    Returns the name of an autograd Function of any other kind that lies in between.
    """
    function = None
    while frame is not None and frame.f_code is not until:
        if frame.f_code is _REENTRANT:
            _surround(frame.f_locals["ctx"], "run_function", surroundings)
        elif frame.f_globals is vars(checkpoint):
            steps = getattr(frame.f_locals.get("gen"), "gi_frame", None)
            if steps is not None and "new_frame" in steps.f_locals:
                _surround(steps.f_locals["new_frame"], "recompute_fn", surroundings)
        elif frame.f_code is _APPLY and frame.f_locals["cls"] is not checkpoint.CheckpointFunction:
            function = function or frame.f_locals["cls"].__name__
        frame = frame.f_back
    return function


def _surround(holder: Any, name: str, surroundings: Surroundings) -> None:
    if not isinstance(getattr(holder, name), _Rerun):
        setattr(holder, name, _Rerun(getattr(holder, name), surroundings))
