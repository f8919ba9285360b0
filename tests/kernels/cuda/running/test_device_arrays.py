import numpy as np
import pytest

import conv_explorer as ce
from conv_explorer.kernels.cuda import memory
from conv_explorer.kernels.cuda.views import Layout
from tests.cases import Case
from tests.oracle import assert_results, make_operands, our_results, torch_results

CASES = [
    Case("conv_transpose2d", (2, 2, 3, 2), (2, 2, 2, 3), {"stride": 2}, layout="channels_last"),
    Case("conv2d", (2, 4, 3), (3, 2, 2, 2), {"padding": 1}),
    Case("conv2d", (0, 2, 4, 3), (3, 2, 2, 2)),
    *(
        Case("conv2d", (1, 2, 3, 4), (2, 2, 2, 3), {"padding": (2, 1), "padding_mode": mode})
        for mode in ("reflect", "replicate", "circular")
    ),
    Case("conv1d", (2, 5), (2, 2, 3), {"padding": 3, "padding_mode": "replicate"}),
    Case(
        "conv3d",
        (1, 2, 3, 2, 2),
        (1, 2, 2, 2, 1),
        {"padding": (2, 1, 0), "padding_mode": "reflect"},
        layout="channels_last",
    ),
    Case("conv_transpose3d", (1, 2, 1, 2), (1, 2, 2, 2, 1), {"stride": (2, 1, 2)}),
]


class Foreign:
    """An array of some other library: a shape and the interface, and nothing else."""

    def __init__(self, view, **entries):
        self.view, self.shape, self.__cuda_array_interface__ = view, view.shape, view.interface | entries


def on_device(array):
    return None if array is None else Foreign(memory.upload(memory.queue(), array))


def device_results(case, operands):
    results = our_results(case, {name: on_device(array) for name, array in operands.items()})
    return {name: result.copy_to_host() for name, result in results.items()}


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("case", CASES)
def test_device_arrays_give_device_arrays_that_match_the_oracle(case, dtype):
    operands = make_operands(case, dtype)
    assert_results(case, operands, device_results(case, operands))


def test_results_can_be_operands_and_keep_channels_last():
    operands = make_operands(CASES[0])
    weight = on_device(operands["weight"])
    result = ce.conv2d(ce.conv_transpose2d(on_device(operands["input"]), weight, stride=2), weight, stride=2)
    assert result.strides == operands["input"].strides


@pytest.mark.parametrize("place", [on_device, np.array])
def test_the_explorer_takes_its_results_from_the_kernels(place, launched):
    pytest.importorskip("ipywidgets")
    case = CASES[0]
    operands = make_operands(case, "float32")
    story = ce.explain(
        **{k: place(v) for k, v in operands.items()}, op=case.op, **case.settings, backend="cuda"
    )
    assert_results(
        case, operands, {name: story.value(name) for name in ("output", "grad_input", "grad_weight")}
    )
    assert {"strips", "sums"} <= set(launched)


def test_complex_gradients_conjugate_the_other_operand():
    whole = {name: np.round(3 * array) for name, array in make_operands(CASES[1]).items()}
    operands = {name: array * (1 + 0j if name == "grad_output" else 1j) for name, array in whole.items()}
    results, expected = device_results(CASES[1], operands), torch_results(CASES[1], whole)
    for name in ("grad_input", "grad_weight"):
        np.testing.assert_array_equal(results[name], -1j * expected[name])


@pytest.mark.parametrize("path", ["default", "tiled"])
def test_reversed_and_broadcast_arrays_are_read_where_they_are(path, use):
    use(path)
    case = Case("conv2d", (2, 2, 4, 3), (3, 2, 2, 2))
    operands = make_operands(case)
    arrays = {name: on_device(array) for name, array in operands.items()}
    for name in ("input", "weight", "bias"):
        view = arrays[name].view
        last = view.address + (view.layout.size - 1) * view.dtype.itemsize
        backwards = Layout(view.shape, tuple(-stride for stride in view.layout.strides))
        arrays[name], operands[name] = (
            Foreign(view._replace(address=last, layout=backwards)),
            np.flip(operands[name]),
        )
    shape = operands["grad_output"].shape
    arrays["grad_output"] = Foreign(arrays["grad_output"].view.laid_out(Layout(shape, (0, 0, 0, 0))))
    operands["grad_output"] = np.broadcast_to(operands["grad_output"].flat[0], shape)
    results = {name: result.copy_to_host() for name, result in our_results(case, arrays).items()}
    assert_results(case, operands, results)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_per_sample_gradients_keep_the_batch_axis(layout):
    case = Case("conv2d", (2, 2, 4, 3), (3, 2, 2, 2), layout=layout)
    operands = make_operands(case)
    input, grad_output = operands["input"], operands["grad_output"]
    result = ce.grad.conv2d_weight(on_device(input), case.weight, on_device(grad_output), per_sample=True)
    for n, sample in enumerate(result.copy_to_host()):
        alone = operands | {"input": input[n : n + 1], "grad_output": grad_output[n : n + 1]}
        assert_results(case, alone, {"grad_weight": sample})


@pytest.mark.parametrize(
    "change, options, error, message",
    [
        (lambda w: np.ones(w.shape), {}, TypeError, "weight is of type ndarray"),
        (lambda w: w, {"backend": "cpu"}, TypeError, "backend='cpu' doesn't take CUDA arrays"),
        (lambda w: Foreign(w.view, typestr="<f4"), {}, RuntimeError, "weight is float32"),
        (lambda w: Foreign(w.view, typestr=">f8"), {}, ValueError, "native byte order"),
        (lambda w: Foreign(w.view, strides=(8, 8, 8, 3)), {}, ValueError, "aligned"),
        (lambda w: Foreign(w.view, mask=w), {}, NotImplementedError, "masked"),
    ],
)
def test_what_the_kernels_cannot_read_is_refused(change, options, error, message):
    with pytest.raises(error, match=message):
        ce.conv2d(on_device(np.ones((1, 1, 3, 3))), change(on_device(np.ones((1, 1, 2, 2)))), **options)


def test_a_result_whose_size_overflows_is_refused():
    with pytest.raises(RuntimeError, match="overflows 64 bits"):
        ce.conv2d(on_device(np.ones((1, 1, 3, 3))), on_device(np.ones((1, 1, 2, 2))), padding=2**30)
