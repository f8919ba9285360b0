"""torch's own samples and error cases for the operators.

Importing them freezes the flags of `torch.backends`, so `main` is run in a process of its own.
"""

import json

import pytest
import torch

import conv_explorer as ce
from conv_explorer.geometry.tables import OPERATORS
from tests.autograd.examples import OUR_BACKENDS
from tests.oracle import TOLERANCE

DTYPES = {
    torch.float64: TOLERANCE["float64"],
    torch.float32: TOLERANCE["float32"],
    torch.float16: TOLERANCE["float16"],
    torch.bfloat16: TOLERANCE["bfloat16"],
    torch.complex128: TOLERANCE["float64"],
    torch.complex64: TOLERANCE["float32"],
    torch.int64: 0,
}


def outcome(function, operands, keywords, dtype, change=lambda tensor: tensor):
    """The output and, unless it is of integers, the gradients for a seeded grad_output."""
    differentiable = operands[0].dtype != torch.int64
    operands = [change(t.detach().to(dtype)).requires_grad_(differentiable) for t in operands]
    output = function(*operands, **keywords)
    if not differentiable:
        return [output]
    grad_output = torch.randint(-9, 10, output.shape, generator=torch.Generator().manual_seed(0))
    return [output, *torch.autograd.grad(output, operands, change(grad_output.to(dtype)))]


def check_sample(info, ours, sample, dtype):
    operands = [tensor for tensor in (sample.input, *sample.args) if tensor is not None]
    wide = torch.complex128 if dtype.is_complex else torch.float64
    expected = outcome(info.op, operands, sample.kwargs, wide)
    squares = outcome(info.op, operands, sample.kwargs, wide, lambda tensor: tensor * tensor.conj())
    for backend in OUR_BACKENDS:
        actual = outcome(ours, operands, sample.kwargs | {"backend": backend}, dtype)
        for found, wanted, square in zip(actual, expected, squares, strict=True):
            assert (found.shape, found.dtype) == (wanted.shape, dtype), sample
            scale = max(wanted.abs().max(), square.abs().max().sqrt())
            assert (found - wanted).abs().max() <= DTYPES[dtype] * scale, sample


def main():
    from torch.testing._internal.common_methods_invocations import op_db

    counts = {}
    for op in OPERATORS:
        info, ours = next(info for info in op_db if info.name == f"nn.functional.{op}"), getattr(ce, op)
        for dtype in DTYPES:
            samples = list(info.sample_inputs("cpu", dtype))
            for sample in samples:
                check_sample(info, ours, sample, dtype)
                check_sample(info, ours, sample.noncontiguous(), dtype)
        errors = list(info.error_inputs("cpu")) if info.error_inputs_func else []
        for error in errors:
            with pytest.raises(error.error_type):
                ours(error.sample_input.input, *error.sample_input.args, **error.sample_input.kwargs)
        counts[op] = {"samples": len(samples), "errors": len(errors)}
    print(json.dumps(counts))
