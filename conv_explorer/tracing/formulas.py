"""What the words in a derivative formula mean. A formula is one C++ expression."""

import re
from collections.abc import Iterable

from . import tables

# Free functions in formulas that are neither operators nor in FunctionsManual.cpp.
_UTILITIES = re.compile(r"[A-Z]\w*|fmap|isDifferentiableType|to_args_\w+")

_GLOSSARY = (
    (r"\bgrad\b", "grad", "grad_output, the gradient that arrives for the result"),
    (r"\bgrads\b", "grads[i]", "the gradient that arrives for output i"),
    (
        r"\.defined\(\)",
        ".defined()",
        "false for C++'s None. The gradient of an output that nothing used is undefined, and counts as zero",
    ),
    (r"\bself\b", "self", "the first tensor argument, which Python calls input"),
    (r"\bresult\d*\b", "result", "the forward's output"),
    (r"\bgrad_input_mask\b", "grad_input_mask", "one bool per input: whether its gradient is wanted"),
    (r"\.conj\(\)", ".conj()", "the complex conjugate, which leaves a real tensor as it is"),
    (r"\bhandle_r_to_c\b", "handle_r_to_c", "keeps the real part when the input was real"),
    (r"\bmaybe_multiply\b", "maybe_multiply", "multiplies, unless the factor is 1"),
    (r"_symint\b|\bsym_", "sym_, _symint", "the same function, for sizes that may be symbolic"),
    (r"\bnot_implemented", "not_implemented", "raises when this gradient is asked for"),
    (r"\bnon_differentiable\b", "non_differentiable", "this input never gets a gradient"),
)


def glossary(formulas: Iterable[str]) -> dict[str, str]:
    """The meaning of each term that a newcomer would stop at."""
    text = " ".join(formulas)
    return {term: meaning for pattern, term, meaning in _GLOSSARY if re.search(pattern, text)}


def helpers(formulas: Iterable[str]) -> list[str]:
    """The functions of FunctionsManual.cpp that the formulas call."""
    return [
        name
        for name in _free_calls(formulas)
        if name.removesuffix("_symint") not in tables.base_names() and not _UTILITIES.fullmatch(name)
    ]


def backward_operators(formulas: Iterable[str]) -> list[str]:
    """The operators made for backward passes that the formulas call. Python can call them too."""
    names = (name.removesuffix("_symint") for name in _free_calls(formulas))
    return [name for name in names if "backward" in name and name in tables.base_names()]


def _free_calls(formulas: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(re.findall(r"(?<![\w.>:])(\w+)\(", " ".join(formulas))))


def grouped(formulas: dict[str, str]) -> dict[str, str]:
    """Inputs that share a formula on one line, as in the table.

    >>> grouped({"input": "f(grad)", "weight": "f(grad)", "bias": "grad"})
    {'input, weight': 'f(grad)', 'bias': 'grad'}
    """
    return {
        ", ".join(name for name in formulas if formulas[name] == formula): formula
        for formula in formulas.values()
    }
