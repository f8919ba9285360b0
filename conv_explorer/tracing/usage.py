"""How Python calls an operator that is itself a backward."""

import re
from typing import NamedTuple

from . import formulas, names, tables

# The words with which a function's name asks for each gradient. Some gave both parameters' at once.
_GRADIENTS = {
    "grad_input": "input|data",
    "grad_weight": "weight|filter|parameters",
    "grad_bias": "bias|weights|parameters",
}
_CONVOLUTION_CALL = """\
input, weight = torch.randn{input}, torch.randn{weight}
grad_output = torch.randn{output}
{results} = torch.ops.aten.convolution_backward(
    grad_output, input, weight, bias_sizes=[6], stride={ones}, padding={zeros},
    dilation={dilation}, transposed={transposed}, output_padding={zeros}, groups={groups},
    output_mask={mask},  # which of grad_input, grad_weight and grad_bias to compute
)"""


class Usage(NamedTuple):
    text: str
    code: str


def of_convolution(name: str) -> Usage:
    """A whole example of `convolution_backward`, for the kind of layer and the gradient that `name` names."""
    name = name.lower()
    rank = int(digit[1]) if (digit := re.search(r"([123])d", name)) else 3 if "volumetric" in name else 2
    transposed = "transpose" in name or "full" in name
    groups, dilation = 3 if "depthwise" in name else 1, 2 if "dilated" in name else 1
    mask = [bool(re.search(words, name)) for words in _GRADIENTS.values()]
    if not any(mask):
        mask = [True] * 3
    code = _CONVOLUTION_CALL.format(
        input=(2, 3, *[8] * rank),
        weight=(3, 6 // groups, *[3] * rank) if transposed else (6, 3 // groups, *[3] * rank),
        output=(2, 6, *[8 + 2 * dilation if transposed else 8 - 2 * dilation] * rank),
        results=", ".join(result if wanted else "_" for result, wanted in zip(_GRADIENTS, mask, strict=True)),
        ones=[1] * rank,
        zeros=[0] * rank,
        dilation=[dilation] * rank,
        transposed=transposed,
        groups=groups,
        mask=mask,
    )
    return Usage("This call works on every device, and chooses the backend itself:", code)


def of_operator(name: str) -> Usage:
    """The call of one overload, or of the first of a base name's, with its parameters' names as arguments."""
    base = tables.base_name(name)
    if names.operator_behind(base) == "convolution_backward":
        return of_convolution(base)
    overloads = (o for o in tables.operators().values() if name in (o.name, tables.base_name(o.name)))
    operator = min(overloads, key=lambda overload: overload.writes_to_out)
    keywords = tables.parameter_list(operator.schema).partition("*, ")[2]
    arguments = [
        f"{parameter}={parameter}" if re.search(rf" {parameter}\b", keywords) else parameter
        for parameter in tables.parameter_names(operator.schema)
    ]
    callers = [
        f"`{entry.node}`"
        for entry in tables.entries()
        if not names.is_backward(entry.name) and base in formulas.backward_operators(entry.formulas.values())
    ]
    return Usage(
        (f"The formulas of {', '.join(callers[:3])} show what to pass it. " if callers else "")
        + f"`ce.call_backward` on the forward fills in the arguments for you. It is `{operator.schema}`:",
        f"torch.ops.aten.{operator.name}({', '.join(arguments)})",
    )
