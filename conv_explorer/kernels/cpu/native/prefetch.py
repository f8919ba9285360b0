"""Fetching the next block from memory while this one is multiplied.

Loading a block and multiplying it would otherwise take turns, with either memory or the FMA units idle.
The driver queues the cache lines that it will need, and the micro-kernel asks for a few at every pause.
Where packed weights outgrow the caches, it is the next panel of those that is queued.
"""

from ..machine import LINE
from .memory import put, record
from .records import BURST, CURSOR, END, Movers, PrefetchQueue, Side
from .transfer import Size, step

QUEUE_HEADER = 8 * len(PrefetchQueue._fields)
LONGEST_RANGE = 64 << 10  # every queue has room for so many bytes


@step
def reset_queue(queue: int) -> None:
    put(queue, CURSOR, queue + QUEUE_HEADER)
    put(queue, END, queue + QUEUE_HEADER)


@step
def queue_patch(ways: Movers, room: tuple[int, int], side: Side, cell: int, box: Size) -> None:
    """Add a patch's lines in the order of memory, if it has a usual layout, until the queue is full."""
    (queue, limit), (planes, rows, cols) = room, box
    if side.lane_stride == ways.cell and side.lanes > 1:
        size, inner, outer = side.lanes * side.lane_stride, (cols, side.col), (rows, side.row)
    else:
        size, inner, outer = cols * side.col, (rows, side.row), (side.lanes, side.lane_stride)
        if not 0 < side.col <= LINE:
            return
    if 0 < inner[1] <= size + LINE:  # no gaps worth skipping
        size, inner = size + (inner[0] - 1) * inner[1], (1, 0)
    end = record(PrefetchQueue, queue, 0).end
    for run in range(side.runs * planes):
        first = cell + run // planes * side.run_stride + run % planes * side.plane
        for i in range(outer[0]):
            for j in range(inner[0]):
                start = first + i * outer[1] + j * inner[1]
                lines = min((start % LINE + size + LINE - 1) // LINE, (limit - end) // 8)
                for line in range(lines):
                    put(end, line, start + line * LINE)
                end += 8 * max(lines, 0)
    put(queue, END, end)


@step
def queue_range(queue: int, start: int, size: int) -> None:
    """These bytes take the place of all that is queued."""
    for line in range(size // LINE):
        put(queue + QUEUE_HEADER, line, start + line * LINE)
    put(queue, CURSOR, queue + QUEUE_HEADER)
    put(queue, END, queue + QUEUE_HEADER + size // LINE * 8)


@step
def pace_queue(queue: int, pauses: int) -> None:
    """Spread the queued lines evenly over the micro-kernel's pauses."""
    state = record(PrefetchQueue, queue, 0)
    put(queue, BURST, ((state.end - state.cursor) // 8 + pauses - 1) // max(pauses, 1) * 8)
