"""Multiplying a block that is ready: each Multiplication of its Stage, as calls of a leaf."""

from .memory import call, length, put, record
from .microkernel import TERMS_PER_PAUSE
from .prefetch import pace_queue, queue_range, reset_queue
from .records import Header, Multiplication, PanelStart, Piece, Side, Span, Stage
from .transfer import spans_of, step, word

Triple = tuple[int, int, int]


@step
def multiply_block(
    program: Header, stage: Stage, scratch: int, patches: tuple[int, int], count: int, summing: bool
) -> None:
    queue = scratch + stage.queue
    pace_queue(queue, count_pauses(program, stage, count))
    source, source_sites = sites_of(record(Side, stage.source, 0), scratch)
    other, other_sites = sites_of(record(Side, stage.other, 0), scratch)
    x = record(Side, stage.other if stage.scattering else stage.source, 0)
    for i in range(length(stage.products) if count else 0):
        p = record(Multiplication, stage.products, i)
        for j in range(length(p.pieces) if p.pieces else 1):
            corners, sites = (source, other, scratch), (source_sites, other_sites, count)
            adding = summing if program.correlating else p.adding + j
            if p.pieces:
                piece = record(Piece, p.pieces, (p.first_piece + j) % length(p.pieces))
                corners = (source + piece.source, other + piece.other, scratch + piece.weights)
                if adding or program.correlating:  # else this piece gives every site its first value
                    sites = keep_sites(x, patches, piece, sites, scratch + stage.kept)
                if not (sites[2] or adding):  # a term of zeros gives correlate's sums their first value
                    sites = (source_sites, other_sites, 1)
            if sites[2] and program.correlating:
                sum_over_sites(p, corners, sites, adding, queue)
            elif sites[2]:
                sum_over_taps(p, corners, sites, adding, queue)
    reset_queue(queue)


@step
def keep_sites(x: Side, patches: tuple[int, int], piece: Piece, sites: Triple, table: int) -> Triple:
    """Those of a block's sites at which the piece meets x."""
    source_sites, other_sites, count = sites
    kept = site = 0
    for index in range(*patches):
        _, (depth, rows, cols) = spans_of(x, index)
        for plane in range(depth.sites):
            for row in range(rows.sites):
                in_plane = meets(depth, plane, piece.plane, piece.site_plane)
                if in_plane and meets(rows, row, piece.row, piece.site_row):
                    for col in range(cols.sites):
                        put(table, kept, word(source_sites, site + col))
                        put(table, count + kept, word(other_sites, site + col))
                        kept += meets(cols, col, piece.col, piece.site_col)
                site += cols.sites
    return table, table + 8 * count, kept


@step
def meets(span: Span, site: int, position: int, site_step: int) -> bool:
    return site_step == 0 or 0 <= span.origin + site * site_step + position - span.lead < span.real


@step
def sites_of(side: Side, scratch: int) -> tuple[int, int]:
    """A base address, and the table of offsets from it at which the products find each site."""
    if length(side.transforms):
        return scratch + side.points, side.point_sites
    return 0, scratch + side.sites


@step
def count_pauses(program: Header, stage: Stage, count: int) -> int:
    pauses = 0
    for i in range(length(stage.products)):
        p = record(Multiplication, stage.products, i)
        rows, terms = (length(p.taps), count) if program.correlating else (count, length(p.taps))
        if p.planes:
            rows *= length(p.planes)
        pauses += (length(p.pieces) if p.pieces else 1) * length(p.panels) * pauses_in(p, rows, terms)
    return pauses


@step
def sum_over_sites(p: Multiplication, corners: Triple, sites: Triple, adding: int, queue: int) -> None:
    (x, y, w), (x_sites, y_sites, count) = corners, sites
    step, tall = even_step(count, p.terms_per_call), tall_rows(p, length(p.taps))
    for site in range(0, count, step):
        for j in range(length(p.panels)):
            panel = record(PanelStart, p.panels, j)
            fetch_weights(p, w, j + 1, queue, length(p.taps), step)
            rows = (w + panel.weights, p.weight_rows, x + panel.source, p.taps, length(p.taps))
            terms = (x_sites + 8 * site, y + panel.other, y_sites + 8 * site, min(step, count - site))
            multiply_rows(p, rows, tall, terms + (adding + site, p.lanes, queue))


@step
def sum_over_taps(p: Multiplication, corners: Triple, sites: Triple, adding: int, queue: int) -> None:
    (source_sites, result_sites, count), taps = sites, length(p.taps)
    step, tall = even_step(taps, p.terms_per_call), tall_rows(p, length(p.planes) if p.planes else count)
    for site in range(count if p.planes else 1):
        for j in range(length(p.panels)):
            panel = record(PanelStart, p.panels, j)
            fetch_weights(p, corners[2], j + 1, queue, count, taps)
            source, result, w = (
                corners[0] + panel.source,
                corners[1] + panel.other,
                corners[2] + panel.weights,
            )
            for tap in range(0, taps, step):
                source_taps, weight_taps = p.taps + 8 * tap, p.weight_rows + 8 * tap
                if p.planes:  # the weights are broadcast, and the site's pixels are the vectors
                    rows = (result + word(result_sites, site), p.planes, w, p.plane_weights, length(p.planes))
                    terms = (weight_taps, source + word(source_sites, site), source_taps)
                else:
                    rows = (result, result_sites, source, source_sites, count)
                    terms = (source_taps, w, weight_taps)
                multiply_rows(p, rows, tall, terms + (min(step, taps - tap), adding + tap, p.lanes, queue))


@step
def pauses_in(p: Multiplication, rows: int, terms: int) -> int:
    return (rows + p.tile_rows - 1) // p.tile_rows * ((terms + TERMS_PER_PAUSE - 1) // TERMS_PER_PAUSE)


@step
def fetch_weights(p: Multiplication, scratch: int, panel: int, queue: int, rows: int, terms: int) -> None:
    """Have a panel's weights arrive during a product of so many rows and terms."""
    if p.weights_ahead and panel < length(p.panels):
        queue_range(queue, scratch + record(PanelStart, p.panels, panel).weights, p.weights_ahead)
        pace_queue(queue, pauses_in(p, rows, terms))


@step
def tall_rows(p: Multiplication, count: int) -> int:
    """How many rows go into tiles of full height. The others, in lower tiles, leave fewer rows idle."""
    if p.short_rows == p.tile_rows:
        return count
    tiles = (count + p.tile_rows - 1) // p.tile_rows
    short_tiles = min((tiles * p.tile_rows - count) // (p.tile_rows - p.short_rows), tiles)
    return min((tiles - short_tiles) * p.tile_rows, count)


@step
def multiply_rows(p: Multiplication, rows: tuple[int, ...], tall: int, rest: tuple[int, ...]) -> None:
    c, c_rows, a, a_rows, count = rows
    if tall:
        call(p.leaf, (c, c_rows, a, a_rows, tall) + rest)
    if tall < count:
        call(p.short_leaf, (c, c_rows + 8 * tall, a, a_rows + 8 * tall, count - tall) + rest)


@step
def even_step(total: int, limit: int) -> int:
    """A step of `limit` at most that divides `total` into nearly equal steps."""
    steps = (total + limit - 1) // limit
    return (total + steps - 1) // steps
