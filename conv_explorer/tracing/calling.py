"""Running a function and its backward, leaving the caller's tensors, modules and random state alone."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch.autograd.graph import GradientEdge, Node, get_gradient_edge

from . import private
from .errors import NoDerivativeError

# How torch words its two refusals: an input that can never have a gradient, and a formula nobody wrote.
_NEVER = "is not differentiable with respect to"
_UNWRITTEN = "derivative for"


@dataclass(frozen=True)
class Invocation:
    """A forward that has run on copies of its arguments.

    An argument's place is its index among the leaves of `(args, kwargs)`.
    """

    result: Any
    edges: dict[int, GradientEdge]  # where each differentiated argument enters the graph
    refused: dict[int, RuntimeError] = field(default_factory=dict)  # why others could not

    @property
    def outputs(self) -> list[torch.Tensor]:
        return [tensor for tensor in tensors_in(self.result) if tensor.requires_grad]

    @property
    def roots(self) -> list[Node]:
        return [get_gradient_edge(tensor).node for tensor in self.outputs]

    @property
    def entrances(self) -> set[Node]:
        return {edge.node for edge in self.edges.values()}


def tensors_in(tree: object) -> list[torch.Tensor]:
    return [leaf for leaf in private.flatten(tree)[0] if isinstance(leaf, torch.Tensor)]


def title(fn: object) -> str:
    """What to call a function or a module in a message."""
    return str(getattr(fn, "__name__", None) or type(fn).__name__)


def _is_differentiable(value: object) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


def _places(tree: object) -> list[int]:
    return [place for place, leaf in enumerate(private.flatten(tree)[0]) if _is_differentiable(leaf)]


@contextmanager
def _without_side_effects(fn: object, tensors: list[torch.Tensor]) -> Iterator[None]:
    """Record gradients, then put back the random state and a module's running statistics."""
    owner = getattr(fn, "__self__", fn)
    modules = owner.modules() if isinstance(owner, torch.nn.Module) else ()
    buffers = [
        (module, name, buffer)
        for module in modules
        for name, buffer in module.named_buffers(recurse=False)
        if not torch.nn.parameter.is_lazy(buffer)
    ]
    gpus = {tensor.device for tensor in tensors if tensor.is_cuda}
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(gpus, device_type="cuda"):
        try:
            for module, name, buffer in buffers:
                setattr(module, name, buffer.clone())
            yield
        finally:
            for module, name, buffer in buffers:
                setattr(module, name, buffer)


def run(
    fn: Callable[..., Any],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    *,
    places: Collection[int] | None = None,
    attached: bool = False,
    around: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> Invocation:
    """Call `fn` with gradients recorded for the tensors at `places`, by default all that can have one.

    With `attached`, the copies stay linked to the graphs of their originals. `around` wraps the bare call.
    """
    if not callable(fn):
        raise TypeError(f"expected a function or a module to call, got {type(fn).__name__} {fn!r:.60}")
    if isinstance(fn, type) and issubclass(fn, torch.autograd.Function):
        fn = fn.apply
    leaves, nest = private.flatten((args, kwargs))

    def attempt(recorded: Collection[int]) -> Invocation:
        with _without_side_effects(fn, tensors_in(leaves)):
            copies: list[Any] = [
                _copy(leaf, place in recorded, attached) for place, leaf in enumerate(leaves)
            ]
            edges = {place: get_gradient_edge(copies[place]) for place in recorded}
            copied_args, copied_kwargs = nest(copies)
            with around():
                return Invocation(fn(*copied_args, **copied_kwargs), edges)

    wanted = _places(leaves) if places is None else places
    try:
        return attempt(wanted)
    except RuntimeError:
        if not wanted:
            raise
    # Some arguments, such as batch_norm's running_mean, must not ask for a gradient. Find out which.
    attempt(())  # if this fails too, gradients were not the cause
    refused = {}
    for place in wanted:
        try:
            attempt([place])
        except RuntimeError as error:
            refused[place] = error
    return replace(attempt([place for place in wanted if place not in refused]), refused=refused)


def _copy(value: object, recorded: bool, attached: bool) -> object:
    """Never a leaf that requires a gradient, so that in-place operators accept it."""
    if not isinstance(value, torch.Tensor):
        return value
    if attached and value.requires_grad:
        return value.clone()
    source = value.detach().clone() if value.is_inference() else value.detach()
    return source.requires_grad_(recorded).clone()


def differentiate(
    pairs: Sequence[tuple[torch.Tensor, torch.Tensor]], inputs: Sequence[Any], create_graph: bool = False
) -> tuple[torch.Tensor | None, ...]:
    """The gradients of `inputs`, given each output with its gradient. No `.grad` changes."""
    outputs, grads = zip(*pairs, strict=True)
    try:
        # The graph is retained because a tensor that the function closes over may bring one of the caller's.
        return torch.autograd.grad(
            outputs, inputs, grads, retain_graph=True, create_graph=create_graph, allow_unused=True
        )
    except RuntimeError as error:
        if _UNWRITTEN in str(error):
            raise NoDerivativeError(f"torch has no derivative here: {error}") from error
        raise


def backward(
    fn: Callable[..., Any], args: Sequence[object], kwargs: Mapping[str, object], grad_output: object
) -> tuple[Any, ...]:
    """The gradient of each positional argument."""
    leaves, nest = private.flatten(tuple(args))
    if any(isinstance(leaf, np.ndarray) for leaf in leaves):
        raise TypeError("call_backward takes tensors, not NumPy arrays: convert them with torch.from_numpy")
    # Inside a Function's backward, grad mode is on exactly when a second derivative will be taken.
    create_graph = torch.is_grad_enabled() and (
        private.inside_backward() or any(grad.requires_grad for grad in tensors_in(grad_output))
    )

    def attempt(places: list[int]) -> dict[int, torch.Tensor | None]:
        call = run(fn, args, kwargs, places=places, attached=create_graph)
        for error in call.refused.values():
            if _NEVER not in str(error):
                raise NoDerivativeError(f"{title(fn)} cannot be differentiated: {error}") from error
        if not call.edges:
            raise NoDerivativeError(
                f"{title(fn)} has no derivative here: no positional argument is a floating-point or complex "
                "tensor that can have a gradient"
            )
        if not call.outputs:
            raise NoDerivativeError(f"{title(fn)} has no derivative: none of its outputs is differentiable")
        pairs = _paired(call.result, grad_output, title(fn))
        grads = differentiate(pairs, list(call.edges.values()), create_graph) if pairs else ()
        return dict(zip(call.edges, grads, strict=False))

    everything = _places(leaves)
    marked = [place for place in everything if leaves[place].requires_grad]
    try:
        found = attempt(everything)
    except NoDerivativeError as error:
        if marked and marked != everything:
            found = attempt(marked)
        else:
            if len(everything) > 1 and error.__cause__:
                error.add_note("To leave that input out, set requires_grad on only the inputs that you want.")
            raise
    nested = nest([found.get(place) for place in range(len(leaves))])
    return tuple(
        None if not tensors_in(arg) else list(grad) if isinstance(grad, tuple) else grad
        for arg, grad in zip(args, nested, strict=True)
    )


def _paired(result: object, grad_output: object, name: str) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Each differentiable output with its gradient, checked."""
    differentiable = [tensor for tensor in tensors_in(result) if tensor.requires_grad]
    if isinstance(grad_output, list | tuple | Mapping):
        outputs = [result] if isinstance(result, torch.Tensor) and len(grad_output) == 1 else result
        return list(_matched(outputs, grad_output, "grad_output"))
    if len(differentiable) > 1:
        raise RuntimeError(
            f"{name} has {len(differentiable)} differentiable outputs, so grad_output must have one entry "
            "per output, with None for an unused one"
        )
    if grad_output is None and differentiable[0].numel() != 1:
        raise RuntimeError(
            f"{name} needs a grad_output of its output's shape, {tuple(differentiable[0].shape)}"
        )
    if grad_output is None:
        grad_output = torch.ones_like(differentiable[0])
    return list(_matched(differentiable[0], grad_output, "grad_output"))


def _matched(output: Any, grad: Any, label: str) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    if grad is None:
        return
    if isinstance(output, Mapping) and isinstance(grad, Mapping):
        if extra := [key for key in grad if key not in output]:
            raise RuntimeError(f"{label} has the keys {extra}, but the outputs are {list(output)}")
        for key in grad:
            yield from _matched(output[key], grad[key], f"{label}[{key!r}]")
    elif isinstance(output, list | tuple) and isinstance(grad, list | tuple):
        if len(output) != len(grad):
            raise RuntimeError(
                f"{label} has {len(grad)} entries, but there are {len(output)} outputs; "
                "give None for an unused one"
            )
        for i, pair in enumerate(zip(output, grad, strict=True)):
            yield from _matched(pair[0], pair[1], f"{label}[{i}]")
    elif isinstance(output, torch.Tensor) and isinstance(grad, torch.Tensor | int | float | complex):
        if not isinstance(grad, torch.Tensor):
            dtype = torch.result_type(output.new_empty(()), grad)
            grad = torch.tensor(grad, dtype=dtype, device=output.device)
        if not output.is_nested and grad.shape != output.shape:
            raise RuntimeError(
                f"{label} has shape {tuple(grad.shape)}, but the output has shape {tuple(output.shape)}"
            )
        if output.requires_grad:
            if grad.is_complex() != output.is_complex():
                raise RuntimeError(f"{label} has dtype {grad.dtype}, but the output has dtype {output.dtype}")
            yield output, grad.to(output.dtype)
    else:
        raise TypeError(f"{label} is a {type(grad).__name__}, but the output is a {type(output).__name__}")
