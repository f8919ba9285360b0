"""Refusing what is too large, before any of it is written.

An allocation beyond a container's limit succeeds, and the process is killed when it fills the pages.
"""

import math
import re
import sys
from contextlib import suppress
from pathlib import Path

# Reading the limits takes about as long as writing a megabyte, which is nothing beside this.
WORTH_CHECKING = 2**27

CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class TooLargeError(RuntimeError, MemoryError):
    """torch's type of error for a failed allocation, and NumPy's."""


class OversizedError(ValueError):
    """A request goes beyond one of the limits that the docs state."""


def require_at_most(limit: int, count: int, what: str, advice: str) -> None:
    """`what` has `{}` in place of the count."""
    if count > limit:
        raise OversizedError(f"{what.format(f'{count:,}')}, but the limit is {limit:,}; {advice}")


def check_size(shape: tuple[int, ...], itemsize: int, on_host: bool = True) -> None:
    size = math.prod(shape) * itemsize
    if 0 < size < WORTH_CHECKING:
        return
    if math.prod(filter(None, shape)) * itemsize > sys.maxsize:
        raise TooLargeError(f"a result of shape {shape} is too large: its size in bytes overflows 64 bits")
    if on_host and size and size > (limit := memory_limit()):
        raise TooLargeError(
            f"a result of shape {shape} is too large: it takes {size / 2**30:,.1f} GiB, and this process "
            f"may use {limit / 2**30:,.1f} GiB; check the padding and the stride, or split the batch"
        )


def memory_limit() -> int:
    """The least of the limits that this system tells of, in bytes: machine, container and process."""
    limits = [sys.maxsize]
    with suppress(OSError, ValueError):
        memory, swap = re.findall(r"(?:Mem|Swap)Total: *(\d+) kB", Path("/proc/meminfo").read_text())
        limits.append(1024 * (int(memory) + int(swap)))
    for path in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # "max" stands for no limit
            limits.append(int(Path(path).read_text()))
    with suppress(ImportError):
        import resource

        caps = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
        limits += [cap for cap in caps if cap != resource.RLIM_INFINITY]
    return min(limits)
