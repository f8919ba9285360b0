"""The autograd graph as SVG. The output is at the top, and gradients flow down to the leaves."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...output.markup import Markup, tag
from .layering import Box, Placement, lay_out

if TYPE_CHECKING:
    from ..nodes import Edge, Vertex

FONT_SIZE, LINE, PAD, MARGIN = 12, 16, 8, 10
CHARACTER = 0.61 * FONT_SIZE  # common monospace fonts are 0.55 to 0.602 em wide
COLUMNS, FORMULA_LINES = 48, 4
ARROW = 7

# Boxes bring their own light fill, and edges are mid-grey, so the picture reads on any background.
FILLS = {"output": "#fde9c8", "node": "#f3f5f8", "leaf": "#d9ecfb", "more": "#e6e6e6"}
INKS = {"name": "#14181d", "detail": "#566070", "formula": "#14181d", "saved": "#9a3f00"}
EDGE = "#7d8794"


def draw(vertices: Sequence["Vertex"], edges: Sequence["Edge"]) -> Markup:
    texts = [_lines(vertex) for vertex in vertices]
    labels: dict[int, list[str]] = defaultdict(list)
    for edge in edges:
        labels[edge.source].append(edge.label)
    sizes = [
        (_width([text for _, text in lines], labels[i]), len(lines) * LINE + 2 * PAD)
        for i, lines in enumerate(texts)
    ]
    layout = lay_out(sizes, [(edge.source, edge.target) for edge in edges])
    width, height = round(layout.width) + 2 * MARGIN, round(layout.height) + 2 * MARGIN
    return tag(
        "svg",
        _edges(edges, layout),
        [_box(*parts) for parts in zip(vertices, texts, layout.boxes, strict=True)],
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"{-MARGIN} {-MARGIN} {width} {height}",
        width=width,
        height=height,
        style="max-width: none",
        font_family="Menlo, Consolas, 'DejaVu Sans Mono', monospace",
        font_size=FONT_SIZE,
        role="img",
        aria_label="Autograd graph",
    )


def _lines(vertex: "Vertex") -> list[tuple[str, str]]:
    """Each line of a box, with the name of its ink."""
    lines = [("name", line) for line in textwrap.wrap(vertex.name, COLUMNS)]
    lines += [
        ("detail", line) for line in textwrap.wrap(vertex.detail, COLUMNS, max_lines=2, placeholder=" …")
    ]
    for names, formula in vertex.formulas.items():
        wrapped = textwrap.wrap(
            f"{names}: {' '.join(formula.split())}",
            COLUMNS,
            subsequent_indent="\N{NO-BREAK SPACE}" * 2,
            max_lines=FORMULA_LINES,
            placeholder=" …",
            break_on_hyphens=False,
        )
        lines += [("formula", line) for line in wrapped]
    return lines + [("saved", f"saves {name}: {what}") for name, what in vertex.saved.items()]


def _width(lines: Sequence[str], labels: Sequence[str]) -> float:
    """Room for the text, and along the bottom for the label of each edge."""
    for_labels = (max(map(len, labels), default=0) + 2) * len(labels)
    return max(*map(len, lines), for_labels, 1) * CHARACTER + 2 * PAD


def _box(vertex: "Vertex", lines: list[tuple[str, str]], box: Box) -> Markup:
    left = round(box.x - box.width / 2, 1)
    frame = tag(
        "rect",
        x=left,
        y=box.top,
        width=round(box.width, 1),
        height=box.height,
        rx=6,
        fill=FILLS[vertex.kind],
        stroke=EDGE,
    )
    written = [
        tag(
            "text",
            text,
            x=left + PAD,
            y=box.top + PAD + i * LINE + FONT_SIZE,
            fill=INKS[ink],
            font_weight="bold" if ink == "name" else None,
        )
        for i, (ink, text) in enumerate(lines)
    ]
    if vertex.url:
        written[0] = tag("a", written[0], href=vertex.url, target="_blank")
    whole = "\n".join(f"{names}: {formula}" for names, formula in vertex.formulas.items())
    return tag("g", tag("title", whole) if whole else None, frame, written, class_=vertex.kind)


def _edges(edges: Sequence["Edge"], layout: Placement) -> list[Markup]:
    stops = [
        [layout.boxes[edge.source], *lane, layout.boxes[edge.target]]
        for edge, lane in zip(edges, layout.lanes, strict=True)
    ]
    starts = _ports([path[0] for path in stops], [path[1].x for path in stops])
    ends = _ports(
        [path[-1] for path in stops],
        [path[-2].x if path[2:] else x for path, x in zip(stops, starts, strict=True)],
    )
    drawn = []
    for edge, path, start, end in zip(edges, stops, starts, ends, strict=True):
        # Straight down through each row, and curving only in the gaps between rows.
        x, y = start, layout.rows[edge.source].bottom + LINE
        route = f"M{x:.1f} {path[0].bottom}V{y}"
        tip = path[-1].top
        for next_x, top, bottom in [
            *((lane.x, lane.top, lane.bottom) for lane in path[1:-1]),
            (end, tip - ARROW, tip - 1),
        ]:
            middle = (y + top) / 2
            route += f"C{x:.1f} {middle} {next_x:.1f} {middle} {next_x:.1f} {top}V{bottom}"
            x, y = next_x, bottom
        drawn.append(tag("path", d=route, fill="none", stroke=EDGE, stroke_width=1.3))
        drawn.append(tag("path", d=f"M{end:.1f} {tip}l-4 {-ARROW}h8z", fill=EDGE))
        if edge.label:
            drawn.append(
                tag("text", edge.label, x=round(start + 4, 1), y=path[0].bottom + 12, fill=EDGE, font_size=11)
            )
    return drawn


def _ports(boxes: Sequence[Box], towards: Sequence[float]) -> list[float]:
    """Spread the edges that meet at one box along its side, in the order of where they are heading."""
    meeting: dict[Box, list[int]] = defaultdict(list)
    for i in sorted(range(len(boxes)), key=towards.__getitem__):
        meeting[boxes[i]].append(i)
    ports = [0.0] * len(boxes)
    for box, members in meeting.items():
        for place, i in enumerate(members):
            ports[i] = box.x + box.width * ((place + 0.5) / len(members) - 0.5)
    return ports
