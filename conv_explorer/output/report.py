"""The base of every report: blocks, each of which can be written as text and as HTML."""

import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, Protocol

from .markup import Markup, join, tag

WIDTH = 100


class Link(Protocol):
    """A place in a file."""

    @property
    def label(self) -> str: ...
    @property
    def path(self) -> str: ...
    @property
    def url(self) -> str | None: ...


Cell = str | Link  # in text, `backticks` mark code


class Block(Protocol):
    def text(self) -> str: ...
    def html(self) -> Markup: ...
    def cells(self) -> Sequence[Cell]: ...


def _text(cell: Cell) -> str:
    return cell if isinstance(cell, str) else cell.label


def _html(cell: Cell) -> Markup:
    if isinstance(cell, Markup):
        return cell
    if not isinstance(cell, str):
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


@dataclass
class Custom:
    """A block that writes itself. Either form may be empty."""

    text: Callable[[], str] = str
    html: Callable[[], Markup] = Markup

    def cells(self) -> Sequence[Cell]:
        return ()


class Report:
    """Prints as text, displays in Jupyter, and gives JSON."""

    _look = "ce-where", __package__  # the class of its HTML, and the package that holds its report.css

    def _title(self) -> str:
        return ""

    def _blocks(self) -> Iterator[Block]:
        raise NotImplementedError

    def _data(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def to_dict(self) -> dict[str, Any]:
        """The report in types that JSON has. Later versions may add keys, and keep these."""
        return {"version": 1, **{name: _plain(value) for name, value in self._data().items()}}

    def __repr__(self) -> str:
        blocks, title = list(self._blocks()), self._title()
        parts = [title and f"{title}\n{'=' * len(title)}", *(block.text() for block in blocks)]
        if links := _links([cell for block in blocks for cell in block.cells()]):
            parts.append("\n".join(["Sources", "-------", *links]))
        return "\n\n".join(filter(None, parts)).rstrip()

    def _repr_html_(self) -> str:
        (name, package), title = self._look, self._title()
        style = tag("style", Markup(files(package).joinpath("report.css").read_text("utf-8")))
        blocks = [title and tag("header", title), *(block.html() for block in self._blocks())]
        return tag("div", style, blocks, class_=f"{name} tex2jax_ignore mathjax_ignore")


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.to_dict() if isinstance(value, Report) else value


def _links(cells: Sequence[Cell]) -> list[str]:
    """One link for each file, to the line if only one is mentioned."""
    urls: dict[str, set[str]] = {}
    for cell in cells:
        if not isinstance(cell, str) and cell.url:
            urls.setdefault(cell.url.partition("#")[0], set()).add(cell.url)
    return [found.pop() if len(found) == 1 else file for file, found in urls.items()]
