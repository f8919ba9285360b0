"""Loads and stores that convert: float16 and bfloat16 are float32 from the moment that they are read."""

from collections.abc import Sequence

from llvmlite import ir

from .vectors import INDEX, Value, Vectors

BITS = ir.IntType(16)


class Cells:
    """How the floats of one side of a copy are stored. `half` is "float16", "bfloat16", or "" for neither.

    With "pairs", a bfloat16 and the one `partner` bytes on are read into the two halves of a lane.
    """

    def __init__(self, v: Vectors, half: str = "", partner: Value | int = 0) -> None:
        self.v, self.half, self.size, self.partner = v, half, 2 if half else v.item, partner

    def load(self, addresses: Sequence[Value], lanes: int) -> Value:
        """So many lanes from each address, side by side."""
        v, build = self.v, self.v.builder
        cells = v.concatenate([v.load(address, lanes, BITS if self.half else None) for address in addresses])
        count = lanes * len(addresses)
        if self.half == "float16":
            halves = build.bitcast(cells.raw, ir.VectorType(ir.HalfType(), count))
            return Value(build, build.fpext(halves, ir.VectorType(v.scalar, count)))
        if self.half == "pairs":
            partners = v.concatenate([v.load(address + self.partner, lanes, BITS) for address in addresses])
            both = v.shuffle(cells, partners, [i + side for i in range(count) for side in (0, count)])
            return Value(build, build.bitcast(both.raw, ir.VectorType(v.scalar, count)))
        if self.half:  # bfloat16 is the upper half of a float32
            words = ir.VectorType(INDEX, count)
            wide = build.shl(build.zext(cells.raw, words), words(16))
            return Value(build, build.bitcast(wide, ir.VectorType(v.scalar, count)))
        return cells

    def store(self, address: Value, vector: Value) -> None:
        """Rounded to the nearest, and to even from halfway."""
        build, raw, count = self.v.builder, vector.raw, vector.raw.type.count
        if self.half == "float16":
            raw = build.fptrunc(raw, ir.VectorType(ir.HalfType(), count))
        elif self.half:
            words = ir.VectorType(INDEX, count)
            wide = build.bitcast(raw, words)
            odd = build.and_(build.lshr(wide, words(16)), words(1))
            rounded = build.lshr(build.add(build.add(wide, words(0x7FFF)), odd), words(16))
            kept = build.select(build.fcmp_unordered("uno", raw, raw), words(0x7FC0), rounded)
            raw = build.trunc(kept, ir.VectorType(BITS, count))
        self.v.store(address, Value(build, raw), self.size)
