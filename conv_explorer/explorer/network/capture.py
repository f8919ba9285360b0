"""The operands of every convolution in one forward and backward of a model, which is left as it was."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.overrides import TorchFunctionMode

from ...geometry import Settings, torch_order
from ...geometry.tables import OPERATORS
from ..case import Case, as_arrays
from .images import has_image_shape, image_planes

_PARAMETERS = {op: ("input", "weight", "bias", *torch_order(op)) for op in OPERATORS}
_LAYERS = (nn.Conv2d, nn.ConvTranspose2d)


@dataclass
class Recorded:
    op: str
    module: nn.Module  # the innermost one that was running
    operands: dict[str, Any]  # copies; grad_output joins them after the backward
    settings: dict[str, Any]
    output: Any  # until the backward


@dataclass
class Capture:
    calls: dict[str, Recorded]
    notes: list[str]

    @property
    def like(self) -> torch.Tensor:
        return next(iter(self.calls.values())).operands["input"]

    def name_of(self, layer: Any) -> str:
        """The name of a layer that is given by its name, its number or its module."""
        names = list(self.calls)
        if type(layer) is int and -len(names) <= layer < len(names):
            return names[layer]
        for name, call in self.calls.items():
            if layer is call.module or (isinstance(layer, str) and layer == name):
                return name
        raise ValueError(f"layer must be one of the convolutions that ran, {names}, but got {layer!r}")

    def describe(self, name: str) -> str:
        call = self.calls[name]
        input, weight = ("×".join(map(str, call.operands[key].shape)) for key in ("input", "weight"))
        return f"{name}: {call.op}, input {input}, weight {weight}"

    def case(self, name: str) -> tuple[Case, list[str]]:
        call, notes = self.calls[name], [" ".join(self.notes)]
        if not call.operands["grad_output"].any():
            notes.append(f"No gradient of the loss reaches {name}: its grad_output is all zeros.")
        return Case(call.op, as_arrays(**call.operands), None, **call.settings), notes


class _Recorder(TorchFunctionMode):
    """Sees calls of torch's two functions, and through hooks the layers that compute some other way."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.names = {module: name or type(model).__name__ for name, module in model.named_modules()}
        self.calls: list[Recorded] = []
        self.running = [(model, 0)]  # each module, with the number of calls before it

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = function(*args, **(kwargs or {}))
        op, module = getattr(function, "__name__", "").partition(".")[0], self.running[-1][0]
        if op not in _PARAMETERS or _pads_itself(module):
            return output
        return self.record(
            op, module, dict(zip(_PARAMETERS[op], args, strict=False)) | (kwargs or {}), output
        )

    def enter(self, module: nn.Module, args: Any) -> None:
        self.running.append((module, len(self.calls)))

    def leave(self, module: Any, args: Any, kwargs: Any, output: Any) -> Any:
        _, calls_before = self.running.pop()
        if not isinstance(module, _LAYERS) or len(self.calls) > calls_before or not torch.is_tensor(output):
            return None
        op = "conv_transpose2d" if module.transposed else "conv2d"
        arguments = {name: getattr(module, name) for name in ("weight", "bias", *Settings._fields)}
        arguments["input"] = input = [*args, *kwargs.values()][0]
        if module.transposed:  # `output_size` may have overruled output_padding
            spans = np.multiply(module.dilation, np.subtract(module.kernel_size, 1)) + 1
            least = np.multiply(np.subtract(input.shape[-2:], 1), module.stride) + spans
            arguments["output_padding"] = (
                output.shape[-2:] - least + np.multiply(module.padding, 2)
            ).tolist()
        return self.record(op, module, arguments, output)

    def record(self, op: str, module: nn.Module, arguments: dict[str, Any], output: torch.Tensor) -> Any:
        operands = {
            name: arguments[name].detach().to(output.dtype, copy=True)  # the dtype is autocast's
            for name in ("input", "weight", "bias")
            if arguments.get(name) is not None
        }
        if not output.requires_grad:  # nothing before it learns
            output = output.detach().requires_grad_()
        self.calls.append(
            Recorded(
                op, module, operands, {n: arguments[n] for n in Settings._fields if n in arguments}, output
            )
        )
        return output.clone()  # an in-place ReLU must not overwrite the tensor whose gradient is wanted


def _pads_itself(module: nn.Module) -> bool:
    """Whether it is a stock layer with a padding mode, which shows torch's function only a padded input."""
    return type(module).forward is nn.Conv2d.forward and module.padding_mode != "zeros"


@contextmanager
def _watched(model: nn.Module) -> Iterator[_Recorder]:
    """Record the model while it runs on copies of its buffers, and on a copy of the random state."""
    recorder = _Recorder(model)
    gpus = {parameter.device for parameter in model.parameters() if parameter.is_cuda}
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(list(gpus)))
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        for module in model.modules():
            if not isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
                stack.enter_context(module.register_forward_pre_hook(recorder.enter))
                stack.enter_context(
                    module.register_forward_hook(recorder.leave, prepend=True, with_kwargs=True)
                )
            for name, buffer in list(module.named_buffers(recurse=False)):
                if not nn.parameter.is_lazy(buffer):
                    stack.callback(setattr, module, name, buffer)
                    setattr(module, name, buffer.clone())
        yield recorder


def capture(model: nn.Module, input: Any, loss: Callable[[Any], Any] | None) -> Capture:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, but got {type(model).__name__}")
    if loss is not None and not callable(loss):
        raise TypeError(f"loss must be a function of the model's output, but got {type(loss).__name__}")
    kind = input.dtype.kind if isinstance(input, np.ndarray) else None
    is_image = kind == "u" or isinstance(input, str | os.PathLike | Image.Image)
    try:
        return _capture(model, input, loss, is_image)
    except (RuntimeError, ValueError):
        # Other arrays may be what the model takes, whatever their shape. Only the model can tell.
        if kind in ("b", "i", "f") and has_image_shape(input):
            return _capture(model, input, loss, is_image=True)
        raise


def _capture(model: nn.Module, input: Any, loss: Callable[[Any], Any] | None, is_image: bool) -> Capture:
    with torch.inference_mode(False), torch.enable_grad():
        arguments, notes = _arguments(model, input, is_image)
        with _watched(model) as recorder:
            try:
                with recorder:
                    output = model(*arguments)
            except Exception as error:
                for note in notes:
                    error.add_note(f"{note} To prepare it otherwise, pass a tensor.")
                raise
            if not recorder.calls:
                raise ValueError(
                    "the model ran no conv2d and no conv_transpose2d that Python can see "
                    "(those inside TorchScript are hidden)"
                )
            value, note = _default_loss(output) if loss is None else (loss(output), "The loss is")
            _backward(value, recorder.calls)
    calls: dict[str, Recorded] = {}
    for call in recorder.calls:
        name, use = recorder.names[call.module], 1
        while (key := name if use == 1 else f"{name} (call {use})") in calls:
            use += 1
        calls[key] = call
    return Capture(calls, [*notes, f"{note} {value.item():.4g}."])


def _arguments(model: nn.Module, input: Any, is_image: bool) -> tuple[list[Any], list[str]]:
    """Copies, since a model may change its input in place."""
    notes = []
    if is_image:
        channels = next((m.in_channels for m in model.modules() if isinstance(m, _LAYERS)), 0) or 3
        planes, note = image_planes(input, channels)
        input, notes = planes[None], [note]
    if isinstance(input, np.ndarray):
        like = next((p for p in model.parameters() if p.is_floating_point()), torch.empty(0))
        input = torch.tensor(input.copy(), dtype=like.dtype, device=like.device)
    if not isinstance(input, torch.Tensor | tuple | list | Mapping):
        raise TypeError(
            f"input must be a tensor, an image or an image's path, but got {type(input).__name__}"
        )
    given = input if isinstance(input, tuple) else (input,)
    return [value.detach().clone() if torch.is_tensor(value) else value for value in given], notes


def _tensors_in(output: Any) -> Iterator[torch.Tensor]:
    if torch.is_tensor(output) and output.is_floating_point():
        yield output
    elif isinstance(output, Mapping | tuple | list):
        for part in output.values() if isinstance(output, Mapping) else output:
            yield from _tensors_in(part)


def _default_loss(output: Any) -> tuple[torch.Tensor, str]:
    first = next(_tensors_in(output), None)
    if first is None:
        raise TypeError(f"the model's output, a {type(output).__name__}, holds no float tensor; give loss=")
    if first.ndim == 2:
        return first.amax(1).sum(), "The loss is the score of each sample's top class, summed:"
    return first.square().sum() / 2, "The loss is half the sum of the output's squares:"


def _backward(value: Any, calls: list[Recorded]) -> None:
    if not torch.is_tensor(value) or value.numel() != 1:
        found = f"shape {tuple(value.shape)}" if torch.is_tensor(value) else f"a {type(value).__name__}"
        raise ValueError(f"loss must return a tensor with one number, but returned {found}")
    if not value.requires_grad:
        raise ValueError("the loss has no gradient: it is detached from the model, or made under no_grad")
    gradients = torch.autograd.grad(value, [call.output for call in calls], materialize_grads=True)
    for call, gradient in zip(calls, gradients, strict=True):
        call.operands["grad_output"], call.output = gradient.detach(), None
