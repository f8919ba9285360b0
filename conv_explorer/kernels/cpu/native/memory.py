"""What the driver needs and Numba lacks: reading records at an address, and calling a leaf."""

from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic

from .vectors import LEAF_ARGUMENTS, WORD


def _word(builder: ir.IRBuilder, table: Any, index: Any) -> Any:
    return builder.gep(builder.inttoptr(table, WORD.as_pointer()), [index])


@intrinsic
def _record(typing: Any, kind: Any, table: Any, index: Any) -> Any:
    """Entry `index` of a table of the NamedTuple class `kind`, as a view of that memory."""
    fields = kind.instance_class._fields
    view = from_dtype(np.dtype([(name, np.int64) for name in fields], align=True))

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, raw: Any) -> Any:
        pointer = _word(builder, raw[1], builder.mul(raw[2], WORD(len(fields))))
        return builder.bitcast(pointer, context.get_value_type(view))

    return view(kind, types.int64, types.int64), lower


@intrinsic
def _read(typing: Any, kind: Any, table: Any, index: Any) -> Any:
    """Like `record`, but a copy, which can be returned inside a tuple."""
    count = len(kind.instance_class._fields)
    result = types.NamedUniTuple(types.int64, count, kind.instance_class)

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, raw: Any) -> Any:
        pointer = _word(builder, raw[1], builder.mul(raw[2], WORD(count)))
        return builder.load(builder.bitcast(pointer, context.get_value_type(result).as_pointer()))

    return result(kind, types.int64, types.int64), lower


if TYPE_CHECKING:
    Record = TypeVar("Record")

    def record(kind: type[Record], table: int, index: int) -> Record: ...
    def read(kind: type[Record], table: int, index: int) -> Record: ...
else:
    record, read = _record, _read


@intrinsic
def length(typing: Any, table: Any) -> Any:
    """How many entries a table has: the number is stored in front of it."""

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, raw: Any) -> Any:
        return builder.load(_word(builder, raw[0], WORD(-1)))

    return types.int64(types.int64), lower


@intrinsic
def read_bits(typing: Any, address: Any) -> Any:
    """The 16 bits at an address."""

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, raw: Any) -> Any:
        return builder.zext(builder.load(builder.inttoptr(raw[0], ir.IntType(16).as_pointer())), WORD)

    return types.int64(types.int64), lower


@intrinsic
def put(typing: Any, table: Any, index: Any, value: Any) -> Any:
    """`table[index] = value`"""

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, raw: Any) -> None:
        builder.store(raw[2], _word(builder, raw[0], raw[1]))

    return types.void(types.int64, types.int64, types.int64), lower


@intrinsic
def add_atomically(typing: Any, counters: Any, index: Any, amount: Any) -> Any:
    """Add to `counters[index]`, and return what it was."""

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, raw: Any) -> Any:
        return builder.atomic_rmw("add", _word(builder, raw[0], raw[1]), raw[2], "seq_cst")

    return types.int64(types.int64, types.int64, types.int64), lower


@intrinsic
def clear(typing: Any, address: Any, size: Any) -> Any:
    """Set `size` bytes to zero."""

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, raw: Any) -> None:
        cgutils.memset(builder, builder.inttoptr(raw[0], cgutils.voidptr_t), raw[1], 0)

    return types.void(types.int64, types.int64), lower


@intrinsic
def call(typing: Any, leaf: Any, arguments: Any) -> Any:
    """Run the leaf at an address on a tuple of integers."""

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, raw: Any) -> Any:
        values = cgutils.unpack_tuple(builder, raw[1])
        function = builder.inttoptr(raw[0], ir.FunctionType(WORD, [WORD] * LEAF_ARGUMENTS).as_pointer())
        return builder.call(function, values + [WORD(ir.Undefined)] * (LEAF_ARGUMENTS - len(values)))

    return types.int64(types.int64, types.UniTuple(types.int64, len(arguments))), lower
