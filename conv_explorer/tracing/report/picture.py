"""The report of `graph`."""

import os
from collections.abc import Iterator
from pathlib import Path

from ...output.files import replacing
from ...output.markup import Markup, tag
from ...output.report import Block, Custom, Paragraph, Report
from ..nodes import Edge, Vertex
from . import drawing as autograd_graph


class Graph(Report):
    """An autograd graph: a picture in Jupyter, and a list as text.

    Attributes:
        nodes: the names of the autograd nodes shown, the nearest to the output first.
        notes: what is missing from the picture, and why.
    """

    def __init__(self, vertices: list[Vertex], edges: list[Edge], notes: list[str]) -> None:
        self._vertices, self._edges = vertices, edges
        self.nodes = [vertex.name for vertex in vertices if vertex.kind == "node"]
        self.notes = notes

    def svg(self) -> str:
        """The picture, as a self-contained SVG document."""
        return str(autograd_graph.draw(self._vertices, self._edges))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture to an `.svg` or `.html` file."""
        suffix = Path(path).suffix.lower()
        if suffix not in (".svg", ".html"):
            raise ValueError(f"cannot write {path}: a graph is saved as .svg or .html")
        page = "<!doctype html>" + tag("meta", charset="utf-8") + tag("title", "Autograd graph")
        with replacing(path) as file:
            file.write((self.svg() if suffix == ".svg" else page + self._repr_html_()).encode())

    def _blocks(self) -> Iterator[Block]:
        yield Custom(self._listing, lambda: tag("div", Markup(self.svg())))
        yield from map(Paragraph, self.notes)

    def _listing(self) -> str:
        lines = []
        for i, vertex in enumerate(self._vertices):
            lines.append(f"[{i}] {vertex.name}  {vertex.detail}".rstrip())
            lines += [f"      {names}: {' '.join(text.split())}" for names, text in vertex.formulas.items()]
            lines += [f"      saves {name}: {what}" for name, what in vertex.saved.items()]
            for edge in self._edges:
                if edge.source == i:
                    target = self._vertices[edge.target]
                    lines.append("      " + f"{edge.label} → [{edge.target}] {target.name}".lstrip())
        return "\n".join(lines)
