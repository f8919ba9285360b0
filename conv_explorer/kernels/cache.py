"""The compile cache.

Numba's own cache misses edits to a function in another file and changed options, trusts a damaged
file, and shares one index between processes. Here each compiled function is one checksummed file,
replaced atomically, in a folder named after the sources, the compiler and the CPU. Whatever can't be
read is compiled again, and whatever can't be written is only kept in memory.

Numba's private names are used in this file alone.
"""

import hashlib
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import llvmlite
import numba
from numba.core import caching, ccallback, compiler, compiler_lock, serialize

from ..interrupts import uninterrupted
from ..output.files import replacing

PACKAGE = Path(__file__).parent.parent
Result = TypeVar("Result")


def compiled_once(function: Callable[..., Result]) -> Callable[..., Result]:
    """`functools.cache` for what native code points to.

    Two threads must not each make a copy, since the one that is dropped would be freed while in use. And
    Numba does not survive an interrupt in the middle of a compilation.
    """
    remembered = cache(function)

    @cache
    def once(*arguments: Any, **keywords: Any) -> Result:
        with uninterrupted(), compiler_lock.global_compiler_lock:
            return remembered(*arguments, **keywords)

    return once


def cache_folder() -> Path:
    """Where compiled kernels are kept: `$CONV_EXPLORER_CACHE`, or the user's cache folder."""
    if chosen := os.environ.get("CONV_EXPLORER_CACHE"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("conv_explorer")


@cache
def _source_digest(backend: str) -> str:
    home = PACKAGE / "kernels" / backend
    own = sorted(home.rglob("*.py")) if home.is_dir() else [home.with_suffix(".py")]
    sources = [*own, Path(__file__), PACKAGE / "geometry" / "axes.py"]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _short_hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def path_of(backend: str, build: tuple[Any, ...], *names: str) -> Path:
    """The file for the function with these names. `build` is all that shapes it besides the sources."""
    return cache_folder() / f"{backend}-{_short_hash(_source_digest(backend), *build)}" / _short_hash(*names)


def read(path: Path) -> bytes | None:
    """What `write` left there, unless it is gone or damaged."""
    with suppress(OSError):
        content = path.read_bytes()
        if content[:32] == _checksum(path, content[32:]):
            return content[32:]
    return None


def write(path: Path, payload: bytes) -> None:
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(_checksum(path, payload) + payload)


class _Cache(caching.NullCache):
    def __init__(self, backend: str, name: str) -> None:
        self.backend, self.name = backend, name

    def _path(self, signature: Any, codegen: Any) -> Path:
        versions = (sys.version, numba.__version__, llvmlite.__version__)
        options = (numba.config.BOUNDSCHECK, numba.config.OPT)
        return path_of(self.backend, (versions, options, codegen.magic_tuple()), self.name, str(signature))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if payload := read(self._path(sig, target_context.codegen())):
            target_context.refresh()
            return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))
        if self.backend != "reference":
            on_compiling.get()()
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        write(self._path(sig, cres.codegen), serialize.dumps(cres._reduce()))


def _checksum(path: Path, payload: bytes) -> bytes:
    # The names count too, so that a file moved here from another build is not trusted.
    return hashlib.sha256(f"{path.parent.name}/{path.name}".encode() + payload).digest()


@cache
def _announce_compiling() -> None:
    stream = sys.stdout if "ipykernel" in sys.modules else sys.stderr  # a notebook paints stderr as an error
    print("conv_explorer: compiling kernels for this CPU; later runs reuse them.", file=stream)


# Called before each kernel that has to be compiled. A widget sets it, to show the wait in its own place.
on_compiling: ContextVar[Callable[[], None]] = ContextVar("on_compiling", default=_announce_compiling)


def cached_jit(function: Any, backend: str, **options: Any) -> Any:
    """`numba.njit(nogil=True)` with this cache. `backend` names the sources that it depends on."""
    dispatcher = numba.njit(nogil=True, **options)(function)
    dispatcher._cache = _Cache(backend, function.__qualname__)
    dispatcher._compile_for_args = uninterrupted()(dispatcher._compile_for_args)
    return dispatcher


def cached_cfunc(function: Any, signature: Any, backend: str, name: str) -> Any:
    """`numba.cfunc` with this cache. `name` must tell apart all that the sources do not."""
    # Numba derives the symbol from the name, and symbols loaded from different runs must not collide.
    function.__name__ = function.__qualname__ = f"{function.__name__}_{_short_hash(name)}"
    options = {"error_model": "numpy", "_nrt": False}
    compiled: Any = ccallback.CFunc(function, (signature.args, signature.return_type), {}, options)
    compiled._cache = _Cache(backend, name)
    compiled.compile()
    return compiled
