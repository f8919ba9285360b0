"""A report is a list of blocks, each of which can be written as text and as HTML."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Protocol

from ..tracing.sources import Source
from .markup import Markup, join, tag

WIDTH = 100

# Text in which `backticks` mark code, or a place in the source.
Cell = str | Source


class Block(Protocol):
    def text(self) -> str: ...
    def html(self) -> Markup: ...
    def cells(self) -> Sequence[Cell]: ...


def _text(cell: Cell) -> str:
    """A place in torch is shortened to its file's name; the links at the end give the rest."""
    if isinstance(cell, Source) and cell.in_torch:
        return str(cell).rpartition("/native/")[2].rpartition("/autograd/")[2]
    return str(cell)


def _html(cell: Cell) -> Markup:
    if isinstance(cell, Markup):
        return cell
    if isinstance(cell, Source):
        return tag("a" if cell.url else "span", _text(cell), href=cell.url, title=cell.path, target="_blank")
    return join(tag("code", part) if i % 2 else part for i, part in enumerate(re.split("`([^`]+)`", cell)))


class Paragraph:
    def __init__(self, *parts: Cell) -> None:
        self.parts = parts

    def text(self) -> str:
        return textwrap.fill(
            "".join(map(_text, self.parts)), WIDTH, break_long_words=False, break_on_hyphens=False
        )

    def html(self) -> Markup:
        return tag("p", [_html(part) for part in self.parts])

    def cells(self) -> Sequence[Cell]:
        return self.parts


@dataclass
class Code:
    """Python."""

    source: str

    def text(self) -> str:
        return textwrap.indent(self.source, "    ")

    def html(self) -> Markup:
        from pygments import highlight
        from pygments.formatters import HtmlFormatter
        from pygments.lexers import PythonLexer

        coloured = highlight(self.source, PythonLexer(), HtmlFormatter(nowrap=True))
        return tag("pre", Markup(coloured))  # Pygments has escaped it

    def cells(self) -> Sequence[Cell]:
        return ()


@dataclass
class Table:
    """In text, the last column wraps. With `tree`, the first column is drawn as it is, in fixed width."""

    rows: Sequence[Sequence[Cell]]
    header: Sequence[str] = ()
    tree: bool = False

    def text(self) -> str:
        rows = [[_text(cell).replace("`", "") for cell in row] for row in (self.header, *self.rows) if row]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = []
        for *first, last in rows:
            start = "  " + "".join(
                cell.ljust(size + 2) if size else "" for cell, size in zip(first, widths, strict=False)
            )
            wrapped = textwrap.wrap(
                last, max(WIDTH - len(start), 45), break_long_words=False, break_on_hyphens=False
            )
            lines.append((start + ("\n" + " " * len(start)).join(wrapped)).rstrip())
        return "\n".join(lines)

    def html(self) -> Markup:
        head = tag("tr", [tag("th", name) for name in self.header]) if self.header else None
        rows = self.rows
        if self.tree:  # as text, and with spaces that HTML does not collapse
            rows = [(join([str(row[0]).replace(" ", "\N{NO-BREAK SPACE}")]), *row[1:]) for row in rows]
        body = [tag("tr", [tag("td", _html(cell)) for cell in row]) for row in rows]
        return tag("div", tag("table", head, body), class_="tree" if self.tree else "rows")

    def cells(self) -> Sequence[Cell]:
        return [cell for row in self.rows for cell in row]


@dataclass
class Section:
    """In Jupyter a `folded` section opens on a click."""

    title: str
    blocks: Sequence[Block]
    folded: bool = False

    def text(self) -> str:
        body = "\n\n".join(block.text() for block in self.blocks)
        return f"{self.title}\n{'-' * len(self.title)}\n{body}"

    def html(self) -> Markup:
        body = [block.html() for block in self.blocks]
        return tag("details", tag("summary", self.title), body, open=None if self.folded else "")

    def cells(self) -> Sequence[Cell]:
        return [cell for block in self.blocks for cell in block.cells()]


class Report:
    """Prints as text and displays in Jupyter."""

    def _title(self) -> str:
        raise NotImplementedError

    def _blocks(self) -> Iterator[Block]:
        raise NotImplementedError

    def __repr__(self) -> str:
        blocks, title = list(self._blocks()), self._title()
        parts = [f"{title}\n{'=' * len(title)}", *(block.text() for block in blocks)]
        if links := _links([cell for block in blocks for cell in block.cells()]):
            parts.append("\n".join(["Sources", "-------", *links]))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        style = Markup(files(__package__).joinpath("report.css").read_text("utf-8"))
        blocks = [block.html() for block in self._blocks()]
        return tag("div", tag("style", style), tag("header", self._title()), blocks, class_="ce-where")


def _links(cells: Sequence[Cell]) -> list[str]:
    """One link for each file, to the line if only one is mentioned."""
    places: dict[str, set[Source]] = {}
    for cell in cells:
        if isinstance(cell, Source) and cell.in_torch:
            places.setdefault(cell.path, set()).add(cell)
    return [str((found.pop() if len(found) == 1 else Source(path)).url) for path, found in places.items()]
