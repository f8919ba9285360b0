"""Writing a leaf: a small routine in explicit vectors, which Numba compiles for this CPU.

LLVM does not find register tiles or transposes by itself, so a leaf is a Python function that spells
them out. Its Python loops run while compiling and unroll; `with v.loop(...)` runs in the machine code.
Addresses and strides are integers that count bytes.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from inspect import Parameter, signature
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ...cache import cached_cfunc, compiled_once

WORD, INDEX = ir.IntType(64), ir.IntType(32)
LEAF_ARGUMENTS = 12  # every leaf has one signature, so that the driver can call any by its address


class Value:
    """An integer or a vector in the machine code."""

    def __init__(self, builder: ir.IRBuilder, raw: Any) -> None:
        self.builder, self.raw = builder, raw

    def lift(self, other: "Value | float") -> Any:
        return other.raw if isinstance(other, Value) else ir.Constant(self.raw.type, other)

    def _apply(self, name: str, other: "Value | float") -> "Value":
        operation = getattr(self.builder, name if self.raw.type == WORD else f"f{name}")
        return Value(self.builder, operation(self.raw, self.lift(other)))

    def __add__(self, other: "Value | float") -> "Value":
        return self._apply("add", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self._apply("sub", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self._apply("mul", other)

    def __and__(self, other: int) -> "Value":
        return self._apply("and_", other)

    def __lt__(self, other: "Value | int") -> "Value":
        return Value(self.builder, self.builder.icmp_signed("<", self.raw, self.lift(other)))

    def __gt__(self, other: "Value | int") -> "Value":
        return Value(self.builder, self.builder.icmp_signed(">", self.raw, self.lift(other)))

    def is_index(self, count: "Value") -> "Value":
        """`0 <= self < count`"""
        return Value(self.builder, self.builder.icmp_unsigned("<", self.raw, count.raw))

    def choose(self, yes: "Value", no: "Value") -> "Value":
        return Value(self.builder, self.builder.select(self.raw, yes.raw, no.raw))

    def at_most(self, limit: "Value | int") -> "Value":
        return Value(self.builder, self.builder.select((self < limit).raw, self.raw, self.lift(limit)))


class Register:
    """A value that changes inside a loop."""

    def __init__(self, start: Value) -> None:
        self.builder = start.builder
        self.slot = cgutils.alloca_once_value(self.builder, start.raw)

    @property
    def value(self) -> Value:
        return Value(self.builder, self.builder.load(self.slot))

    @value.setter
    def value(self, new: Value) -> None:
        self.builder.store(new.raw, self.slot)


class Vectors:
    """The operations on vectors of `lanes` floats of `item` bytes each."""

    def __init__(self, builder: ir.IRBuilder, item: int, lanes: int) -> None:
        self.builder, self.item, self.lanes, self.bytes = builder, item, lanes, item * lanes
        self.scalar = ir.FloatType() if item == 4 else ir.DoubleType()

    def _wrap(self, raw: Any) -> Value:
        return Value(self.builder, raw)

    def _pointer(self, address: Value, pointee: Any) -> Any:
        return self.builder.inttoptr(address.raw, pointee.as_pointer())

    def _call(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), arguments)

    def constant(self, number: float) -> Value:
        return self._wrap(ir.Constant(ir.VectorType(self.scalar, self.lanes), float(number)))

    def entry(self, table: Value, index: Value | int) -> Value:
        """`table[index]` of a table of 64-bit integers."""
        return self._wrap(self.builder.load(self._pointer(table + index * 8, WORD)))

    def set_entry(self, table: Value, index: int, value: Value) -> None:
        self.builder.store(value.raw, self._pointer(table + index * 8, WORD))

    def load(self, address: Value, lanes: int | None = None, bits: Any = None) -> Value:
        """Floats, or else integers of the type `bits`."""
        pointer = self._pointer(address, ir.VectorType(bits or self.scalar, lanes or self.lanes))
        return self._wrap(self.builder.load(pointer, align=bits.width // 8 if bits else self.item))

    def store(self, address: Value, vector: Value, align: int | None = None) -> None:
        self.builder.store(vector.raw, self._pointer(address, vector.raw.type), align=align or self.item)

    def load_where(self, address: Value, mask: Value) -> Value:
        """Zeros in the lanes where `mask` has no bits set. Their memory is not touched."""
        kind, bits = (
            ir.VectorType(self.scalar, self.lanes),
            ir.VectorType(ir.IntType(8 * self.item), self.lanes),
        )
        kept = self.builder.icmp_signed("<", self.builder.bitcast(mask.raw, bits), bits(None))
        name = f"llvm.masked.load.v{self.lanes}f{8 * self.item}.p0"
        return self._wrap(
            self._call(name, kind, self._pointer(address, kind), INDEX(self.item), kept, kind(None))
        )

    def store_before(self, stores: Sequence[tuple[Value, Value]], end: Value) -> None:
        """Store each vector at its address, the highest last, but no lane at or beyond the address `end`."""
        # With a branch per vector, LLVM would move each one's arithmetic there, and spill the shared loads.
        with self.builder.if_else((end - stores[-1][0] > self.bytes - 1).raw, likely=True) as (whole, part):
            with whole:
                for address, vector in stores:
                    self.store(address, vector)
            with part:
                for address, vector in stores:
                    room, name = end - address, f"llvm.masked.store.v{self.lanes}f{8 * self.item}.p0"
                    with self.when(room > self.bytes - 1):
                        self.store(address, vector)
                    with self.when(room > 0), self.when(room < self.bytes):
                        pointer, kept = (
                            self._pointer(address, vector.raw.type),
                            self._first_lanes(room, self.item),
                        )
                        self._call(name, ir.VoidType(), vector.raw, pointer, INDEX(self.item), kept)

    def store_row(self, address: Value, vectors: Sequence[Value], streaming: bool) -> None:
        """Vectors side by side. If `streaming` and aligned, past the caches: no line is read first."""
        size = vectors[0].raw.type.count * self.item
        if streaming:
            with self.builder.if_else(((address & size - 1) < 1).raw) as (aligned, unaligned):
                with aligned:
                    for i, vector in enumerate(vectors):
                        pointer = self._pointer(address + i * size, vector.raw.type)
                        store = self.builder.store(vector.raw, pointer, align=size)
                        store.set_metadata("nontemporal", self.builder.module.add_metadata([INDEX(1)]))
                with unaligned:
                    self.store_row(address, vectors, False)
        else:
            for i, vector in enumerate(vectors):
                self.store(address + i * size, vector)

    def broadcast(self, address: Value) -> Value:
        """The one float at `address`, in every lane."""
        single = self.load(address, 1)
        return self.shuffle(single, single, [0] * self.lanes)

    def prefetch(self, address: Value) -> None:
        """Start to bring a line into L2. Any address will do: it is never a fault."""
        read, l2, data = INDEX(0), INDEX(2), INDEX(1)
        self._call("llvm.prefetch.p0", ir.VoidType(), self._pointer(address, ir.IntType(8)), read, l2, data)

    def fma(self, a: Value, b: Value | float, c: Value) -> Value:
        """`a * b + c`"""
        name = f"llvm.fmuladd.v{a.raw.type.count}f{8 * self.item}"
        return self._wrap(self._call(name, a.raw.type, a.raw, a.lift(b), c.raw))

    def fma_pairs(self, a: Value, b: Value, c: Value) -> Value:
        """The same where each lane of `a` and `b` holds two bfloat16: both products are added."""
        words = (self.builder.bitcast(each.raw, ir.VectorType(INDEX, self.lanes)) for each in (a, b))
        return self._wrap(
            self._call(f"llvm.x86.avx512bf16.dpbf16ps.{8 * self.bytes}", c.raw.type, c.raw, *words)
        )

    def shuffle(self, a: Value, b: Value, picks: Sequence[int]) -> Value:
        """The lanes `picks` of `a` followed by `b`."""
        mask = ir.Constant(ir.VectorType(INDEX, len(picks)), list(picks))
        return self._wrap(self.builder.shuffle_vector(a.raw, b.raw, mask))

    def concatenate(self, parts: Sequence[Value]) -> Value:
        if len(parts) == 1:
            return parts[0]
        low, high = self.concatenate(parts[: len(parts) // 2]), self.concatenate(parts[len(parts) // 2 :])
        return self.shuffle(low, high, range(2 * low.raw.type.count))

    def keep(self, vector: Value, count: Value, unit: int = 1) -> Value:
        """`vector` with zeros in place of all but its first `count / unit` lanes."""
        kept = self._first_lanes(count, unit)
        return self._wrap(self.builder.select(kept, vector.raw, self.constant(0).raw))

    def _first_lanes(self, count: Value, unit: int = 1) -> Any:
        """Which lanes are among the first `count / unit`."""
        kind = ir.VectorType(INDEX, self.lanes)
        limit = self._wrap(
            self.builder.insert_element(kind(0), self.builder.trunc(count.raw, INDEX), INDEX(0))
        )
        limits = self.shuffle(limit, limit, [0] * self.lanes)
        return self.builder.icmp_signed("<", kind([unit * lane for lane in range(self.lanes)]), limits.raw)

    def has_nan(self, vector: Value) -> Value:
        """An integer that is 0 unless a lane is NaN."""
        lanes = self.builder.fcmp_unordered("uno", vector.raw, vector.raw)
        return self._wrap(self.builder.zext(self.builder.bitcast(lanes, ir.IntType(self.lanes)), WORD))

    @contextmanager
    def loop(self, stop: Value, step: Value | int = 1, unroll: int = 1) -> Iterator[Value]:
        """`for i in range(0, stop, step)`, for a `stop` above 0."""
        builder, module = self.builder, self.builder.module
        index = Register(self._wrap(WORD(0)))
        body, after = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        yield index.value
        index.value = index.value + step
        back = builder.cbranch((index.value < stop).raw, body, after)
        # A loop's hints are a node that lists itself first. The unique name keeps it from being shared.
        hints = module.add_metadata(
            [body.name, module.add_metadata(["llvm.loop.unroll.count", INDEX(unroll)])]
        )
        hints.operands = (hints, *hints.operands[1:])
        back.set_metadata("llvm.loop", hints)
        builder.position_at_end(after)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.builder.if_then(condition.raw):
            yield


def leaf(write: Callable[..., Value | None]) -> Callable[..., int]:
    """Turn `write(v, *arguments, **variant)` into `address(item, lanes, **variant)`.

    The arguments are integers at run time. Each variant is compiled when it is first asked for.
    """
    count = sum(p.kind is Parameter.POSITIONAL_OR_KEYWORD for p in signature(write).parameters.values()) - 1

    @compiled_once
    def compiled(item: int, lanes: int, **variant: Any) -> Any:
        @intrinsic
        def body(typing: Any, arguments: Any) -> Any:
            def lower(context: Any, builder: ir.IRBuilder, kind: Any, raw: Any) -> Any:
                values = [Value(builder, each) for each in cgutils.unpack_tuple(builder, raw[0])]
                result = write(Vectors(builder, item, lanes), *values[:count], **variant)
                return WORD(0) if result is None else result.raw

            return types.int64(arguments), lower

        def routine(
            a: int, b: int, c: int, d: int, e: int, f: int, g: int, h: int, i: int, j: int, k: int, m: int
        ) -> int:
            return body((a, b, c, d, e, f, g, h, i, j, k, m))

        name = repr((write.__name__, item, lanes, sorted(variant.items())))
        return cached_cfunc(routine, types.int64(*[types.int64] * LEAF_ARGUMENTS), "cpu", name)

    @wraps(write)
    def address(item: int, lanes: int, **variant: Any) -> int:
        return int(compiled(item, lanes, **variant).address)

    return address
