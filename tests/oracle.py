"""torch in float64 on contiguous CPU tensors, and the one comparison against it."""

import numpy as np
import torch
import torch.nn.functional as F

import conv_explorer as ce

TOLERANCE = {"float64": 1e-12, "float32": 1e-5, "float16": 1e-3, "bfloat16": 8e-3}


def torch_forward(case, input, weight, bias=None):
    settings = dict(case.settings)
    mode = settings.pop("padding_mode", "zeros")
    if mode != "zeros" or settings.get("padding") == "same":
        layer = getattr(torch.nn, case.op.title().replace("D", "d"))
        layer = layer(
            case.weight[1] * settings.get("groups", 1),
            case.weight[0],
            case.weight[2:],
            **settings,
            device="meta",
        )
        input = F.pad(input, layer._reversed_padding_repeated_twice, "constant" if mode == "zeros" else mode)
        settings["padding"] = 0
    return getattr(F, case.op)(input, weight, bias, **settings)


def channels_last(array):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, 1, -1)), -1, 1)


def make_operands(case, dtype="float64", seed=0):
    """Random NumPy operands in the case's layout: input, weight, bias (or None) and grad_output."""
    rng = np.random.default_rng(seed)
    output = torch_forward(case, torch.zeros(case.input).double(), torch.zeros(case.weight).double()).shape
    shapes = {
        "input": case.input,
        "weight": case.weight,
        "bias": output[1 - len(case.weight)],
        "grad_output": output,
    }
    operands = {name: rng.standard_normal(shape).astype(dtype) for name, shape in shapes.items()}
    if not case.bias:
        operands["bias"] = None
    if case.layout == "expanded weight":
        operands["weight"] = np.broadcast_to(operands["weight"][:1], case.weight)
    converted = {"channels_last": ("input", "weight", "grad_output"), "channels_last weight": ("weight",)}
    for name in converted.get(case.layout, ()):
        operands[name] = channels_last(operands[name])
    if case.layout == "non-contiguous output gradient":
        operands["grad_output"] = operands["grad_output"].repeat(2, -1)[..., ::2]
    return operands


def _wide(value):
    if isinstance(value, torch.Tensor):
        return value.detach().cpu().double().contiguous().numpy()
    return np.array(value, np.float64, order="C")


def torch_results(case, operands, transform=lambda tensor: tensor):
    tensors = {k: transform(torch.tensor(_wide(v))) for k, v in operands.items() if v is not None}
    grad_output = tensors.pop("grad_output")
    output = torch_forward(case, **{name: tensor.requires_grad_() for name, tensor in tensors.items()})
    output.backward(grad_output)
    return {"output": _wide(output)} | {f"grad_{name}": _wide(t.grad) for name, t in tensors.items()}


def our_results(case, operands, **options):
    """Every result by the public functions, on arrays or on tensors."""
    input, weight, bias, grad_output = (operands[k] for k in ("input", "weight", "bias", "grad_output"))
    keywords = case.settings | options
    results = {
        "output": getattr(ce, case.op)(input, weight, bias, **keywords),
        "grad_input": getattr(ce.grad, f"{case.op}_input")(case.input, weight, grad_output, **keywords),
        "grad_weight": getattr(ce.grad, f"{case.op}_weight")(input, case.weight, grad_output, **keywords),
    }
    if bias is not None:
        results["grad_bias"] = ce.grad.bias(
            grad_output, backend=options.get("backend", "auto"), rank=len(case.weight) - 2
        )
    return results


def assert_results(case, operands, results):
    """Each result is within its dtype's tolerance of the oracle.

    The scale includes the root of a cell's squared terms, so a sum that cancels is not called wrong.
    """
    expected, squares = torch_results(case, operands), torch_results(case, operands, torch.square)
    dtype = str(operands["input"].dtype).removeprefix("torch.")
    for name, result in results.items():
        assert tuple(result.shape) == expected[name].shape, f"shape of {name} in {case}"
        assert str(result.dtype).removeprefix("torch.") == dtype, f"dtype of {name} in {case}"
        scale = max(np.abs(expected[name]).max(initial=0), np.sqrt(squares[name].max(initial=0)))
        error = np.abs(_wide(result) - expected[name]).max(initial=0)
        assert error <= TOLERANCE[dtype] * scale, (
            f"{name} is off by {error:.3g} at scale {scale:.3g} in {case}"
        )


def assert_matches_oracle(case, dtype="float64", seed=0, **options):
    operands = make_operands(case, dtype, seed)
    assert_results(case, operands, our_results(case, operands, **options))
