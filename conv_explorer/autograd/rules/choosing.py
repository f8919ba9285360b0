"""The arguments `rules` and `include`, which say which layers of a model get which rules."""

import inspect
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import Any, NoReturn

from . import Rules, advice_on, check_rules
from .call import Call

RulesByLayer = Rules | Callable[[str, Any], Rules | None] | None
Include = str | Callable[[str, Any], bool] | None


def check_choice(rules: RulesByLayer, include: Include) -> None:
    if not (include is None or isinstance(include, str) or callable(include)):
        raise TypeError(f"include must be a glob or a function of (name, module), but got {include!r}")
    if not callable(rules):
        return check_rules(rules)
    try:
        signature = inspect.signature(rules)
        signature.bind("name", "module")
    except ValueError:  # some builtins don't tell
        return None
    except TypeError:
        _refuse(rules)
    is_recipe = getattr(rules, "__module__", None) == "conv_explorer.recipes"
    if is_recipe or next(iter(signature.parameters)) == "call":
        _refuse(rules)


def picked_name(include: Include, names: Iterable[str], module: Any) -> str | None:
    """The first name by which `include` picks it. A module that a model holds twice has two."""
    for name in names:
        if include is None or (include(name, module) if callable(include) else fnmatchcase(name, include)):
            return name
    return None


def rules_for(rules: RulesByLayer, name: str, module: Any) -> Rules | None:
    if not callable(rules):
        return rules
    try:
        own = rules(name, module)
    except AttributeError as error:
        if error.obj is name and hasattr(Call, error.name or ""):
            _refuse(rules)
        raise
    check_rules(own)
    return own


def _refuse(function: Callable[..., Any]) -> NoReturn:
    raise TypeError(
        "rules must be a conv_explorer.Rules, or a function of (name, module) that returns one. "
        + advice_on(function)
    ) from None
