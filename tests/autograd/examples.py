"""One small, awkward case per operator, and what the tests of this folder share."""

import torch

import conv_explorer as ce
from tests.cases import Case
from tests.oracle import make_operands, torch_forward

OUR_BACKENDS = ["reference", "cpu"]
BACKENDS = [*OUR_BACKENDS, "torch"]

SETTINGS = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2), "groups": 2}
CONV = Case("conv2d", (2, 4, 5, 4), (6, 2, 3, 2), SETTINGS)
TRANSPOSED = Case("conv_transpose2d", (2, 4, 3, 4), (4, 3, 3, 2), SETTINGS | {"output_padding": (1, 1)})
SAME = Case("conv2d", (2, 2, 4, 5), (3, 2, 2, 4), {"padding": "same"})
REFLECTED = Case("conv2d", (2, 2, 4, 3), (2, 2, 3, 2), {"padding": (2, 1), "padding_mode": "reflect"})
BOTH = {"conv2d": CONV, "conv_transpose2d": TRANSPOSED}
RANKED = BOTH | {
    case.op: case
    for case in (
        Case("conv1d", (2, 4, 7), (6, 2, 2), {"stride": 2, "padding": 1, "groups": 2}),
        Case("conv_transpose1d", (2, 4, 3), (4, 3, 2), {"stride": 3, "output_padding": 1, "dilation": 2}),
        Case("conv3d", (2, 2, 3, 4, 5), (3, 2, 2, 3, 2), {"stride": (1, 2, 1), "padding": (1, 0, 1)}),
        Case("conv_transpose3d", (2, 2, 2, 3, 2), (2, 3, 2, 1, 2), {"stride": (2, 1, 2), "groups": 2}),
    )
}
CASES = BOTH | {"same": SAME, "reflect": REFLECTED}


def tensors(case, dtype=torch.float64, seed=0):
    """The operands of `make_operands` as tensors, in the same layout."""
    operands = make_operands(case, seed=seed)
    if dtype.is_complex:
        imaginary = make_operands(case, seed=seed + 1)
        operands = {name: None if v is None else v + 1j * imaginary[name] for name, v in operands.items()}
    return {name: None if v is None else torch.tensor(v).to(dtype) for name, v in operands.items()}


def leaves(case, dtype=torch.float64, seed=0):
    """input, weight and bias, each requiring its gradient."""
    operands = tensors(case, dtype, seed)
    return tuple(operands[name].requires_grad_() for name in ("input", "weight", "bias"))


def ours(case, **options):
    return lambda input, weight, bias=None: getattr(ce, case.op)(
        input, weight, bias, **case.settings, **options
    )


def theirs(case):
    if case in (SAME, REFLECTED):  # the oracle builds a layer for these on each call, which vmap forbids
        layer = torch.nn.Conv2d(case.input[1], case.weight[0], case.weight[2:], **case.settings)
        return lambda input, weight, bias=None: layer._conv_forward(input, weight, bias)
    return lambda input, weight, bias=None: torch_forward(case, input, weight, bias)


def results(function, operands):
    """The output and every gradient, by autograd."""
    names = [name for name in ("input", "weight", "bias") if operands[name] is not None]
    inputs = [operands[name].detach().requires_grad_() for name in names]
    output = function(*inputs)
    grads = torch.autograd.grad(output, inputs, operands["grad_output"].to(output.dtype))
    return {"output": output} | {f"grad_{name}": grad for name, grad in zip(names, grads, strict=True)}


def assert_same(actual, expected):
    """Equal to float64 rounding."""
    torch.testing.assert_close(actual, expected, rtol=1e-11, atol=1e-11)


def saved_by(function):
    """The tensors that autograd keeps for the backward of `function()`."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        function()
    return saved


STOCK = ce.Rules(
    forward=lambda call: call.forward(),
    grad_input=lambda call, g: call.grad_input(g),
    grad_weight=lambda call, g: call.grad_weight(g),
    grad_bias=lambda call, g: call.grad_bias(g),
)

DOUBLED = ce.Rules(
    grad_input=lambda call, g: 2 * call.grad_input(g), grad_weight=lambda call, g: 2 * call.grad_weight(g)
)


def doubled_in_torch(case):
    """What DOUBLED means, without this package: a hand-written Function around torch's own gradients."""

    class Doubled(torch.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(input, weight, bias):
            return torch_forward(case, input, weight, bias)

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)

        @staticmethod
        def backward(ctx, g):
            grad_input, grad_weight, grad_bias = torch.func.vjp(theirs(case), *ctx.saved_tensors)[1](g)
            return 2 * grad_input, 2 * grad_weight, grad_bias

    return Doubled.apply
