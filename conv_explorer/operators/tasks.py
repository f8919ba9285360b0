"""What is asked of a backend."""

from typing import NamedTuple

from ..geometry import Geometry, choice

BACKENDS = ("auto", "reference", "cpu", "cuda", "torch")
ALGORITHMS = ("auto", "direct", "fastest")
DTYPES = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128", "int64")


class Options(NamedTuple):
    """Which kernels run."""

    backend: str = "auto"
    algorithm: str = "auto"


class Task(NamedTuple):
    """All of a primitive's call but its operands."""

    primitive: str
    geometry: Geometry
    options: Options
    channels_last: bool  # the memory format of the result


def parse_options(backend: str, algorithm: str) -> Options:
    return Options(choice("backend", backend, BACKENDS), choice("algorithm", algorithm, ALGORITHMS))


def dtype_name(dtype: object) -> str:
    """Of NumPy's or torch's, in any byte order."""
    return getattr(dtype, "name", None) or str(dtype).removeprefix("torch.")


def refuse_dtypes(dtypes: dict[str, str]) -> None:
    """Raise unless the operands, given by name, have one dtype that we support."""
    if len(set(dtypes.values())) > 1:
        found = ", ".join(f"{name} is {dtype}" for name, dtype in dtypes.items())
        raise RuntimeError(f"the operands must have one dtype, but {found}")
    for name, dtype in dtypes.items():
        if dtype not in DTYPES:
            raise NotImplementedError(f"{name} has dtype {dtype}; supported are {', '.join(DTYPES)}")
