"""The report of `where`."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import torch

from ...geometry.tables import OPERATORS
from ...output.report import Block, Cell, Code, Paragraph, Report, Section, Table
from .. import backends, calling, names, profiling, sources
from ..errors import TorchChangedError
from ..profiling import Event, Recording
from ..sources import Source

# What kernels call to allocate, view and copy. Inside a kernel, these would bury the path.
_HOUSEKEEPING = frozenset(
    f"aten::{name}"
    for group in (
        "empty empty_like empty_strided new_empty resize_ resize_as_ zeros zeros_like zero_ fill_",
        "as_strided as_strided_ view _unsafe_view reshape _reshape_alias select slice narrow expand permute",
        "transpose squeeze unsqueeze alias detach contiguous clone copy_ to _to_copy",
        "resolve_conj resolve_neg item _local_scalar_dense result_type _nnpack_available",
    )
    for name in group.split()
)
_LONG_TREE = 60  # rows


class _Line(NamedTuple):
    label: str
    remark: str
    source: Cell
    below: tuple["_Line", ...]


class Trace(Report):
    """What one call ran.

    Attributes:
        forward, backward: the names of the operators, in the order in which they started.
        nodes: the names of the autograd nodes, in the order in which they ran.
        backends: torch's name for the backend of each convolution in the forward.
        backend: the first of those, or `None`.
        choices: for that convolution, the backend that torch would choose for each `(dtype, batch)`.
        notes: what is missing from the trace, and why.
    """

    def __init__(self, fn: Callable[..., Any], recording: Recording) -> None:
        self._name, self._recording = calling.title(fn), recording
        self._python = _python_step(fn, recording.source)
        self._convolutions = [step for step in profiling.walk(recording.forward) if step.backend]
        self.forward = _names(recording.forward, "operator")
        self.backward = _names(recording.backward, "operator")
        self.nodes = _names(recording.backward, "node")
        self.backends = [str(step.backend) for step in self._convolutions]
        self.backend = self.backends[0] if self.backends else None
        self.choices: dict[tuple[torch.dtype, int], str] = {}
        if self._convolutions and (convolution := self._convolutions[0].convolution):
            try:
                self.choices = convolution.choices()
            except TorchChangedError as error:
                recording.note(f"Some details are left out: {error}.")
        self.notes = recording.notes

    def _title(self) -> str:
        return f"{self._name} on {self._recording.device}, in torch {torch.__version__}"

    def _blocks(self) -> Iterator[Block]:
        forward = _lines(self._recording.forward)
        if self._python:
            forward = (self._python._replace(below=forward),)
        for title, lines in (("Forward", forward), ("Backward", _lines(self._recording.backward))):
            if rows := list(_rows(lines)):
                folded = len(rows) > _LONG_TREE
                yield Section(title + f" ({len(rows)} rows)" * folded, [Table(rows, tree=True)], folded)
        if not self.forward:
            yield Paragraph("No operator of torch ran.")
        yield from map(Paragraph, self.notes)
        if self.backend and (convolution := self._convolutions[0].convolution):
            yield _backend_section(self.backend, convolution, len(self.backends))
            if self.choices:
                yield _choices_section(self.choices)
            yield _loops_section(convolution)
            yield _gpu_section(convolution)


def _names(steps: Sequence[Event], kind: str) -> list[str]:
    return [step.name for step in profiling.walk(steps) if step.kind == kind]


def _python_step(fn: Callable[..., Any], source: Source | None) -> _Line | None:
    """The row for the call itself. A module has its own among the steps."""
    if isinstance(fn, torch.nn.Module):
        return None
    name = calling.title(fn)
    if names.belongs_to_torch(fn) and (inspect.isbuiltin(fn) or inspect.ismethoddescriptor(fn)):
        return _Line(
            f"{name}()", "no Python body: a generated binding", Source(sources.BINDING_GENERATOR), ()
        )
    return _Line(f"{name}()", "", source or "", ())


def _lines(steps: Sequence[Event], inside_kernel: bool = False) -> tuple[_Line, ...]:
    """The steps worth showing, with each run of equal ones on one line."""
    lines = []
    for step in steps:
        if inside_kernel and step.name in _HOUSEKEEPING:
            continue
        below = _lines(step.children, step.kind == "operator" and not step.composite)
        label = f"{step.name}.{step.overload}".rstrip(".") + "()" * (step.kind == "kernel")
        remark = f"chooses {step.backend}" if step.backend else f"C++ `{step.kernel}`" if step.kernel else ""
        lines.append(_Line(label, remark or "C++" * (step.kind == "kernel"), step.source or "", below))
    runs = [(line, len(list(run))) for line, run in groupby(lines)]
    return tuple(line._replace(label=f"{line.label} ×{n}") if n > 1 else line for line, n in runs)


def _rows(lines: Sequence[_Line], indent: str | None = None) -> Iterator[tuple[Cell, ...]]:
    for i, line in enumerate(lines):
        branch, trunk = ("└ ", "  ") if i == len(lines) - 1 else ("├ ", "│ ")
        yield ("" if indent is None else indent + branch) + line.label, line.remark, line.source
        yield from _rows(line.below, "" if indent is None else indent + trunk)


def _backend_section(name: str, convolution: backends.BackendCall, count: int) -> Section:
    known = backends.BACKENDS.get(name)
    blocks: list[Block] = [Paragraph(f"{name} {known.method}." if known else f"torch chose {name}.")]
    if kernels := backends.kernels_of(name, convolution.device.type):
        blocks.append(Table([(way, f"`{function}`", file) for way, (function, file) in kernels.items()]))
    return Section(f"Backend of the first of {count} convolutions" if count > 1 else "Backend", blocks)


def _choices_section(choices: dict[tuple[torch.dtype, int], str]) -> Section:
    dtypes, batches = (list(dict.fromkeys(axis)) for axis in zip(*choices, strict=True))
    rows = [
        (str(dtype).removeprefix("torch."), *(choices[dtype, batch] for batch in batches)) for dtype in dtypes
    ]
    checked, trained = choices.get((torch.float64, batches[-1])), choices[torch.float32, batches[-1]]
    verdict = ""
    if checked and checked != trained:
        verdict = (
            f"`gradcheck` needs float64, so it tests {checked}, while training in float32 runs {trained}. "
        )
    return Section(
        "What changes the choice",
        [
            Table(rows, header=["", *(f"batch {batch}" for batch in batches)]),
            Paragraph(
                verdict + "Sizes, groups, dilation, the thread count, the processor and `torch.backends` "
                "count too. The rules are in `_select_conv_backend`, in ",
                backends.FRONT,
                ".",
            ),
        ],
    )


def _loops_section(convolution: backends.BackendCall) -> Section:
    from ...kernels import reference

    operator = f"conv{'_transpose' * convolution.transposed}{len(convolution.sizes[1]) - 2}d"
    blocks: list[Block] = [
        Paragraph(f"Every backend computes the same sums as our reference kernels for `ce.{operator}`.")
    ]
    for result, (primitive, first, second) in OPERATORS[operator].items():
        source = inspect.getsource(reference.KERNELS[primitive]).removeprefix("@kernel\n").rstrip()
        blocks.append(Code(f"# {result} = {primitive}({first}, {second})\n{source}"))
    return Section("The same arithmetic as plain loops", blocks, folded=True)


def _gpu_section(convolution: backends.BackendCall) -> Section:
    rows = [
        (makers, name, backends.file_of(name, "cuda") or "", backends.BACKENDS[name].method)
        for name, makers in convolution.gpu_backends().items()
    ]
    return Section("Backends on a GPU", [Table(rows)], folded=True)
