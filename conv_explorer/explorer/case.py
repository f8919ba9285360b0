"""One convolution with its operands, and its results by the kernel and by autograd."""

import itertools
import math
import operator
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..functional import host_of
from ..geometry import Convolution, Pair, choice, resolve
from ..geometry.tables import OPERATORS, RESULTS
from ..operators import arrays
from .bounds import require_computable, require_stand_in, require_traceable
from .terms import PADDING, Index, Planes, Sum, meetings, roles_of, shape_of, term_counts

SETTINGS = ("stride", "padding", "dilation", "groups", "output_padding", "padding_mode")
BACKENDS = tuple(name for name in arrays.BACKENDS if name != "torch")  # torch is the judge here
# The largest error that still matches, as a share of the result's scale.
TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 1e-3, "int64": 1e-12}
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
    copies = {}
    host = host_of(**given)
    for name, operand in given.items():
        if hasattr(host, "to_host"):
            operand = host.to_host(operand)
        elif host is not arrays:
            is_bfloat16 = str(operand.dtype) == "torch.bfloat16"
            operand = (operand.float() if is_bfloat16 else operand).numpy(force=True)
        if operand.dtype.name not in TOLERANCES:
            raise NotImplementedError(
                f"{name} has dtype {operand.dtype.name}; the explorer takes bfloat16, {', '.join(TOLERANCES)}"
            )
        copies[name] = np.array(operand, operand.dtype.name, order="C")
    arrays.refuse_dtypes({name: copy.dtype.name for name, copy in copies.items()})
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
        for name in settings.keys() - SETTINGS:
            valid = ", ".join([*SETTINGS, "backend", "algorithm"])
            raise TypeError(f"{name} is not a setting of {op}; the settings are {valid}")
        input = operands["input"]
        self.conv: Convolution = resolve(op, input.shape, operands["weight"].shape, **settings)
        if input.size == 0:
            raise ValueError(f"input has shape {input.shape}: an empty batch has no terms to explain")
        self.op, self.dtype, self.candidate = op, input.dtype, candidate
        self.options = arrays.parse_options(choice("backend", backend, BACKENDS), algorithm)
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
        self._autograd: dict[str, np.ndarray] = {}

    def shape(self, name: str) -> tuple[int, ...]:
        return shape_of(self.conv, name)

    @property
    def settings(self) -> dict[str, Any]:
        """The keywords of the operator, with integer pairs."""
        rows, cols, groups = self.conv.geometry
        settings = {
            "stride": (rows.stride, cols.stride),
            "padding": "same" if self.same else (self.conv.padding[0][0], self.conv.padding[1][0]),
            "dilation": (rows.dilation, cols.dilation),
            "groups": groups,
        }
        if self.op == "conv_transpose2d":
            return settings | {"output_padding": self.conv.output_padding}
        return settings | {"padding_mode": self.conv.padding_mode}

    def cell(self, result: str, cell: Any) -> Index:
        """`cell` as a full index without negative entries. That of an unbatched result may lack `n`."""
        shape = self.shape(choice("result", result, RESULTS))
        try:
            index = tuple(map(operator.index, cell if np.iterable(cell) else (cell,)))
        except TypeError:
            raise TypeError(f"cell must be a tuple of ints, but got {cell!r}") from None
        if len(index) == 3 and not self.conv.batched and result != "grad_weight":
            index = (0, *index)
        if len(index) != len(shape) or not all(-size <= i < size for i, size in zip(index, shape)):  # noqa: B905
            raise IndexError(f"{result} has shape {shape}, so it has no cell {cell!r}")
        return tuple(i % size for i, size in zip(index, shape, strict=True))

    def cell_near(self, result: str, planes: Planes, centre: Pair | None = None) -> Index:
        """A cell of the result in these planes with many terms, near a position of y or the middle."""
        require_traceable(self.conv)
        side, (rows, cols, _) = roles_of(self.op, result).side, self.conv.geometry
        cell = list(planes.lead(self.conv, side))
        if result == "grad_bias":
            return (cell[1],)
        for axis, o in enumerate(centre or (rows.y_size // 2, cols.y_size // 2)):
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
            conv = self.conv._replace(batched=True)
            input, weight, grad_output = (self.operands[name] for name in ("input", "weight", "grad_output"))
            self._kernel[result] = {
                "output": lambda: arrays.forward(
                    conv, input, weight, self.operands.get("bias"), self.options
                ),
                "grad_input": lambda: arrays.grad_input(conv, weight, grad_output, self.options),
                "grad_weight": lambda: arrays.grad_weight(conv, input, grad_output, self.options, False),
                "grad_bias": lambda: arrays.grad_bias(grad_output, self.options),
            }[result]()
        return self._kernel[result]

    def shown(self, result: str) -> np.ndarray | str:
        """The result by the candidate if there is one, or the reason why it gave none; else our kernel's."""
        if self.candidate is None:
            return self.kernel(result)
        return self._by_candidate.get(result, "this case has no bias")

    @cached_property
    def _by_candidate(self) -> dict[str, np.ndarray | str]:
        from ..candidates.candidate import candidate_results

        assert self.candidate is not None
        if not self.candidate[1].startswith(self.op):
            return dict.fromkeys(RESULTS, f"your code is for {self.candidate[1]}, not for {self.op}")
        operands: list[Any] = [self.operands.get(name) for name in ("input", "weight", "bias", "grad_output")]
        return candidate_results(*self.candidate, *operands, settings=self.settings)  # type: ignore[misc]

    def autograd(self, result: str) -> np.ndarray:
        """The result by torch, in float64."""
        from ..oracle import by_torch

        if result not in self._autograd:
            self._autograd[result] = by_torch(self.conv, self.operands, result)
        return self._autograd[result]

    def counting(self) -> "Case":
        """The same convolution on ones, in which each cell of a result is the number of its products."""
        ones = {name: np.ones(array.shape) for name, array in self.operands.items() if name != "bias"}
        return Case(self.op, ones, **self.settings)

    def _squared(self) -> "Case":
        with np.errstate(all="ignore"):
            squares = {name: np.square(array, dtype=np.float64) for name, array in self.operands.items()}
        return Case(self.op, squares, **self.settings)

    def compare(self, result: str, values: np.ndarray, *, fillers: bool = False) -> Comparison:
        """Judge `values` against autograd. With `fillers` they come from sums with extra zeros."""
        expected = self.autograd(result)
        # A candidate that refuses float64 is run in float32.
        tolerance = max(TOLERANCES[self.dtype.name], TOLERANCES["float32"] if self.candidate else 0)
        with np.errstate(all="ignore"):
            same = (values == expected) | (np.isnan(values) & np.isnan(expected))
            error = np.where(same, 0, np.abs(values - expected))
        limit = tolerance * _largest(expected)
        if not (error <= limit).all():  # a sum that happens to cancel is not wrong
            limit = max(limit, tolerance * _largest(self._squared().autograd(result)) ** 0.5)
        marks = np.where(error <= limit, MATCH, MISMATCH).astype(np.uint8)
        if not all(np.isfinite(operand).all() for operand in self.operands.values()):
            spoilt = np.isnan(values) | np.isnan(expected)
            marks[(marks == MISMATCH) & spoilt & (fillers | self._meets_padding(result))] = UNDECIDED
        return Comparison(marks, limit)

    def _meets_padding(self, result: str) -> np.ndarray | bool:
        """The cells of a result for which a NaN or an Inf meets zero padding."""
        roles = roles_of(self.op, result)
        if result == "grad_bias" or roles.side == "x" or self.conv.padding_mode != "zeros":
            return False
        step = OPERATORS[self.op][result]
        bad = (~np.isfinite(self.operands[step.second])).astype(np.float64)
        ones = np.ones(self.shape(step.first))
        met = arrays.primitive(step.primitive, ones, bad, self.conv.geometry, arrays.Options("reference"))
        if roles.side == "y":
            return met < bad.sum((1, 2, 3))[:, None, None]
        return met < bad.sum((0, 2, 3))[:, None, None, None]


def _largest(array: np.ndarray) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))
