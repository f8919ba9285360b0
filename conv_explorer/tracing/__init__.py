"""Where an operator is really written, and how to call its backward. All is read from the installed torch.

tables        derivatives.yaml and native_functions.yaml, parsed
formulas      what the words in a formula mean
names         from a name or a function to an operator or a node
derivatives   everything known about one backward
usage         how Python calls an operator that is itself a backward
examples      running an operator on made-up arguments, to see what it turns into
calling       running a function and its backward without touching the caller's state
profiling     the tree of operators that a call runs
backends      the convolution backends, and which one torch chooses
nodes         the autograd graph behind a tensor
sources       places in torch's repository
private       every private name of torch that the others need
report/       all this in words and pictures
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from . import calling, derivatives, nodes, profiling
from .errors import NoDerivativeError, TorchChangedError, UnknownOperatorError
from .report.derivative import Derivative
from .report.picture import Graph
from .report.trace import Trace

__all__ = [
    "Derivative",
    "Graph",
    "NoDerivativeError",
    "TorchChangedError",
    "Trace",
    "UnknownOperatorError",
    "backward_of",
    "call_backward",
    "graph",
    "where",
]


def where(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Trace:
    """Run `fn(*args, **kwargs)` and its backward, and report the path from Python to the kernels.

    `fn` is any function or module. It gets copies of the tensors, and every floating-point or complex
    one is differentiated. No `.grad`, buffer of the module or random state changes.

    >>> x, w = torch.ones(1, 3, 8, 8).double(), torch.ones(4, 3, 3, 3).double()
    >>> trace = where(torch.nn.functional.conv2d, x, w, padding=1)
    >>> trace.forward[:3]
    ['aten::conv2d', 'aten::convolution', 'aten::_convolution']
    >>> trace.backend, trace.backward[0]
    ('Slow2d', 'aten::convolution_backward')
    """
    return Trace(fn, profiling.record(fn, args, kwargs))


def backward_of(target: object, /) -> Derivative:
    """Look up a backward in the derivative table of the installed torch.

    `target` is the name of a node or an operator, a function or module of torch, a `grad_fn`, or a
    tensor that has one. Only the last two, and a node's name, tell the overloads of an operator apart.

    >>> rule = backward_of(torch.ones(2, requires_grad=True).exp())
    >>> rule.node, list(rule.formulas), rule.saves
    ('ExpBackward0', ['self'], ['result'])
    >>> [part.node for part in backward_of("conv2d").decomposition]
    ['ConvolutionBackward0']
    """
    return Derivative(derivatives.find(target))


def call_backward(
    fn: Callable[..., Any], /, *args: Any, grad_output: Any = None, **kwargs: Any
) -> tuple[Any, ...]:
    """The gradients that the backward of `fn(*args, **kwargs)` returns for `grad_output`.

    `grad_output` has the shape of the output. For several outputs it is a sequence, with `None` for an
    unused one. It may be left out when the output is one number.

    The result has one entry per positional argument: a gradient of that argument's shape, a list of
    gradients for a list of tensors, and `None` where there is no gradient.

    >>> x, y = torch.tensor([1.0, 2.0]), torch.tensor(3.0)
    >>> call_backward(torch.mul, x, y, grad_output=torch.tensor([10.0, 100.0]))
    (tensor([ 30., 300.]), tensor(210.))
    """
    return calling.backward(fn, args, kwargs, grad_output)


def graph(
    tensor: Any, /, *, names: torch.nn.Module | Mapping[str, torch.Tensor] | None = None, max_nodes: int = 200
) -> Graph:
    """The autograd graph behind a tensor, each node with its formulas and the tensors it has saved.

    `tensor` may also be a tuple, list or dict of tensors. `names` labels the leaves: a dict from name
    to tensor, or a module. Only the `max_nodes` nodes nearest to the output are drawn.

    >>> x = torch.ones(3, requires_grad=True)
    >>> graph((x * x).sum(), names={"x": x}).nodes
    ['SumBackward0', 'MulBackward0']
    """
    tensors = calling.tensors_in(tensor)
    if not tensors:
        raise TypeError(
            f"expected a tensor, or a tuple, list or dict of tensors, got {type(tensor).__name__}"
        )
    if not any(t.requires_grad for t in tensors):
        raise ValueError(
            "this tensor has no autograd graph: none of its inputs has requires_grad=True, "
            "or it was computed under torch.no_grad()"
        )
    if not isinstance(max_nodes, int) or max_nodes < 1:
        raise ValueError(f"max_nodes must be an integer of at least 1, got {max_nodes!r}")
    if isinstance(names, torch.nn.Module):
        names = dict(names.named_parameters())
    if not isinstance(names, Mapping | None):
        raise TypeError(f"names must be a module or a dict from name to tensor, got {type(names).__name__}")
    outputs = {
        f"output {i}" if len(tensors) > 1 else "output": t for i, t in enumerate(tensors) if t.requires_grad
    }
    return Graph(*nodes.collect(outputs, names or {}, max_nodes))
