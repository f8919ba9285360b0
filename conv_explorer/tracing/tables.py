"""The two tables from which torch generates its operators and their backward nodes."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import torch
import yaml

from . import private, sources
from .errors import TorchChangedError
from .sources import Source

NON_DIFFERENTIABLE = "non_differentiable"
DEFAULT_KEY = "Default"

T = TypeVar("T")


@dataclass(frozen=True)
class Operator:
    """One overload in native_functions.yaml."""

    schema: str
    source: Source
    kernels: dict[str, str]  # the C++ function for each dispatch key
    delegate: str | None  # the `out=` overload whose kernels this one uses

    @property
    def name(self) -> str:
        return self.schema.partition("(")[0]

    @property
    def is_composite(self) -> bool:
        """Whether it only calls other operators, and so is differentiated through them."""
        return "CompositeImplicitAutograd" in self.kernels

    @property
    def writes_to_out(self) -> bool:
        return bool(re.search(r"\*,.*Tensor\(\w!\)", parameter_list(self.schema)))

    def kernel(self, device: str) -> str | None:
        """The C++ function that computes it on a type of device, unless it is composite."""
        kernels = operators().get(self.delegate or "", self).kernels
        keys = (device.upper(), "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
        return next((kernels[key] for key in keys if key in kernels), None)


@dataclass(frozen=True)
class Entry:
    """One overload in derivatives.yaml, for one autograd dispatch key."""

    schema: str
    source: Source
    key: str
    node: str | None  # None when no input is differentiable
    formulas: dict[str, str]  # by input; inputs that one call computes together repeat its formula
    forward_formulas: dict[str, str]  # forward mode, by output

    @property
    def name(self) -> str:
        return self.schema.partition("(")[0]

    @property
    def inputs(self) -> list[str]:
        """The differentiable inputs, in the order of the node's `next_functions`."""
        names = parameter_names(self.schema)
        return [name for name in names if self.formulas.get(name, NON_DIFFERENTIABLE) != NON_DIFFERENTIABLE]


def base_name(name: str) -> str:
    """`mul` for `mul.Tensor`."""
    return name.partition(".")[0]


def parameter_list(schema: str) -> str:
    return schema.partition("(")[2].rpartition(") -> ")[0]


def parameter_names(schema: str) -> list[str]:
    """The names in a schema's list of parameters.

    >>> parameter_names("f.x(Tensor(a -> *) self, int[2] dim=[0, 1], *, str mode='a') -> (Tensor out)")
    ['self', 'dim', 'mode']
    """
    return re.findall(r"(?:^|, )[A-Za-z]\w*(?:\([^)]*\))?[][\d?]* (\w+)", parameter_list(schema))


def node_stem(name: str) -> str:
    """The name that torch gives an operator's node, up to the number.

    >>> node_stem("_slow_conv2d_forward")
    'SlowConv2DBackward'
    """
    camel_case = base_name(name).title().replace("_", "")
    return camel_case.removesuffix("Forward") + "Backward"


@cache
def operators() -> dict[str, Operator]:
    """Every ATen overload, by name."""
    return _read("ATen/native/native_functions.yaml", _parse_operators)


@cache
def base_names() -> frozenset[str]:
    return frozenset(map(base_name, operators()))


@cache
def entries() -> list[Entry]:
    """Every derivative, in the table's order."""
    return _read("autograd/derivatives.yaml", _parse_entries)


@cache
def entries_by_node() -> dict[str, Entry]:
    return {entry.node: entry for entry in entries() if entry.node}


def entries_named(name: str) -> list[Entry]:
    """The entries of one overload, or of all overloads that share a base name."""
    return [entry for entry in entries() if name in (entry.name, base_name(entry.name))]


def _read(name: str, parse: Callable[[Iterator[tuple[int, dict[str, Any]]]], T]) -> T:
    path = private.packaged_file(name)
    try:
        document = yaml.compose(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        if not isinstance(document, yaml.SequenceNode) or not document.value:
            raise ValueError("it is not a list of entries")
        return parse((item.start_mark.line + 1, _plain(item)) for item in document.value)
    except OSError as error:
        problem = f"is missing or unreadable ({error.strerror})"
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError) as error:
        problem = f"has a format that conv_explorer does not know ({type(error).__name__}: {error})"
    raise TorchChangedError(f"the table {path} of torch {torch.__version__} {problem}")


def _plain(node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return {key.value: _plain(value) for key, value in node.value}
    return node.value


def _split(mapping: dict[str, str]) -> dict[str, str]:
    """Give each name in a key such as `"CPU, CUDA"` its own item."""
    return {name.strip(): value.strip() for names, value in mapping.items() for name in names.split(",")}


def _parse_operators(items: Iterator[tuple[int, dict[str, Any]]]) -> dict[str, Operator]:
    found = {}
    for line, item in items:
        schema, delegate = item["func"], item.get("structured_delegate")
        kernels = _split(item.get("dispatch", {}))
        if not (kernels or delegate or "structured" in item):
            kernels = {"CompositeImplicitAutograd": base_name(schema.partition("(")[0])}
        operator = Operator(schema, Source(sources.OPERATOR_TABLE, line), kernels, delegate)
        found[operator.name] = operator
    return found


def _parse_entries(items: Iterator[tuple[int, dict[str, Any]]]) -> list[Entry]:
    found = []
    numbers: Counter[str] = Counter()
    for line, item in items:
        schema = item.pop("name")
        item.pop("output_differentiability", None)
        inputs = parameter_names(schema)
        for key, written in item.get("dispatch", {DEFAULT_KEY: item}).items():
            formulas = _split(written)
            backward = {name: formula for name, formula in formulas.items() if name in inputs}
            forward = {name: formula for name, formula in formulas.items() if name not in inputs}
            node = None
            if set(backward.values()) - {NON_DIFFERENTIABLE}:
                stem = node_stem(schema.partition("(")[0]) + key.removeprefix(DEFAULT_KEY)
                node = f"{stem}{numbers[stem]}"
                numbers[stem] += 1
            found.append(Entry(schema, Source(sources.DERIVATIVE_TABLE, line), key, node, backward, forward))
    return found
