"""From a call of a public function to its result."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..geometry import Convolution, Settings
from ..geometry.settings import are_literal, shape
from ..interrupts import load, preload
from .arrays import ARRAYS
from .host import Host, Operands
from .tasks import Options, Task, parse_options

MOST_REMEMBERED = 1024

# The hosts that have a `signature` and a `shortcut`, by the type of their arrays.
HOSTS: dict[type, Any] = {np.ndarray: ARRAYS}
_shortcuts: dict[tuple[Any, ...], tuple[Callable[..., Any], Task]] = {}


def forward(
    function: Any, op: str, input: Any, weight: Any, bias: Any, arguments: tuple[Any, ...], rules: Any
) -> Any:
    """`compute` for an output.

    A model makes the same few calls over and over, and validating a small one takes longer than computing
    it. So a call that is like an earlier one in all that validation reads goes straight to its kernel.
    """
    host = signature = None
    if rules is None and not ("torch._dynamo" in sys.modules and _is_compiling()):
        host = HOSTS.get(type(input))
        signature = host and are_literal(arguments) and host.signature(input, weight, bias)
        if known := signature and _shortcuts.get((op, arguments, signature)):
            return known[0](input, weight, bias, known[1], None)
    operands = {"input": input, "weight": weight, "bias": bias}
    output = compute(function, op, "output", operands, arguments, rules=rules)
    if host and signature and arguments[-3] == "zeros" and arguments[-2] != "torch":
        conv = host.resolve(op, input.shape, weight.shape, *arguments[:-2])
        task = host.task_of(conv, "output", Options(*arguments[-2:]), operands)
        if conv.batched:
            if len(_shortcuts) >= MOST_REMEMBERED:
                _shortcuts.clear()
            _shortcuts[op, arguments, signature] = host.shortcut(task, signature), task
    return output


def compute(
    function: Any, op: str, result: str, given: Operands, arguments: tuple[Any, ...], **more: Any
) -> Any:
    """One result of `op`, for the public `function`.

    `given` are its arguments up to the settings, in order. `arguments` are the fields of `Settings`, then
    the backend and the algorithm. `more` is `rules` or `per_sample`.
    """
    *settings, backend, algorithm = arguments
    operands = {name: value for name, value in given.items() if not name.endswith("_size")}
    if traces_numpy(*operands.values()):
        return sys.modules["torch"].compiler.disable(compute)(function, op, result, given, arguments, **more)
    try:
        host = host_of(**operands)
        sizes = [
            given[name].shape if name in given else shape(f"{name}_size", given[f"{name}_size"])
            for name in ("input", "weight")
        ]
        conv = host.resolve(op, *sizes, *settings)
    except TypeError:
        if not stand_ins(*given.values(), *settings):
            raise
        keywords = Settings(*settings).keywords(op) | {"backend": backend, "algorithm": algorithm}
        return hand_over(function, *given.values(), **keywords, **more)
    options = parse_options(backend, algorithm)
    if host.is_torch:
        options, watching = host.circumstances(options)  # type: ignore[attr-defined]
        if watching is not None:
            return watching.meet_ours(function, op, result, given, (*settings, *options), more)
    if "grad_output" in operands:
        conv.check_grad_output(operands["grad_output"].shape)
    elif operands["bias"] is None:
        del operands["bias"]
    else:
        conv.check_bias(operands["bias"].shape)
    return host.finished(evaluate(host, conv, result, host.checked(operands), options, **more))


def evaluate(
    host: Host,
    conv: Convolution,
    result: str,
    operands: Operands,
    options: Options,
    rules: Any = None,
    per_sample: bool = False,
) -> Any:
    """One result of a valid call, from the checked operands that it reads."""
    if not conv.batched:
        operands = {n: host.batched(a) if n in ("input", "grad_output") else a for n, a in operands.items()}
    task, bordered = host.task_of(conv, result, options, operands), conv.padding_mode != "zeros"
    if rules is not None:
        if not host.is_torch:
            raise TypeError("rules change what autograd does, so they need tensors, but got arrays")
        preload("autograd.rules.ruled")
        from ..autograd.rules.ruled import forward_under

        value = forward_under(rules, conv, task, operands)
    elif bordered and result == "grad_input":
        dtype = operands["weight"].dtype
        if dtype in host.half_types:  # the border's shares are added in float32 too
            operands = {name: host.cast(array, host.float32) for name, array in operands.items()}
        value = host.folded(conv, host.result(conv.op, result, task, operands))
        value = value if value.dtype == dtype else host.cast(value, dtype)
    else:
        if bordered:
            operands = operands | {"input": host.padded(conv, operands["input"])}
        value = host.result(conv.op, result, task, operands, per_sample and conv.batched)
    return value if conv.batched or result == "grad_weight" else host.reshaped(value, value.shape[1:])


def host_of(*, bias: object = None, **operands: object) -> Host:
    """The adapter for these operands."""
    if bias is not None:
        operands["bias"] = bias
    kinds = set(map(_kind, operands.values()))
    kind = kinds.pop() if len(kinds) == 1 else None
    if kind == "array":
        return ARRAYS
    if kind == "tensor":
        preload("autograd.host")
        from ..autograd.host import TENSORS

        return TENSORS
    if kind == "device array":
        load("kernels.cuda").load()  # or the error that says why it can't be
        return load("operators.device_arrays").DeviceArrays()
    found = ", ".join(f"{name} is of type {type(operand).__name__}" for name, operand in operands.items())
    raise TypeError(f"the operands must be all NumPy arrays or all tensors (or all CUDA arrays), but {found}")


def _kind(operand: object) -> str | None:
    # Whoever holds a tensor has imported torch.
    if isinstance(operand, getattr(sys.modules.get("torch"), "Tensor", ())):
        return "tensor"
    if isinstance(operand, np.ndarray):
        return "array"
    # Some objects answer to any attribute. The CUDA simulator's arrays have only Numba's mark.
    has_interface = isinstance(getattr(operand, "__cuda_array_interface__", None), dict)
    return "device array" if has_interface or getattr(operand, "__cuda_ndarray__", None) is True else None


def stand_ins(*arguments: Any) -> list[Any]:
    """Those that are no tensors but ask for torch's calls, as fx's Proxy does."""
    return [a for a in arguments if hasattr(type(a), "__torch_function__") and _kind(a) is None]


def hand_over(function: Any, *arguments: Any, **keywords: Any) -> Any:
    takers = stand_ins(*arguments, *keywords.values())
    return sys.modules["torch"].overrides.handle_torch_function(function, takers, *arguments, **keywords)


def traces_numpy(*operands: Any) -> bool:
    """Whether `torch.compile` is about to trace our NumPy code, pointers and all."""
    return (
        "torch._dynamo" in sys.modules
        and _is_compiling()
        and any(isinstance(a, np.ndarray) for a in operands)
    )


def _is_compiling() -> bool:
    return sys.modules["torch"].compiler.is_dynamo_compiling()
