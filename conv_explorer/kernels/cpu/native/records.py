"""A plan as the driver reads it: records of 64-bit integers, some of them addresses of tables.

A *slab* is the part of the channels that one job works on. A *patch* is a box of one sample, and
a *block* is as many patches as are worked on at once. A *site* is one step of the kernel over a patch: a
pixel of y, or a Winograd tile. Offsets and strides count bytes; "in scratch" means an offset into the
worker's own scratch memory.
"""

from typing import NamedTuple


class Span(NamedTuple):
    """One side of a patch along one axis. Positions count from the patch's corner in scratch."""

    offset: int  # in the tensor, of the first real position
    lead: int  # padding in front of the real positions
    real: int
    extent: int  # all positions, padding included
    seen: int  # real positions of a result that hold an earlier patch's share already
    origin: int  # the position of the first site
    sites: int


class Side(NamedTuple):
    """How a slab of x or y gets into scratch memory, or out of it."""

    operand: int  # which entry of the Frame is the tensor
    in_place: int  # whether the products work on the tensor itself
    plane_spans: int  # tables of Span
    row_spans: int
    col_spans: int
    sample: int  # strides in the tensor
    plane: int
    row: int
    col: int
    lanes: int  # the inner loop over channels: count, and stride in the tensor, the bias and scratch
    lane_stride: int
    lane_bias: int
    lane_pitch: int
    runs: int  # the outer loop over channels, likewise
    run_stride: int
    run_bias: int
    run_pitch: int
    patches: int  # in scratch
    patch_pitch: int
    plane_pitch: int
    row_pitch: int
    col_pitch: int
    site_plane: int  # from one site to the next
    site_row: int
    site_col: int
    sites: int  # in scratch: the address of each site of the block
    transforms: int  # table of Transform; empty for a direct algorithm
    points: int  # in scratch: the sites at Winograd's points
    point_sites: int  # table: the offset of each site there

    @property
    def pitches(self) -> tuple[int, int, int]:
        return self.plane_pitch, self.row_pitch, self.col_pitch


class Band(NamedTuple):
    """Whole rows of a plane, in the tensor."""

    first: int  # the address of the first real row
    lead: int
    real: int


class Transform(NamedTuple):
    """Between a grid of cells and a grid of Winograd's points, each entry `size` bytes of channels."""

    leaf: int
    cells: int
    cell_row: int
    cell_col: int
    points: int
    point_row: int
    point_col: int
    size: int


class Corner(NamedTuple):
    scratch: int
    tensor: int


class Packing(NamedTuple):
    """Equal boxes of weights, one per Corner. Each axis has a count and its two strides."""

    corners: int
    a_count: int
    a_scratch: int
    a_tensor: int
    b_count: int
    b_scratch: int
    b_tensor: int
    c_count: int
    c_scratch: int
    c_tensor: int


class PanelStart(NamedTuple):
    """Offsets from a site of each side, and in scratch for the weights."""

    source: int
    other: int
    weights: int


class Piece(NamedTuple):
    """One tap of the axes that are taken apart: see `taps`. It starts like a PanelStart, to which it adds."""

    source: int
    other: int
    weights: int
    plane: int  # the tap's position in a site's window
    row: int
    col: int
    site_plane: int  # positions from one site to the next, or 0 along an axis that is not apart
    site_row: int
    site_col: int


class Multiplication(NamedTuple):
    """Calls of the micro-kernel that differ only in their PanelStart."""

    leaf: int
    tile_rows: int
    short_leaf: int  # with a lower tile, for the last rows
    short_rows: int
    panels: int
    taps: int  # table: offsets from a site of the source
    weight_rows: int  # table: the row of packed weights that goes with each tap
    terms_per_call: int
    adding: int
    lanes: int  # of a row of C
    planes: int = 0  # if the rows of C are channels and not sites: tables of those, and of their weights
    plane_weights: int = 0
    weights_ahead: int = 0  # bytes of the next panel's weights to prefetch, in place of the next block
    pieces: int = 0  # a table of Piece, if the calls are made for each of those
    first_piece: int = 0


class Stage(NamedTuple):
    """All the work on a slab of one shape."""

    source: int  # Side whose cells are broadcast
    other: int  # Side whose cells are vectors: the result, or correlate's second operand
    packings: int
    products: int
    weight_transforms: int
    by_columns: int = False  # whether sites are listed column by column
    by_bands: int = False  # whether a Band per patch is listed in their place
    scattering: int = False  # whether x is the other side
    zeroed: int = False  # whether a patch of the result starts as zeros
    dirty: int = 0  # bytes of scratch to clear first, because some lanes are never loaded
    sums: int = 0  # correlate: its sums in scratch, their size, and room for their subtotal
    sums_size: int = 0
    subtotal: int = 0
    kept: int = 0  # in scratch: both sides' sites at which a Piece meets x
    queue: int = 0  # in scratch, and where it ends
    queue_limit: int = 0
    streaming: int = False  # whether the result is written past the caches


class SlabJob(NamedTuple):
    """A slab, and a range of patches."""

    stage: int
    source: int  # where the slab starts in each tensor
    other: int
    weights: int
    bias: int
    first: int
    stop: int
    part: int  # correlate: which partial result it writes; see `driver.part`


class Mover(NamedTuple):
    """A leaf of `movers`, and the smallest box that it takes."""

    leaf: int
    a_block: int
    b_block: int


class Movers(NamedTuple):
    """The ways from a tensor into scratch memory, or back."""

    inward: int
    item: int  # bytes per float in scratch
    cell: int  # and in the tensor
    partner: int  # bytes to the cell that is read with each, if there is one
    copies: int  # tables of Mover, the fastest first
    fills: int
    transposes: int


class Scan(NamedTuple):
    operand: int
    loops: int  # table of ScanLoop, the innermost first


class ScanLoop(NamedTuple):
    steps: int
    stride: int


class Header(NamedTuple):
    jobs: int
    workers: int
    scratch_size: int  # per worker
    correlating: int
    weights_operand: int
    block: int  # patches per block
    subtotal_blocks: int  # correlate: blocks between subtotals, which keep a long sum accurate
    parts: int
    out_size: int
    add: int  # a leaf
    narrow: int  # correlate: the leaf that rounds its float32 sums into an `out` of a half type, or 0
    movers: int  # table: the Movers of the bias, the two operands and the result
    scans: int  # table of Scan: the operands that must not be too faint to multiply in pairs


class Frame(NamedTuple):
    """One call. The counters start at 0. So do SHARES more behind it: the jobs taken from each share."""

    workers_arrived: int
    jobs_done: int
    poisoned: int  # whether a scheme that smears met a NaN or an Inf, or an operand is too faint for pairs
    threads_started: int
    alternating: int  # whether every other thread starts on the partner
    partner: int  # the Frame of a call that runs beside this one, or 0
    program: int
    scratch: int
    bias: int
    first: int
    second: int
    out: int


class PrefetchQueue(NamedTuple):
    """In scratch, in front of the addresses of lines to prefetch."""

    cursor: int
    end: int
    burst: int  # bytes of the queue per pause


class Word(NamedTuple):
    value: int


CURSOR, END, BURST = range(3)
ARRIVED, DONE, POISONED, STARTED = range(4)
TAKEN, SHARES = len(Frame._fields), 16
BIAS, FIRST, SECOND, OUT = (Frame._fields.index(name) for name in ("bias", "first", "second", "out"))
