"""How large a case may be. All is judged from shapes, so a refusal comes before any work."""

import math

from ..geometry import Convolution
from ..limits import WORTH_CHECKING, memory_limit, require_at_most

# A grad_output that is made up: 64 channels of a 1024×2048 photograph. No input reaches an idle cell.
LARGEST_STAND_IN, MOST_IDLE_CELLS = 2**27, 2**23
# Each up to about a minute of torch in float64. The first admits 31×31 kernels on 256 channels of 128×128.
MOST_UNFOLDED, MOST_PRODUCTS = 2**32, 2**38
# Tables of meetings take some 100 bytes an entry, and a sum's blocks are Python objects.
MOST_MEETINGS, MOST_BLOCKS = 2**23, 2**18
# What is written out of the padding, in a picture or under a padding mode.
MOST_PADDING_CELLS = 2**25
# Operands, results and torch's float64 copies of them take no less than this for each operand cell.
BYTES_PER_CELL = 24


def require_stand_in(conv: Convolution) -> None:
    """The output is small enough to make up a grad_output for it."""
    shape = conv.output_shape
    what = f"the output would have shape {shape}, with"
    reached = math.prod(conv.input_shape[2:]) * math.prod(conv.weight_shape[2:])  # at most, in one plane
    idle = math.prod(shape[:2]) * (math.prod(shape[2:]) - reached)
    advice = "check the padding, the stride and the dilation"
    require_at_most(MOST_IDLE_CELLS, idle, what + " at least {} cells that the input doesn't reach", advice)
    require_at_most(LARGEST_STAND_IN, math.prod(shape), what + " {} cells", "use fewer samples or channels")


def require_computable(conv: Convolution) -> None:
    """A whole result takes neither minutes nor more memory than there is."""
    advice = "use fewer samples or channels, a smaller input or a smaller kernel"
    require_at_most(MOST_PRODUCTS, conv.products, "a result would take {} products", advice)
    if conv.padding_mode != "zeros":
        _require_padding(conv, math.prod(conv.input_shape[:2]))
    size = BYTES_PER_CELL * sum(map(math.prod, (conv.input_shape, conv.weight_shape, conv.output_shape)))
    if size > WORTH_CHECKING:
        require_at_most(memory_limit(), size, "this case would take {} bytes of the memory", advice)


def require_traceable(conv: Convolution) -> None:
    """The terms of a cell can be looked up."""
    for axis, padded in zip(conv.geometry.axes, conv.padded_plane, strict=True):
        require_at_most(MOST_MEETINGS, padded, "an axis would have {} cells with its padding", "use less")
        what = f"{axis.y_size:,} windows of {axis.kernel:,} taps would make {{}} meetings along one axis"
        require_at_most(MOST_MEETINGS, axis.y_size * axis.kernel, what, "use a smaller input or kernel")
    blocks = max(*conv.input_shape[:2], conv.output_shape[1])
    require_at_most(MOST_BLOCKS, blocks, "there would be {} samples or channels", "use fewer")


def require_viewable(conv: Convolution) -> None:
    """A view computes a result, has torch compute it too, and draws a plane with its padding."""
    _require_padding(conv, 1)
    what = "the windows would have {} cells in all"
    require_at_most(
        MOST_UNFOLDED, conv.unfolded, what, "use fewer samples, a smaller input or a smaller kernel"
    )
    require_traceable(conv)
    require_computable(conv)


def _require_padding(conv: Convolution, planes: int) -> None:
    cells = planes * (math.prod(conv.padded_plane) - math.prod(conv.x_shape[2:]))
    require_at_most(MOST_PADDING_CELLS, cells, "the padding would have {} cells", "use a narrower one")
