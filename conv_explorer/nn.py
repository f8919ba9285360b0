"""torch's layers on our kernels, and the conversion of a model's layers into them."""

import warnings
from collections.abc import Callable, Collection, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor
from torch.nn.utils import parametrize

from .autograd.rules import FORMAT, Rules, check_format, check_rules
from .functional import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d
from .geometry.tables import RANKS
from .operators.calls import hand_over, stand_ins
from .operators.tasks import parse_options

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d", "convert"]

Size = int | tuple[int, ...]
PaddingMode = Literal["zeros", "reflect", "replicate", "circular"]
Model = TypeVar("Model", bound=torch.nn.Module)

_FORMAT_KEY = "conv_explorer_format"


class _Layer(torch.nn.Module):
    """What our layers add to torch's."""

    _operator: Callable[..., Tensor]

    def _configure(self, backend: str, algorithm: str, rules: Rules | None) -> None:
        parse_options(backend, algorithm)
        check_rules(rules)
        self.backend, self.algorithm, self.rules = backend, algorithm, rules

    def _run(self, *arguments: Any, **keywords: Any) -> Any:
        return self._operator(
            *arguments, **keywords, backend=self.backend, algorithm=self.algorithm, rules=self.rules
        )

    def extra_repr(self) -> str:
        options = {"backend": self.backend, "algorithm": self.algorithm, "rules": self.rules}
        chosen = "".join(
            f", {name}={value!r}" for name, value in options.items() if value not in ("auto", None)
        )
        return super().extra_repr() + chosen

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), _FORMAT_KEY: FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state.pop(_FORMAT_KEY, FORMAT))
        super().__setstate__(state)


class _Conv(_Layer):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: PaddingMode = "zeros",
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        backend: str = "auto",
        algorithm: str = "auto",
        rules: Rules | None = None,
    ) -> None:
        settings = stride, padding, dilation, groups, bias, padding_mode
        super().__init__(in_channels, out_channels, kernel_size, *settings, device, dtype)
        self._configure(backend, algorithm, rules)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        settings = self.stride, self.padding, self.dilation, self.groups
        return self._run(input, weight, bias, *settings, padding_mode=self.padding_mode)


class _ConvTranspose(_Layer):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Size = 1,
        padding_mode: PaddingMode = "zeros",
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        backend: str = "auto",
        algorithm: str = "auto",
        rules: Rules | None = None,
    ) -> None:
        settings = stride, padding, output_padding, groups, bias, dilation, padding_mode
        super().__init__(in_channels, out_channels, kernel_size, *settings, device, dtype)
        self._configure(backend, algorithm, rules)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        if self.padding_mode != "zeros":
            raise ValueError(
                f"{type(self).__name__} takes only padding_mode='zeros', but has {self.padding_mode!r}"
            )
        extra: Any = self.output_padding
        if output_size is not None:
            extra = _output_padding(
                input, output_size, self.stride, self.padding, self.kernel_size, self.dilation
            )
        settings = self.stride, self.padding, extra, self.groups, self.dilation
        return self._run(input, self.weight, self.bias, *settings)


def _output_padding(input: Any, size: Any, stride: Any, padding: Any, kernel: Any, dilation: Any) -> Any:
    """The one that gives this output size. Pickled fx graphs name this function: keep it."""
    if stand_ins(input):
        return hand_over(_output_padding, input, size, stride, padding, kernel, dilation)
    torchs: Any = (
        torch.nn.ConvTranspose2d._output_padding
    )  # it serves every rank, and reads nothing of a layer
    return tuple(torchs(None, input, size, stride, padding, kernel, len(kernel), dilation))


class Conv2d(_Conv, torch.nn.Conv2d):
    """A `torch.nn.Conv2d`, with its arguments and state dict, that runs `conv_explorer.conv2d`.

    The keywords `backend`, `algorithm` and `rules` are that function's. They are attributes too, which
    may be changed between calls.

    >>> Conv2d(3, 8, 3, stride=2, padding=1)(torch.zeros(1, 3, 8, 8)).shape
    torch.Size([1, 8, 4, 4])
    """

    _operator = staticmethod(conv2d)


class ConvTranspose2d(_ConvTranspose, torch.nn.ConvTranspose2d):
    """A `torch.nn.ConvTranspose2d` that runs `conv_explorer.conv_transpose2d`. See `Conv2d`.

    >>> ConvTranspose2d(8, 3, 3, stride=2, padding=1)(torch.zeros(1, 8, 4, 4), output_size=(8, 7)).shape
    torch.Size([1, 3, 8, 7])
    """

    _operator = staticmethod(conv_transpose2d)


class Conv1d(_Conv, torch.nn.Conv1d):
    """A `torch.nn.Conv1d` that runs `conv_explorer.conv1d`. See `Conv2d`."""

    _operator = staticmethod(conv1d)


class ConvTranspose1d(_ConvTranspose, torch.nn.ConvTranspose1d):
    """A `torch.nn.ConvTranspose1d` that runs `conv_explorer.conv_transpose1d`. See `Conv2d`."""

    _operator = staticmethod(conv_transpose1d)


class Conv3d(_Conv, torch.nn.Conv3d):
    """A `torch.nn.Conv3d` that runs `conv_explorer.conv3d`. See `Conv2d`."""

    _operator = staticmethod(conv3d)


class ConvTranspose3d(_ConvTranspose, torch.nn.ConvTranspose3d):
    """A `torch.nn.ConvTranspose3d` that runs `conv_explorer.conv_transpose3d`. See `Conv2d`."""

    _operator = staticmethod(conv_transpose3d)


_OURS: dict[type, type[_Layer]] = {
    ours.__bases__[1]: ours
    for ours in (Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d)
}


def convert(
    model: Model,
    *,
    backend: str = "auto",
    algorithm: str = "auto",
    rules: Rules | Callable[[str, Any], Rules | None] | None = None,
    include: str | Callable[[str, Any], bool] | None = None,
    ranks: Collection[int] = (2,),
) -> Model:
    """Turn the convolution layers of `model` into ours, in place, and return it.

    Each layer stays the same object, with its parameters and hooks. `include` picks layers by a glob over
    their names, or by a function of `(name, layer)`. `rules` may be such a function too, to give each layer
    its own. `ranks=(1, 2, 3)` takes 1-D and 3-D layers too. One warning lists the convolutions that were
    picked and left alone.

    >>> convert(torch.nn.Sequential(torch.nn.Conv2d(3, 8, 1), torch.nn.ReLU()), backend="reference")[0]
    Conv2d(3, 8, kernel_size=(1, 1), stride=(1, 1), backend='reference')
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, but got {type(model).__name__}")
    parse_options(backend, algorithm)
    if not callable(rules):
        check_rules(rules)
    if not isinstance(ranks, Collection) or not ranks or any(rank not in RANKS for rank in ranks):
        raise ValueError(f"ranks must hold some of 1, 2 and 3, as in ranks=(1, 2), but got {ranks!r}")
    picked = _picked(model, include)
    obstacles = {name: reason for name, layer in picked.items() if (reason := _obstacle(layer, ranks))}

    # Everything that can fail comes before the first change.
    changes: list[tuple[Any, type, Rules | None]] = []
    for name, layer in picked.items():
        if name not in obstacles:
            own = rules(name, layer) if callable(rules) else rules
            check_rules(own)
            changes.append((layer, _class_for(layer), own))
    if obstacles:
        listed = "".join(f"\n  {name or 'the model itself'}: {reason}" for name, reason in obstacles.items())
        warnings.warn(f"convert left these layers alone:{listed}", stacklevel=2)
    elif not picked and include is not None:
        warnings.warn(f"convert changed nothing: include={include!r} picks no convolution", stacklevel=2)
    for layer, ours, own in changes:
        layer.__class__ = ours
        layer._configure(backend, algorithm, own)
    return model


def _picked(model: torch.nn.Module, include: Any) -> dict[str, torch.nn.Module]:
    """The convolutions that `include` picks. One that the model holds twice may go by either name."""
    if not (include is None or isinstance(include, str) or callable(include)):
        raise TypeError(f"include must be a glob or a function of (name, module), but got {include!r}")
    names: dict[int, tuple[str, torch.nn.Module]] = {}
    for name, layer in model.named_modules(remove_duplicate=False):
        scripted = isinstance(layer, torch.jit.ScriptModule) and layer.original_name in __all__
        if id(layer) in names or not (scripted or isinstance(layer, tuple(_OURS))):
            continue
        if include is None or (include(name, layer) if callable(include) else fnmatchcase(name, include)):
            names[id(layer)] = name, layer
    return dict(names.values())


def _obstacle(layer: Any, ranks: Collection[int]) -> str | None:
    """Why converting `layer` would change, or fail to change, what it computes."""
    kind = type(layer).__name__
    if isinstance(layer, torch.jit.ScriptModule):
        return "it is TorchScript"
    if (rank := len(layer.kernel_size)) not in ranks:
        return f"{kind} is a {rank}-D convolution; to convert it, pass ranks={(*sorted({rank, *ranks}),)}"
    base = next(base for base in (*_OURS.values(), *_OURS) if isinstance(layer, base))
    for method in ("forward", "_conv_forward"):
        if method in vars(layer) or getattr(type(layer), method) is not getattr(base, method):
            return f"{kind} has its own {method}"
    taken = [
        name
        for name in ("backend", "algorithm", "rules", "_configure", "_run", "_operator")
        if hasattr(layer, name)
    ]
    return f"{kind} has its own attribute {taken[0]!r}" if taken and base in _OURS else None


def _class_for(layer: torch.nn.Module) -> type:
    current: type = type(layer)
    if isinstance(layer, _Layer) or not parametrize.is_parametrized(layer):
        return _counterpart(current)
    # torch gives a parametrized layer a class of its own, and returns it to that class's first base.
    return type(current.__name__, (_counterpart(current.__bases__[0]),), dict(vars(current)))


@cache
def _counterpart(theirs: type) -> type:
    """Our layer for one of torch's, or for a subclass that leaves the forward alone."""
    if issubclass(theirs, _Layer):
        return theirs
    if theirs in _OURS:
        return _OURS[theirs]

    def reduce(layer: torch.nn.Module, protocol: int) -> tuple[Any, ...]:
        return _blank, (theirs,), layer.__getstate__()

    members: dict[str, Any] = {"__reduce_ex__": reduce, "__module__": __name__}
    if final := getattr(theirs, "cls_to_become", None):  # a lazy layer changes its class on first use
        members["cls_to_become"] = _counterpart(final)
    ours = next(ours for base, ours in _OURS.items() if issubclass(theirs, base))
    return type(theirs.__name__, (theirs, ours), members)


def _blank(theirs: type) -> Any:
    """An instance of a class that pickle can't find by name. Pickles name this function: keep it."""
    return object.__new__(_counterpart(theirs))
