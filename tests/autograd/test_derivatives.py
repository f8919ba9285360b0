import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import conv_explorer as ce
from tests.autograd.examples import BACKENDS, BOTH, CASES, OUR_BACKENDS, leaves, ours, results, tensors
from tests.cases import random_cases, reported_cases
from tests.oracle import assert_results, our_results


@pytest.mark.parametrize("backend", BACKENDS)
def test_autograd_and_the_gradient_functions_match_the_oracle(backend):
    for index, case in enumerate(random_cases(150, seed=5) + reported_cases()):
        # torch's own float32 kernels have crashed on some of these.
        operands = tensors(case, torch.float32 if index % 2 and backend != "torch" else torch.float64, index)
        assert_results(case, operands, results(ours(case, backend=backend), operands))
        assert_results(case, operands, our_results(case, operands, backend=backend))


@pytest.mark.parametrize("backend", OUR_BACKENDS)
@pytest.mark.parametrize("name", CASES)
def test_first_and_second_derivatives_match_finite_differences(name, backend):
    function, inputs = ours(CASES[name], backend=backend), leaves(CASES[name])
    assert gradcheck(function, inputs, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, check_batched_grad=True, fast_mode=True)
    assert gradgradcheck(function, inputs)


@pytest.mark.parametrize("backend", OUR_BACKENDS)
@pytest.mark.parametrize("op", BOTH)
def test_complex_derivatives_match_finite_differences(op, backend):
    function, inputs = ours(BOTH[op], backend=backend), leaves(BOTH[op], torch.complex128)
    assert gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, inputs, fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_the_gradient_functions_are_differentiable_too(name, dtype):
    case = CASES[name]
    input, weight, _, grad_output = (t.requires_grad_() for t in tensors(case, dtype).values())

    def gradients(input, weight, grad_output):
        of_input, of_weight = (getattr(ce.grad, f"{case.op}_{part}") for part in ("input", "weight"))
        return (
            of_input(case.input, weight, grad_output, **case.settings),
            of_weight(input, case.weight, grad_output, **case.settings),
            of_weight(input, case.weight, grad_output, **case.settings, per_sample=True),
            ce.grad.bias(grad_output),
        )

    assert gradcheck(gradients, (input, weight, grad_output), check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(gradients, (input, weight, grad_output), fast_mode=True)
