"""Show versions, the CPU, threads, the cache folder, and which backends can run here."""

import argparse
import os
import platform
from collections.abc import Callable
from importlib import import_module, metadata

from .. import __version__

PACKAGES = (
    "numpy",
    "numba",
    "llvmlite",
    "numba-cuda",
    "cuda-core",
    "cuda-bindings",
    "torch",
    "matplotlib",
    "jupyterlab",
    "ipywidgets",
    "anywidget",
)
# Those that the CPU kernels gain from, by LLVM's names.
FEATURES = ("sse2", "avx", "avx2", "fma", "avx512f", "neon", "sve")


def configure(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> int:
    sections: dict[str, dict[str, Callable[[], str]]] = {
        "Machine": {
            "system": platform.platform,
            "CPU": _cpu,
            "features": _features,
            "threads": _threads,
            "cache": _cache,
        },
        "Backends": {"reference": _reference, "cpu": _tuned, "cuda": _cuda, "torch": _torch},
    }
    print("Versions")
    _show("conv-explorer", __version__)
    _show("Python", platform.python_version())
    for package in PACKAGES:
        _show(package, _version(package))
    for title, rows in sections.items():
        print(f"\n{title}")
        for name, find in rows.items():
            try:
                _show(name, find())
            except Exception as error:  # a broken installation is what this command is for
                _show(name, f"unavailable: {type(error).__name__}: {error}")
    return 0


def _show(name: str, text: str) -> None:
    print(f"  {name:<14} {text}", flush=True)


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _cpu() -> str:
    from ..kernels.cpu.machine import machine

    cpu = machine()
    vectors = f"{cpu.registers} vector registers of {8 * cpu.vector_bytes} bits"
    return f"{cpu.name}, {vectors}, L2 {cpu.l2 >> 10} KiB, L3 {cpu.l3 >> 10} KiB"


def _features() -> str:
    from ..kernels.cpu.machine import features

    return " ".join(name for name in FEATURES if name in features()) or "none"


def _threads() -> str:
    from ..kernels.cpu.threads import default_threads

    return f"{default_threads()} on arrays (NUMBA_NUM_THREADS); tensors follow torch's"


def _cache() -> str:
    from ..kernels.cache import cache_folder

    folder = cache_folder().absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        return f"{folder} (not writable, so every run compiles anew; set CONV_EXPLORER_CACHE)"
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    return f"{folder} ({size / 1e6:.1f} MB)"


def _reference() -> str:
    import_module("..kernels.reference", __package__)
    return "available: plain loops"


def _tuned() -> str:
    import_module("..kernels.cpu", __package__)
    return "available: the default for arrays and CPU tensors"


def _cuda() -> str:
    from ..kernels.cuda.availability import SIMULATE, status

    runs_on, detail = status()
    return f"available: {detail}" if runs_on else f"unavailable: {detail}. {SIMULATE}"


def _torch() -> str:
    import torch

    gpus = (
        f"CUDA {torch.version.cuda}, GPUs: {torch.cuda.device_count()}"
        if torch.version.cuda
        else "built without CUDA"
    )
    return f"available: threads: {torch.get_num_threads()}, {gpus}"
