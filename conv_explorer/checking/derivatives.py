"""torch's `gradcheck`, and the second derivative, for a candidate whose first derivative is right."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

from ..candidates.axes import permutation, torch_orders
from ..candidates.backward import nodes_of
from ..candidates.calling import Candidate
from ..candidates.cases import SeededCase
from ..candidates.layouts import as_tensor
from ..candidates.outcomes import FAULTS, raised
from ..candidates.running import first_result, offer_of, tensors_for
from ..candidates.trials import TOLERANCES
from ..oracle import torch_forward

# Sums on a GPU come in any order, which gradcheck would take for a backward that isn't repeatable.
_OPTIONS: dict[str, Any] = {
    "fast_mode": True,
    "check_undefined_grad": False,
    "nondet_tol": TOLERANCES["float64"],
}


class SecondOrder(NamedTuple):
    state: str  # "right", "refused" (it raises, which is honest) or "lost"
    detail: str = ""


def gradcheck_failure(candidate: Candidate, case: SeededCase) -> str:
    """Why `gradcheck` fails, or "". Unlike the sweep, it runs the same backward twice."""
    function, leaves, _ = _prepared(candidate, case)
    try:
        torch.autograd.gradcheck(function, tuple(leaves.values()), **_OPTIONS)
    except FAULTS as error:
        return raised(error).reason
    return ""


def second_order(candidate: Candidate, precision: str, case: SeededCase) -> SecondOrder:
    """Compare with autograd, then run `gradgradcheck`, which skips a gradient that has no graph at all."""
    function, leaves, grad_output = _prepared(candidate, case)
    exact = {name: leaf.detach().cpu().double().requires_grad_() for name, leaf in leaves.items()}
    expected = _second(
        partial(torch_forward, case.conv), exact, grad_output.detach().cpu().double().requires_grad_()
    )
    try:
        got = _second(function, leaves, grad_output)
    except FAULTS as error:
        return SecondOrder("refused", raised(error).reason)
    limit = TOLERANCES[precision] * max(1, *(float(value.abs().max()) for value in expected.values()))
    lost = [name for name in expected if not (got[name] - expected[name]).abs().max() <= limit]
    if lost:
        state = "wrong" if any(got[name].any() for name in lost) else "zero"
        return SecondOrder("lost", f"The gradients' own derivative is {state} for {', '.join(lost)}")
    if precision == "float64":
        try:
            torch.autograd.gradgradcheck(function, tuple(leaves.values()), (grad_output,), **_OPTIONS)
        except FAULTS as error:
            return SecondOrder("lost", f"gradgradcheck says: {raised(error).reason}")
    return SecondOrder("right")


def _prepared(
    candidate: Candidate, case: SeededCase
) -> tuple[Callable[..., torch.Tensor], dict[str, torch.Tensor], torch.Tensor]:
    """The candidate as a function of leaves in torch's order of axes, those leaves, and grad_output."""
    dtype, orders, usual = candidate.convention.dtype, candidate.convention.orders, torch_orders(case.op)
    operands = case.operands(dtype)
    own = tensors_for(candidate, case, operands)
    leaves = {
        name: as_tensor(values, dtype, candidate.device).requires_grad_() for name, values in operands.items()
    }
    grad_output = leaves.pop("grad_output")

    def axes(name: str) -> list[int]:
        return [0] if name == "bias" else permutation(orders.of(name), usual.of(name))

    def function(*tensors: torch.Tensor) -> torch.Tensor:
        handed = {
            name: tensor.permute(axes(name))
            .reshape(own[name].shape)
            .clone(memory_format=torch.contiguous_format)
            for name, tensor in zip(leaves, tensors, strict=True)
        }
        output = first_result(offer_of(candidate, case, own | handed))
        output = output.reshape([grad_output.shape[axis] for axis in axes("output")])
        return output.permute([axes("output").index(axis) for axis in range(output.dim())])

    return function, leaves, grad_output


def _second(
    function: Callable[..., torch.Tensor], leaves: dict[str, torch.Tensor], grad_output: torch.Tensor
) -> dict[str, torch.Tensor]:
    """The derivative of a weighted sum of all gradients, for each operand."""
    gradients = torch.autograd.grad(
        function(*leaves.values()), [*leaves.values()], grad_output, create_graph=True
    )
    # `once_differentiable` leaves a node that raises in `.backward()`, but that `grad` would not visit.
    if any(node.name() == "torch::autograd::Error" for node in nodes_of(*gradients)):
        raise RuntimeError("backward is marked @once_differentiable")
    weights = (torch.arange(g.numel(), dtype=torch.float64).cos().view(g.shape) for g in gradients)
    total = sum((g.cpu().double() * w).sum() for g, w in zip(gradients, weights, strict=True))
    operands = leaves | {"grad_output": grad_output}
    if not isinstance(total, torch.Tensor) or not total.requires_grad:
        return {name: torch.zeros(operand.shape) for name, operand in operands.items()}
    second = torch.autograd.grad(total, [*operands.values()], materialize_grads=True)
    return {name: value.detach().cpu().double() for name, value in zip(operands, second, strict=True)}
