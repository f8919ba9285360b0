"""Noticing a bfloat16 operand that is too faint to be multiplied in pairs.

That instruction takes any operand or sum below 2^-126 for zero. Where each operand has a cell of 2^-31 or
more, what is lost is far below the rounding of their product. The first cell nearly always settles it.
"""

from .memory import length, read_bits, record
from .records import ScanLoop
from .transfer import step

MAGNITUDE, ENOUGH = 0x7FFF, (127 - 31) << 7  # as bits of a bfloat16


@step
def is_faint(tensor: int, loops: int) -> bool:
    """Whether its largest magnitude is above 0 and below ENOUGH."""
    row, rows, largest = record(ScanLoop, loops, 0), 1, 0
    for axis in range(1, length(loops)):
        rows *= record(ScanLoop, loops, axis).steps
    for index in range(rows):
        start, rest = tensor, index
        for axis in range(1, length(loops)):
            rest, position = divmod(rest, record(ScanLoop, loops, axis).steps)
            start += position * record(ScanLoop, loops, axis).stride
        for i in range(row.steps):
            largest = max(largest, read_bits(start + i * row.stride) & MAGNITUDE)
        if largest >= ENOUGH:
            return False
    return largest > 0
