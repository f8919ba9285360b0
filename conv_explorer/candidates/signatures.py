"""Which settings a candidate takes, and how each is handed over."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any, NamedTuple

# What follows the sizes in the constructor of torch's layer.
MODULE_ORDER = {
    "conv2d": ("stride", "padding", "dilation", "groups", "bias", "padding_mode"),
    "conv_transpose2d": ("stride", "padding", "output_padding", "groups", "bias", "dilation"),
}

SPELLINGS = {
    "bias": ("bias", "biases", "b", "use_bias", "has_bias"),
    "stride": ("stride", "strides", "s"),
    "padding": ("padding", "paddings", "pad", "pads", "p"),
    "output_padding": ("output_padding", "out_padding", "output_pad", "out_pad", "outpad", "opad", "op"),
    "dilation": ("dilation", "dilations", "dil", "d"),
    "groups": ("groups", "group", "num_groups", "n_groups", "g"),
    "padding_mode": ("padding_mode", "pad_mode"),
}
_MEANINGS = {spelling: name for name, spellings in SPELLINGS.items() for spelling in spellings}
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class Binding(NamedTuple):
    """Where the settings go. A `Parameter` among `positions` is none of them and keeps its default."""

    positions: tuple[str | Parameter, ...]
    keywords: Mapping[str, str]  # from the candidate's spelling to torch's
    misplaced: tuple[tuple[str, str], ...] = ()  # a parameter's name, and the other setting that it gets
    open_ended: bool = False  # it takes any keyword

    @property
    def takes(self) -> set[str]:
        return {slot for slot in self.positions if isinstance(slot, str)} | set(self.keywords.values())

    def arguments(self, values: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        positional = [values[slot] if isinstance(slot, str) else slot.default for slot in self.positions]
        return positional, {spelling: values[name] for spelling, name in self.keywords.items()}


def bind(function: Callable[..., Any], operands: int, order: Sequence[str], by_keyword: bool) -> Binding:
    """Match `order` to the parameters of `function` that follow its first `operands`.

    Names decide where some settings are missing, and positions where the names say nothing.

    >>> bind(lambda x, w, stride=1, groups=1: None, 2, ("bias", "stride", "groups"), False).positions
    ('stride', 'groups')
    """
    parameters = _parameters(function)
    kinds = {parameter.kind for parameter in parameters}
    open_ended = Parameter.VAR_KEYWORD in kinds
    positional = [parameter for parameter in parameters if parameter.kind in _POSITIONAL][operands:]
    slots = _slots(positional, order)
    keywords = {
        parameter.name: _MEANINGS[parameter.name]
        for parameter in parameters
        if parameter.kind is Parameter.KEYWORD_ONLY and _MEANINGS.get(parameter.name) in _known(order)
    }
    rest = [name for name in order if name not in slots and name not in keywords.values()]
    if Parameter.VAR_POSITIONAL in kinds and not (by_keyword and open_ended):
        return Binding((*slots, *rest), keywords, open_ended=open_ended)
    if open_ended:
        keywords |= {name: name for name in rest}
    if by_keyword and Parameter.POSITIONAL_ONLY not in {parameter.kind for parameter in positional}:
        named = {p.name: slot for p, slot in zip(positional, slots, strict=True) if isinstance(slot, str)}
        return Binding((), named | keywords, open_ended=open_ended)
    while slots and not isinstance(slots[-1], str):
        slots.pop()
    if all(name in slots[: len(order)] for name in order):
        # It takes all that torch's function takes, so it must be able to stand in for it.
        misplaced = tuple(
            (p.name, name) for p, slot, name in zip(positional, slots, order, strict=False) if slot != name
        )
        return Binding((*order, *slots[len(order) :]), keywords, misplaced, open_ended)
    return Binding(tuple(slots), keywords, open_ended=open_ended)


def _known(order: Sequence[str]) -> set[str]:
    return {*order, "padding_mode"}


def _parameters(function: Callable[..., Any]) -> list[Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # written in C, as torch's own functions are
        return [Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)]


def _slots(positional: list[Parameter], order: Sequence[str]) -> list[str | Parameter]:
    """The setting that each parameter stands for: by its name, or else the one that is due next."""
    named = [_MEANINGS.get(parameter.name.strip("_").lower()) for parameter in positional]
    slots: list[str | Parameter] = []
    due = 0
    for parameter, name in zip(positional, named, strict=True):
        if name not in _known(order):
            name = order[due] if due < len(order) and order[due] not in named else None
            name = name if name and _could_be(name, parameter.default) else None
        if name in order:
            due = order.index(name) + 1
        slots.append(name or parameter)
    return slots


def _could_be(name: str, default: Any) -> bool:
    """Whether a parameter with this default can be the setting, and not an option of the candidate's."""
    if default is Parameter.empty:
        return True
    if name == "bias":
        return default is None or default is True
    return type(default) in (int, tuple) and default in (0, 1, (0, 0), (1, 1))
