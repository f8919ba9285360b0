"""The autograd graph behind a tensor."""

from collections import deque
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import NamedTuple

import torch
from torch.autograd.graph import Node, get_gradient_edge

from . import formulas, names, private, tables
from .errors import TorchChangedError
from .sources import python_source


class Vertex(NamedTuple):
    """A box of the picture."""

    kind: str  # "output", "node", "leaf", or "more" for the part beyond the limit
    name: str
    detail: str = ""
    formulas: Mapping[str, str] = {}
    saved: Mapping[str, str] = {}
    url: str | None = None


class Edge(NamedTuple):
    """A gradient flows from vertex `source` to vertex `target`, for the input called `label`."""

    source: int
    target: int
    label: str = ""


def node_name(node: Node) -> str:
    return node.name().removeprefix("torch::autograd::")


def walk(roots: Iterable[Node], stop: Container[Node] = ()) -> Iterator[Node]:
    """Each node behind `roots` once, the nearest first, without entering those in `stop`."""
    seen = dict.fromkeys(root for root in roots if root not in stop)
    queue = deque(seen)
    while queue:
        node = queue.popleft()
        yield node
        for behind, _ in node.next_functions:
            if behind is not None and behind not in seen and behind not in stop:
                seen[behind] = None
                queue.append(behind)


def leaf_of(node: Node) -> torch.Tensor | None:
    """The tensor whose `.grad` an AccumulateGrad node fills."""
    return node.variable if node_name(node) == "AccumulateGrad" else None  # type: ignore[attr-defined]


def describe(value: object) -> str:
    """A tensor's or a layout's type and shape.

    >>> describe(torch.ones(2, 3))
    'float32[2, 3]'
    """
    if not isinstance(value, torch.Tensor | private.TensorMeta):
        return "packed by a hook"
    shape = "[nested]" if getattr(value, "is_nested", False) else list(value.shape)
    return f"{str(value.dtype).removeprefix('torch.')}{shape}"


def collect(
    outputs: Mapping[str, torch.Tensor], labels: Mapping[str, torch.Tensor], limit: int
) -> tuple[list[Vertex], list[Edge], list[str]]:
    """The vertices and edges of the `limit` nodes nearest to the outputs, and what could not be read."""
    roots = [get_gradient_edge(tensor).node for tensor in outputs.values()]
    nodes = list(walk(roots))
    shown = nodes[:limit]
    index = {node: len(outputs) + i for i, node in enumerate(shown)}
    label_of = {id(tensor): name for name, tensor in labels.items()}
    vertices = [Vertex("output", name, describe(tensor)) for name, tensor in outputs.items()]
    beyond = len(outputs) + len(shown)
    edges = [Edge(i, index.get(root, beyond)) for i, root in enumerate(roots)]
    problems: dict[str, None] = {}
    for node in shown:
        vertex, inputs = Vertex("node", node_name(node)), list[str]()
        if (leaf := leaf_of(node)) is not None:
            default = "parameter" if isinstance(leaf, torch.nn.Parameter) else "leaf"
            vertex = Vertex("leaf", label_of.get(id(leaf), default), describe(leaf))
        else:
            try:
                vertex, inputs = _with_formulas(vertex, node)
            except TorchChangedError as error:
                problems[f"No formulas: {error}."] = None
            try:
                vertex = _with_tensors(vertex, node)
            except TorchChangedError as error:
                problems[f"No saved tensors: {error}."] = None
        vertices.append(vertex)
        for position, (behind, _) in enumerate(node.next_functions):
            if behind is not None:
                edges.append(Edge(index[node], index.get(behind, beyond), inputs[position] if inputs else ""))
    if len(nodes) > limit:
        vertices.append(Vertex("more", f"{len(nodes) - limit} more nodes", f"beyond max_nodes={limit}"))
    return vertices, edges, list(problems)


def _with_formulas(vertex: Vertex, node: Node) -> tuple[Vertex, list[str]]:
    """Add the formulas that will run, and name the node's inputs where that can be done."""
    if function := private.function_class(node):
        source = python_source(function.backward)
        written = {"Python": f"{function.__qualname__}.backward"}
        return vertex._replace(formulas=written, url=source and source.url), []
    entry = names.entry_of_node(vertex.name)
    if entry is None:
        return vertex, []
    inputs, wanted = _edge_names(entry, len(node.next_functions)), entry.inputs
    if inputs:
        live = zip(inputs, node.next_functions, strict=True)
        wanted = [name.partition("[")[0] for name, (behind, _) in live if behind is not None]
    written = formulas.grouped({name: entry.formulas[name] for name in wanted})
    return vertex._replace(formulas=written, url=entry.source.url), inputs


def _edge_names(entry: tables.Entry, count: int) -> list[str]:
    """A node has one edge per differentiable tensor, so a list of tensors has several."""
    inputs = entry.inputs
    if len(inputs) == 1 and count > 1:
        return [f"{inputs[0]}[{i}]" for i in range(count)]
    return inputs if len(inputs) == count else []


def _with_tensors(vertex: Vertex, node: Node) -> Vertex:
    outputs = ", ".join(describe(layout) for layout in private.output_layouts(node) if layout)
    saved = {name: describe(value) for name, value in private.saved_tensors(node).items()}
    return vertex._replace(detail=outputs, saved=saved)
