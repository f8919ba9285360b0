"""Replacing one piece of a convolution and keeping the rest.

call      what a rule is handed
ruled     running rules at the right time
saving    what is kept for the backward
choosing  which layers get which rules
baking    a forward rule as a fixed change of the weight
"""

import operator
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from .call import OPERANDS, Call, stages

# Each gradient, in the order of OPERANDS, and the operands that its stock piece reads.
STOCK_READS = {"grad_input": ("weight",), "grad_weight": ("input",), "grad_bias": ()}
PIECES = ("forward", *STOCK_READS, "pack", "unpack")

# The version of pickled rules and layers. Pickles also name `restore` by its module, so it must stay here.
FORMAT = 1


@dataclass(frozen=True, eq=False, repr=False)
class Rules:
    """Replacements for pieces of a convolution of any rank. A piece that is left out stays stock.

    forward(call)          the whole output, bias included
    grad_input(call, g)    likewise grad_weight and grad_bias; `g` is grad_output
    pack(name, tensor)     the form in which "input", "weight" or "bias" is saved; unpack(name, packed)
    needs                  the operands that the gradient rules read, so that no other is saved: one set
                           of names for all of them, or a dict with a set per rule

    `a | b` has the pieces of both, and `a.then(b)` runs `b` on top of `a`. See `Call` for what a rule can
    read and call.

    >>> import torch, conv_explorer as ce
    >>> clipped = Rules(grad_weight=lambda call, g: call.grad_weight(g).clamp(-1, 1))
    >>> weight = torch.ones(1, 1, 1, 2, requires_grad=True)
    >>> ce.conv2d(torch.tensor([[[0.5, 7.0]]]), weight, rules=clipped).sum().backward()
    >>> weight.grad
    tensor([[[[0.5000, 1.0000]]]])
    """

    forward: Callable[[Call], Tensor] | None = None
    grad_input: Callable[[Call, Tensor], Tensor] | None = None
    grad_weight: Callable[[Call, Tensor], Tensor] | None = None
    grad_bias: Callable[[Call, Tensor], Tensor] | None = None
    pack: Callable[[str, Tensor], Any] | None = None
    unpack: Callable[[str, Any], Tensor] | None = None
    needs: Collection[str] | Mapping[str, Collection[str]] | None = None

    # The call that made these rules, if not the constructor. A pickle stores it in place of the pieces.
    _origin: tuple[Callable[..., "Rules"], tuple[Any, ...]] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        for name in PIECES:
            rule = getattr(self, name)
            if rule is not None and not callable(rule):
                raise TypeError(f"the {name} rule must be a function or None, but got {type(rule).__name__}")
        if (self.pack is None) != (self.unpack is None):
            raise ValueError("pack and unpack come as a pair, but only one of them was given")
        if isinstance(self.needs, Mapping):
            _names(self.needs.keys(), tuple(STOCK_READS))
            object.__setattr__(self, "needs", {k: _names(v, OPERANDS) for k, v in self.needs.items()})
        elif self.needs is not None:
            object.__setattr__(self, "needs", _names(self.needs, OPERANDS))

    def __or__(self, other: "Rules") -> "Rules":
        if not isinstance(other, Rules):
            return NotImplemented
        mine, theirs = pieces(self), pieces(other)
        if twice := [name for name in mine if name in theirs]:
            raise ValueError(f"cannot combine {self} and {other}: both replace {' and '.join(twice)}")
        needs = {name: reads(self if name in mine else other, name) for name in STOCK_READS}
        return with_origin(Rules(**mine, **theirs, needs=needs), operator.or_, self, other)

    def then(self, second: "Rules") -> "Rules":
        """`second`, with these rules as its stock pieces. Each of the two has its own `call.state`.

        >>> import torch, conv_explorer as ce
        >>> ce.recipes.masked_weights(torch.eye(3)).then(ce.recipes.clipped_gradients())
        masked_weights(<tensor of shape (3, 3)>).then(clipped_gradients(1.0, False, False))
        """
        if not isinstance(second, Rules):
            raise TypeError(f"then takes a conv_explorer.Rules, but got {type(second).__name__}")
        mine, theirs = pieces(self), pieces(second)

        def chained(name: str) -> Callable[..., Tensor]:
            def rule(call: Call, *g: Tensor) -> Tensor:
                below, above = stages(call, self)
                return theirs[name](above, *g) if name in theirs else mine[name](below, *g)

            return rule

        both = mine | theirs
        both |= {name: chained(name) for name in ("forward", *STOCK_READS) if name in both}
        if "pack" in mine and "pack" in theirs:
            both["pack"] = lambda name, t: theirs["pack"](name, mine["unpack"](name, mine["pack"](name, t)))
        needs = {
            name: {
                *(reads(self, name) if name in mine else ()),
                *(reads(second, name) if name in theirs else ()),
            }
            for name in STOCK_READS
        }
        return with_origin(Rules(**both, needs=needs), Rules.then, self, second)

    def __reduce__(self) -> tuple[Any, ...]:
        maker, arguments = self._origin or (Rules, tuple(getattr(self, name) for name in (*PIECES, "needs")))
        return restore, (FORMAT, maker, arguments)

    def __fx_create_arg__(self, tracer: Any) -> Any:
        """A graph of torch.fx can hold rules only as an attribute of its root, or of one of its layers."""
        for path, module in tracer.root.named_modules():
            for name, value in vars(module).items():
                if value is self:
                    return tracer.create_node("get_attr", f"{path}.{name}".lstrip("."), (), {})
        setattr(tracer.root, tracer.get_fresh_qualname("_rules"), self)
        return self.__fx_create_arg__(tracer)

    def __repr__(self) -> str:
        if self._origin is None:
            return f"Rules({', '.join(f'{name}={_brief(rule)}' for name, rule in pieces(self).items())})"
        maker, arguments = self._origin
        if maker is operator.or_:
            return " | ".join(map(repr, arguments))
        if maker is Rules.then:
            first, second = arguments
            is_union = first._origin is not None and first._origin[0] is operator.or_
            return f"({first}).then({second})" if is_union else f"{first}.then({second})"
        return f"{maker.__name__}({', '.join(map(_brief, arguments))})"


class Hosted:
    """Rules, and the module that they run in. The operators take it in place of the rules."""

    def __init__(self, rules: Rules, module: nn.Module | None) -> None:
        self.rules, self.module = rules, module

    def __fx_create_arg__(self, tracer: Any) -> Any:
        rules = tracer.create_arg(self.rules)
        if self.module is tracer.root:  # which a graph has no way to name
            return rules
        return tracer.create_node("call_function", hosted, (rules, tracer.create_arg(self.module)), {})


def hosted(rules: Rules | None, module: nn.Module | None) -> Any:
    """Pickled graphs of torch.fx name this function: keep it."""
    return None if rules is None else Hosted(rules, module)


def pieces(rules: Rules) -> dict[str, Any]:
    """The pieces that are replaced."""
    return {name: getattr(rules, name) for name in PIECES if getattr(rules, name) is not None}


def reads(rules: Rules, gradient: str) -> Collection[str]:
    """The operands that must be saved for one gradient."""
    if getattr(rules, gradient) is None:
        return STOCK_READS[gradient]
    if isinstance(rules.needs, Mapping):
        return rules.needs.get(gradient, OPERANDS)
    return OPERANDS if rules.needs is None else rules.needs


def check_rules(rules: object) -> None:
    if rules is not None and not isinstance(rules, Rules):
        raise TypeError(
            f"rules must be a conv_explorer.Rules or None, but got {type(rules).__name__}"
            + (f". {advice_on(rules)}" if callable(rules) else "")
        )


def advice_on(function: Callable[..., Any]) -> str:
    """For a function that was given where rules belong."""
    name = getattr(function, "__name__", "")
    if getattr(function, "__module__", None) == "conv_explorer.recipes":
        return f"A recipe gives rules when it is called: rules={name}(...)"
    piece, rule = name if name in PIECES else "grad_weight", name if name.isidentifier() else "..."
    return f"Say which piece a rule replaces, as in rules=ce.Rules({piece}={rule})"


def with_origin(rules: Rules, maker: Callable[..., Rules], *arguments: Any) -> Rules:
    """Note that `maker(*arguments)` makes `rules`, which can then be pickled whatever its pieces are."""
    object.__setattr__(rules, "_origin", (maker, arguments))
    return rules


def restore(version: int, maker: Callable[..., Rules], arguments: tuple[Any, ...]) -> Rules:
    check_format(version)
    return maker(*arguments)


def check_format(version: int) -> None:
    if version > FORMAT:
        raise RuntimeError(
            f"this was pickled in format {version} by a newer conv_explorer, and this one reads formats "
            f"up to {FORMAT}; upgrade conv_explorer"
        )


def _names(names: Any, valid: tuple[str, ...]) -> frozenset[str]:
    if isinstance(names, str) or not isinstance(names, Collection):
        raise TypeError(f"needs must be a set of names, such as {{'weight'}}, but got {names!r}")
    for name in names:
        if name not in valid:
            raise ValueError(f"needs has {name!r} where one of {', '.join(map(repr, valid))} belongs")
    return frozenset(names)


def _brief(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"<tensor of shape {tuple(value.shape)}>"
    return getattr(value, "__name__", None) or repr(value)
