"""The leaves that take a tile to Winograd's points and back, and that notice a NaN or an Inf."""

from .vectors import Register, Value, Vectors, leaf

Matrix = tuple[tuple[float, ...], ...]


@leaf
def transform(
    v: Vectors,
    target: Value,
    target_row: Value,
    target_col: Value,
    source: Value,
    source_row: Value,
    source_col: Value,
    size: Value,
    *,
    left: Matrix,
    right: Matrix,
    adding: bool,
    checking: bool,
) -> Value | None:
    """`target (+)= left @ source @ right.T`, where each entry of a grid is `size` bytes of channels.

    If `checking`, the result is not 0 when a NaN or an Inf came out.
    """
    poison = Register(v.constant(0))
    with v.loop(size, step=v.bytes) as at:
        halfway = [
            _apply(
                v,
                right,
                [v.load(source + at + source_row * i + source_col * j) for j in range(len(right[0]))],
            )
            for i in range(len(left[0]))
        ]
        for j, column in enumerate(zip(*halfway, strict=True)):
            values = _apply(v, left, list(column))
            for i, value in enumerate(values):
                cell = target + at + target_row * i + target_col * j
                v.store(cell, value + v.load(cell) if adding else value)
            if checking:
                poison.value = v.fma(sum(values[1:], values[0]), 0.0, poison.value)
    return v.has_nan(poison.value) if checking else None


@leaf
def check(
    v: Vectors,
    start: Value,
    _r: Value,
    _c: Value,
    _: Value,
    _s: Value,
    _t: Value,
    size: Value,
    *,
    paired: bool,
) -> Value:
    """Not 0 if `size` bytes hold a NaN or an Inf. It is called as a `transform` that changes nothing."""
    poison = Register(v.constant(0))
    with v.loop(size, step=v.bytes) as at:
        floats = v.keep(v.load(start + at), (size - at).at_most(v.bytes), v.item)
        poison.value = (v.fma_pairs if paired else v.fma)(floats, v.constant(0), poison.value)
    return v.has_nan(poison.value)


def _apply(v: Vectors, matrix: Matrix, vectors: list[Value]) -> list[Value]:
    """`matrix @ vectors`. Points come in pairs ±p, whose rows or columns share half of their work."""
    rows = [list(row) for row in matrix]
    for j, k in _twins(list(zip(*matrix, strict=True))):
        vectors[j], vectors[k] = vectors[j] + vectors[k], vectors[j] - vectors[k]
        for row in rows:
            row[j], row[k] = (row[j], 0.0) if row[j] == row[k] else (0.0, row[j])
    results = {}
    for i, k in _twins([tuple(row) for row in rows]):
        even = _dot(v, [p if p == q else 0.0 for p, q in zip(rows[i], rows[k], strict=True)], vectors)
        odd = _dot(v, [p if p != q else 0.0 for p, q in zip(rows[i], rows[k], strict=True)], vectors)
        results[i], results[k] = even + odd, even - odd
    return [results[i] if i in results else _dot(v, row, vectors) for i, row in enumerate(rows)]


def _twins(lines: list[tuple[float, ...]]) -> list[tuple[int, int]]:
    """Neighbouring lines that are equal but for some signs."""
    pairs: list[tuple[int, int]] = []
    for i in range(len(lines) - 1):
        first, second = lines[i], lines[i + 1]
        if [abs(p) for p in first] == [abs(q) for q in second] and not (pairs and pairs[-1][1] == i):
            pairs.append((i, i + 1))
    return pairs


def _dot(v: Vectors, weights: list[float], vectors: list[Value]) -> Value:
    terms = sorted(((w, x) for w, x in zip(weights, vectors, strict=True) if w), key=lambda t: t[0] != 1)
    if not terms:
        return v.constant(0)
    weight, total = terms[0]
    if weight != 1:
        total = total * weight
    for weight, vector in terms[1:]:
        total = (
            total + vector
            if weight == 1
            else total - vector
            if weight == -1
            else v.fma(vector, weight, total)
        )
    return total
