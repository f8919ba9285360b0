"""The one way in which HTML and SVG are written: text is escaped unless it is already `Markup`."""

from collections.abc import Iterable
from html import escape


class Markup(str):
    """A string that is HTML already. Never wrap text that came from a user."""


def join(children: Iterable[object]) -> Markup:
    """Concatenate markup and text. Lists are flattened, and `None` is left out."""
    parts: list[str] = []
    for child in children:
        if isinstance(child, list):
            parts.append(join(child))
        elif child is not None:
            parts.append(child if isinstance(child, Markup) else escape(str(child)))
    return Markup("".join(parts))


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """An element. In attribute names, a trailing `_` is dropped and the others become `-`.

    >>> tag("p", "a < b", tag("b", 1), class_="note", data_index="0,1", hidden=None)
    '<p class="note" data-index="0,1">a &lt; b<b>1</b></p>'
    """
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    if name in ("br", "hr", "img", "input", "meta"):
        return Markup(f"<{name}{written}>")
    return Markup(f"<{name}{written}>{join(children)}</{name}>")
