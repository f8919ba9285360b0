"""A case in words and in code: its formula, the reference kernel's source, and a torch snippet."""

import ast
import inspect
from functools import cache
from typing import Any

import numpy as np

from ..geometry import Axis, Settings, compact
from .case import Case
from .terms import roles_of

LETTERS = {"x": ("n", "c", "ih", "iw"), "y": ("n", "m", "oh", "ow"), "w": ("m", "c", "kh", "kw")}
# More values than this would bury the code of a snippet.
LONGEST_SNIPPET = 2000


def number(value: float, digits: int = 7) -> str:
    """
    >>> [number(value) for value in (3.0, -0.0, 0.25, float("nan"), -float("inf"))]
    ['3', '0', '0.25', 'NaN', '-Inf']
    """
    return f"{value + 0.0:.{digits}g}".replace("nan", "NaN").replace("inf", "Inf")


def cell_name(tensor: str, index: tuple[int, ...]) -> str:
    return f"{tensor}[{','.join(map(str, index))}]"


def _keywords(settings: dict[str, Any]) -> list[str]:
    """The settings that are not at their defaults, as in a call."""
    return [f"{name}={compact(value)!r}" for name, value in Settings(**settings).changed().items()]


def title(case: Case) -> str:
    return ", ".join([case.op, *_keywords(case.settings)])


def _position(case: Case, axis: Axis, padding: int, letter: str) -> str:
    def times(factor: int, name: str) -> str:
        return name if factor == 1 else f"{factor}·{name}"

    shift = f"−{padding}" if padding else ""
    position = f"{times(axis.stride, 'o' + letter)}{shift}+{times(axis.dilation, 'k' + letter)}"
    return position if case.conv.padding_mode == "zeros" else f"{case.conv.padding_mode}({position})"


def formula(case: Case, result: str) -> tuple[str, str]:
    """The sum with the current settings written in, and the conditions that go with it.

    >>> ones = np.ones((1, 1, 3, 3))
    >>> print(formula(Case("conv2d", {"input": ones, "weight": ones}, stride=2, padding=1), "grad_weight")[0])
    grad_weight[m,c,kh,kw] = Σ over n,oh,ow of input[n,c,2·oh−1+kh,2·ow−1+kw] × grad_output[n,m,oh,ow]
    """
    roles, ((rows, cols), groups) = roles_of(case.op, result), case.conv.geometry
    if result == "grad_bias":
        n, channel, row, col = LETTERS[roles.side]
        return f"grad_bias[{channel}] = Σ over n,{row},{col} of grad_output[{n},{channel},{row},{col}]", ""
    (top, _), (left, _) = case.conv.padding
    ih, iw = _position(case, rows, top, "h"), _position(case, cols, left, "w")
    ms, cs = case.conv.weight_shape[0] // groups, case.conv.weight_shape[1]
    letters, conditions = dict(LETTERS), []
    channel = "c" if groups == 1 else f"{cs}·g+c"
    if roles.side == "x":
        letters["x"] = ("n", channel, "ih", "iw")
        conditions.append(f"only where ih = {ih} and iw = {iw}")
    else:
        letters["x"] = ("n", channel, ih, iw)
    if groups > 1:
        conditions.append(f"g = m // {ms} is the group, and c counts within it")
    over = {"gather": "c,kh,kw", "scatter": "m,oh,ow,kh,kw", "correlate": "n,oh,ow"}[roles.primitive]
    product = " × ".join(f"{name}[{','.join(letters[side])}]" for name, side in roles.operands.items())
    bias = f" + bias[{letters[roles.side][1]}]" if result == "output" and "bias" in case.operands else ""
    return f"{result}[{','.join(letters[roles.side])}] = Σ over {over} of {product}{bias}", "; ".join(
        conditions
    )


@cache
def listing(primitive: str) -> list[dict[str, Any]]:
    """The reference kernel's lines: their tokens, the names that each binds, and which one adds a term."""
    from pygments.lexers import PythonLexer
    from pygments.token import Comment, Keyword, Operator, String

    from ..kernels import reference

    function = reference.KERNELS.get(primitive, reference.sum_per_channel)
    source = inspect.getsource(getattr(function, "py_func", function))
    source = source[source.index("def ") :]
    lines: list[dict[str, Any]] = [{"tokens": [], "binds": [], "adds": False} for _ in source.splitlines()]
    styles = {Keyword: "keyword", Operator.Word: "keyword", Comment: "comment", String: "comment"}
    row = 0
    for token, text in PythonLexer().get_tokens(source):
        style = next((name for kind, name in styles.items() if token in kind), "")
        for offset, part in enumerate(text.split("\n")):
            row += offset > 0
            if part:
                tokens = lines[row]["tokens"]
                joined = tokens.pop()[1] if tokens and tokens[-1][0] == style else ""
                tokens.append([style, joined + part])
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            lines[node.lineno - 1]["binds"].append(node.id)
        elif isinstance(node, ast.AugAssign):
            lines[node.lineno - 1]["adds"] = True
    return lines


def _literal(values: Any, indent: int) -> str:
    """Nested lists with one innermost list on each line."""
    if not isinstance(values, list):
        return repr(values).removesuffix(".0")
    separator = ",\n" + " " * (indent + 1) if isinstance(values[0], list) else ", "
    return f"[{separator.join(_literal(value, indent + 1) for value in values)}]"


def snippet(case: Case, result: str) -> str:
    """A torch program that rebuilds the case and prints the result."""
    lines = ["import torch", "import torch.nn.functional as F", ""]
    is_short = sum(operand.size for operand in case.operands.values()) <= LONGEST_SNIPPET
    if not is_short:
        lines.append("# Too many values to write out: these have the same shapes.")
    elif not all(np.isfinite(operand).all() for operand in case.operands.values()):
        lines.insert(0, "from math import inf, nan")
    for name, operand in case.operands.items():
        values = f"torch.randn{operand.shape}"
        if is_short:
            values = f"torch.tensor(\n    {_literal(operand.tolist(), 4)}, dtype=torch.float64)"
        lines.append(f"{name} = {values}{'' if name == 'grad_output' else '.requires_grad_()'}")
    if result == "grad_bias" and "bias" not in case.operands:
        dtype = "dtype=torch.float64, " if is_short else ""
        lines.append(f"bias = torch.zeros({case.shape('bias')[0]}, {dtype}requires_grad=True)")
    pad, settings = case.conv.torch_call
    input = f"F.pad(input, {', '.join(map(repr, pad.values()))})" if pad else "input"
    bias = ["bias"] if result == "grad_bias" or "bias" in case.operands else []
    shown = result if result == "output" else f"{result.removeprefix('grad_')}.grad"
    call = f"output = F.{case.op}({', '.join([input, 'weight', *bias, *_keywords(settings)])})"
    return "\n".join([*lines, "", call, "output.backward(grad_output)", f"print({shown})", ""])
