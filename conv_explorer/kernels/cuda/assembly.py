"""What the kernels need of PTX and Numba has no word for. Each has a twin in Python, for the simulator."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir

from .language import SIMULATED, Pointer, i32

if not SIMULATED:
    from numba.cuda.extending import intrinsic

REGISTERS = {"uint16": "h", "int32": "r", "uint32": "r", "float32": "f", "float64": "d"}


def _emit(builder: Any, text: str, constraints: str, result: Any, arguments: Any, pinned: bool) -> Any:
    """The compiler neither moves nor merges `pinned` instructions."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(ir.InlineAsm(kind, text, constraints, pinned), arguments)


def instruction(
    name: str, source: Any, target: Any, simulated: Callable[[Any], Any], pinned: bool = False
) -> Any:
    """An instruction with one operand, as a function that kernels call."""
    constraints = f"={REGISTERS[target.name]},{REGISTERS[source.name]}"

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit(
            builder, f"{name} $0, $1;", constraints, context.get_value_type(target), arguments, pinned
        )

    return simulated if SIMULATED else intrinsic(lambda typing, value: (target(source), generate))


# The same integer, but what is computed from it stays where it is written. The compiler would otherwise work
# out all addresses of a store ahead of the main loop, and keep them in the registers that the sums need.
here = instruction("mov.b32", numba.int32, numba.int32, i32, pinned=True)


def _read_if(pointer: Pointer, at: int, found: bool) -> Any:
    """`pointer[at] if found else 0` with no branch, across which the compiler would share no work."""
    return pointer[at] if found else 0


def _typed_read_if(typing: Any, pointer: Any, at: Any, found: Any) -> Any:
    cell = numba.uint32 if pointer.dtype == numba.uint16 else pointer.dtype  # as `Format.held`
    text = (
        "{ .reg .pred found; .reg .u64 cell; setp.ne.u32 found, $2, 0; cvta.to.global.u64 cell, $1; "
        f"mov.b{cell.bitwidth} $0, 0; @found ld.global.b{pointer.dtype.bitwidth} $0, [cell]; }}"
    )

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        address = builder.ptrtoint(builder.gep(given[0], given[1:2]), ir.IntType(64))
        arguments = address, builder.zext(given[2], ir.IntType(32))
        return _emit(
            builder, text, f"={REGISTERS[cell.name]},l,r", context.get_value_type(cell), arguments, True
        )

    return cell(pointer, numba.int32, numba.boolean), generate


read_if = _read_if if SIMULATED else intrinsic(_typed_read_if)
