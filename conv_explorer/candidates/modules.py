"""A user's module as a function of its input, weight and bias."""

import copy
from typing import Any

import torch

from ..geometry.tables import OPERATORS, is_transposed, rank_of
from ..operators import private
from .attributes import stated_by
from .names import means


def private_copy(module: torch.nn.Module) -> torch.nn.Module:
    """A copy that may be run and cast freely. What can't be copied, such as a handle, is shared."""
    shared: dict[int, Any] = {}
    for part in module.modules():
        for name, value in vars(part).items():
            if name not in ("_parameters", "_modules"):
                try:
                    copy.deepcopy(value, {id(other): other for other in module.modules()})
                except Exception:
                    shared[id(value)] = value
    twin = copy.deepcopy(module, shared)
    for original, parameter in zip(module.parameters(), twin.parameters(), strict=True):
        private.share_hooks(original, parameter)
    return twin


def parameter_names(module: torch.nn.Module) -> dict[str, str]:
    """What the module calls its weight and, if it has one, its bias."""
    parameters = dict(module.named_parameters())
    biases = [name for name in parameters if means(name.rpartition(".")[2], "bias")]
    kernels = [
        name for name, t in parameters.items() if t.dim() > 2 and name not in biases and "bias" not in name
    ]
    if "weight" in kernels:
        kernels = ["weight"]
    if len(kernels) != 1:
        raise TypeError(
            f"a convolution module has one 4-D parameter, its weight (3-D for conv1d, 5-D for conv3d), but "
            f"{type(module).__name__} has {len(kernels)}; check a single layer, or a function of "
            "(input, weight, bias, ...)"
        )
    biases = biases or [name for name in parameters if parameters[name].dim() == 1]
    return {"weight": kernels[0]} | ({"bias": biases[0]} if biases else {})


def operator_of(given: Any, op: str) -> str:
    """The operator that a module or its class is known to compute, or else `op`."""
    classes = [given] if isinstance(given, type) else [type(part) for part in given.modules()]
    for operator in OPERATORS:
        layer = getattr(torch.nn, operator.replace("conv", "Conv").replace("_t", "T"))
        if any(issubclass(one, layer) for one in classes) and (
            is_transposed(operator) or not is_transposed(op)
        ):
            return operator
    if isinstance(given, type):
        return op
    rank = given.get_parameter(parameter_names(given)["weight"]).dim() - 2
    return op.replace(str(rank_of(op)), str(min(rank, 3)))


def settings_of(module: torch.nn.Module, op: str) -> dict[str, Any]:
    """The settings stated by the module that holds the weight, or else by the modules around it."""
    names = parameter_names(module)
    found = {"weight_size": tuple(module.get_parameter(names["weight"]).shape), "bias": "bias" in names}
    path = names["weight"].split(".")
    for depth in range(len(path)):
        found |= stated_by(module.get_submodule(".".join(path[:depth])), op)
    return found


def call_module(
    module: torch.nn.Module, input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
) -> Any:
    """Call `module` with these tensors in place of its parameters, whose gradient hooks still run."""
    tensors, names = {}, parameter_names(module)
    if bias is not None and "bias" not in names:
        raise LookupError("the module holds no bias")
    for role, name in names.items():
        parameter = module.get_parameter(name)
        if role == "weight":
            if parameter.shape != weight.shape:
                raise RuntimeError(
                    f"the module's weight has shape {tuple(parameter.shape)}, "
                    f"but torch's has shape {tuple(weight.shape)}"
                )
            tensors[name] = weight
        elif bias is None:
            tensors[name] = weight.new_zeros(parameter.shape)
        else:
            tensors[name] = bias if bias.shape == parameter.shape else bias.view(parameter.shape)
        if tensors[name].requires_grad:
            for hook in private.hooks_of(parameter):
                tensors[name].register_hook(hook)
    return torch.func.functional_call(module.to(input.device, input.dtype), tensors, (input,))
