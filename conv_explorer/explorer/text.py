"""A case in words and in code: its formula, the reference kernel's source, and a torch snippet."""

import ast
import inspect
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ..geometry import Settings, compact
from ..geometry.tables import is_transposed
from .case import Case
from .sheet import Sheet
from .terms import roles_of

SIGNS = {"gather": "⋆", "scatter": "⊗", "correlate": "⋆"}
_SIGN_WORDS = {
    "⋆": "slide the second over the first, multiply and add",
    "☆": "slide the first over the second, multiply and add",
    "⊗": "each cell of the first adds a scaled copy of the second",
}
# More values than this would bury the code of a snippet.
LONGEST_SNIPPET = 2000


def is_exact(written: str, value: float) -> bool:
    """Whether no digit was dropped. What float32 adds to a decimal, such as 0.1, doesn't count."""
    value = float(value)
    return not abs(float(written) - value) > (0 if value.is_integer() else abs(value) * 2**-24)


def number(value: float, digits: int = 7) -> str:
    """Only an integer is written as one, and with all its digits below a million.

    >>> [number(value, 3) for value in (2.001, -1234.5, 50104.0)]
    ['2.0', '-1234.5', '50104']
    >>> [number(value) for value in (3.0, -0.0, 0.25, float("nan"), -float("inf"))]
    ['3', '0', '0.25', 'NaN', '-Inf']
    """
    written = f"{value + 0.0:.{digits}g}"
    if 1 <= abs(float(written)) < 1e6 and float(written).is_integer():
        return f"{value:.{0 if is_exact(f'{value:.0f}', value) else 1}f}"
    return written.replace("nan", "NaN").replace("inf", "Inf")


def cell_text(value: float) -> str:
    """A number that fits in a cell, with two digits or more.

    >>> [cell_text(value) for value in (0.0012, 0.0014, -0.00012, 0.0141, 3.14159, 1234.5, 2e5)]
    ['0.0012', '0.0014', '-1.2e-4', '0.014', '3.14', '1234.5', '2e5']
    """
    size = abs(float(value))
    if np.isfinite(size) and size and not 0.001 <= size < 1e5:
        digits, exponent = f"{value:.1e}".split("e")
        return f"{digits.removesuffix('.0') if is_exact(f'{value:.1e}', value) else digits}e{int(exponent)}"
    return number(float(value), 2 if size < 1 else 3)


def by_axis(counts: Sequence[int], cell: str = "cell") -> list[tuple[int, str]]:
    """A count for each axis with what it counts, or one for all if they are the same."""
    nouns = [cell] if len(set(counts)) == 1 else ["plane", "row", "column"][-len(counts) :]
    return list(zip(counts, nouns, strict=False))


def cell_name(tensor: str, index: tuple[int, ...]) -> str:
    return f"{tensor}[{','.join(map(str, index))}]"


def layer_name(name: str) -> str:
    """In a sentence, a name such as `4` or `0.1` would read as a number."""
    return f"layer {name}" if name[:1].isdigit() else name


def _keywords(settings: dict[str, Any]) -> list[str]:
    """The settings that are not at their defaults, as in a call."""
    return [f"{name}={compact(value)!r}" for name, value in Settings(**settings).changed().items()]


def title(case: Case) -> str:
    return ", ".join([case.op, *_keywords(case.settings)])


def letters_of(case: Case, side: str, *, by_group: bool = True) -> tuple[str, ...]:
    """The letter of each axis of a side. For the reader they follow the tensors, whichever side those are on:
    the input is always `[n,c,ih,iw]`, and the output `[n,m,oh,ow]`.

    The weight's second letter counts within a group, so `by_group` makes x's channel such as `2·g+c`."""
    x, y = [("c", "i"), ("m", "o")][:: -1 if is_transposed(case.op) else 1]
    first, second, position = {"x": ("n", *x), "y": ("n", *y), "w": (y[0], x[0], "k")}[side]
    if side == "x" and by_group and (groups := case.conv.geometry.groups) > 1:
        rows, cs = case.conv.weight_shape[:2]
        group = y[0] if rows == groups else "g"
        second = group if cs == 1 else f"{cs}·{group}+{second}"
    return first, second, *(position + axis for axis in "dhw"[-case.rank :])


def summed_letter(case: Case, result: str) -> str:
    """The letter of the leading axis that a result's sum runs over."""
    m, c = letters_of(case, "w")[:2]
    return {"n": "n", "m": m, "c": c}[roles_of(case.op, result).summed]


def key(case: Case, result: str, sheet: Sheet, wired: bool) -> list[tuple[list[str], str]]:
    """What the letters of the formula and of the rulers mean, and the signs, unless wires replace those."""
    axes = "dhw"[-case.rank :]
    where = ("position", "row, column", "plane, row, column")[case.rank - 1]
    channels = {"c": "input channel", "m": "output channel"}
    if (shared := letters_of(case, "x")[1]) == letters_of(case, "y")[1]:  # each channel is a group
        channels[shared] = "channel, of input and output alike"
    meanings = [(["n"], "sample"), *(([letter], words) for letter, words in channels.items())]
    meanings += [(["g"], "group")] * (case.conv.geometry.groups > 1)
    for letter, name in (("i", "input"), ("o", "output"), ("k", "kernel")):
        meanings.append(([letter + axis for axis in axes], f"{where} of the {name}"))
    written = set(re.findall(r"\w+", " ".join(formula(case, result))))
    written |= {letter for panel in sheet.panels for letter in panel.letters[2:]}
    for panel in sheet.panels:  # the fields that open another plane
        written |= {letter for letter, size in zip(panel.letters, panel.values.shape[:2]) if size > 1}  # noqa: B905
    if not wired:
        written |= {item for step in sheet.steps for item in step.items if isinstance(item, str)}
    meanings += [([sign], words) for sign, words in _SIGN_WORDS.items()]
    return [entry for entry in meanings if entry[0][0] in written]


def _times(factor: int, name: str) -> str:
    return name if factor == 1 else f"{factor}·{name}"


def _x_positions(case: Case) -> list[str]:
    """Where a position of y and a tap meet x, along each axis."""
    positions, conv = [], case.conv
    letters = (letters_of(case, side)[2:] for side in "yw")
    for axis, (padding, _), o, k in zip(conv.geometry.axes, conv.padding, *letters, strict=True):
        position = f"{_times(axis.stride, o)}{f'−{padding}' if padding else ''}+{_times(axis.dilation, k)}"
        positions.append(position if conv.padding_mode == "zeros" else f"{conv.padding_mode}({position})")
    return positions


def formula(case: Case, result: str) -> tuple[str, str]:
    """The sum with the current settings written in, and the conditions that go with it.

    >>> ones = np.ones((1, 1, 3, 3))
    >>> print(formula(Case("conv2d", {"input": ones, "weight": ones}, stride=2, padding=1), "grad_weight")[0])
    grad_weight[m,c,kh,kw] = Σ over n,oh,ow of input[n,c,2·oh−1+kh,2·ow−1+kw] × grad_output[n,m,oh,ow]
    """
    roles, groups = roles_of(case.op, result), case.conv.geometry.groups
    letters = {side: list(letters_of(case, side, by_group=result != "grad_bias")) for side in "xyw"}
    if result == "grad_bias":
        n, channel, *position = letters[roles.side]
        summed, cell = ",".join([n, *position]), ",".join(letters[roles.side])
        return f"grad_bias[{channel}] = Σ over {summed} of grad_output[{cell}]", ""
    (m, c, *taps), positions = letters["w"], letters["y"][2:]
    over = {"gather": [c, *taps], "scatter": [m, *positions, *taps], "correlate": ["n", *positions]}[
        roles.primitive
    ]
    conditions = []
    if roles.side == "x":
        meets = (f"{i} = {at}" for i, at in zip(letters["x"][2:], _x_positions(case), strict=True))
        conditions.append(f"only where {' and '.join(meets)}")
    else:
        letters["x"][2:] = _x_positions(case)
    if groups > 1:
        ms, cs = case.conv.weight_shape[0] // groups, case.conv.weight_shape[1]
        letters["w"][1] = "0" if cs == 1 else c
        over = [letter for letter in over if (letter, 1) not in ((c, cs), (m, ms))]
        conditions += [f"g = {m} // {ms} is the group of {m}"] * (ms > 1) + [
            f"{c} counts within the group"
        ] * (cs > 1)
    product = " × ".join(f"{name}[{','.join(letters[side])}]" for name, side in roles.operands.items())
    if result == "output" and "bias" in case.operands:
        product += f", plus bias[{letters[roles.side][1]}]"
    return f"{result}[{','.join(letters[roles.side])}] = Σ over {','.join(over)} of {product}", "; ".join(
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
    pad, settings = case.conv.as_torch_call()
    input = f"F.pad(input, {', '.join(map(repr, pad.values()))})" if pad else "input"
    bias = ["bias"] if result == "grad_bias" or "bias" in case.operands else []
    shown = result if result == "output" else f"{result.removeprefix('grad_')}.grad"
    call = f"output = F.{case.op}({', '.join([input, 'weight', *bias, *_keywords(settings)])})"
    return "\n".join([*lines, "", call, "output.backward(grad_output)", f"print({shown})", ""])
