"""Running a user's model on a user's input, and leaving both as they were."""

import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.checkpoint import CheckpointFunction

from ...autograd.interception.interceptor import LAYERS
from ...autograd.interception.watching import Watcher
from ...operators import private
from .images import has_image_shape, image_planes


class Arguments(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    notes: list[str]

    def copied(self) -> "Arguments":
        """A model may change its input in place."""

        with torch.inference_mode(False):
            return self._mapped(lambda tensor: tensor.detach().clone())

    def replaced(self, old: Tensor, new: Tensor) -> "Arguments":
        return self._mapped(lambda tensor: new if tensor is old else tensor)

    def _mapped(self, change: Callable[[Tensor], Tensor]) -> "Arguments":
        leaves, tree = private.flatten((self.args, self.kwargs))
        args, kwargs = private.unflatten([change(v) if isinstance(v, Tensor) else v for v in leaves], tree)
        return Arguments(args, kwargs, self.notes)

    @property
    def main(self) -> Tensor | None:
        """The one on which receptive fields lie: the first float tensor of those with the most axes."""
        floats = [t for t in tensors_in([self.args, self.kwargs]) if t.is_floating_point()]
        return max(floats, key=Tensor.dim, default=None)

    def call(self, model: nn.Module) -> Any:
        try:
            return model(*self.args, **self.kwargs)
        except Exception as error:
            for note in self.notes:
                error.add_note(f"{note} To prepare it otherwise, pass a tensor.")
            raise


def readings(model: nn.Module, input: Any) -> Iterator[Arguments]:
    """The ways to hand `input` to the model, the likeliest first."""
    kind = input.dtype.kind if isinstance(input, np.ndarray) else None
    is_image = kind == "u" or isinstance(input, str | os.PathLike | Image.Image)
    if not is_image:
        if isinstance(input, Mapping) and _are_keywords(model, input):
            yield Arguments((), dict(input), [])
        elif isinstance(input, Tensor | np.ndarray | tuple | list | Mapping):
            yield Arguments(input if isinstance(input, tuple) else (_for(model, input),), {}, [])
        else:
            raise TypeError(
                f"input must be a tensor, an image or an image's path, but got {type(input).__name__}"
            )
    # Other arrays may be what the model takes, whatever their shape. Only the model can tell.
    if is_image or (kind in ("b", "i", "f") and has_image_shape(input)):
        channels = next((m.in_channels for m in model.modules() if isinstance(m, LAYERS)), 0) or 3
        planes, note = image_planes(input, channels)
        yield Arguments((_for(model, planes[None]),), {}, [note])


def _are_keywords(model: nn.Module, input: Mapping[Any, Any]) -> bool:
    """False for a model that takes the dict itself as its one argument."""
    try:
        signature = inspect.signature(model.forward)
    except ValueError:
        return True
    for args, kwargs in (((), input), ((input,), {})):
        with suppress(TypeError):
            signature.bind(*args, **kwargs)
            return not args
    return True


def _for(model: nn.Module, input: Any) -> Any:
    if not isinstance(input, np.ndarray):
        return input
    like = next((p for p in model.parameters() if p.is_floating_point()), torch.empty(0))
    return torch.tensor(input.copy(), dtype=like.dtype, device=like.device)


def tensors_in(nest: Any) -> list[Tensor]:
    if isinstance(nest, Tensor):
        return [nest]
    if isinstance(nest, Mapping | tuple | list):
        return [
            t for part in (nest.values() if isinstance(nest, Mapping) else nest) for t in tensors_in(part)
        ]
    return []


@contextmanager
def watched(model: nn.Module, watcher: Watcher) -> Iterator[None]:
    """The model runs uncompiled, with gradients, and on copies of its buffers and of the random state."""
    gpus = {parameter.device for parameter in model.parameters() if parameter.is_cuda}
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.random.fork_rng(list(gpus)))
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        # A reentrant checkpoint has no way to give gradients but by adding to each parameter's `.grad`.
        stack.enter_context(mock.patch.object(CheckpointFunction, "apply", lambda run, _, *args: run(*args)))
        for module in model.modules():
            for name, buffer in list(module.named_buffers(recurse=False)):
                if not nn.parameter.is_lazy(buffer):
                    stack.callback(setattr, module, name, buffer)
                    setattr(module, name, buffer.clone())
        stack.callback(watcher.withdraw)
        watcher.scan()
        yield


def loss_of(output: Any, loss: Callable[[Any], Any] | None) -> tuple[Tensor, str]:
    """The number to differentiate, and the words that lead up to its value."""
    value, words = _default_loss(output) if loss is None else (loss(output), "The loss is")
    if not isinstance(value, Tensor) or value.numel() != 1:
        found = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
        raise ValueError(f"loss must return a tensor with one number, but returned {found}")
    if not value.requires_grad:
        raise ValueError("the loss has no gradient: it is detached from the model, or made under no_grad")
    return value, words


def _default_loss(output: Any) -> tuple[Tensor, str]:
    first = next((tensor for tensor in tensors_in(output) if tensor.is_floating_point()), None)
    if first is None:
        raise TypeError(f"the model's output, a {type(output).__name__}, holds no float tensor; give loss=")
    if first.ndim == 2:
        return first.amax(1).sum(), "The loss is the score of each sample's top class, summed:"
    return first.square().sum() / 2, "The loss is half the sum of the output's squares:"
