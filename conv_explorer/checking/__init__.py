"""`check` and its two companions for kernels that Python can't call."""

import os
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..candidates import Unsaid
from ..candidates.axes import parse_orders
from ..candidates.calling import SIGNATURES
from ..candidates.isolation import undisturbed
from ..candidates.kinds import recognise
from ..candidates.options import Wishes
from ..candidates.space import parse_choices
from ..candidates.trials import TOLERANCES
from ..geometry import choice
from ..geometry.settings import integer
from ..interrupts import load
from .examination import examine
from .exchange import FilePath, examine_results, write_cases
from .report.report import CheckReport

__all__ = ["check", "check_results", "export_cases"]

_CONV2D, _TORCH = Unsaid("conv2d"), Unsaid("torch")
_LONGEST_TIMEOUT = 10**6  # the system's timers take no infinity


def check(
    candidate: Any,
    op: str = _CONV2D,
    *,
    settings: Mapping[str, Any] | None = None,
    arrays: str = _TORCH,
    dtype: Any = None,
    device: str | torch.device = "cpu",
    surrogate: str | Collection[str] = (),
    seed: int = 0,
    layout: Mapping[str, str] | None = None,
    arguments: Mapping[str, Any] | None = None,
    isolate: bool = False,
    timeout: float = 10,
    budget: float = 15,
) -> CheckReport:
    """Compare an implementation with torch autograd in float64, and say what is wrong with it.

    candidate   a function, a `(forward, backward)` pair, a `torch.autograd.Function` class, a module, an
                object with forward and backward methods, the class of either, or a `Rules`
    op          the signature that it has: an operator such as "conv2d" or "conv_transpose1d", followed by
                "_input" or "_weight" for one gradient, or by "_backward" for all of them
    settings    narrows the cases; each entry is one value or a list of choices, as in
                {"stride": [1, 2], "groups": 1, "input_size": (1, 3, 32, 32)}
    arrays      "torch" or "numpy"; found by trial unless it is given
    layout      the order of axes, as in {"input": "NHWC", "weight": "HWIO"}; likewise
    arguments   for each extra parameter a value, or a function of the case
    dtype       the dtype to call it in; by default the widest that it takes
    surrogate   the results that differ on purpose, such as ("grad_input",)
    isolate     run it in another process, so that a crash, or a case of over `timeout` seconds, is a finding
    budget      seconds after which no further case is begun in search of a failure

    Whatever the candidate raises or returns ends up in the report. Only a wrong call of `check` raises.

    >>> def grad_weight(input, weight_size, grad_output, **settings):
    ...     return torch.nn.grad.conv2d_weight(input, weight_size, grad_output, **settings) / len(input)
    >>> report = check(grad_weight, "conv2d_weight")
    >>> report.verdict, report.mistakes, report.smallest.input_size
    ('failed', ['batch-reduction'], (2, 1, 1, 1))
    """
    dtype_name = None if dtype is None else _dtype_name(dtype, TOLERANCES)
    if choice("arrays", arrays, ("torch", "numpy")) == "numpy" and (
        dtype_name == "bfloat16" or str(device) != "cpu"
    ):
        raise ValueError("arrays='numpy' needs device='cpu' and a dtype that NumPy has")
    device, seed = _device_name(device), integer("seed", seed)
    timeout, budget = min(_seconds("timeout", timeout), _LONGEST_TIMEOUT), _seconds("budget", budget)
    if isolate and not hasattr(os, "fork"):
        raise ValueError("isolate=True needs a system with fork, such as Linux or macOS")
    with undisturbed(seed, device), ExitStack() as stack:
        found = recognise(candidate, op, arguments, device)
        names = [surrogate] if isinstance(surrogate, str) else list(surrogate)
        surrogates = [
            choice(f"each surrogate of {op}", name, SIGNATURES[found.signature][1]) for name in names
        ]
        choices, orders = parse_choices(found.op, settings), parse_orders(found.op, layout)
        wishes = Wishes(choices, orders, None if isinstance(arrays, Unsaid) else arrays, dtype_name)
        if isolate:
            worker = load("candidates.worker").Worker(candidate, found.arguments, timeout, seed, device)
            found = replace(found, worker=stack.enter_context(worker))
        return CheckReport(*examine(found, wishes, surrogates, seed, budget))


def export_cases(
    path: FilePath,
    op: str = "conv2d",
    settings: Mapping[str, Any] | None = None,
    *,
    dtype: Any = "float32",
    seed: int = 0,
) -> int:
    """Write cases with their expected results as an `.npz` file, and return how many there are.

    Case 7 is the entries "case007/input", "case007/weight", "case007/stride" and so on. Run your kernel
    on each, save what it gives as "case007/output" or "case007/grad_input", and call `check_results`.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     count = export_cases(f"{folder}/cases.npz", settings={"groups": 1})
    ...     with np.load(f"{folder}/cases.npz") as cases:
    ...         results = {"case000/output": -cases["case000/expected_output"]}
    ...     check_results(f"{folder}/cases.npz", results).ok
    False
    """
    dtype_name = _dtype_name(dtype, ("float64", "float32", "float16"))
    with undisturbed(0):
        return write_cases(path, choice("op", op, SIGNATURES), settings, dtype_name, integer("seed", seed))


def check_results(
    cases: FilePath, results: FilePath | Mapping[str, Any], *, dtype: Any = None
) -> CheckReport:
    """Diagnose the results that a kernel gave for the file written by `export_cases`.

    `results` is an `.npz` file or a dict, with entries such as "case007/grad_weight"; flat arrays do too.
    `dtype` is the precision in which the kernel computes, if that is lower than the files show.
    """
    dtype_name = None if dtype is None else _dtype_name(dtype, TOLERANCES)
    with undisturbed(0):
        return CheckReport(examine_results(cases, results, dtype_name), None)


def _seconds(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float, np.number)):
        raise TypeError(f"{name} must be a number of seconds, but got {value!r}")
    if not value > 0:
        raise ValueError(f"{name} must be more than 0 seconds, but got {value!r}")
    return float(value)


def _dtype_name(dtype: Any, valid: Collection[str]) -> str:
    name = np.dtype(dtype).name if isinstance(dtype, (type, np.dtype)) else str(dtype).removeprefix("torch.")
    return choice("dtype", name, valid)


def _device_name(device: str | torch.device) -> str:
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"device={device!r} can't be used here: {error}") from None
    return str(device)
