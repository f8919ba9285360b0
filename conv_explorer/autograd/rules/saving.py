"""What a call under rules keeps for its backward, and in which form."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...operators import private
from . import STOCK_READS, Rules, reads
from .call import OPERANDS, Site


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
        self.forms: list[tuple[str, Any, dict[int, Any], int]] = []

    def pack(self, operands: Sequence[Any]) -> list[Tensor]:
        """Run the pack rule, if there is one. Returns the tensors to save in place of the operands."""
        flat: list[Tensor] = []
        if self.rules.pack is not None:
            for name in self.names:
                operand = operands[OPERANDS.index(name)]
                leaves, tree = private.flatten((self.rules.pack(name, operand.detach()), _trace(operand)))
                others = {at: leaf for at, leaf in enumerate(leaves) if not isinstance(leaf, Tensor)}
                self.forms.append((name, tree, others, len(leaves)))
                flat += [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        return flat

    def as_they_are(self, operands: Sequence[Tensor | None]) -> list[Tensor | None]:
        """The operands to save without packing, and None for the others."""
        names = self.names if self.rules.pack is None else ()
        return [operand if name in names else None for name, operand in zip(OPERANDS, operands, strict=True)]

    def operands(self, site: Site, saved: Sequence[Tensor]) -> dict[str, Tensor | None]:
        """The kept operands by name, from what `as_they_are` and then `pack` gave."""
        operands: dict[str, Tensor | None] = {} if self.has_bias else {"bias": None}
        if self.rules.unpack is None:
            return operands | {name: saved[OPERANDS.index(name)] for name in self.names}
        flat = list(saved[len(OPERANDS) :])
        for name, tree, others, count in self.forms:
            leaves = [others[at] if at in others else flat.pop(0) for at in range(count)]
            packed, trace = private.unflatten(leaves, tree)
            operand = site.fitting(self.rules.unpack(name, packed), name, "the unpack rule returned")
            # Nothing differentiates an ordinary backward, which can spare itself the copy.
            unseen = trace is None or (private.is_plain(trace) and not torch.is_grad_enabled())
            operands[name] = operand if unseen else operand + trace
        return operands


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
