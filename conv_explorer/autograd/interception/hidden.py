"""The convolutions that Python never sees, found by other means."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor
from torch.jit import ScriptModule

from ...operators import private


def scripted_op(module: Any) -> str | None:
    """The convolution that a TorchScript module runs, unless a child of it has one."""
    if not isinstance(module, ScriptModule) or any(map(_in_graph, list(module.modules())[1:])):
        return None
    return _in_graph(module)


def _in_graph(module: Any) -> str | None:
    graph = str(module.inlined_graph) if hasattr(module, "forward") else ""
    found = re.search(r"(?:aten|quantized)::_?(conv(?:_transpose)?\dd|convolution)", graph)
    return found and found[1]


def nodes_behind(output: Any, first: int) -> Iterator[Any]:
    """The nodes of autograd's graph that lead to the tensors in `output`, from the number `first` on."""
    waiting: list[Any] = [leaf.grad_fn for leaf in private.flatten(output)[0] if isinstance(leaf, Tensor)]
    seen: set[Any] = {None}
    while waiting:
        node = waiting.pop()
        if node not in seen and private.number_of(node) >= first:
            seen.add(node)
            yield node
            waiting += [before for before, _ in node.next_functions]


def count_strays(output: Any, first: int, known: Sequence[range]) -> int:
    """How many of torch's convolutions lie behind `output`, other than those with numbers in `known`."""
    numbers = [
        private.number_of(n) for n in nodes_behind(output, first) if n.name() == "ConvolutionBackward0"
    ]
    return sum(not any(number in span for span in known) for number in numbers)
