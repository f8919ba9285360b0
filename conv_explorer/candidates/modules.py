"""A user's module as a function of its input, weight and bias."""

import copy
from contextlib import suppress
from itertools import product
from typing import Any

import torch

from ..operators import private
from .cases import DEFAULTS, parse_choice
from .signatures import SPELLINGS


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
    kernels = [name for name, tensor in parameters.items() if tensor.dim() == 4 and "bias" not in name]
    if "weight" in kernels:
        kernels = ["weight"]
    if len(kernels) != 1:
        raise TypeError(
            f"a convolution module has one 4-D parameter, its weight, but {type(module).__name__} has "
            f"{len(kernels)}; check a single layer, or a function of (input, weight, bias, ...)"
        )
    others = [name for name in parameters if name != kernels[0]]
    biases = [name for name in others if name.rpartition(".")[2].strip("_") in SPELLINGS["bias"]]
    biases = biases or [name for name in others if parameters[name].dim() == 1]
    return {"weight": kernels[0]} | ({"bias": biases[0]} if biases else {})


def is_transposed(module: torch.nn.Module) -> bool:
    return any(isinstance(part, torch.nn.ConvTranspose2d) for part in module.modules())


def settings_of(module: torch.nn.Module) -> dict[str, Any]:
    """The settings stated by the module that holds the weight, or else by the modules around it."""
    names = parameter_names(module)
    found = {"weight_size": tuple(module.get_parameter(names["weight"]).shape), "bias": "bias" in names}
    path = names["weight"].split(".")
    for depth in range(len(path)):
        own = vars(module.get_submodule(".".join(path[:depth])))
        dicts = [value for key, value in own.items() if isinstance(value, dict) and not key.startswith("_")]
        for attributes, name in product([*dicts, own], DEFAULTS):
            for spelling in reversed(SPELLINGS[name]):
                with suppress(
                    KeyError, TypeError, ValueError, RuntimeError
                ):  # an attribute that means something else
                    found[name] = parse_choice("conv2d", name, attributes[spelling])
    return found


def call_module(
    module: torch.nn.Module, input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
) -> Any:
    """Call `module` with these tensors in place of its parameters, whose gradient hooks still run."""
    tensors = {}
    for role, name in parameter_names(module).items():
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
