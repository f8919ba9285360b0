"""See, verify and replace the gradients of conv2d and conv_transpose2d.

The public API is what `__all__` lists, here and in `grad`, `nn` and `recipes`. Every name loads on
first use, so importing the package compiles nothing and imports neither torch nor Numba.
"""

from typing import TYPE_CHECKING, Any

from .interrupts import load as _load

__version__ = "0.1.0"

__all__ = [
    "Rules",
    "backward_of",
    "call_backward",
    "check",
    "check_results",
    "conv2d",
    "conv_transpose2d",
    "convert",
    "explain",
    "explore",
    "explore_model",
    "export_cases",
    "grad",
    "graph",
    "nn",
    "plan",
    "recipes",
    "where",
]

_SUBMODULES = ("grad", "nn", "recipes")
_HOMES = {
    "functional": ("conv2d", "conv_transpose2d"),
    "planning": ("plan",),
    "autograd.rules": ("Rules",),
    "nn": ("convert",),
    "story": ("explain", "explore", "explore_model"),
    "reports.checking": ("check", "check_results", "export_cases"),
    "reports.tracing": ("where", "backward_of", "call_backward", "graph"),
}

if TYPE_CHECKING:
    from . import grad, nn, recipes
    from .autograd.rules import Rules
    from .functional import conv2d, conv_transpose2d
    from .nn import convert
    from .planning import plan
    from .reports.checking import check, check_results, export_cases
    from .reports.tracing import backward_of, call_backward, graph, where
    from .story import explain, explore, explore_model


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return _load(name)
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = value = getattr(_load(home), name)
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
