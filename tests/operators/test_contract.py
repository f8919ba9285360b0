"""What torch does with odd arguments, dtypes, layouts and values, we do too: on arrays and on tensors."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import conv_explorer as ce
from conv_explorer.operators import calls
from tests.autograd.examples import BOTH, CASES, CONV, OUR_BACKENDS, REFLECTED, results, tensors, theirs
from tests.autograd.examples import ours as our_function
from tests.cases import Case, random_cases
from tests.oracle import assert_results, channels_last, make_operands, our_results, torch_results
from tests.support import run_python

every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
every_backend = pytest.mark.parametrize("backend", OUR_BACKENDS)


@pytest.fixture(params=[np.asarray, torch.from_numpy], ids=["arrays", "tensors"])
def host(request):
    return request.param


def mapped(function, operands):
    return {name: None if value is None else function(value) for name, value in operands.items()}


def is_channels_last(value):
    return np.asarray(value).transpose(0, 2, 3, 1).flags.c_contiguous


def test_a_script_of_arrays_runs_every_pass_without_importing_torch():
    run_python("""
        import sys
        import numpy as np
        import conv_explorer as ce

        x, w, b = np.ones((2, 3, 5, 5), "float32"), np.ones((3, 3, 3, 3), "float32"), np.ones(3, "float32")
        for backend in ("auto", "reference"):
            for op, cells in (("conv2d", 9), ("conv_transpose2d", 25)):
                y = getattr(ce, op)(x, w, b, backend=backend)
                grad_input = getattr(ce.grad, op + "_input")(x.shape, w, y, backend=backend)
                grad_weight = getattr(ce.grad, op + "_weight")(x, w.shape, y, backend=backend)
                grad_bias = ce.grad.bias(y, backend=backend)
                assert y.sum() == 2 * cells * w.size + y.size
                assert np.allclose([grad_input.sum(), grad_weight.sum()], ((y - 1) * y).sum())
                assert grad_bias.sum() == y.sum()
        assert "torch" not in sys.modules
    """)


def test_tensors_need_neither_the_compiler_nor_a_notebook():
    run_python("""
        import sys, torch, conv_explorer as ce
        ce.nn.Conv2d(1, 1, 1, rules=ce.recipes.binary_weights())(torch.ones(1, 1, 1)).sum().backward()
        assert not {"torch._dynamo", "matplotlib", "IPython"} & set(sys.modules)
    """)


@every_backend
@every_case
def test_an_input_without_a_batch_axis_gives_results_without_one(case, backend, host):
    case = replace(case, input=case.input[1:])
    operands = mapped(host, make_operands(case))
    assert_results(case, operands, our_results(case, operands, backend=backend))


@every_backend
@every_case
def test_an_empty_batch_gives_an_empty_output_and_zero_gradients(case, backend, host):
    case = replace(case, input=(0, *case.input[1:]))
    operands = mapped(host, make_operands(case))
    assert_results(case, operands, our_results(case, operands, backend=backend))
    assert_results(case, tensors(case), results(our_function(case, backend=backend), tensors(case)))


@every_backend
@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_the_widest_border_of_each_padding_mode(mode, backend, host):
    padding = {"reflect": (3, 2), "replicate": (9, 7), "circular": (4, 3)}[mode]
    case = replace(REFLECTED, settings={"padding": padding, "padding_mode": mode, "stride": (1, 2)})
    operands = mapped(host, make_operands(case))
    assert_results(case, operands, our_results(case, operands, backend=backend))


@every_backend
def test_per_sample_gradients_are_those_of_each_sample_alone(backend, host):
    for case in [*random_cases(25, seed=7), replace(CONV, input=(0, *CONV.input[1:]))]:
        operands = make_operands(case)
        shares = getattr(ce.grad, f"{case.op}_weight")(
            host(operands["input"]),
            case.weight,
            host(operands["grad_output"]),
            **case.settings,
            per_sample=True,
            backend=backend,
        )
        assert tuple(shares.shape) == (case.input[0], *case.weight)
        for n, share in enumerate(shares):
            alone = operands | {name: operands[name][n : n + 1] for name in ("input", "grad_output")}
            assert_results(case, alone, {"grad_weight": share})


@every_backend
@every_case
def test_half_types_are_summed_in_float32(case, backend):
    operands = make_operands(case, "float16")
    assert_results(case, operands, our_results(case, operands, backend=backend))
    for dtype in (torch.float16, torch.bfloat16):
        operands = tensors(case, dtype)
        assert_results(case, operands, our_results(case, operands, backend=backend))
        assert_results(case, operands, results(our_function(case, backend=backend), operands))


@pytest.mark.filterwarnings("error")
def test_a_sum_too_large_for_float16_is_infinite_without_a_warning(host):
    large = host(np.full((1, 1, 1, 2), 60_000, "float16"))
    assert ce.conv2d(large, large).item() == ce.grad.bias(large).item() == np.inf


@pytest.mark.parametrize("backend", [*OUR_BACKENDS, "torch"])
@every_case
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.complex64, 1e-5), (torch.complex128, 1e-12)], ids=str
)
def test_complex_gradients_conjugate_the_other_operand(dtype, tolerance, case, backend):
    operands = tensors(case, dtype)
    expected = results(theirs(case), mapped(lambda t: t.to(torch.complex128), operands))
    found = [
        results(our_function(case, backend=backend), operands),
        our_results(case, operands, backend=backend),
    ]
    if backend != "torch":
        arrays = our_results(case, mapped(torch.Tensor.numpy, operands), backend=backend)
        found.append(mapped(torch.from_numpy, arrays))
    for each in found:
        for name, result in each.items():
            assert result.dtype == dtype
            assert (result - expected[name]).abs().max() <= tolerance * expected[name].abs().max()


@every_backend
@every_case
@pytest.mark.parametrize("dtype", ["int64", "float32", "float64"])
def test_small_integers_are_exact(dtype, case, backend, host):
    operands = mapped(lambda array: (3 * array).round().astype(dtype), make_operands(case))
    expected = torch_results(case, operands)
    for name, result in our_results(
        case, mapped(host, operands), backend=backend, algorithm="direct"
    ).items():
        np.testing.assert_array_equal(np.asarray(result), expected[name].astype(dtype), strict=True)


@every_backend
def test_int64_keeps_every_bit(backend, host):
    input, weight = np.array([[[2**60, 1]]]), np.array([[[[3, 1]]]])
    assert ce.conv2d(host(input), host(weight), backend=backend).item() == 3 * 2**60 + 1


@every_case
@pytest.mark.parametrize("which", ["input", "weight", "sliced input", "neither"])
def test_the_output_is_channels_last_when_the_input_or_the_weight_is(which, case, host):
    operands = make_operands(case)
    if which == "sliced input":
        operands["input"] = channels_last(operands["input"].repeat(2, axis=3))[..., ::2]
    elif which != "neither":
        operands[which] = channels_last(operands[which])
    found = our_results(case, mapped(host, operands))
    assert_results(case, operands, found)
    assert is_channels_last(found["output"]) == (which != "neither")
    assert is_channels_last(found["grad_input"]) == (which == "weight")


def test_tensors_come_back_in_the_memory_format_that_torch_picks():
    for case in random_cases(60, seed=8, groups=(1,)):
        if "padding_mode" not in case.settings and case.settings["padding"] != "same":
            operands = tensors(case)
            actual, expected = results(our_function(case), operands), results(theirs(case), operands)
            for layout in (torch.contiguous_format, torch.channels_last):
                formats = [each["output"].is_contiguous(memory_format=layout) for each in (actual, expected)]
                assert formats[0] == formats[1], case


def test_calls_of_ever_new_shapes_are_not_remembered_for_ever(monkeypatch):
    monkeypatch.setattr(calls, "MOST_REMEMBERED", 4)
    for width in range(1001, 1011):
        assert ce.conv2d(torch.ones(1, 1, 1, width), torch.ones(1, 1, 1, 1)).sum() == width
        assert 1 <= len(calls._shortcuts) <= 4


def unaligned(array):
    memory = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    memory[...] = array
    return memory


def field_of_records(array):
    records = np.zeros(array.shape, [("tag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


def read_only(array):
    array.flags.writeable = False
    return array


ARRAY_VIEWS = {
    "expanded": lambda a: np.broadcast_to(a[..., :1], a.shape),
    "constant": lambda a: np.broadcast_to(a.flat[0], a.shape),
    "sliced": lambda a: a.repeat(3, axis=-1)[..., 1::3],
    "transposed": lambda a: np.ascontiguousarray(a.T).T,
    "reversed": np.flip,
    "read-only": read_only,
    "byte-swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "unaligned": unaligned,
    "field of records": field_of_records,
    "subclass": lambda a: a.view(np.recarray),
}
TENSOR_VIEWS = {
    "expanded": lambda t: t[..., :1].expand_as(t),
    "constant": lambda t: t.flatten()[0].expand_as(t),
    "sliced": lambda t: t.repeat_interleave(3, -1)[..., 1::3],
    "transposed": lambda t: t.transpose(0, -1).contiguous().transpose(0, -1),
    "negated": lambda t: torch.complex(t, t).conj().imag,
    "unaligned": lambda t: torch.from_numpy(unaligned(t.numpy())),
    "parameter": lambda t: torch.nn.Parameter(t),
}


@every_backend
@every_case
@pytest.mark.parametrize("view", ARRAY_VIEWS)
def test_any_view_of_an_array_works_and_is_left_alone(view, case, backend):
    for dtype in ("float16", "float32"):
        for names in (["input", "weight", "bias", "grad_output"], ["weight"]):
            operands = make_operands(case, dtype)
            operands |= {name: ARRAY_VIEWS[view](operands[name]) for name in names}
            before = {name: np.array(array, dtype) for name, array in operands.items()}
            assert_results(case, before, our_results(case, operands, backend=backend))
            np.testing.assert_equal(operands, before)


@every_backend
@every_case
@pytest.mark.parametrize("view", TENSOR_VIEWS)
def test_any_view_of_a_tensor_works(view, case, backend):
    operands = mapped(TENSOR_VIEWS[view], tensors(case, torch.float32))
    values = mapped(torch.Tensor.resolve_neg, operands)
    assert_results(case, values, our_results(case, operands, backend=backend))
    assert_results(case, values, results(our_function(case, backend=backend), operands))


@every_case
def test_conjugated_views_work(case):
    operands = mapped(torch.conj, tensors(case, torch.complex128))
    torch.testing.assert_close(results(our_function(case), operands), results(theirs(case), operands))


def test_operands_and_results_can_still_be_resized():
    input, weight = torch.ones(1, 1, 2, 2), torch.ones(1, 1, 1, 1)
    for tensor in (ce.conv2d(input, weight), input, weight):
        assert tensor.resize_(1000).shape == (1000,)


@every_backend
@pytest.mark.parametrize("op", BOTH)
@pytest.mark.parametrize("name", ["input", "weight", "grad_output"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_nan_or_an_infinity_reaches_exactly_the_cells_whose_sum_holds_it(value, name, op, backend, host):
    case = replace(BOTH[op], settings=BOTH[op].settings | {"padding": 0})
    zeros, marks = mapped(np.zeros_like, make_operands(case)), mapped(np.ones_like, make_operands(case))
    zeros[name][1, 1, 1, 1], marks[name][1, 1, 1, 1] = value, 2
    plain, marked = torch_results(case, mapped(np.ones_like, marks)), torch_results(case, marks)
    for result, found in our_results(case, mapped(host, zeros), backend=backend).items():
        np.testing.assert_array_equal(~np.isfinite(np.asarray(found)), plain[result] != marked[result])


@every_backend
def test_a_long_float32_sum_stays_accurate(backend):
    case = Case("conv2d", (4, 1, 500, 400), (1, 1, 1, 2))
    operands = mapped(np.abs, make_operands(case, "float32"))
    assert_results(case, operands, our_results(case, operands, backend=backend))
