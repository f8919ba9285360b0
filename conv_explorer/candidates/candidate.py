"""Every kind of candidate behind one way of calling it."""

import contextlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from ..autograd.rules import Rules
from ..geometry import PER_AXIS, choice, compact, torch_order
from ..geometry.tables import OPERATORS, RESULTS
from ..operators import private
from . import modules
from .backward import run_backward
from .cases import DEFAULTS, Operands, SeededCase
from .isolation import undisturbed
from .layouts import as_tensor, laid_out
from .outcomes import FAULTS, Absent, Outcome, as_array, raised
from .ruled import RuledOperator
from .signatures import MODULE_ORDER, Binding, bind

# For each value of `op`: the operator, and the results that a candidate with that signature gives.
SIGNATURES = {operator: (operator, RESULTS) for operator in OPERATORS} | {
    f"{operator}_{operand}": (operator, (f"grad_{operand}",))
    for operator in OPERATORS
    for operand in ("input", "weight")
}
PAIRS = ("kernel_size", *PER_AXIS)


@dataclass(frozen=True)
class Candidate:
    """A user's implementation, and all that is known about how to call it."""

    given: Any
    kind: str  # "function", "module class", "module" or "rules"
    target: Any  # what is called
    op: str
    results: tuple[str, ...]
    binding: Binding
    built_in: Mapping[str, Any] = field(default_factory=dict)  # settings that it has and isn't told
    arrays: str = "torch"
    dtype: str = "float64"
    device: str = "cpu"
    ints: frozenset[str] = frozenset()  # those of `PAIRS` that it takes only as one int
    precision: str = ""  # the dtype that it computes in, once a check has found that

    @property
    def name(self) -> str:
        given = self.given.func if isinstance(self.given, partial) else self.given
        return getattr(function_class(given) or given, "__name__", type(given).__name__)

    def arguments(self, case: SeededCase, bias: Any) -> tuple[list[Any], dict[str, Any]]:
        """What follows the operands in a call, or the sizes in a module's constructor."""
        values = {name: self._spelt(name, getattr(case, name)) for name in DEFAULTS}
        return self.binding.arguments(values | {"bias": bias})

    def sizes(self, case: SeededCase) -> tuple[Any, ...]:
        """in_channels, out_channels and kernel_size."""
        kernel_size = self._spelt("kernel_size", case.weight_size[2:])
        return case.conv.input_shape[1], case.conv.output_shape[1], kernel_size

    def _spelt(self, name: str, value: Any) -> Any:
        return compact(value) if name in self.ints else value

    def module(self, case: SeededCase) -> torch.nn.Module:
        """For a module or a module class: the module that computes this case."""
        if self.kind == "module":
            return self.target
        args, keywords = self.arguments(case, case.bias)
        return self.target(*self.sizes(case), *args, **keywords)

    def forward(self, case: SeededCase, input: Any, weight: Any, bias: Any = None) -> Any:
        if self.kind in ("module", "module class"):
            return modules.call_module(self.module(case), input, weight, bias)
        args, keywords = self.arguments(case, bias)
        return self.target(input, weight, *args, **keywords)

    def run(
        self,
        case: SeededCase,
        operands: Operands,
        layouts: Mapping[str, str] | None = None,
        frozen: Collection[str] = (),
    ) -> Outcome:
        """Call it once. Operands named in `frozen` need no gradient. Nothing that it raises escapes."""
        outcome = self._attempt(case, operands, layouts or {}, frozen)
        stopped = [
            name.removeprefix("grad_")
            for name, value in outcome.results.items()
            if isinstance(value, Absent) and value.kind == "raised"
        ]
        if len(stopped) > 1 and "output" not in stopped:
            # A backward that skips what isn't needed shows its other gradients when asked for one.
            gradients = {}
            for name in stopped:
                alone = self._attempt(case, operands, layouts or {}, set(operands) - {name})
                gradients[f"grad_{name}"] = alone.results.get(f"grad_{name}", alone.results["output"])
                outcome.unsummed |= alone.unsummed
                outcome.miscount = outcome.miscount or alone.miscount
            if any(isinstance(got, Absent) and got.kind == "raised" for got in gradients.values()):
                outcome.results |= gradients
        return outcome

    def _attempt(
        self, case: SeededCase, operands: Operands, layouts: Mapping[str, str], frozen: Collection[str]
    ) -> Outcome:
        sources = {name: as_tensor(values, self.dtype, self.device) for name, values in operands.items()}
        wanted = [name for name in sources if f"grad_{name}" in self.results and name not in frozen]
        tensors = {name: laid_out(source, layouts.get(name)) for name, source in sources.items()}
        leaves = {name: tensors[name].requires_grad_() for name in wanted if "output" in self.results}
        # torch refuses a write into a leaf, which would hide that the candidate writes into its operands.
        tensors |= {name: leaf[...] if name in layouts else leaf.clone() for name, leaf in leaves.items()}
        origins = {tensors[name].grad_fn: name for name in leaves}
        handed = {name: t.numpy() if self.arrays == "numpy" else t for name, t in tensors.items()}
        versions = {name: private.version_of(tensor) for name, tensor in tensors.items()}
        first = self.results[0]
        try:
            result = self._first_result(case, handed)
            outcome = Outcome({first: as_array(result)})
        except FAULTS as error:
            result, outcome = None, Outcome({first: raised(error)})
        if leaves and isinstance(result, torch.Tensor) and result.shape == tensors["grad_output"].shape:
            try:
                gradients = run_backward(result, tensors["grad_output"], leaves, origins)
            except FAULTS as error:
                gradients = Outcome({f"grad_{name}": raised(error) for name in leaves})
            outcome = replace(gradients, results=outcome.results | gradients.results)
        elif leaves and isinstance(result, (np.ndarray, np.generic)):
            outcome.results[first] = Absent("it is a NumPy array, but the operands are tensors", "rubbish")
        if isinstance(self.target, RuledOperator):
            outcome.results |= self.target.take_misshapen()
        outcome.mutated = tuple(
            name
            for name in sources
            if private.version_of(tensors[name]) != versions[name]
            or not torch.equal(tensors[name], sources[name])
        )
        return outcome

    def _first_result(self, case: SeededCase, operands: Mapping[str, Any]) -> Any:
        input, weight, grad_output = operands["input"], operands["weight"], operands["grad_output"]
        if "output" in self.results:
            return self.forward(case, input, weight, operands.get("bias"))
        size = torch.Size if self.arrays == "torch" else tuple
        args, keywords = self.arguments(case, None)
        if "grad_input" in self.results:
            return self.target(size(case.input_size), weight, grad_output, *args, **keywords)
        return self.target(input, size(case.weight_size), grad_output, *args, **keywords)


def function_class(given: Any) -> type[torch.autograd.Function] | None:
    """The autograd Function that `given` is, or whose `apply` it is."""
    owner = getattr(given, "__self__", given) if getattr(given, "__name__", None) == "apply" else given
    return owner if isinstance(owner, type) and issubclass(owner, torch.autograd.Function) else None


def adapt(given: Any, op: str, arrays: str = "torch", device: str = "cpu") -> Candidate:
    """Recognise what kind of candidate `given` is. Raises only if it is none."""
    if isinstance(given, Candidate):
        return given
    operator, results = SIGNATURES[choice("op", op, SIGNATURES)]
    is_forward = "output" in results
    if choice("arrays", arrays, ("torch", "numpy")) == "numpy" and is_forward:
        results = ("output",)
    make = partial(Candidate, given, results=results, arrays=arrays, device=device)
    order = ("bias",) * is_forward + torch_order(operator)
    operands = 2 if is_forward else 3
    kind = _kind_of(given)
    if (kind != "function" or function_class(given)) and arrays == "numpy":
        raise ValueError("arrays='numpy' is for plain functions, but this candidate works on tensors")
    if kind != "function" and not is_forward:
        raise ValueError(f"op={op!r} is for functions; a {kind} takes op={operator!r}")

    if kind == "module":
        operator = "conv_transpose2d" if modules.is_transposed(given) else operator
        settings = modules.settings_of(given)
        return make(kind, modules.private_copy(given), operator, binding=Binding((), {}), built_in=settings)
    if kind == "module class":
        if issubclass(getattr(given, "func", given), torch.nn.ConvTranspose2d):
            operator = "conv_transpose2d"
        binding = bind(given, 3, MODULE_ORDER[operator], by_keyword=True)
        return make(kind, given, operator, binding=binding, built_in=_bias_of(given, binding))
    if kind == "rules":
        keywords = {"padding_mode": "padding_mode"} if operator == "conv2d" else {}
        return make(kind, RuledOperator(given, operator), operator, binding=Binding(order, keywords))
    if function := function_class(given):
        has_context = function.setup_context is torch.autograd.Function.setup_context
        binding = bind(function.forward, operands + has_context, order, by_keyword=False)
        return make(kind, function.apply, operator, binding=binding._replace(keywords={}))
    signed = given.forward if isinstance(given, torch.nn.Module) else given
    return make(kind, given, operator, binding=bind(signed, operands, order, by_keyword=not is_forward))


def _kind_of(given: Any) -> str:
    if isinstance(given, torch.jit.ScriptModule):
        raise TypeError(
            "a scripted module's parameters can't be replaced; check the module that it was made from"
        )
    if isinstance(given, torch.nn.Module):
        return "module" if any(True for _ in given.parameters()) else "function"
    made = given.func if isinstance(given, partial) else given
    if isinstance(made, type) and issubclass(made, torch.nn.Module):
        return "module class"
    if isinstance(given, Rules):
        return "rules"
    if not callable(given):
        raise TypeError(
            "candidate must be a function, a torch.autograd.Function class, a module, a module class or "
            f"a Rules, but got {type(given).__name__}"
        )
    return "function"


def _bias_of(module_class: Callable[..., torch.nn.Module], binding: Binding) -> dict[str, bool]:
    """Whether a module whose constructor leaves no choice has a bias."""
    if "bias" not in binding.takes:
        with contextlib.suppress(*FAULTS), undisturbed(0):
            values = {name: compact(value) for name, value in DEFAULTS.items()}
            args, keywords = binding.arguments(values)
            return {"bias": "bias" in modules.parameter_names(module_class(2, 2, 3, *args, **keywords))}
    return {}
