"""`check` and its two companions for kernels that Python can't call."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch

from ..candidates.candidate import SIGNATURES, adapt
from ..candidates.isolation import undisturbed
from ..candidates.trials import TOLERANCES
from ..geometry import choice
from ..geometry.settings import integer
from .examination import examine
from .exchange import FilePath, examine_results, write_cases
from .report.report import CheckReport

__all__ = ["check", "check_results", "export_cases"]


def check(
    candidate: Any,
    op: str = "conv2d",
    *,
    settings: Mapping[str, Any] | None = None,
    arrays: str = "torch",
    dtype: Any = None,
    device: str | torch.device = "cpu",
    surrogate: str | Collection[str] = (),
    seed: int = 0,
) -> CheckReport:
    """Compare an implementation with torch autograd in float64, and say what is wrong with it.

    candidate   a function, a `torch.autograd.Function` class, a module, a module class or a `Rules`
    op          the signature that it has: "conv2d", "conv_transpose2d", or one of them followed by
                "_input" or "_weight" for a gradient function such as `torch.nn.grad.conv2d_weight`
    settings    narrows the cases; each entry is one value or a list of choices, as in
                {"stride": [1, 2], "groups": 1, "input_size": (1, 3, 32, 32)}
    arrays      "numpy" hands it arrays instead of tensors
    dtype       the dtype to call it in; by default the widest that it takes
    surrogate   the results that differ on purpose, such as ("grad_input",)

    Whatever the candidate raises or returns ends up in the report. Only a wrong call of `check` raises.

    >>> def grad_weight(input, weight_size, grad_output, **settings):
    ...     return torch.nn.grad.conv2d_weight(input, weight_size, grad_output, **settings) / len(input)
    >>> report = check(grad_weight, "conv2d_weight")
    >>> report.ok, report.mistakes, report.smallest.input_size
    (False, ['batch-reduction'], (2, 1, 1, 1))
    """
    dtype_name = None if dtype is None else _dtype_name(dtype, TOLERANCES)
    if arrays == "numpy" and (dtype_name == "bfloat16" or str(device) != "cpu"):
        raise ValueError("arrays='numpy' needs device='cpu' and a dtype that NumPy has")
    device, seed = _device_name(device), integer("seed", seed)
    with undisturbed(seed, device):
        adapted = adapt(candidate, op, arrays, device)
        names = [surrogate] if isinstance(surrogate, str) else list(surrogate)
        surrogates = [choice(f"each surrogate of {op}", name, adapted.results) for name in names]
        return CheckReport(*examine(adapted, settings, dtype_name, surrogates, seed))


def export_cases(
    path: FilePath,
    op: str = "conv2d",
    settings: Mapping[str, Any] | None = None,
    *,
    dtype: Any = "float32",
    seed: int = 0,
) -> int:
    """Write cases with their expected results as an `.npz` file, and return how many there are.

    SeededCase 7 is the entries "case007/input", "case007/weight", "case007/stride" and so on. Run your kernel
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


def _dtype_name(dtype: Any, valid: Collection[str]) -> str:
    name = np.dtype(dtype).name if isinstance(dtype, (type, np.dtype)) else str(dtype).removeprefix("torch.")
    return choice("dtype", name, valid)


def _device_name(device: str | torch.device) -> str:
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"device={device!r} can't be used here: {error}") from None
    return str(device)
