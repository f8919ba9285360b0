"""What a call under rules keeps for its backward, and in which form."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...operators import private
from . import STOCK_READS, Rules, reads
from .call import OPERANDS, Site


class Skeleton:
    """A nest of tuples, lists and dicts without its tensors."""

    def __init__(self, tree: Any, others: dict[int, Any], count: int) -> None:
        self.tree, self.others, self.count = tree, others, count

    def filled(self, tensors: list[Tensor]) -> Any:
        """The nest again. Its tensors are taken off the front of the list."""
        leaves = [self.others[at] if at in self.others else tensors.pop(0) for at in range(self.count)]
        return private.unflatten(leaves, self.tree)


def taken_apart(nest: Any) -> tuple[Skeleton, list[Tensor]]:
    leaves, tree = private.flatten(nest)
    others = {at: leaf for at, leaf in enumerate(leaves) if not isinstance(leaf, Tensor)}
    return Skeleton(tree, others, len(leaves)), [leaf for leaf in leaves if isinstance(leaf, Tensor)]


class Saved:
    """Which operands are kept, and how each is put together again from a flat list of tensors.

    The tensors themselves are left to autograd, so that it frees them after the backward, and so that
    checkpointing and saved-tensor hooks see them.
    """

    def __init__(self, rules: Rules, operands: Sequence[Tensor | None], needed: Sequence[bool]) -> None:
        gradients = [gradient for gradient, wanted in zip(STOCK_READS, needed, strict=True) if wanted]
        self.rules, self.has_bias = rules, operands[2] is not None
        self.names = [
            name
            for name, operand in zip(OPERANDS, operands, strict=True)
            if operand is not None and any(name in reads(rules, gradient) for gradient in gradients)
        ]
        self.keeps_state = any(getattr(rules, gradient) is not None for gradient in gradients)
        self.skeleton: Skeleton | None = None

    def pack(self, operands: Sequence[Any], state: dict[Any, Any]) -> list[Tensor]:
        """The tensors of `call.state` and, under a pack rule, those to save in place of the operands."""
        packed = {}
        if self.rules.pack is not None:
            for name in self.names:
                operand = operands[OPERANDS.index(name)]
                packed[name] = self.rules.pack(name, operand.detach()), _trace(operand)
        if not packed and not (state and self.keeps_state):
            return []
        self.skeleton, tensors = taken_apart((packed, state if self.keeps_state else {}))
        return tensors

    def as_they_are(self, operands: Sequence[Tensor | None]) -> list[Tensor | None]:
        """The operands to save without packing, and None for the others."""
        names = self.names if self.rules.pack is None else ()
        return [operand if name in names else None for name, operand in zip(OPERANDS, operands, strict=True)]

    def unpack(self, site: Site, saved: Sequence[Tensor]) -> tuple[dict[str, Tensor | None], dict[Any, Any]]:
        """The kept operands by name, and the state, from what `as_they_are` and then `pack` gave."""
        operands: dict[str, Tensor | None] = {} if self.has_bias else {"bias": None}
        forms, state = self.skeleton.filled(list(saved[len(OPERANDS) :])) if self.skeleton else ({}, {})
        if self.rules.unpack is None:
            return operands | {name: saved[OPERANDS.index(name)] for name in self.names}, state
        for name, (packed, trace) in forms.items():
            operand = site.fitting(self.rules.unpack(name, packed), name, "the unpack rule returned")
            # Nothing differentiates an ordinary backward, which can spare itself the copy.
            unseen = trace is None or (private.is_plain(trace) and not torch.is_grad_enabled())
            operands[name] = operand if unseen else operand + trace
        return operands, state


class Tether(torch.autograd.Function):
    """Zeros that take no memory and have the derivatives of `operand`.

    Added to the unpacked operand, they tie it to the graph again, so that no second-order term is lost.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(operand: Tensor) -> Tensor:
        if private.is_forward_mode():  # a tangent is stored in the layout of its tensor
            return torch.zeros_like(operand)
        return operand.new_zeros(()).expand(operand.shape).detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> Any:
        return cotangent

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor) -> Tensor:
        return tangent


def _trace(operand: Tensor) -> Tensor | None:
    # A compiled backward can't be differentiated again.
    return None if torch.compiler.is_dynamo_compiling() else Tether.apply(operand)
