"""Running a task on any kind of array."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from ..geometry import Convolution, Shape, dense_strides, is_channels_last, recall
from ..geometry.tables import OPERATORS
from ..interrupts import load
from ..limits import check_size
from .tasks import Options, Task, dtype_name

Array = Any  # of the host's own kind
Operands = dict[str, Array]
# An array's shape and strides.
Arrangement = tuple[Shape, Shape]

TUNED_BACKENDS = ("auto", "cpu")
TUNED_ITEMS = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}


class Prepared(NamedTuple):
    program: Any  # of `kernels.cpu`
    shape: Shape  # of the result
    strides: Shape
    run: Callable[..., None]


class Host(ABC):
    """A kind of array. The methods down to `channel_sum` hold for all kinds, and the rest is the adapter."""

    def task_of(self, conv: Convolution, result: str, options: Options, operands: Operands) -> Task:
        primitive, *names = OPERATORS[conv.op][result]
        channels_last = any(is_channels_last(operands[n].shape, self.strides(operands[n])) for n in names)
        return Task(primitive, conv.geometry, options, channels_last)

    def result(self, op: str, result: str, task: Task, operands: Operands, per_sample: bool = False) -> Array:
        """One result, from operands that are checked, batched and padded. A gradient conjugates the other."""
        first, second = (
            operands[name] if result == "output" or name == "grad_output" else self.conjugated(operands[name])
            for name in OPERATORS[op][result][1:]
        )
        if not per_sample:
            return self.apply(task, first, second, operands.get("bias"))
        samples, geometry = first.shape[0], task.geometry
        shape = geometry.result_shape(task.primitive, first.shape, second.shape)
        if samples == 0:  # there can't be 0 groups
            return self.none_of(self.apply(task, first, second))
        # Samples that are not summed are groups of one sample.
        task = task._replace(geometry=geometry._replace(groups=samples * geometry.groups))
        x, y = (
            self.reshaped(side, (1, samples * side.shape[1], *side.shape[2:])) for side in (first, second)
        )
        return self.reshaped(self.apply(task, x, y), (samples, *shape))

    def apply(self, task: Task, first: Array, second: Array, bias: Array = None) -> Array:
        """One primitive, plus `bias` per channel of the result. Differentiable, if the host can be."""
        return self.run(first, second, bias, task)

    def run(
        self, first: Array, second: Array, bias: Array, task: Task, later: list[Any] | None = None
    ) -> Array:
        """The kernel itself. With `later`, a CPU program is not run, but listed there with its addresses."""
        on_cpu = self.is_cpu(first) and self.is_cpu(second)
        if task.options.backend in TUNED_BACKENDS and on_cpu and first.dtype == second.dtype:
            strides, address, threads = self.strides, self.address, self.threads()
            arrangements = (first.shape, strides(first)), (second.shape, strides(second))
            bias_stride = None if bias is None else strides(bias)[0]
            if prepared := prepare(task, first.dtype, *arrangements, bias_stride, self.in_bytes, threads):
                a, b, c = 0 if bias is None else address(bias), address(first), address(second)
                if not (b and c and (a or bias is None)):
                    raise RuntimeError(
                        "an operand has elements but no memory for them; was its storage freed?"
                    )
                if (a | b | c) % first.itemsize:
                    return self._run_on_copies(first.dtype, first, second, bias, task)
                out = self.new(first, prepared.shape, prepared.strides)
                if later is None:
                    prepared.run(
                        prepared.program, (a, b, c, address(out)), threads if self.is_torch else None
                    )
                else:
                    later.append((prepared.program, (a, b, c, address(out))))
                return out
        check_fit(task, first, second, bias)
        if self._needs_float32(first, task.options.backend):
            return self.cast(self._run_on_copies(self.float32, first, second, bias, task), first.dtype)
        primitive, geometry, (backend, algorithm), channels_last = task
        shape = geometry.result_shape(primitive, first.shape, second.shape)
        check_size(shape, first.dtype.itemsize, on_cpu)
        out = self.new(first, shape, dense_strides(shape, channels_last))
        if 0 in first.shape:
            return self.zeroed(out)
        # What has no program runs the reference loops: complex or integer values, or a window of gigabytes.
        kernels, view = self.kernels(first, backend, tuned=False)
        kernels.run(primitive, view(first), view(second), view(out), geometry, view(bias), algorithm)
        return out

    def _needs_float32(self, array: Array, backend: str) -> bool:
        """The CUDA kernels read half types in place."""
        return array.dtype in self.half_types and backend != "cuda" and self.is_cpu(array)

    def _run_on_copies(self, dtype: Any, first: Array, second: Array, bias: Array, task: Task) -> Array:
        return self.run(self.cast(first, dtype), self.cast(second, dtype), self.cast(bias, dtype), task)

    def run_channel_sum(self, y: Array, backend: str) -> Array:
        out, widening = self.new(y, y.shape[1:2], (1,)), self._needs_float32(y, backend)
        if 0 in y.shape:
            return self.zeroed(out)
        if widening and backend not in TUNED_BACKENDS:
            return self.cast(self.run_channel_sum(self.cast(y, self.float32), backend), y.dtype)
        out = self.cast(self.zeroed(out), self.float32) if widening else out
        kernels, view = self.kernels(y, backend, tuned=dtype_name(y.dtype) in TUNED_ITEMS)
        kernels.channel_sum(view(y), view(out))
        return self.cast(out, y.dtype) if widening else out

    def channel_sum(self, y: Array, backend: str) -> Array:
        """All axes but the channels' summed. Differentiable, where the host can do that."""
        return self.run_channel_sum(y, backend)

    half_types: tuple[Any, ...]
    float32: Any
    in_bytes = False  # whether `strides` counts bytes, and not cells
    is_torch = False  # which has rules, and a team of OpenMP threads
    resolve = staticmethod(recall)
    strides: Callable[[Array], Shape]
    address: Callable[[Array], int]
    is_cpu: Callable[[Array], bool]
    threads: Callable[[], int]
    new: Callable[[Array, Shape, Shape], Array]  # like that one, with this shape and these strides in cells

    @abstractmethod
    def checked(self, operands: Operands, autocast: bool = True) -> Operands:
        """The operands as the other methods take them, if they can meet in one kernel."""

    @abstractmethod
    def kernels(self, like: Array, backend: str, tuned: bool) -> tuple[Any, Callable[[Array], Any]]:
        """A backend's two functions, and what turns an array, or None, into their argument."""

    @abstractmethod
    def cast(self, array: Array, dtype: Any) -> Array:
        """An aligned copy in the same memory format, or None for None."""

    @abstractmethod
    def padded(self, conv: Convolution, input: Array) -> Array:
        """With the border that its padding mode gives."""

    @abstractmethod
    def folded(self, conv: Convolution, padded: Array) -> Array:
        """The gradient of `padded`: each border cell's gradient goes to the cell that it copies."""

    @abstractmethod
    def to_numpy(self, array: Array) -> Any:
        """The values of a checked operand in host memory. bfloat16 becomes float32."""

    def zeroed(self, new: Array) -> Array:
        new[...] = 0
        return new

    def conjugated(self, array: Array) -> Array:
        return array.conj()

    def reshaped(self, array: Array, shape: Shape) -> Array:
        return array.reshape(shape)

    def batched(self, array: Array) -> Array:
        return array[None]

    def none_of(self, array: Array) -> Array:
        """An empty batch of arrays like this one."""
        return array[None][:0]

    def finished(self, result: Array) -> Any:
        """As the user gets it."""
        return result


@lru_cache(maxsize=1024)
def prepare(
    task: Task,
    dtype: Any,
    first: Arrangement,
    second: Arrangement,
    bias_stride: int | None,
    in_bytes: bool,
    threads: int,
    merely_planned: bool = False,
) -> Prepared | None:
    """The one way to a CPU program, for a call and for `plan`. None where there is no program."""
    item = TUNED_ITEMS.get(dtype_name(dtype))
    if item is None or 0 in first[0] or not task.geometry.fits(task.primitive, first[0], second[0]):
        return None
    primitive, geometry, (_, algorithm), channels_last = task
    shapes, unit, cpu = (tuple(first[0]), tuple(second[0])), 1 if in_bytes else item, load("kernels.cpu")
    shape = geometry.result_shape(primitive, *shapes)
    check_size(shape, item, on_host=not merely_planned)
    strides = dense_strides(shape, channels_last)
    steps = [
        tuple(size * step for step in each)
        for size, each in ((unit, first[1]), (unit, second[1]), (item, strides))
    ]
    bias_step = None if bias_stride is None else unit * bias_stride
    program = cpu.program_for(
        primitive, dtype_name(dtype), shapes, steps, geometry, bias_step, algorithm, threads
    )
    return program and Prepared(program, shape, strides, cpu.run_one)


def check_fit(task: Task, first: Array, second: Array, bias: Array) -> None:
    """Kernels check nothing, and a graph or a backward can meet other operands than it was recorded for."""
    (primitive, geometry, *_), operands = task, [first, second] if bias is None else [first, second, bias]
    kinds = [(operand.dtype, getattr(operand, "device", "its device")) for operand in operands]
    if not (
        geometry.fits(primitive, first.shape, second.shape)
        and (bias is None or bias.shape == geometry.result_shape(primitive, first.shape, second.shape)[1:2])
        and len(set(kinds)) == 1
    ):
        found = ", ".join(
            f"{tuple(a.shape)} {dtype} on {device}"
            for a, (dtype, device) in zip(operands, kinds, strict=True)
        )
        raise RuntimeError(
            f"this {primitive} was recorded for other operands than {found}: {geometry}. Was a tensor "
            "resized, cast or moved since then?"
        )


def cpu_kernels(backend: str, tuned: bool) -> Any:
    """The module that computes on arrays in host memory."""
    if backend in TUNED_BACKENDS:
        backend = "cpu" if tuned else "reference"
    return load(f"kernels.{backend}")
