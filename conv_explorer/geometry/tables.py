"""Which primitive computes which result, and each primitive's derivatives, as data.

The kernel slides over the side called `x`; the side called `y` has one cell per kernel position.
Every result is a partial derivative of the one scalar

    sum(x[n, c, ih, iw] * w[m, c, kh, kw] * y[n, m, oh, ow])

so three primitives are enough: `gather` leaves out `y`, `scatter` leaves out `x`, and `correlate`
leaves out `w`.

Index letters mean the same everywhere: `n` is the sample, `c` a channel of `x`, `m` a channel of `y`,
`ih, iw` a position of `x`, `oh, ow` a position of `y`, and `kh, kw` a tap of the kernel. One spatial axis
has only the letters in `w`, and three have `id, od, kd` in front.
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

# The results of a convolution and of a transposed one. grad_bias, a sum per channel, needs no primitive.
_RESULTS = {
    "conv": {
        "output": Formula("gather", "input", "weight"),
        "grad_input": Formula("scatter", "grad_output", "weight"),
        "grad_weight": Formula("correlate", "input", "grad_output"),
    },
    "conv_transpose": {
        "output": Formula("scatter", "input", "weight"),
        "grad_input": Formula("gather", "grad_output", "weight"),
        "grad_weight": Formula("correlate", "grad_output", "input"),
    },
}
RANKS = (1, 2, 3)
OPERATORS = {f"{kind}{rank}d": results for rank in (2, 1, 3) for kind, results in _RESULTS.items()}

# The gradients of `primitive(first, second)` for its first and for its second operand. They are
# primitives again, which gives every higher order.
DERIVATIVES = {
    "gather": (Formula("scatter", "cotangent", "second"), Formula("correlate", "first", "cotangent")),
    "scatter": (Formula("gather", "cotangent", "second"), Formula("correlate", "cotangent", "first")),
    "correlate": (Formula("scatter", "second", "cotangent"), Formula("gather", "first", "cotangent")),
}

RESULTS = ("output", "grad_input", "grad_weight", "grad_bias")


def rank_of(op: str) -> int:
    """The count of spatial axes, which the operands can't tell: 3-D is a batch of rows, or one image.

    >>> rank_of("conv_transpose3d"), rank_of("conv1d_weight")
    (3, 1)
    """
    return int(op.removeprefix("conv").removeprefix("_transpose")[0])


def is_transposed(op: str) -> bool:
    return op.startswith("conv_transpose")
