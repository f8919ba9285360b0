"""See, verify and replace the gradients of conv2d and conv_transpose2d.

The public API is what `__all__` lists, here and in `grad`, `nn` and `recipes`. Every name loads on
first use, so importing the package compiles nothing and imports neither torch nor Numba.
"""

from typing import TYPE_CHECKING, Any

from . import aliases as _aliases
from .interrupts import load as _load

__version__ = "0.1.0"
_aliases.install()

__all__ = [
    "Rules",
    "backward_of",
    "call_backward",
    "check",
    "check_results",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "convert",
    "explain",
    "explore",
    "explore_model",
    "export_cases",
    "grad",
    "graph",
    "intercept",
    "nn",
    "plan",
    "recipes",
    "survey",
    "unconvert",
    "where",
]

_SUBMODULES = ("grad", "nn", "recipes")
_HOMES = {
    "functional": ("conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"),
    "operators.planning": ("plan",),
    "autograd.rules": ("Rules",),
    "autograd.interception.handle": ("intercept",),
    "nn": ("convert", "unconvert"),
    "explorer": ("explain", "explore", "explore_model", "survey"),
    "checking": ("check", "check_results", "export_cases"),
    "tracing": ("where", "backward_of", "call_backward", "graph"),
}

if TYPE_CHECKING:
    from . import grad, nn, recipes
    from .autograd.interception.handle import intercept
    from .autograd.rules import Rules
    from .checking import check, check_results, export_cases
    from .explorer import explain, explore, explore_model, survey
    from .functional import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d
    from .nn import convert, unconvert
    from .operators.planning import plan
    from .tracing import backward_of, call_backward, graph, where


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
