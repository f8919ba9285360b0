"""Whether a position lies in the source, for all axes in one test.

The tiled kernel asks this for every cell that it fetches. So a position is packed into one word, with a
field per axis that is wide enough never to carry into the next. A field's top bit is its guard. With the
guards added, it is set if the position is at least 0; with the sizes then taken off, it is set if the
position is past the end. That makes two additions and one logic instruction, at any rank.

>>> from conv_explorer.geometry import resolve
>>> from conv_explorer.kernels.cuda.problem import relabel
>>> from conv_explorer.kernels.cuda.views import dense
>>> conv = resolve("conv2d", (1, 1, 5, 3), (1, 1, 3, 3), padding=1)
>>> layouts = map(dense, (conv.input_shape, conv.weight_shape, conv.output_shape))
>>> [f"{word:09b}" for word in border_of(relabel("gather", *layouts, conv.geometry))]
['000000000', '000000001', '000010000', '001001000', '000110101']
"""

from typing import NamedTuple

from .language import device, i32, u32
from .problem import Relabelled, Stepping


class Rim(NamedTuple):
    depth: int  # the lowest bit of each axis's field, or 0 if that axis never leaves the source
    row: int
    col: int
    guards: int
    sizes: int


def border_of(p: Relabelled) -> Rim | None:
    """None if the fields don't fit in 32 bits, which takes a padded plane of 2^28 cells or volume of 2^26."""
    units, guards, sizes, unit = [], 0, 0, 1
    for walk in p.walks:
        lowest, highest = _reach(walk)
        if lowest >= 0 and highest < walk.source_size:
            units.append(0)
            continue
        guard = 1 << (max(highest + 1, walk.source_size - lowest) - 1).bit_length()
        units.append(unit)
        guards, sizes, unit = guards + guard * unit, sizes + walk.source_size * unit, 2 * guard * unit
    if unit > 2**32:
        return None
    # With no field at all, one that always passes is left, so that a term can still be made to fail.
    return Rim(units[0], units[1], units[2], guards or 1, sizes or 1)


def _reach(walk: Stepping) -> tuple[int, int]:
    """The lowest and the highest position in the source that any term meets."""
    taps = (walk.taps - 1) * (walk.tap_step if walk.phases == 1 else -walk.dilation)
    lowest, highest = walk.shift + min(taps, 0), walk.shift + (walk.size - 1) * walk.step + max(taps, 0)
    return lowest // walk.phases, highest // walk.phases


@device
def packed(border: Rim, d: int, h: int, w: int) -> int:
    return i32(d * border.depth + h * border.row + w * border.col)


@device
def limits_of(border: Rim, word: int) -> tuple[int, int]:
    """What `is_within` needs to know of a term, from the packed step that the term adds to a position."""
    return i32(word + border.guards), i32(word + border.guards - border.sizes)


@device
def is_within(border: Rim, word: int, low: int, high: int) -> bool:
    """Of a pixel's packed position and a term's limits. Equal limits never pass."""
    return u32((~u32(u32(word) + u32(low)) | u32(u32(word) + u32(high))) & u32(border.guards)) == 0
