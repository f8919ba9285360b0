"""Places in torch's repository, with links that match the installed version."""

import inspect
import re
from pathlib import Path
from typing import Any, NamedTuple

import torch

NATIVE = "aten/src/ATen/native/"
OPERATOR_TABLE = NATIVE + "native_functions.yaml"
DERIVATIVE_TABLE = "tools/autograd/derivatives.yaml"
NODE_GENERATOR = "tools/autograd/gen_autograd_functions.py"
BINDING_GENERATOR = "tools/autograd/gen_python_functions.py"
HELPERS = "torch/csrc/autograd/FunctionsManual.cpp"
HANDWRITTEN_NODES = "torch/csrc/autograd/functions/"


def revision() -> str:
    """The release's tag. A development build has none, so it gets its commit, or else `main`."""
    release = torch.__version__.partition("+")[0]
    if match := re.fullmatch(r"(\d+\.\d+\.\d+)(\.post\d+)?", release):
        return f"v{match[1]}"
    commit = str(torch.version.git_version)
    return commit if re.fullmatch(r"[0-9a-f]{40}", commit) else "main"


class Source(NamedTuple):
    """A path inside torch's repository or, with `in_torch=False`, a file of the user's."""

    path: str
    line: int | None = None
    in_torch: bool = True

    @property
    def url(self) -> str | None:
        if not self.in_torch:
            return None
        anchor = f"#L{self.line}" if self.line else ""
        return f"https://github.com/pytorch/pytorch/blob/{revision()}/{self.path}{anchor}"

    @property
    def label(self) -> str:
        """A place in torch is shortened to its file's name; the link gives the rest."""
        return str(self).rpartition("/native/")[2].rpartition("/autograd/")[2] if self.in_torch else str(self)

    def __str__(self) -> str:
        return f"{self.path}:{self.line}" if self.line else self.path


def python_source(function: Any, /, *args: object, **kwargs: object) -> Source | None:
    """Where a function is written, if that is in Python.

    `F.max_pool2d` and its kin only choose between two functions by a flag: the arguments say which.
    """
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code and {"if_true", "if_false", "arg_name", "arg_index"} <= set(code.co_freevars):
        switch = inspect.getclosurevars(inspect.unwrap(function)).nonlocals
        flag = kwargs.get(switch["arg_name"], dict(enumerate(args)).get(switch["arg_index"]))
        return python_source(switch["if_true" if flag else "if_false"], *args, **kwargs)
    if code is None:
        return None
    file, package = Path(code.co_filename), Path(torch.__file__).parent
    if file.is_relative_to(package):
        return Source(file.relative_to(package.parent).as_posix(), code.co_firstlineno)
    return Source(str(file), code.co_firstlineno, in_torch=False)
