"""Which primitive computes which result, and each primitive's derivatives, as data.

The kernel slides over the side called `x`; the side called `y` has one cell per kernel position.
Every result is a partial derivative of the one scalar

    sum(x[n, c, ih, iw] * w[m, c, kh, kw] * y[n, m, oh, ow])

so three primitives are enough: `gather` leaves out `y`, `scatter` leaves out `x`, and `correlate`
leaves out `w`.

Index letters mean the same everywhere: `n` is the sample, `c` a channel of `x`, `m` a channel of `y`,
`ih, iw` a position of `x`, `oh, ow` a position of `y`, and `kh, kw` a tap of the kernel.
"""

from typing import NamedTuple


class Sides(NamedTuple):
    """The sides that a primitive reads, in order, and the one that it fills."""

    first: str
    second: str
    result: str


class Formula(NamedTuple):
    """A primitive and the names of its two operands."""

    primitive: str
    first: str
    second: str


PRIMITIVES = {
    "gather": Sides("x", "w", "y"),
    "scatter": Sides("y", "w", "x"),
    "correlate": Sides("x", "y", "w"),
}

# The results of each operator. grad_bias, the sum of grad_output per channel, needs no primitive.
OPERATORS = {
    "conv2d": {
        "output": Formula("gather", "input", "weight"),
        "grad_input": Formula("scatter", "grad_output", "weight"),
        "grad_weight": Formula("correlate", "input", "grad_output"),
    },
    "conv_transpose2d": {
        "output": Formula("scatter", "input", "weight"),
        "grad_input": Formula("gather", "grad_output", "weight"),
        "grad_weight": Formula("correlate", "grad_output", "input"),
    },
}

# The gradients of `primitive(first, second)` for its first and for its second operand. They are
# primitives again, which gives every higher order.
DERIVATIVES = {
    "gather": (Formula("scatter", "cotangent", "second"), Formula("correlate", "first", "cotangent")),
    "scatter": (Formula("gather", "cotangent", "second"), Formula("correlate", "cotangent", "first")),
    "correlate": (Formula("scatter", "second", "cotangent"), Formula("gather", "first", "cotangent")),
}

RESULTS = ("output", "grad_input", "grad_weight", "grad_bias")


def is_transposed(op: str) -> bool:
    return op.startswith("conv_transpose")
