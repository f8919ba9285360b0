"""`explain`, `explore`, `explore_model` and `survey`. matplotlib, Jupyter and torch load only when needed."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..geometry import choice
from ..geometry.tables import is_transposed
from ..interrupts import load
from .case import Case, as_arrays
from .examples import PRESETS, Example
from .exhibit import Exhibit
from .story import Story

if TYPE_CHECKING:
    from .network.report import Survey
    from .network.widget import ModelExplorer
    from .widget.explorer import Explorer

__all__ = ["Story", "explain", "explore", "explore_model", "survey"]


def explain(
    input: Any,
    weight: Any,
    bias: Any = None,
    *,
    grad_output: Any = None,
    op: str = "conv2d",
    **settings: Any,
) -> Story:
    """The terms behind every number of one convolution and its gradients.

    The operands are NumPy arrays or tensors, shaped as `op` takes them, and are copied. `settings` are
    `op`'s keywords. Without a `grad_output`, seeded small integers stand in.

    >>> import numpy as np
    >>> x, w, g = np.array([[[[1.0, 2.0, 3.0]]]]), np.ones((1, 1, 1, 2)), np.array([[[[1.0, 10.0]]]])
    >>> story = explain(x, w, grad_output=g)
    >>> story.value("grad_weight")
    array([[[[21., 32.]]]])
    >>> for term in story.terms("grad_weight", (0, 0, 0, 1)):
    ...     print(term)
    input[0, 0, 0, 1] * grad_output[0, 0, 0, 0] = 2 * 1
    input[0, 0, 0, 2] * grad_output[0, 0, 0, 1] = 3 * 10
    """
    operands = as_arrays(input, weight, bias, grad_output)
    return Story(Exhibit.of(Case(op, operands, None, **settings)), input)


def explore(
    input: Any = None,
    weight: Any = None,
    bias: Any = None,
    *,
    grad_output: Any = None,
    op: str | None = None,
    candidate: Any = None,
    result: str | None = None,
    cell: Any = None,
    view: str | None = None,
    preset: str | None = None,
    **settings: Any,
) -> "Explorer":
    """The widget in which to point at a cell of a result and see its terms.

    It takes what `explain` takes; `op` is "conv2d" unless given. Without operands it opens an example,
    which `preset` and the settings (also `input_size`, `kernel_size`, `batch`, `in_channels`,
    `out_channels` and `bias=True`) shape. `result`, `view` and `cell` say where it opens.

    A `candidate` is anything that `check` takes, with the same `op`. It stands in for our kernel, and
    its wrong cells are marked.

    >>> explorer = explore(stride=2, result="grad_input")
    >>> explorer.cell = (0, 0, 2, 2)
    >>> len(explorer.story.terms(explorer.result, explorer.cell))
    4
    """
    start = PRESETS[choice("preset", "plain" if preset is None else preset, PRESETS)]
    signed, first_result, fixed = None, start.result, {}
    if candidate is not None:
        signed = candidate, op or start.settings.op
        adapted = load("candidates.candidate").adapt(*signed)
        op, first_result = adapted.op, first_result if first_result in adapted.results else adapted.results[0]
        signed = candidate, op if "output" in adapted.results else signed[1]
        fixed = _settings_of_layer(op, dict(adapted.built_in))
    if input is None and weight is None and grad_output is None:
        if not isinstance(bias, bool | None):
            raise TypeError("without input and weight, bias must be True or False")
        chosen = {name: value for name, value in {"op": op, "bias": bias}.items() if value is not None}
        exhibit = Exhibit(start.settings.changed(**fixed | chosen | settings).case({}, signed))
    elif preset is not None:
        raise TypeError("a preset brings its own operands: give either preset, or input and weight")
    else:
        case = Case(op or Example().op, as_arrays(input, weight, bias, grad_output), signed, **settings)
        exhibit = Exhibit.of(case)
    with load("explorer.widget.display").progress_shown():
        widget = load("explorer.widget.explorer").Explorer
        return widget(exhibit, result or first_result, view or start.view, cell, like=input)


def _settings_of_layer(op: str, built_in: dict[str, Any]) -> dict[str, Any]:
    """An example that suits a candidate whose settings are fixed, as a module's are."""
    if "weight_size" in built_in:
        m, c, *kernel = built_in.pop("weight_size")
        channels = (c * built_in.get("groups", 1), m)[:: -1 if is_transposed(op) else 1]
        spans = (
            d * (k - 1) + 1 for d, k in zip(built_in.get("dilation", (1,) * len(kernel)), kernel, strict=True)
        )
        built_in |= {"in_channels": channels[0], "out_channels": channels[1], "kernel_size": kernel}
        built_in["input_size"] = [span + 2 for span in spans]
    return built_in


def survey(model: Any, input: Any, loss: Callable[[Any], Any] | None = None) -> "Survey":
    """A row for each convolution of a torch model, and what looks wrong, after one forward and one backward.

    `input` is a tensor, a tuple or a dict of the model's arguments, an image or an image's path. `loss`
    takes the model's output and gives one number. The model is left as it was.

    >>> import torch
    >>> model = torch.nn.Sequential(torch.nn.Conv1d(1, 2, 5), torch.nn.ConvTranspose1d(2, 1, 3, stride=2))
    >>> found = survey(model, torch.randn(1, 1, 16))
    >>> [row.receptive_field for row in found.layers], [(f.kind, f.layer) for f in found.findings]
    ([(5,), (6,)], [('checkerboard', '1')])
    """
    step = load("explorer.network.recording").record(model, input, loss, keep=False)
    return load("explorer.network.report").Survey(step)


def explore_model(
    model: Any, input: Any, *, loss: Callable[[Any], Any] | None = None, layer: Any = None
) -> "ModelExplorer":
    """The overview of `survey`, above the explorer on any of the model's convolutions.

    `input` and `loss` are as for `survey`. `layer` is the name, number or module to open first. Without it,
    that is the layer of the gravest finding, or else the first. The model is left as it was.

    >>> import torch
    >>> model = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 3), torch.nn.ReLU(), torch.nn.Conv2d(2, 1, 3))
    >>> explore_model(model, torch.randn(1, 1, 8, 8), loss=torch.sum).layers
    ('0', '2')
    """
    step = load("explorer.network.recording").record(model, input, loss, keep=True)
    with load("explorer.widget.display").progress_shown():
        return load("explorer.network.widget").ModelExplorer(
            load("explorer.network.capture").Capture(step), layer
        )
