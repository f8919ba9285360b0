"""One convolution with its operands, and its results by the kernel and by autograd."""

import itertools
import math
import operator
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..geometry import Convolution, Settings, choice, resolve
from ..geometry.tables import OPERATORS, RESULTS
from ..interrupts import load
from ..operators import tasks
from ..operators.arrays import ARRAYS
from ..operators.calls import evaluate, host_of
from .bounds import require_computable, require_stand_in, require_traceable
from .terms import PADDING, Index, Planes, Sum, meetings, roles_of, term_counts

BACKENDS = tuple(name for name in tasks.BACKENDS if name != "torch")  # torch is the judge here
# What `Comparison.marks` says of a cell. torch's backends disagree on whether a NaN or an Inf that meets
# zero padding is a term, so such a cell is undecided.
MATCH, MISMATCH, UNDECIDED = 0, 1, 2


class Comparison(NamedTuple):
    marks: np.ndarray
    limit: float  # the largest difference that matches

    @property
    def ok(self) -> bool:
        return not (self.marks == MISMATCH).any()


def small_integers(name: str, shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """An operand whose sums can be checked by eye. Each run of nine values has no repeat, so a flip shows."""
    values, size = np.array([2, -1, 3, 1, -2, 4, -3, 5, -4], dtype), math.prod(shape)
    seed = {"input": 11, "weight": 22, "grad_output": 3, "bias": 2}[name]
    keys = np.random.RandomState(seed).rand(-(-size // len(values)), len(values))
    keys[0, seed % 3] = -1  # so that a single cell is not 1
    return values[keys.argsort().ravel()[:size]].reshape(shape)


def as_arrays(input: Any, weight: Any, bias: Any = None, grad_output: Any = None) -> dict[str, np.ndarray]:
    """Private NumPy copies of the operands, by name. bfloat16 becomes float32, exactly."""
    optional = {"bias": bias, "grad_output": grad_output}
    given = {"input": input, "weight": weight} | {name: v for name, v in optional.items() if v is not None}
    host, copies = host_of(**given), {}
    for name, operand in given.items():
        (checked,) = host.checked({name: operand}, autocast=False).values()
        copies[name] = np.array(host.to_numpy(checked), order="C")
        if copies[name].dtype.kind == "c":
            raise NotImplementedError(
                f"{name} has dtype {copies[name].dtype}; the explorer takes real numbers"
            )
    tasks.refuse_dtypes({name: copy.dtype.name for name, copy in copies.items()})
    return copies


class Case:
    """`operands` are NumPy arrays by name; a missing grad_output is made of small integers.

    Results are computed when first asked for. Only `autograd` and a candidate import torch.
    """

    _serials = itertools.count()

    def __init__(
        self,
        op: str,
        operands: Mapping[str, np.ndarray],
        candidate: tuple[Any, str] | None = None,  # with the name of its signature
        /,
        *,
        backend: str = "auto",
        algorithm: str = "auto",
        **settings: Any,
    ) -> None:
        for name in settings.keys() - Settings._fields:
            valid = ", ".join([*Settings._fields, "backend", "algorithm"])
            raise TypeError(f"{name} is not a setting of {op}; the settings are {valid}")
        input = operands["input"]
        self.conv: Convolution = resolve(op, input.shape, operands["weight"].shape, **settings)
        if input.size == 0:
            raise ValueError(f"input has shape {input.shape}: an empty batch has no terms to explain")
        self.op, self.dtype, self.candidate = op, input.dtype, candidate
        self.options = tasks.parse_options(choice("backend", backend, BACKENDS), algorithm)
        self.serial = next(self._serials)
        self.same = isinstance(settings.get("padding"), str) and settings["padding"] == "same"
        if "bias" in operands:
            self.conv.check_bias(operands["bias"].shape)
        if "grad_output" in operands:
            self.conv.check_grad_output(operands["grad_output"].shape)
        self.given = {name: array.reshape(self.shape(name)) for name, array in operands.items()}
        self.operands = dict(self.given)
        if "grad_output" not in operands:
            require_stand_in(self.conv)
            self.operands["grad_output"] = small_integers("grad_output", self.conv.output_shape, self.dtype)
        self._kernel: dict[str, np.ndarray] = {}
        self.ruled: dict[
            str, np.ndarray
        ] = {}  # the results that a layer's rules gave in place of the stock ones

    def shape(self, name: str) -> tuple[int, ...]:
        return self.conv.shape_of(name)

    @property
    def settings(self) -> dict[str, Any]:
        """The keywords of the operator, with an integer for each axis."""
        return self.conv.settings.keywords(self.op) | ({"padding": "same"} if self.same else {})

    @property
    def rank(self) -> int:
        return self.conv.geometry.rank

    @property
    def middle(self) -> Index:
        """The middle position of y."""
        return tuple(size // 2 for size in self.conv.geometry.extent("y"))

    def cell(self, result: str, cell: Any) -> Index:
        """`cell` as a full index without negative entries. That of an unbatched result may lack `n`."""
        shape = self.shape(choice("result", result, RESULTS))
        try:
            index = tuple(map(operator.index, cell if np.iterable(cell) else (cell,)))
        except TypeError:
            raise TypeError(f"cell must be a tuple of ints, but got {cell!r}") from None
        if len(index) == len(shape) - 1 > 0 and not self.conv.batched and result != "grad_weight":
            index = (0, *index)
        if len(index) != len(shape) or not all(-size <= i < size for i, size in zip(index, shape)):  # noqa: B905
            raise IndexError(f"{result} has shape {shape}, so it has no cell {cell!r}")
        return tuple(i % size for i, size in zip(index, shape, strict=True))

    def cell_near(self, result: str, planes: Planes, centre: Index | None = None) -> Index:
        """A cell of the result in these planes with many terms, near a position of y or the middle."""
        require_traceable(self.conv)
        side = roles_of(self.op, result).side
        cell = list(planes.lead(self.conv, side))
        if result == "grad_bias":
            return (cell[1],)
        for axis, o in enumerate(centre or self.middle):
            table, size = meetings(self.conv, axis), self.shape(result)[2 + axis]
            near = table[side][(table["y"] == o) & (table["x"] != PADDING)]
            near = sorted(near.tolist() or [size // 2], key=lambda position: abs(position - size // 2))
            cell.append(max(near, key=term_counts(self.conv, result, axis).item))
        return tuple(cell)

    def sum(self, result: str, cell: Index) -> Sum:
        require_traceable(self.conv)
        return Sum(self.conv, self.operands, result, cell)

    @property
    def kernel_name(self) -> str:
        return "Numba kernel" if self.candidate is None else "your code"

    def kernel(self, result: str) -> np.ndarray:
        """The result by our kernel."""
        if choice("result", result, RESULTS) not in self._kernel:
            require_computable(self.conv)
            if result == "grad_bias":
                self._kernel[result] = ARRAYS.channel_sum(self.operands["grad_output"], self.options.backend)
            else:
                reads = [*OPERATORS[self.op][result][1:], "bias" if result == "output" else ""]
                operands = {name: self.operands[name] for name in reads if name in self.operands}
                conv = self.conv._replace(batched=True)
                self._kernel[result] = evaluate(ARRAYS, conv, result, operands, self.options)
        return self._kernel[result]

    def value(self, result: str) -> np.ndarray:
        """The result that training gets."""
        return self.ruled[result] if result in self.ruled else self.kernel(result)

    def shown(self, result: str) -> np.ndarray | str:
        """The result by the candidate if there is one, or the reason why it gave none; else our kernel's."""
        if self.candidate is None:
            return self.kernel(result)
        return self._by_candidate[0].get(result, "this case has no bias")

    @cached_property
    def _by_candidate(self) -> tuple[dict[str, np.ndarray | str], str]:
        """Its results, and the precision that it is held to."""
        assert self.candidate is not None
        if not self.candidate[1].startswith(self.op):
            return dict.fromkeys(RESULTS, f"your code is for {self.candidate[1]}, not for {self.op}"), ""
        operands = [self.operands.get(name) for name in ("input", "weight", "bias", "grad_output")]
        return load("candidates.single").candidate_results(*self.candidate, *operands, settings=self.settings)

    @cached_property
    def _oracle(self) -> Any:
        return load("oracle").Oracle(self.conv, self.operands)

    def autograd(self, result: str) -> np.ndarray:
        """The result by torch, in float64."""
        return self._oracle.expected(result)

    def counting(self) -> "Case":
        """The same convolution on ones, in which each cell of a result is the number of its products."""
        ones = {name: np.ones(array.shape) for name, array in self.operands.items() if name != "bias"}
        return Case(self.op, ones, **self.settings)

    def compare(self, result: str, values: np.ndarray, *, by_view: bool = False) -> Comparison:
        """Judge what `shown` gave, or a view's own route, which never runs a candidate."""
        who, precision = "kernels", self.dtype.name.replace("int", "float")
        if self.candidate and not by_view:
            who, precision = "candidates", self._by_candidate[1]
        wrong, limit = self._oracle.judge(result, values, load("oracle").TOLERANCES[who][precision])
        marks, expected = np.where(wrong, MISMATCH, MATCH).astype(np.uint8), self.autograd(result)
        if not all(np.isfinite(operand).all() for operand in self.operands.values()):
            spoilt = np.isnan(values) | np.isnan(expected)
            marks[(marks == MISMATCH) & spoilt & self._meets_padding(result)] = UNDECIDED
        return Comparison(marks, limit)

    def _meets_padding(self, result: str) -> np.ndarray | bool:
        """The cells of a result for which a NaN or an Inf meets zero padding."""
        roles = roles_of(self.op, result)
        if result == "grad_bias" or roles.side == "x" or self.conv.padding_mode != "zeros":
            return False
        step = OPERATORS[self.op][result]
        bad = (~np.isfinite(self.operands[step.second])).astype(np.float64)
        ones = np.ones(self.shape(step.first))
        met = ARRAYS.apply(
            tasks.Task(step.primitive, self.conv.geometry, tasks.Options("reference"), False), ones, bad
        )
        terms = bad.sum(tuple(axis for axis in range(bad.ndim) if axis != (roles.side == "w")))
        return met < terms.reshape(-1, *[1] * (self.rank + (roles.side == "w")))
