"""A bad call gets torch's type of error, with the argument and its value in the message."""

import sys

import numpy as np
import pytest
import torch

import conv_explorer as ce
from conv_explorer import limits
from tests.support import run_python


@pytest.fixture(params=[np.zeros, torch.zeros], ids=["arrays", "tensors"])
def zeros(request):
    return request.param


@pytest.mark.parametrize(
    ("op", "changes", "error", "message"),
    [
        ("conv2d", {"stride": 0}, RuntimeError, "stride must be at least 1, but got 0"),
        ("conv2d", {"stride": (1, 1, 1)}, RuntimeError, r"stride must have 1 or 2 entries.*\(1, 1, 1\)"),
        ("conv2d", {"stride": 2**31}, RuntimeError, "stride must be at most 2147483647"),
        ("conv2d", {"stride": 0, "dilation": 1.0}, TypeError, "dilation must be an int.*1.0 of type float"),
        ("conv2d", {"padding": -1}, RuntimeError, "padding must be at least 0"),
        ("conv2d", {"padding": None}, TypeError, "padding must be an int"),
        ("conv2d", {"padding": "full"}, RuntimeError, "padding must be 'same', 'valid'.*'full'"),
        ("conv2d", {"padding": "same", "stride": 2}, RuntimeError, "needs stride 1"),
        ("conv2d", {"dilation": 3}, RuntimeError, "spans 7 cells.*height.*only 5"),
        ("conv2d", {"groups": 3}, RuntimeError, "groups=3 must divide"),
        ("conv2d", {"groups": 2}, RuntimeError, "has 4 channels.*expects 8"),
        ("conv2d", {"padding": 5, "padding_mode": "reflect"}, RuntimeError, "at most 4.*height 5"),
        ("conv2d", {"padding": (0, 7), "padding_mode": "circular"}, RuntimeError, "at most 6.*width 6"),
        ("conv2d", {"padding_mode": "mirror"}, ValueError, "padding_mode must be one of"),
        ("conv2d", {"backend": "gpu"}, ValueError, "backend must be one of.*'gpu'"),
        ("conv2d", {"algorithm": ["direct"]}, ValueError, "algorithm must be one of"),
        ("conv2d", {"input": (5, 6)}, RuntimeError, r"input must be 4-D.*\(5, 6\)"),
        ("conv2d", {"input": (2, 4, 0, 6)}, RuntimeError, "input may be empty only"),
        ("conv2d", {"weight": (0, 4, 3, 3)}, RuntimeError, "weight must have no axis of size 0"),
        ("conv2d", {"bias": (1, 4)}, RuntimeError, r"bias must have shape \(4,\).*\(1, 4\)"),
        ("conv_transpose2d", {"padding": "same"}, TypeError, "padding of conv_transpose2d"),
        ("conv_transpose2d", {"output_padding": 1}, RuntimeError, "output_padding must be smaller"),
        ("conv_transpose2d", {"padding": (0, 4)}, RuntimeError, "width of 8.*at most 3"),
    ],
)
def test_a_bad_argument_is_named(op, changes, error, message, zeros):
    shapes = {"input": (2, 4, 5, 6), "weight": (4, 4, 3, 3), "bias": (4,)}
    operands = {name: zeros(changes.get(name, shape)) for name, shape in shapes.items()}
    with pytest.raises(error, match=message):
        getattr(ce, op)(**changes | operands)


@pytest.mark.parametrize("equal", [True, 1.0, (True, True), (1, 1.0)])
def test_a_remembered_call_does_not_let_an_equal_value_of_another_type_through(equal, zeros):
    input, weight = zeros((1, 1, 3, 3)), zeros((1, 1, 1, 1))
    for valid in (1, (1, 1)):
        ce.conv2d(input, weight, stride=valid)
    with pytest.raises(TypeError, match="stride"):
        ce.conv2d(input, weight, stride=equal)


def test_a_setting_that_changes_in_place_is_read_again(zeros):
    for stride in (torch.tensor([1]), [1]):
        assert ce.conv2d(zeros((1, 1, 4, 4)), zeros((1, 1, 1, 1)), stride=stride).shape == (1, 1, 4, 4)
        stride[0] = 2
        assert ce.conv2d(zeros((1, 1, 4, 4)), zeros((1, 1, 1, 1)), stride=stride).shape == (1, 1, 2, 2)


@pytest.mark.parametrize(("op", "expected"), [("conv2d", "2, 4, 3, 4"), ("conv_transpose2d", "2, 4, 7, 8")])
def test_a_grad_output_that_does_not_fit_gets_both_shapes(op, expected, zeros):
    input, weight, wrong = zeros((2, 4, 5, 6)), zeros((4, 4, 3, 3)), zeros((2, 4, 5, 5))
    for part, operands in {"input": (input.shape, weight), "weight": (input, weight.shape)}.items():
        with pytest.raises(RuntimeError, match=rf"\(2, 4, 5, 5\).*\({expected}\)"):
            getattr(ce.grad, f"{op}_{part}")(*operands, wrong)


def test_bad_sizes_of_the_gradient_functions_are_named(zeros):
    one = zeros((1, 1, 1, 1))
    with pytest.raises(TypeError, match="input_size must be a sequence"):
        ce.grad.conv2d_input(one, one, one)
    with pytest.raises(RuntimeError, match="weight_size must not be negative"):
        ce.grad.conv2d_weight(one, (1, 1, 1, -1), one)
    with pytest.raises(RuntimeError, match="grad_output must be 4-D"):
        ce.grad.bias(zeros((2, 2)))


ARRAY, TENSOR = np.zeros((1, 1, 1, 1), "float32"), torch.zeros(1, 1, 1, 1)


@pytest.mark.parametrize(
    ("operands", "error", "message"),
    [
        ((ARRAY, TENSOR), TypeError, "input is of type ndarray, weight is of type Tensor"),
        ((TENSOR, TENSOR, ARRAY[0, 0, 0]), TypeError, "bias is of type ndarray"),
        ((ARRAY.tolist(), ARRAY.tolist()), TypeError, "input is of type list"),
        ((ARRAY, None), TypeError, "weight is of type NoneType"),
        ((ARRAY, ARRAY.astype("float64")), RuntimeError, "input is float32, weight is float64"),
        ((TENSOR, TENSOR, TENSOR[0, 0, 0].bfloat16()), RuntimeError, "bias is bfloat16"),
        ((ARRAY.astype("int32"),) * 2, NotImplementedError, "input has dtype int32"),
        ((ARRAY.astype(object),) * 2, NotImplementedError, "input has dtype object"),
        ((TENSOR, TENSOR.double()), RuntimeError, "weight is float64"),
        ((TENSOR, TENSOR, torch.zeros(2)), RuntimeError, "bias must have shape"),
        ((TENSOR, None), TypeError, "weight is of type NoneType"),
        ((TENSOR.bool(),) * 2, NotImplementedError, "input has dtype bool"),
        ((TENSOR, TENSOR.to("meta")), RuntimeError, "input is on cpu, weight is on meta"),
        ((TENSOR.to_sparse(), TENSOR), RuntimeError, "input must be a dense tensor"),
    ],
)
def test_operands_that_cannot_meet_are_named(operands, error, message):
    ce.conv2d(TENSOR, TENSOR), ce.conv2d(TENSOR, TENSOR, TENSOR[0, 0, 0])  # valid, and now remembered
    with pytest.raises(error, match=message):
        ce.conv2d(*operands)


def test_torchs_kernels_take_no_arrays():
    with pytest.raises(TypeError, match="backend='torch' takes tensors"):
        ce.conv2d(ARRAY, ARRAY, backend="torch")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_results_too_large_for_memory_are_refused_before_any_is_touched():
    run_python("""
        import resource
        import numpy as np, pytest, torch, conv_explorer as ce

        one = np.ones((1, 1, 1, 1), "float32")
        for host in (np.asarray, torch.from_numpy):
            ce.conv2d(host(one), host(one))
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**30,) * 2)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        side, top = int((mapped + 2**31) ** 0.5) // 2, 2**31 - 1  # a square of floats just past the cap

        for host in (np.asarray, torch.from_numpy):
            x, four = host(one), host(np.ones((1, 1, 2, 2), "float32"))
            for reason, call in [
                ("may use", lambda: ce.conv2d(x, x, padding=side // 2)),
                ("may use", lambda: ce.conv2d(x, x, stride=top, padding=side // 2, padding_mode="replicate")),
                ("may use", lambda: ce.conv_transpose2d(four, x, stride=side)),
                ("may use", lambda: ce.grad.conv2d_input((1, 1, side, side), x, x, stride=side)),
                ("may use", lambda: ce.grad.conv2d_weight(x, (1, 1, side, side), x, 2, side // 2)),
                ("overflows", lambda: ce.conv2d(x, x, padding=top)),
                ("overflows", lambda: ce.conv2d(x[:0], x, padding=top)),
                ("overflows", lambda: ce.conv2d(x, x, padding=top, padding_mode="replicate")),
                ("overflows", lambda: ce.conv_transpose2d(four, four, stride=top, dilation=top)),
            ]:
                with pytest.raises(MemoryError, match=f"too large.*{reason}") as caught:
                    call()
                assert isinstance(caught.value, RuntimeError)
            assert ce.conv2d(four, x).sum() == 4
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 200_000  # kB
    """)


def test_the_limit_of_a_container_counts(tmp_path, monkeypatch, zeros):
    (tmp_path / "unlimited").write_text("max\n")
    (tmp_path / "limited").write_text(f"{2**28}\n")
    monkeypatch.setattr(
        limits, "CONTAINER_LIMITS", [tmp_path / n for n in ("absent", "unlimited", "limited")]
    )
    with pytest.raises(MemoryError, match=r"may use 0\.2 GiB"):
        ce.conv2d(zeros((1, 1, 1)), zeros((1, 1, 1, 1)), padding=5000)


@pytest.mark.parametrize("options", [{}, {"backend": "reference"}, {"rules": ce.recipes.clipped_gradients()}])
@pytest.mark.parametrize("change", [torch.Tensor.bfloat16, torch.Tensor.double, lambda w: w[:2].clone()])
def test_a_weight_that_was_replaced_since_the_forward_stops_the_backward(change, options):
    """As `Module.to` replaces it, unseen by torch's count of versions."""
    layer = ce.nn.Conv2d(4, 4, 3, **options).requires_grad_(False)
    output = layer(torch.ones(2, 4, 6, 6, requires_grad=True))
    layer.weight.data = change(layer.weight.data)
    with pytest.raises(RuntimeError, match="resized, cast or moved"):
        output.sum().backward()
