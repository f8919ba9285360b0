"""From "FILE.py:NAME" or "MODULE:NAME" to the object."""

import difflib
import importlib
import importlib.machinery
import importlib.util
import re
import sys
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from .outcomes import FAULTS, raised

LARGEST_SOURCE = 2**24  # bytes


def load(reference: str) -> Any:
    """The file is imported, not run as a script, and can import its neighbours.

    >>> load("torch.nn:Conv2d")
    <class 'torch.nn.modules.conv.Conv2d'>

    Two names, as in "layers.py:forward,backward", give a pair.
    """
    place, _, name = reference.rpartition(":")
    place = place.removesuffix(":")  # as pytest spells it
    if not place or not all(part.isidentifier() for part in re.split("[.,]", name)):
        raise ValueError(f"expected FILE.py:NAME, with the name of what to check, but got {reference!r}")
    path = Path(place).expanduser()
    is_module = not path.is_file() and path.suffix != ".py" and all(map(str.isidentifier, place.split(".")))
    if not is_module:
        _check_source(path)
    arguments, sys.argv = sys.argv, [place]  # for a file that parses its arguments on import
    try:
        module = _import_module(place) if is_module else _import_file(path.resolve())
    except SyntaxError as error:
        raise ImportError(f"cannot import {place}: {_syntax_problem(error)}") from None
    except FAULTS as error:
        reason, _, line, _ = raised(error)
        raise ImportError(f"cannot import {place}: it raised {reason}" + f" [{line}]" * bool(line)) from None
    finally:
        sys.argv = arguments
    found = tuple(_member(module, place, one) for one in name.split(","))
    return found if len(found) > 1 else found[0]


def _member(module: ModuleType, place: str, name: str) -> Any:
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        own = [
            key for key, value in vars(module).items() if getattr(value, "__module__", 0) == module.__name__
        ]
        near = difflib.get_close_matches(name, vars(module)) or own[:8]
        raise ValueError(
            f"{place} defines no {name!r}" + f"; it has {', '.join(near)}" * bool(near)
        ) from None


def _check_source(path: Path) -> None:
    if not path.is_file():
        raise FileNotFoundError(
            f"cannot read {path}: {'it is a folder' if path.is_dir() else 'there is no such file'}"
        )
    if path.suffix == ".ipynb":
        raise ValueError(f"{path} is a notebook; call conv_explorer.check in one of its cells")
    if path.stat().st_size > LARGEST_SOURCE:
        raise ValueError(f"{path} is larger than {LARGEST_SOURCE >> 20} MiB, the limit for a Python file")
    source = path.read_bytes()
    if b"\0" in source:
        kind = "saved as UTF-16" if source[:2] in (b"\xff\xfe", b"\xfe\xff") else "not a text file"
        raise ValueError(f"{path} is {kind}, which Python can't import; save the source as UTF-8")


def _syntax_problem(error: SyntaxError) -> str:
    advice = "; save it as UTF-8" if "codec" in error.msg or "utf-8" in error.msg.lower() else ""
    return f"{Path(error.filename or '').name}, line {error.lineno}: {error.msg}{advice}"


def _import_module(name: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    root = path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    parts = path.relative_to(root).with_suffix("").parts
    sys.path.insert(0, str(root))
    if (
        len(parts) > 1 and path.suffix == ".py" and "." not in parts[-1]
    ):  # its relative imports need the package
        sys.path.append(str(path.parent))
        return importlib.import_module(".".join(parts).removesuffix(".__init__"))
    # A file called torch.py or random.py must not take the place of that module.
    name = (
        path.stem
        if path.stem.isidentifier() and path.stem not in sys.modules
        else f"checked file {path.stem}"
    )
    loader = importlib.machinery.SourceFileLoader(name.replace(".", "_"), str(path))
    spec = importlib.util.spec_from_file_location(loader.name, path, loader=loader)
    assert spec is not None
    sys.modules[loader.name] = module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module
