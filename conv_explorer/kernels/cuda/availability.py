"""Whether the CUDA kernels can run in this process, and if not, what to do about it."""

import os
import subprocess
import sys
from functools import cache
from typing import NamedTuple

import numba
import numpy as np

INSTALL = 'pip install ".[cuda]" in the conv-explorer checkout'
SIMULATE = "To run the same kernels slowly without a GPU, set NUMBA_ENABLE_CUDASIM=1 before Python starts."


class Status(NamedTuple):
    runs_on: str | None  # "gpu", "simulator", or None if the kernels can't run
    detail: str  # what they run on, or why they can't


@cache
def status() -> Status:
    try:
        from numba import cuda
    except (ImportError, AttributeError) as error:
        return Status(None, f"numba.cuda fails to import ({error}); run {INSTALL}")
    if numba.config.ENABLE_CUDASIM:
        return Status("simulator", "Numba's CUDA simulator, on the CPU")
    package = "numba-cuda" if cuda.implementation == "NVIDIA" else "Numba's built-in CUDA target"
    if package == "numba-cuda" and not hasattr(np, "row_stack"):
        return Status(
            None, f'numba-cuda can\'t compile with NumPy {np.__version__}; run pip install "numpy<2.5"'
        )
    cause = "the driver lists none"
    try:
        names = [gpu.name if isinstance(gpu.name, str) else gpu.name.decode() for gpu in cuda.gpus]
    except Exception as error:  # the two packages, and the bindings below them, each have errors of their own
        names, cause = [], " ".join(str(error).split()).partition(". ")[0].rstrip(":")
    if not names:
        return Status(
            None,
            f"no NVIDIA GPU was found ({cause}); on a machine that has one, install its driver, check "
            f"CUDA_VISIBLE_DEVICES and run {INSTALL}",
        )
    if not cuda.is_available():
        return Status(None, f"{package} finds the GPU but not the CUDA compiler (libNVVM); run {INSTALL}")
    return Status("gpu", f"{', '.join(names)}, through {package}")


def gpu_or_simulator() -> Status:
    """Switch the simulator on unless the kernels can run on a GPU. For notebooks and lessons.

    Numba chooses when `numba.cuda` is first imported, so another process has to look for the GPU.
    """
    if "numba.cuda" not in sys.modules:
        look = f"from {__name__} import status; raise SystemExit(status().runs_on != 'gpu')"
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        if subprocess.run([sys.executable, "-c", look], env=variables, capture_output=True).returncode:
            os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
            numba.config.reload_config()
    require()
    return status()


def require() -> None:
    runs_on, detail = status()
    if runs_on is None:
        raise RuntimeError(f"the CUDA kernels can't run: {detail}. {SIMULATE}")
