"""The report of `backward_of`."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from ...output.report import Block, Cell, Code, Paragraph, Report, Section, Table
from .. import derivatives, formulas, private, sources, tables
from ..derivatives import Backward
from ..errors import TorchChangedError
from ..sources import Source
from ..tables import Entry


class Derivative(Report):
    """What the installed torch knows about one backward.

    Attributes:
        name: the operator and its overload, such as `"mul.Tensor"`.
        node: the name of its autograd node, such as `"MulBackward0"`, if it has one.
        schema: its signature in the table, if it has an entry.
        line, url: where the entry, or else the code, is written.
        formulas: the C++ expression for the gradient of each input.
        forward_formulas: the same for forward mode, by output.
        saves: the names of the tensors that the node may keep for the backward.
        overloads: the names of the operator's other entries.
        decomposition: for a composite operator, a `Derivative` for each of its parts.
        call: for an operator that is itself a backward, the Python that calls it.
    """

    def __init__(self, backward: Backward) -> None:
        self._backward, entry, source = backward, backward.entry, backward.source
        self._others = derivatives.other_overloads(entry) if entry else []
        self.name = backward.name
        self.node = backward.node_name
        self.schema = entry.schema if entry else None
        self.line = source.line if source else None
        self.url = source.url if source else None
        self.formulas = dict(entry.formulas) if entry else {}
        self.forward_formulas = dict(entry.forward_formulas) if entry else {}
        self.overloads = list(dict.fromkeys(other.name for other in self._others if other.name != self.name))
        self.decomposition = [Derivative(part) for part in backward.parts]
        self.call = backward.usage.code if backward.usage else None

    @property
    def saves(self) -> list[str]:
        return list(self._saved()[0])

    def _saved(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        entry = self._backward.entry
        return private.saved_names(entry.node) if entry and entry.node else ((), ())

    @cached_property
    def steps(self) -> list[str]:
        """The operators that the formulas run, as lines of Python. Empty if no example can be run."""
        return derivatives.steps(self._backward)

    def _title(self) -> str:
        generated = self._backward.entry and self.node and not self.decomposition and not self.call
        return f"{self.node}, the backward of {self.name}" if generated else self.name

    def _blocks(self) -> Iterator[Block]:
        backward = self._backward
        if backward.redirect:
            yield Paragraph(backward.redirect)
        if backward.source and not backward.entry:
            yield Paragraph("Defined in ", backward.source, ".")
        if backward.usage:
            yield Paragraph(f"`{self.name}` is already a backward. {backward.usage.text}")
            yield Code(backward.usage.code)
            if backward.entry or backward.notes:
                yield Paragraph(f"The rest is about differentiating `{self.name}`, for a second derivative.")
        yield from map(Paragraph, backward.notes)
        if backward.python:
            yield Code(backward.python)
        parts = {part._title(): part for part in self._parts()}
        for title, part in parts.items():
            entry = part._backward.entry
            blocks = part._formula_blocks(entry) if entry else map(Paragraph, part._backward.notes)
            yield Section(title, list(blocks))
        if backward.entry and parts:
            yield Section(
                f"Its own entry: {self.node}", list(self._entry_blocks(backward.entry)), folded=True
            )
        elif backward.entry:
            yield from self._entry_blocks(backward.entry)
        written = [formula for shown in (self, *parts.values()) for formula in shown.formulas.values()]
        if terms := formulas.glossary(written):
            rows = [(f"`{term}`", meaning) for term, meaning in terms.items()]
            yield Section("How to read a formula", [Table(rows)], folded=True)

    def _parts(self) -> Iterator["Derivative"]:
        """The decomposition, with parts that are composite themselves replaced by theirs."""
        for part in self.decomposition:
            yield from part._parts() if part.decomposition else [part]

    def _formula_blocks(self, entry: Entry) -> Iterator[Block]:
        only = "" if entry.key == tables.DEFAULT_KEY else f", for the dispatch key {entry.key}"
        yield Paragraph(entry.source, f"{only}: `{entry.schema}`")
        if entry.node is None:
            yield Paragraph("The entry says that there is no derivative, so no node is generated.")
        if self.formulas:
            yield _formula_table(self.formulas, ("input", "its gradient"))
        # The operator table and the node classes add detail. The formulas stand without them.
        try:
            if entry.node:
                yield Paragraph(_saving(*self._saved()))
            for name in formulas.backward_operators(self.formulas.values()):
                yield Paragraph(f"`{name}` is an operator, which Python can call as `torch.ops.aten.{name}`.")
            if helpers := formulas.helpers(self.formulas.values()):
                listed = ", ".join(f"`{name}`" for name in helpers)
                ending = ". The node runs these operators:" if self.steps else "."
                yield Paragraph(f"For {listed}, see ", Source(sources.HELPERS), ending)
                if self.steps:
                    yield Code("\n".join(self.steps))
        except TorchChangedError as error:
            yield Paragraph(f"Some details are left out: {error}.")

    def _entry_blocks(self, entry: Entry) -> Iterator[Block]:
        yield from self._formula_blocks(entry)
        if entry.node:
            yield Section("Why the node has this name", [_naming(entry, entry.node)])
        if self._others:
            rows = [
                (f"`{other.node or 'no node'}`", other.source, f"`{other.schema}`") for other in self._others
            ]
            yield Section("Other overloads", [Table(rows)])
        with suppress(TorchChangedError):
            if operator := tables.operators().get(entry.name):
                yield _forward_section(operator)
        if self.forward_formulas:
            yield Section(
                "Forward mode",
                [
                    _formula_table(self.forward_formulas, ("output", "its tangent")),
                    Paragraph("`x_p` is the value of `x`; `x_t` its tangent."),
                ],
                folded=True,
            )


def _formula_table(written: dict[str, str], header: tuple[str, str]) -> Table:
    return Table(
        [(f"`{names}`", f"`{formula}`") for names, formula in formulas.grouped(written).items()], header
    )


def _saving(tensors: tuple[str, ...], values: tuple[str, ...]) -> str:
    def listed(names: tuple[str, ...]) -> str:
        return ", ".join(f"`{name}`" for name in names)

    kept = f"It saves {listed(tensors)}" if tensors else "It saves no tensor"
    return kept + (f", and remembers {listed(values)}." if values else ".")


def _naming(entry: Entry, node: str) -> Paragraph:
    stem, number = tables.node_stem(entry.name), node[len(node.rstrip("0123456789")) :]
    dropped = " without `_forward`" if tables.base_name(entry.name).endswith("_forward") else ""
    key = "" if entry.key == tables.DEFAULT_KEY else f"`{entry.key}` is the dispatch key. "
    return Paragraph(
        f"`{stem}` is `{tables.base_name(entry.name)}`{dropped} in CamelCase plus `Backward`. {key}"
        f"The {number} counts the earlier entries that give the same name. "
        f"torch's repository has no class `{node}`, because ",
        Source(sources.NODE_GENERATOR),
        " writes it from the entry while torch is built.",
    )


def _forward_section(operator: tables.Operator) -> Section:
    rows: list[tuple[Cell, Cell]] = [("declared in", operator.source)]
    kernels = {device: operator.kernel(device) for device in ("CPU", "CUDA", "MPS")}
    found = {device: kernel for device, kernel in kernels.items() if kernel}
    rows += [(f"C++ on {devices}", f"`{kernel}`") for devices, kernel in formulas.grouped(found).items()]
    return Section("The forward", [Table(rows)], folded=True)
