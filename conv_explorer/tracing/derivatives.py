"""From a name, a function, a node or a tensor to what torch knows about its backward."""

import inspect
import re
import textwrap
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, cast

import torch
from torch.autograd.graph import Node

from . import backends, calling, examples, names, nodes, private, tables, usage
from .errors import NoDerivativeError, TorchChangedError
from .sources import DERIVATIVE_TABLE, HANDWRITTEN_NODES, Source, python_source
from .tables import Entry, Operator
from .usage import Usage

_HANDWRITTEN = {
    "AccumulateGrad": ("accumulate_grad.cpp", "adds the gradient that arrives to a leaf's `.grad`"),
    "CopyBackwards": (
        "tensor.cpp",
        "is the backward of `copy_`: zeros for the target, `grad` for the source",
    ),
    "CopySlices": (
        "tensor.cpp",
        "wraps the node of an in-place operator that wrote to a view, such as `x[0] = y`: "
        "it runs that node on the view's part of the gradient, and passes the rest through",
    ),
}
_REFUSING_NODES = ("NotImplemented", "Error")


@dataclass(frozen=True)
class Backward:
    """An entry of the table, or a node that is written by hand, or a composite of others."""

    name: str
    entry: Entry | None = None
    node_name: str | None = None
    source: Source | None = None
    python: str | None = None  # the source of a Function's backward
    node: Node | None = field(default=None, compare=False)  # a live one, if there is one
    example: str | None = None  # the call that made that node, unless the user did
    parts: tuple["Backward", ...] = ()
    notes: tuple[str, ...] = ()
    redirect: str | None = None  # why the name is not the one that was asked for
    usage: Usage | None = None  # if the operator is itself a backward

    def noting(self, note: str) -> "Backward":
        return replace(self, notes=(note, *self.notes))


def find(target: object) -> Backward:
    if isinstance(target, torch.Tensor):
        if target.grad_fn is None:
            reason = "it is a leaf" if target.requires_grad else "it does not require a gradient"
            raise ValueError(f"this tensor has no grad_fn, because {reason}; pass the result of an operator")
        target = target.grad_fn
    if hasattr(target, "next_functions") and not isinstance(target, type):  # not all are instances of Node
        return _of_node(cast(Node, target))
    if isinstance(target, str):
        return _of_name(target)
    if callable(target):
        return _of_callable(target)
    raise TypeError(f"expected a name, a function, a grad_fn or a tensor, got {type(target).__name__}")


def _of_entry(entry: Entry) -> Backward:
    return Backward(entry.name, entry, entry.node, entry.source)


def _of_node(node: Node) -> Backward:
    if function := private.function_class(node):
        return _of_function_class(function)
    name = nodes.node_name(node)
    found = _of_node_name(name)
    if found is None:
        return Backward(name, node_name=name).noting(
            f"`{name}` is not generated from torch's table. It is written in C++, by torch or an extension."
        )
    return replace(found, node=node)


def _of_node_name(name: str) -> Backward | None:
    if name in _REFUSING_NODES:
        raise NoDerivativeError(f"torch records the node {name} for an operator that has no derivative")
    if name in _HANDWRITTEN:
        file, job = _HANDWRITTEN[name]
        found = Backward(name, node_name=name, source=Source(HANDWRITTEN_NODES + file))
        return found.noting(f"`{name}` is written by hand, so it has no entry. It {job}.")
    entry = names.entry_of_node(name)
    if entry is None:
        return None
    if entry.node == name:
        return _of_entry(entry)
    return replace(_of_entry(entry), node_name=name).noting(f"`{name}` reuses the entry of `{entry.node}`.")


def _of_name(text: str) -> Backward:
    # What `print(y)` and `print(y.grad_fn)` show is accepted as it is.
    name = re.sub(r"(?s)^.*<([\w:]+)(?: object at \w+)?>\)?$", r"\1", text.strip())
    name = name.removeprefix("torch::autograd::").removeprefix("generated::").removesuffix("()")
    if found := _of_node_name(name):
        return found
    if operator := names.operator_named(name):
        return _with_usage(operator)
    package, _, custom = name.rpartition("::")  # our own operators have a Function of the same name
    functions = private.function_classes(tables.node_stem(custom) if package else name)
    functions = [function for function in functions if function.__module__.startswith(package)]
    homes = ", ".join(sorted({f"`{function.__module__}`" for function in functions}))
    shared = f" Nodes of that name come from a Function in {homes}: pass the `grad_fn` to get the right one."
    if re.search(r"Backward\d*$", name) and (operator := names.operator_of_old_node(name)):
        found = _of_operator(operator)
        today = (
            f"Today's is `{found.node_name}`." if found.node_name else f"`{operator}` has none of its own."
        )
        return found.noting(f"This torch has no node named `{name}`. {today}" + shared * bool(functions))
    if functions:
        found = _of_function_class(functions[-1])
        return found.noting(shared.strip()) if len(functions) > 1 else found
    if function := names.object_named(name):
        return _of_callable(function)
    operator = names.operator_behind(name)
    if operator is None:
        raise names.unknown(name)
    if operator == "convolution_backward":  # whoever asks wants a gradient, not a second derivative
        found = Backward(operator, source=backends.FRONT, usage=usage.of_convolution(name))
    else:
        found = _with_usage(operator)
    today = f"the backward of `{operator}`" if "backward" in name and not found.usage else f"`{operator}`"
    return replace(found, redirect=f"This torch has no operator `{name}`. That work is done by {today}.")


def _with_usage(operator: str) -> Backward:
    """An operator that is itself a backward is worth a report even if it has no derivative."""
    if not names.is_backward(operator):
        return _of_operator(operator)
    try:
        found = _of_operator(operator)
    except NoDerivativeError as error:
        found = Backward(operator).noting(f"{error}.")
    return replace(found, usage=usage.of_operator(operator))


def _of_callable(function: Any) -> Backward:
    owner = getattr(function, "__self__", function)
    if isinstance(owner, type) and issubclass(owner, torch.autograd.Function):
        return _of_function_class(owner)
    if isinstance(function, torch.nn.Module):
        function = type(function)
    name = calling.title(function)
    advice = "Pass its result to backward_of() or graph(), or run it with where()."
    if not names.belongs_to_torch(function):
        raise TypeError(f"{name} is not one of torch's operators, so the table has no entry for it. {advice}")
    source = python_source(getattr(function, "forward", function))
    if operator := names.operator_of_function(function):
        found = _with_usage(operator)
        caveat = f"`{name}` is written in Python, and may call other operators than the one of its name."
        return found.noting(f"{caveat} {advice}") if source else found
    if source is None:
        raise NoDerivativeError(f"{name} has no derivative in torch's table: it is not an operator")
    parts = tuple(_differentiable(names.operators_called_by(function), outer=name))
    called = ", ".join(f"`{part.name}`" for part in parts)
    return Backward(name, source=source, parts=parts).noting(
        f"`{name}` is written in Python, and has no entry. "
        + (f"Depending on its arguments, it calls {called}." if parts else advice)
    )


def _differentiable(called: Iterable[str], outer: str) -> Iterable[Backward]:
    for name in called:
        try:
            if operator := names.operator_named(name):
                yield _of_operator(operator)
            elif name != outer and (function := getattr(torch.nn.functional, name, None)):
                yield _of_callable(function)
        except NoDerivativeError:
            continue


def _of_function_class(function: type[torch.autograd.Function]) -> Backward:
    try:
        code = textwrap.dedent(inspect.getsource(function.backward)).rstrip()
    except (OSError, TypeError):
        code = None
    name = function.__name__
    found = Backward(name, node_name=f"{name}Backward", source=python_source(function.backward), python=code)
    return found.noting(
        f"`{name}` is a `torch.autograd.Function`. Its node is named after it, and calls its `backward`."
    )


def _of_operator(name: str) -> Backward:
    """`name` is one overload, or a base name that stands for the first of its overloads with an entry."""
    if own := tables.entries_named(name):
        return _with_composite(next((entry for entry in own if entry.name == name), own[0]))
    overloads = [
        operator
        for operator in tables.operators().values()
        if name in (operator.name, tables.base_name(operator.name)) and not operator.writes_to_out
    ]
    if not overloads:
        raise NoDerivativeError(f"{name} has no derivative: autograd does not support `out=`")
    if entry := _borrowed_entry(tables.base_name(name), overloads):
        return _of_entry(entry).noting(f"`{name}` has no entry of its own, and uses that of `{entry.name}`.")
    if name == "copy_":
        return _of_name("CopyBackwards")
    if composites := [operator for operator in overloads if operator.is_composite]:
        found = _decomposed(Backward(name, source=composites[0].source), composites)
        return found.noting(
            f"`{name}` is composite: it only calls other operators, and autograd records those. "
            "So it has no entry, and no node of its own."
        )
    raise NoDerivativeError(
        f"{name} has no derivative: it has no entry in {DERIVATIVE_TABLE}, "
        "and is not a composite of other operators"
    )


def _with_composite(entry: Entry) -> Backward:
    """A few operators, such as `linear`, have an entry and yet are composite on most devices."""
    with suppress(TorchChangedError):
        if (operator := tables.operators().get(entry.name)) and operator.is_composite:
            return _decomposed(_of_entry(entry), [operator]).noting(
                f"`{entry.name}` is composite: autograd records the operators that it calls. Its own entry "
                "serves only the devices and layouts that have a kernel for it."
            )
    return _of_entry(entry)


def _borrowed_entry(base: str, overloads: list[Operator]) -> Entry | None:
    """`mul_` uses the entry of `mul`, `view_copy` that of `view`, and `_foreach_mul` that of `mul`."""
    origin = re.sub(r"^_foreach_|(?<!_)_$|_copy$", "", base)
    borrowed = [entry for entry in tables.entries_named(origin) if entry.node and origin != base]
    if base.startswith("_foreach_"):
        return next(iter(borrowed), None)
    signatures = {_signature(operator.schema) for operator in overloads if not operator.is_composite}
    return next((entry for entry in borrowed if _signature(entry.schema) in signatures), None)


def other_overloads(entry: Entry) -> list[Entry]:
    return [other for other in tables.entries_named(tables.base_name(entry.name)) if other != entry]


def steps(backward: Backward) -> list[str]:
    """The operators that the formulas run: on the live node, or else on one made for the purpose."""
    entry = backward.entry
    if entry is None:
        return []
    call = backward.example
    found = examples.backward_steps(backward.node, entry.inputs) if backward.node else []
    if not found and (example := examples.run(entry.name)):
        node = next((node for node in example.nodes if node.name() == entry.node), None)
        call, found = example.call, examples.backward_steps(node, entry.inputs) if node else []
    return [f"# for {call}", *found] if call and found else found


def _signature(schema: str) -> str:
    """The parameters, without the marks of aliasing and the defaults."""
    return re.sub(r"\([^)]*\)|=(\[[^]]*\]|[^,]*)", "", tables.parameter_list(schema))


def _decomposed(found: Backward, overloads: list[Operator]) -> Backward:
    """Add the nodes that autograd records for the first overload that can be run."""
    example = next(filter(None, (examples.run(operator.name) for operator in overloads)), None)
    if example is None:
        return found.noting("To see which, give it arguments: `ce.where(fn, ...)` or `ce.graph(fn(...))`.")
    if not example.differentiable and not found.entry:
        raise NoDerivativeError(
            f"{found.name} has no derivative: the result of {example.call} has no grad_fn"
        )
    if not example.nodes:
        return found.noting(f"`{example.call}` records no node. Other arguments may.")
    parts = {node.name(): replace(_of_node(node), example=example.call) for node in example.nodes}
    return replace(found, parts=tuple(parts.values())).noting(
        f"`{example.call}` records {', '.join(f'`{name}`' for name in parts)}. "
        "Other arguments may take another path."
    )
