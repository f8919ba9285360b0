"""torch's layers on our kernels, and the conversion of a model's layers into them."""

import warnings
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor
from torch.nn.utils import parametrize

from .autograd.interception.interceptor import Interceptor, is_under_opacus
from .autograd.interception.watching import Watched, watched_forward
from .autograd.rules import FORMAT, Rules, check_format, check_rules, hosted
from .autograd.rules.baking import baked
from .autograd.rules.choosing import Include, RulesByLayer, check_choice, picked_name, rules_for
from .functional import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d
from .geometry.tables import RANKS
from .operators.calls import hand_over, stand_ins
from .operators.tasks import parse_options

__all__ = [
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "convert",
    "unconvert",
]

Size = int | tuple[int, ...]
PaddingMode = Literal["zeros", "reflect", "replicate", "circular"]
Model = TypeVar("Model", bound=torch.nn.Module)

_FORMAT_KEY = "conv_explorer_format"
_QUANTIZATION = (
    "torch's quantization knows layers by their exact class, and will leave the weights of converted ones "
    "unquantized. Use ce.intercept in place of ce.convert: it changes no class"
)


class _Layer(torch.nn.Module):
    """What our layers add to torch's."""

    _operator: Callable[..., Tensor]

    def _configure(self, backend: str, algorithm: str, rules: Rules | None) -> None:
        parse_options(backend, algorithm)
        check_rules(rules)
        self.backend, self.algorithm, self.rules = backend, algorithm, rules

    def _run(self, *arguments: Any, **keywords: Any) -> Any:
        return self._operator(
            *arguments,
            **keywords,
            backend=self.backend,
            algorithm=self.algorithm,
            rules=hosted(self.rules, self),
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "qconfig" and value is not None:
            warnings.warn(_QUANTIZATION, stacklevel=2)
        super().__setattr__(name, value)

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
    rules: RulesByLayer = None,
    include: Include = None,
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
    _check_model(model)
    parse_options(backend, algorithm)
    check_choice(rules, include)
    if not isinstance(ranks, Collection) or not ranks or any(rank not in RANKS for rank in ranks):
        raise ValueError(f"ranks must hold some of 1, 2 and 3, as in ranks=(1, 2), but got {ranks!r}")
    picked = _picked(model, include)
    obstacles = {name: reason for name, layer in picked.items() if (reason := _obstacle(layer, ranks))}

    # Everything that can fail comes before the first change.
    changes: dict[str, tuple[Any, type, Rules | None]] = {
        name: (layer, _class_for(layer, _counterpart), rules_for(rules, name, layer))
        for name, layer in picked.items()
        if name not in obstacles
    }
    if obstacles:
        listed = "".join(f"\n  {name or 'the model itself'}: {reason}" for name, reason in obstacles.items())
        advice = "ce.intercept reaches all but TorchScript"
        warnings.warn(f"convert left these layers alone ({advice}):{listed}", stacklevel=2)
    elif not picked and include is not None:
        warnings.warn(f"convert changed nothing: include={include!r} picks no convolution", stacklevel=2)
    if bereft := [
        n for n, (layer, _, own) in changes.items() if own is None and getattr(layer, "rules", None)
    ]:
        names = ", ".join(name or "the model itself" for name in bereft)
        warnings.warn(f"convert dropped the rules of {names}; to keep them, pass them again", stacklevel=2)
    if any(getattr(layer, "qconfig", None) for layer in model.modules()) and changes:
        warnings.warn(_QUANTIZATION, stacklevel=2)
    for layer, ours, own in changes.values():
        layer.__class__ = ours
        layer._configure(backend, algorithm, own)
    return model


def unconvert(model: Model, bake: bool = False) -> Model:
    """Give `model` torch's classes again and end any `intercept` of it, in place, and return it.

    Dropping a forward rule would change the model's output, so that is a ValueError. With `bake`, the
    weight that the rule convolves with is written into the layer.

    >>> from conv_explorer import recipes
    >>> layer = unconvert(Conv2d(1, 1, 3, rules=recipes.binary_weights(scale=False)), bake=True)
    >>> type(layer) is torch.nn.Conv2d, layer.weight.abs().unique().tolist()
    (True, [1.0])
    """
    _check_model(model)
    forwards = [forward for module in model.modules() if (forward := watched_forward(module))]
    seats = [seat for forward in forwards for seat in forward.seats if isinstance(seat.watcher, Interceptor)]
    ours = [layer for layer in model.modules() if isinstance(layer, _Layer)]
    # A layer's own rules come before those of an intercept, and a later intercept before an earlier one.
    ruled = {
        seat.module: seat.choice.rules for seat in reversed(seats) if seat.choice and seat.choice.included
    }
    ruled |= {layer: layer.rules for layer in ours if layer.rules is not None}
    holders = Counter(id(p) for module in model.modules() for p in module.parameters(recurse=False))

    # Everything that can fail comes before the first change.
    classes, values = [_class_for(layer, _original) for layer in ours], []
    for name, layer in model.named_modules():
        if (rules := ruled.get(layer)) is not None and rules.forward is not None:
            where = f"the forward rule of {name or 'the model'}, {rules},"
            if not bake:
                raise ValueError(
                    f"unconvert would drop {where} and so change the output. Pass bake=True to write its "
                    "weight into the layer, or take the rules off first"
                )
            try:
                values += _baked_values(layer, rules, holders)
            except ValueError as error:
                raise ValueError(f"{where} can't be baked: {error}") from error
    for parameter, value in values:
        parameter.detach().copy_(value)
    for layer, theirs in zip(ours, classes, strict=True):
        layer.__class__ = theirs
        del layer.backend, layer.algorithm, layer.rules
    for seat in seats:
        seat.watcher.withdraw() if seat.module is seat.watcher.model else seat.leave()
    return model


def _baked_values(layer: Any, rules: Rules, holders: Counter[int]) -> list[tuple[Tensor, Tensor]]:
    if reason := _peculiarity(layer) if isinstance(layer, tuple(_OURS)) else "it is no convolution layer":
        raise ValueError(reason)
    changed = {
        name: value for name, value in baked(rules, layer).items() if not value.equal(getattr(layer, name))
    }
    for name in changed:
        if (count := holders[id(getattr(layer, name))]) != 1:
            raise ValueError(
                f"its {name} is {'shared with another layer' if count else 'computed, and no parameter'}"
            )
    return [(getattr(layer, name), value) for name, value in changed.items()]


def _check_model(model: object) -> None:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, but got {type(model).__name__}")


def _picked(model: torch.nn.Module, include: Include) -> dict[str, torch.nn.Module]:
    """The convolutions that `include` picks."""
    names: dict[torch.nn.Module, list[str]] = {}
    for name, layer in model.named_modules(remove_duplicate=False):
        scripted = isinstance(layer, torch.jit.ScriptModule) and layer.original_name in __all__
        if scripted or isinstance(layer, tuple(_OURS)):
            names.setdefault(layer, []).append(name)
    picks = ((picked_name(include, own, layer), layer) for layer, own in names.items())
    return {name: layer for name, layer in picks if name is not None}


def _obstacle(layer: Any, ranks: Collection[int]) -> str | None:
    """Why converting `layer` would change, or fail to change, what it computes."""
    kind = type(layer).__name__
    if isinstance(layer, torch.jit.ScriptModule):
        return "it is TorchScript"
    if (rank := len(layer.kernel_size)) not in ranks:
        return f"{kind} is a {rank}-D convolution; to convert it, pass ranks={(*sorted({rank, *ranks}),)}"
    return _peculiarity(layer)


def _peculiarity(layer: Any) -> str | None:
    kind = type(layer).__name__
    base = next(base for base in (*_OURS.values(), *_OURS) if isinstance(layer, base))
    for method in ("forward", "_conv_forward"):
        if getattr(type(layer), method) is not getattr(base, method):
            return f"{kind} has its own {method}"
        if _override(layer, method) is not None:
            return f"this {kind} has its own {method}, perhaps from a tool that has wrapped it"
    if is_under_opacus(layer):
        return "Opacus has wrapped it, and knows it by its class"
    taken = [
        name
        for name in ("backend", "algorithm", "rules", "_configure", "_run", "_operator")
        if hasattr(layer, name)
    ]
    return f"{kind} has its own attribute {taken[0]!r}" if taken and base in _OURS else None


def _override(layer: torch.nn.Module, method: str) -> Any:
    """A method that is set on the layer itself, other than by `intercept`."""
    own: Any = vars(layer).get(method)
    return own.inner if isinstance(own, Watched) else own


def _class_for(layer: torch.nn.Module, change: Callable[[Any], type]) -> type:
    current: type = type(layer)
    if not parametrize.is_parametrized(layer):
        return change(current)
    # torch gives a parametrized layer a class of its own, and returns it to that class's first base.
    base = change(current.__bases__[0])
    return current if base is current.__bases__[0] else type(current.__name__, (base,), dict(vars(current)))


def _original(ours: type) -> type:
    """The way back from `_counterpart`."""
    if ours.__module__ != __name__:
        raise ValueError(
            f"{ours.__name__} is a subclass of one of conv_explorer's layers, so torch has none like it"
        )
    return ours.__bases__[1 if ours in _OURS.values() else 0]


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
