"""The tree of modules, autograd nodes and operators that a call runs, from torch's profiler."""

import textwrap
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from . import backends, calling, names, nodes, private, tables
from .errors import TorchChangedError
from .sources import Source, python_source

_MODULE = "conv_explorer module "
_ENGINE = "autograd::engine::evaluate_function: "
_DTYPES = {
    "float": torch.float32,
    "double": torch.float64,
    "c10::Half": torch.float16,
    "c10::BFloat16": torch.bfloat16,
    "long int": torch.int64,
    "long long": torch.int64,
    "__int64": torch.int64,
}
# The two operators that choose a backend, and where `input` is among their arguments.
_CHOOSERS = {"_convolution": ("forward", 0), "convolution_backward": ("backward", 1)}


@dataclass
class Event:
    kind: str  # "module", "node", "operator", or "kernel" for C++ that the profiler cannot see
    name: str
    children: list["Event"] = field(default_factory=list)
    overload: str = ""
    source: Source | None = None
    composite: bool = False
    kernel: str | None = None  # the C++ function that computes the operator on this device
    convolution: backends.BackendCall | None = None
    backend: str | None = None


def walk(steps: Iterable[Event]) -> Iterator[Event]:
    for step in steps:
        yield step
        yield from walk(step.children)


@dataclass
class Recording:
    forward: list[Event] = field(default_factory=list)
    backward: list[Event] = field(default_factory=list)
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    notes: list[str] = field(default_factory=list)
    source: Source | None = None  # of the function that was called, if it is written in Python

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


def record(fn: Callable[..., Any], args: Sequence[object], kwargs: Mapping[str, object]) -> Recording:
    """Run `fn`, then its backward with a grad_output of ones."""
    profiles: list[Any] = []
    layers: list[Event] = []

    @contextmanager
    def profiled() -> Iterator[None]:
        with private.profiler() as profile, _marking_modules(fn, layers):
            profiles.append(profile)
            yield

    call = calling.run(fn, args, kwargs, around=profiled)
    tensors = calling.tensors_in((call.result, args, kwargs))
    recording = Recording(device=next((t.device for t in tensors if not t.is_cpu), torch.device("cpu")))
    recording.source = python_source(fn, *args, **kwargs)
    for error in call.refused.values():
        recording.note(f"One argument gets no gradient: {error}")
    graph = list(nodes.walk(call.roots, stop=call.entrances))
    reader = _Reader(recording, layers, graph, bool(call.outputs))
    recording.forward = reader.read(profiles[-1])
    if not call.outputs:
        recording.note(f"There is no backward: no output of {calling.title(fn)} is differentiable.")
        return recording

    inputs = [*call.edges.values(), *(leaf for leaf in map(nodes.leaf_of, graph) if leaf is not None)]
    profiles.clear()
    try:
        pairs = [(output, torch.ones_like(output)) for output in call.outputs]
        with profiled():
            calling.differentiate(pairs, inputs)
    except RuntimeError as error:  # the path up to the failure is still worth seeing
        recording.note(f"The backward stopped: {textwrap.shorten(str(error), 400, placeholder=' …')}")
    if profiles:
        recording.backward = reader.read(profiles[-1])
    return recording


@contextmanager
def _marking_modules(fn: object, layers: list[Event]) -> Iterator[None]:
    """Make each module's forward a range in the profile, named by its index in `layers`."""
    paths = {id(m): path for path, m in fn.named_modules()} if isinstance(fn, torch.nn.Module) else {}
    thread = threading.get_ident()
    open_ranges: list[ExitStack] = []

    def enter(module: torch.nn.Module, args: object) -> None:
        if threading.get_ident() == thread:
            path = paths.get(id(module))
            name = f"{path}: {type(module).__name__}" if path else type(module).__name__
            layers.append(Event("module", name, source=python_source(module.forward)))
            open_ranges.append(ExitStack())
            open_ranges[-1].enter_context(torch.profiler.record_function(f"{_MODULE}{len(layers) - 1}"))

    def leave(module: torch.nn.Module, args: object, output: object) -> None:
        if threading.get_ident() == thread and open_ranges:
            open_ranges.pop().close()

    with register_module_forward_pre_hook(enter), register_module_forward_hook(leave, always_call=True):
        yield


class _Reader:
    """Turns profiler events into steps, and looks up where each one is written."""

    def __init__(
        self,
        recording: Recording,
        layers: list[Event],
        graph: list[torch.autograd.graph.Node],
        needs_backward: bool,
    ) -> None:
        self.recording, self.layers, self.needs_backward = recording, layers, needs_backward
        self.functions = {node.name(): private.function_class(node) for node in graph}
        self.dtypes: dict[int, str] = {}

    def read(self, profile: Any) -> list[Event]:
        with self._noting_changes():
            self.dtypes = private.first_dtypes(profile)
        return self._steps(event for event in profile.function_events if event.cpu_parent is None)

    def _steps(self, events: Iterable[Any]) -> list[Event]:
        steps = []
        for event in sorted(events, key=lambda event: event.time_range.start):
            children = self._steps(event.cpu_children)
            if event.name.startswith(_MODULE):
                steps.append(self.layers[int(event.name.removeprefix(_MODULE))])
                steps[-1].children = children
            elif event.name.startswith(_ENGINE):
                # The engine also visits its own root, and nodes at which it only collects a gradient.
                if event.cpu_children and not event.name.endswith("GraphRoot"):
                    steps.append(self._node(event.name.removeprefix(_ENGINE), children))
            elif event.name.count("::") == 1 and " " not in event.name:
                steps.append(self._operator(event, children))
            else:  # some other range, such as the user's own record_function
                steps += children
        return steps

    def _node(self, name: str, children: list[Event]) -> Event:
        step = Event("node", name.removeprefix("torch::autograd::"), children)
        with self._noting_changes():
            if function := self.functions.get(name):
                step.source = python_source(function.backward)
            elif entry := names.entry_of_node(name):
                step.source = entry.source
        return step

    def _operator(self, event: Any, children: list[Event]) -> Event:
        step = Event("operator", event.name, children, event.overload_name or "")
        namespace, _, name = event.name.partition("::")
        if namespace != "aten":
            return step
        device = self.recording.device.type
        step.source = backends.file_of_operator(name, device)
        with self._noting_changes():
            if operator := tables.operators().get(f"{name}.{step.overload}".rstrip(".")):
                step.composite = operator.is_composite
                if step.source is None:
                    step.source, step.kernel = operator.source, operator.kernel(device)
        if name in _CHOOSERS and self.dtypes.get(event.id) in _DTYPES:
            with self._noting_changes():
                self._add_backend(step, event, *_CHOOSERS[name])
        return step

    def _add_backend(self, step: Event, event: Any, direction: str, first: int) -> None:
        device = self.recording.device
        step.convolution = backends.BackendCall(
            event.input_shapes[first : first + 2],
            _DTYPES[self.dtypes[event.id]],
            device,
            event.concrete_inputs[first + 3 : first + 9],
            self.needs_backward,
        )
        below = [child for child in walk(step.children) if backends.of_operator(child.name)]
        # What ran is the better witness: the caller may have switched a backend off around the call.
        step.backend = (below and backends.of_operator(below[0].name)) or step.convolution.choice()
        if kernel := backends.kernels_of(step.backend, device.type).get(direction):
            for child in below:
                if child.name == below[-1].name:
                    child.kernel = kernel[0]
            if not below:
                step.children.append(Event("kernel", kernel[0], source=kernel[1]))

    @contextmanager
    def _noting_changes(self) -> Iterator[None]:
        try:
            yield
        except TorchChangedError as error:
            self.recording.note(f"Some details are left out: {error}.")
