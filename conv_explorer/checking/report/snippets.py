"""A failing case as a program that needs only torch, NumPy and the candidate."""

import sys
import textwrap
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...candidates.candidate import Candidate, function_class
from ...candidates.cases import DIGITS, SeededCase
from ...candidates.layouts import strides_of
from ...candidates.modules import parameter_names
from ...candidates.outcomes import FAULTS
from ...candidates.trials import TOLERANCES, Trial
from ...geometry import compact
from .findings import Failure

_MOST_LITERAL_CELLS = 400


def snippet(failure: Failure, candidate: Candidate | None) -> str:
    """Without a candidate, the program compares the numbers that were recorded."""
    trial, result, _ = failure
    dtype = candidate.dtype if candidate else "float64"
    imports = ["import torch", "import torch.nn.functional as F"]
    body = [*_operands(trial, dtype), "", *_expected(trial.case, result), ""]
    if candidate is None:
        body += [f"print({result!r}, 'should be', expected)"]
    else:
        name, loading = _whereabouts(candidate)
        if candidate.kind == "rules":
            imports.append("import conv_explorer as ce")
        run = [
            *_handed_over(trial, candidate),
            *_call(trial, candidate, name, result),
            *_verdict(failure, candidate),
        ]
        if loading:
            imports += loading
            body += run
        else:
            body += [f"if {name!r} not in globals():  # it can't be imported: define it above"]
            body += [f"    print({result!r}, 'should be', expected)", "else:"]
            body += [textwrap.indent(line, "    ") for line in run]
    if any("np." in line for line in body):
        imports.insert(0, "import numpy as np")
    return "\n".join([*imports, "", *body]) + "\n"


def _operands(trial: Trial, dtype: str) -> list[str]:
    if sum(values.size for values in trial.operands.values()) <= _MOST_LITERAL_CELLS:
        return [
            f"{name} = torch.tensor({(values.astype(int) if trial.case.integers else values).tolist()}, "
            "dtype=torch.float64)"
            for name, values in trial.operands.items()
        ]
    lines = [f"rng = np.random.default_rng({trial.case.seed})"]
    for name, values in trial.operands.items():
        drawn = f"rng.standard_normal({values.shape})"
        if trial.case.integers:
            drawn = f"np.resize(rng.permutation({DIGITS}), {values.shape})"
        rounded = "" if dtype == "float64" else f".to(torch.{dtype}).double()"
        lines.append(f"{name} = torch.from_numpy({drawn}){rounded}")
        if trial.layouts.get(name) == "expanded":
            lines.append(f"{name}.fill_({name}.flatten()[0].item())")
    return lines


def _expected(case: SeededCase, result: str) -> list[str]:
    names = ["input", "weight", "bias"][: 2 + case.bias]
    letters = [name[0].replace("i", "x") for name in names]
    settings, arguments = case.settings, list(letters)
    if mode := settings.pop("padding_mode", None):
        rows, cols = case.conv.padding
        arguments[0] = f"F.pad(x, {(*cols, *rows)}, {mode!r})"
        settings.pop("padding", None)
    arguments += [f"{name}={compact(value)!r}" for name, value in settings.items()]
    lines = [f"{', '.join(letters)} = (t.clone().requires_grad_() for t in ({', '.join(names)}))"]
    forward = f"F.{case.op}({', '.join(arguments)})"
    if result == "output":
        return [*lines, f"expected = {forward}.detach()"]
    leaf = letters[names.index(result.removeprefix("grad_"))]
    return [*lines, f"(expected,) = torch.autograd.grad({forward}, {leaf}, grad_output)"]


def _whereabouts(candidate: Candidate) -> tuple[str, list[str]]:
    """A name for the candidate, and the lines that load it if it lives in a module."""
    given = function_class(candidate.given) or candidate.given
    is_definition = hasattr(given, "__name__") and not isinstance(given, partial)
    homes = [getattr(given, "__module__", None) if is_definition else None, *reversed(list(sys.modules))]
    for module in (sys.modules.get(home) for home in homes if home):
        members = getattr(module, "__dict__", {})
        names = [name for name, value in list(members.items()) if value is given and not name.startswith("_")]
        if not names:
            continue
        name, home, file = names[0], members.get("__name__", ""), members.get("__file__")
        if home == "__main__":
            return name, []
        if file is None or any(Path(file).is_relative_to(prefix) for prefix in (sys.prefix, sys.base_prefix)):
            return name, [f"from {home} import {name}"]
        # A file of the user's, which is found wherever the program is run.
        parts = home.split(".")
        folder = str(Path(file).parents[len(parts) - (Path(file).stem != "__init__")])
        search = ["import sys", f"sys.path.insert(0, {folder!r})"]
        if all(part.isidentifier() for part in parts) and Path(file).stem in (parts[-1], "__init__"):
            return name, [*search, f"from {home} import {name}"]
        return name, ["import runpy", *search, f"{name} = runpy.run_path({file!r})[{name!r}]"]
    name = candidate.name if is_definition and candidate.name.isidentifier() else "candidate"
    return name, []


def _handed_over(trial: Trial, candidate: Candidate) -> list[str]:
    """Lines that make x, w, b and g: the operands as the candidate gets them."""
    lines = []
    place = (
        f"torch.{candidate.dtype}"
        if candidate.device == "cpu"
        else f"{candidate.device!r}, torch.{candidate.dtype}"
    )
    for name, letter in {"input": "x", "weight": "w", "bias": "b", "grad_output": "g"}.items():
        if name not in trial.operands:
            continue
        value, shape = f"{name}.to({place}, copy=True)", trial.operands[name].shape
        if layout := trial.layouts.get(name):
            buffer = f"{name}.to({place}).new_full(({2 * np.prod(shape)},), 7.0)"
            value = f"{buffer}.as_strided({shape}, {strides_of(shape, layout)})"
            value += f".fill_({name}.flatten()[0].item())" if layout == "expanded" else f".copy_({name})"
        if candidate.arrays == "numpy":
            value += ".numpy()"
        elif len(candidate.results) > 1 and name not in ("grad_output", *trial.frozen):
            value += ".requires_grad_()"
        lines.append(f"{letter} = {value}" + (f"  # {layout}" if layout else ""))
    return lines


class _Code(str):
    def __repr__(self) -> str:
        return str(self)


def _call(trial: Trial, candidate: Candidate, name: str, result: str) -> list[str]:
    case = trial.case

    def written(leading: list[Any], bias: Any, *more: str) -> str:
        args, keywords = candidate.arguments(case, bias)
        return ", ".join([*map(repr, [*leading, *args]), *(f"{k}={v!r}" for k, v in keywords.items()), *more])

    x, w, g = map(_Code, "xwg")
    bias = _Code("b") if case.bias else None
    name += ".apply" if function_class(candidate.given) else ""
    if "output" not in candidate.results:
        leading = [case.input_size, w, g] if result == "grad_input" else [x, case.weight_size, g]
        return [f"got = {name}({written(leading, None)})"]
    if candidate.kind == "rules":
        lines = [f"got = ce.{case.op}({written([x, w], bias, f'rules={name}')})"]
    elif candidate.kind == "function":
        lines = [f"got = {name}({written([x, w], bias)})"]
    else:
        lines = _module_call(case, candidate, name, written(list(candidate.sizes(case)), case.bias))
    if result == "output":
        return lines + ["got.backward(g)"] * bool(trial.outcome.mutated and len(candidate.results) > 1)
    if not (trial.wrong or trial.outcome.miscount):  # it fails only in gradcheck, which runs backward again
        lines += ["torch.autograd.grad(got, x, g, retain_graph=True)"]
    return [*lines, "got.backward(g)", f"got = {result[5].replace('i', 'x')}.grad"]


def _module_call(case: SeededCase, candidate: Candidate, name: str, arguments: str) -> list[str]:
    tensors = {"weight": _Code("w")} | ({"bias": _Code("b")} if case.bias else {})
    with suppress(*FAULTS):  # a constructor that raises does so in the snippet too
        module = candidate.module(case)
        names = parameter_names(module)
        if case.bias and len(shape := tuple(module.get_parameter(names["bias"]).shape)) > 1:
            tensors["bias"] = _Code(f"b.view{shape}")
        tensors = {names[role]: code for role, code in tensors.items()}
    made = f"copy.deepcopy({name})" if candidate.kind == "module" else f"{name}({arguments})"
    return [
        *["import copy"] * (candidate.kind == "module"),
        f"got = torch.func.functional_call({made}.to(x), {tensors}, (x,))",
    ]


def _verdict(failure: Failure, candidate: Candidate) -> list[str]:
    trial, result, _ = failure
    if trial.outcome.mutated:
        name = trial.outcome.mutated[0]
        letter = name[0].replace("i", "x")
        return [f"assert torch.equal(torch.as_tensor({letter}).to({name}), {name}), '{name} was changed'"]
    if result in trial.surrogate:
        return ["assert got.shape == expected.shape and torch.as_tensor(got).isfinite().all()"]
    tolerance = TOLERANCES[trial.precision] * trial.scale(result)
    return [
        "got = torch.as_tensor(got).to(expected)",
        f"torch.testing.assert_close(got, expected, rtol=0, atol={tolerance:.1e})",
    ]
