"""From what a user calls an operator to what torch's tables call it."""

import difflib
import inspect
import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch

from . import backends, private, tables
from .errors import UnknownOperatorError
from .tables import Entry

# Nodes that old tracebacks and forum answers name, and the operator that does their work now.
_OLD_NODES = {
    "convolution": "ConvNd Conv",
    "convolution_backward": "ConvNdBackward ConvBackward",
    "_fft_c2c": "FftWithSize",
    "native_batch_norm": "ThnnBatchNorm",
    "_linalg_svd": "Svd SvdHelper",
    "_linalg_eigh": "Symeig",
    "linalg_eig": "Eig",
    "linalg_qr": "Qr",
    "linalg_inv_ex": "Inverse",
    "_linalg_solve_ex": "Solve",
    "_linalg_det": "Det",
    "_to_copy": "To",
}
_TODAY = {f"{old}Backward": name for name, olds in _OLD_NODES.items() for old in olds.split()}

# How each backend's functions are named, or once were, in lower case and without underscores.
_CONVOLUTION = re.compile(
    r"(raw)?(?P<library>cudnn|miopen|mkldnn|thnn|slow|mps|nnpack)?(cuda)?(float|double)?"
    r"(spatial|volumetric)?(full|dilated|depthwise)?conv(olution)?(transpose|dilated|depthwise|nogroup|mm)?"
    r"([123]d)?(forward|updateoutput|"
    r"(?P<backward>backward|updategrad|accgrad)(input|data|weights?|filter|bias|parameters)?)?"
    r"(out)?(cpu|cuda)?(template)?"
)
_NAMESPACE = re.compile(r"^((torch|at|native|aten|ops|_C|_nn|_VF)(::|\.))+")

# Python's spellings of operators, where dropping the underscores is not enough.
_SPECIAL_METHODS = {"truediv": "div", "floordiv": "floor_divide", "mod": "remainder", "getitem": "index"}
_PREFIXES = ("", "linalg_", "fft_", "special_", "_")
_CALL = re.compile(r"\b(?:F|torch|_VF|torch\._C\._nn)\.(\w+)\(")


def entry_of_node(name: str) -> Entry | None:
    """The entry from which a node of exactly this name is generated."""
    nodes = tables.entries_by_node()
    if name in nodes:
        return nodes[name]
    # The nodes of `view_copy` and of `_foreach_add` are made from the entries of `view` and `add`.
    derived = re.fullmatch(r"(\w+)_copy|Foreach(\w+Backward\d+)\w*", name)
    return nodes.get(derived[1] or derived[2]) if derived else None


def operator_of_old_node(name: str) -> str | None:
    """The operator meant by the name of a node that this torch does not have."""
    stem = name.rstrip("0123456789")
    if stem in _TODAY:
        return _TODAY[stem]
    old = _convolution_function(stem.removesuffix("Backward"))
    if old and old["library"]:
        return "convolution_backward" if old["backward"] else "convolution"
    if stem != name and f"{stem}0" in tables.entries_by_node():
        return None  # today's name with a wrong number
    wanted = {stem.lower(), stem.removeprefix("Th").lower()}
    with_entries = [entry.name for entry in tables.entries() if entry.node]
    for operator in [*with_entries, *tables.operators()]:
        if tables.node_stem(operator).lower() in wanted:
            return tables.base_name(operator)
    return None


def _convolution_function(name: str) -> re.Match[str] | None:
    return _CONVOLUTION.fullmatch(name.replace("_", "").lower())


def operator_behind(name: str) -> str | None:
    """The operator that does the work of a C++ function, a backend or an operator that torch has removed."""
    name = _NAMESPACE.sub("", name)
    function = _convolution_function(name)
    if function and function["backward"]:
        return "convolution_backward"
    for operator in tables.operators().values():
        if name in (operator.name, *operator.kernels.values()):
            return tables.base_name(operator.name)
    if function or any(name in (key, backend.forward) for key, backend in backends.BACKENDS.items()):
        return "convolution"
    forward = name.removesuffix("_backward")
    if forward == name:
        return None
    return operator_named(forward) or _TODAY.get(tables.node_stem(forward))


def is_backward(operator: str) -> bool:
    return bool(re.search(r"\w_backward(?!_jvp)", operator))


def operator_named(name: str) -> str | None:
    """The table's spelling of `mul`, `aten::mul.Tensor`, `fft` or `__mul__`."""
    name = re.sub(r"^(torch\.ops\.)?aten(::|\.)|^at::(native::)?|\.default$", "", name)
    if tables.entries_named(name) or name in tables.operators() or name in tables.base_names():
        return name
    if special := re.fullmatch(r"__(\w+)__", name):
        spellings = [special[1], re.sub("^[ri]", "", special[1])]
        candidates = [_SPECIAL_METHODS.get(spelling, spelling) for spelling in spellings]
    else:
        candidates = [prefix + name for prefix in _PREFIXES]
    return next((candidate for candidate in candidates if candidate in tables.base_names()), None)


def object_named(name: str) -> Callable[..., Any] | None:
    """What a Python name such as `F.conv2d`, `torch.fft.fft` or `Conv2d` stands for."""
    path = re.sub(r"^F\.", "nn.functional.", name).removeprefix("torch.").split(".")
    homes: list[Any] = [torch, torch.nn.functional, torch.nn, torch.Tensor]
    for home in homes:
        found: Any = reduce(lambda owner, part: getattr(owner, part, None), path, home)
        if callable(found) and belongs_to_torch(found):
            return found
    return None


def belongs_to_torch(function: object) -> bool:
    """Whether the function's name can be trusted: a user's own `mul` is not torch's."""
    if isinstance(getattr(function, "__self__", None), torch.Tensor):
        return True
    module = getattr(getattr(function, "__objclass__", function), "__module__", None) or ""
    return module.partition(".")[0] in ("torch", "_operator")


def operator_of_function(function: Any) -> str | None:
    """The operator that one of torch's functions is, or is a thin wrapper of."""
    name = private.overload_name(function) or getattr(function, "__name__", "")
    if getattr(function, "__module__", None) == "_operator":
        name = f"__{name}__"
    return operator_named(name)


def operators_called_by(function: Any) -> list[str]:
    """The functions of torch named in the source of a Python function, or of a module's forward."""
    parts = [function]
    if isinstance(function, type) and issubclass(function, torch.nn.Module):
        parts = [function.forward]
        names = function.forward.__code__.co_names
        parts += [getattr(function, name) for name in names if name.endswith("forward")]
    called = []
    for part in parts:
        try:
            source = inspect.getsource(part)
        except (OSError, TypeError):
            continue
        called += _CALL.findall(re.sub(r'(?s)""".*?"""|#[^\n]*', "", source))
    return list(dict.fromkeys(called))


def unknown(name: str) -> UnknownOperatorError:
    known = [*tables.entries_by_node(), *sorted(tables.base_names()), *_TODAY]
    spelled = {word.lower(): word for word in reversed(known)}
    close = difflib.get_close_matches(name.rpartition(".")[2].lower(), spelled, n=4, cutoff=0.65)
    overloads = [o for o in tables.operators() if tables.base_name(o) == tables.base_name(name)]
    # Most nodes are spelt alike, because of their ending. Those that also begin alike are better guesses.
    node = re.fullmatch(r"(?:i?r?(?=fft))?(\w+)backward\d*", name.lower())
    kin = [word for word in tables.entries_by_node() if node and word.lower().startswith(node[1])]
    suggestions = overloads or sorted(kin, key=len)[:4] or [spelled[word] for word in close]
    advice = f" Did you mean {', '.join(suggestions)}?" if suggestions else ""
    return UnknownOperatorError(f"torch {torch.__version__} has no operator or node named {name!r}.{advice}")
