"""The few words in which the tuned kernels are written, for the compiler and for the simulator.

Numba widens all integer arithmetic to 64 bits, which a GPU emulates at twice the registers. Wrapping
an expression in `i32` lets the compiler narrow the whole of it again.
"""

import re
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import numba
from numba import cuda

SIMULATED = bool(numba.config.ENABLE_CUDASIM)

# Indexed like a flat array, with no check and no wrapping of negative offsets.
Pointer = Any
# An array in device memory.
Array = Any
# What `cuda.local.array` (registers, once loops are unrolled) and `cuda.shared.array` return.
Scratch = Any
Kernel = Callable[..., None]


def _wrap_signed(value: int) -> int:
    return (int(value) + 2**31) % 2**32 - 2**31


def _wrap_unsigned(value: int) -> int:
    return int(value) % 2**32


i32: Callable[[int], int] = _wrap_signed if SIMULATED else numba.int32
u32: Callable[[int], int] = _wrap_unsigned if SIMULATED else numba.uint32


def device(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that kernels call. The simulator lets it use `cuda` only in the kernel's own module."""
    return function if SIMULATED else cuda.jit(device=True)(function)


def family(make: Callable[..., Kernel]) -> Callable[..., Kernel]:
    """For a function that makes kernels. Each is made once, and gets the name under which it is stored."""

    @cache
    @wraps(make)
    def named(*variant: Any) -> Kernel:
        kernel = make(*variant)
        kernel.__qualname__ = "_".join(
            [kernel.__name__, *re.findall(r"\w+\b(?![=(])", " ".join(map(str, variant)))]
        )
        return kernel

    return named


@device
def divide(a: int, b: int) -> tuple[int, int]:
    """`divmod` for `a >= 0` and `b > 0`."""
    quotient = i32(u32(a) // u32(b))
    return quotient, i32(a - quotient * b)


@device
def ceil_divide(a: int, b: int) -> int:
    return divide(i32(a + b - 1), b)[0]


@device
def smaller(a: int, b: int) -> int:
    return i32(a) if i32(a) < i32(b) else i32(b)


@device
def inside(position: int, size: int) -> bool:
    """`0 <= position < size` in one comparison: as unsigned, a negative number is huge."""
    return u32(position) < u32(size)


def unrolled(body: Callable[..., None], count: int) -> Callable[..., None]:
    """`body(0, state)`, `body(1, state)` and so on, written out: Numba has no `#pragma unroll`."""
    last = count - 1
    if last == 0:
        return device(lambda state: body(0, state))
    before = unrolled(body, last)

    @device
    def steps(state: Any) -> None:
        before(state)
        body(last, state)

    return steps
