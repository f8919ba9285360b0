import re

import pytest
import torch
import torch.nn.functional as F

import conv_explorer as ce
from conv_explorer.tracing import backends, private, sources
from tests.support import run_python

# What torch's profiler shows for each backend, written down apart from the table under test.
WITNESS = {
    "Slow2d": "aten::_slow_conv2d_forward",
    "Slow3d": "aten::slow_conv3d_forward",
    "SlowDilated2d": "aten::slow_conv_dilated2d",
    "SlowDilated3d": "aten::slow_conv_dilated3d",
    "SlowTranspose2d": "aten::slow_conv_transpose2d",
    "SlowTranspose3d": "aten::slow_conv_transpose3d",
    "Mkldnn": "aten::mkldnn_convolution",
    "NnpackSpatial": "aten::_nnpack_spatial_convolution",
}
FUNCTIONS = (F.conv1d, F.conv2d, F.conv3d, F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)


def operands(rank=2, batch=2, dtype=torch.float64, groups=1):
    return torch.rand(batch, 4, *[6] * rank, dtype=dtype), torch.rand(
        4, 4 // groups, *[3] * rank, dtype=dtype
    )


def onednn(enabled):
    return torch.backends.mkldnn.flags(enabled=enabled, allow_tf32=None)


def profiled_backend(fn, x, w, **settings):
    with torch.autograd.profiler.profile() as profile:
        fn(x, w.requires_grad_(), **settings)
    ran = {event.name for event in profile.function_events}
    seen = [backend for backend, name in WITNESS.items() if name in ran]
    assert len(seen) <= 1
    return seen[0] if seen else None


def test_the_backend_agrees_with_the_profiler():
    agreed = set()
    for fn in FUNCTIONS:
        for dtype, batch, dilation, groups, enabled in [
            (torch.float64, 2, 1, 1, True),
            (torch.float64, 2, 2, 2, True),
            (torch.float32, 1, 1, 1, True),
            (torch.float32, 2, 1, 1, True),
            (torch.float32, 16, 1, 1, False),
        ]:
            x, w = operands(int(fn.__name__[-2]), batch, dtype, groups)
            with onednn(enabled):
                trace = ce.where(fn, x, w, dilation=dilation, groups=groups)
                seen = profiled_backend(fn, x, w, dilation=dilation, groups=groups)
            # oneDNN's transposed convolution is called directly, so it leaves no operator in a profile.
            assert trace.backend == (seen or "MkldnnTranspose")
            assert trace.choices[dtype, batch] == trace.backend
            assert backends.file_of(trace.backend, "cpu").path in str(trace)
            agreed.add(seen)
    assert agreed >= {name for name in WITNESS if name.startswith("Slow")}


def test_the_transposed_onednn_backend_is_named_when_onednn_says_it_ran():
    code = """
        import torch, conv_explorer as ce
        x, w = torch.rand(2, 4, 6, 6), torch.rand(4, 4, 3, 3)
        print(ce.where(torch.nn.functional.conv_transpose2d, x, w).backend)
    """
    done = run_python(code, ONEDNN_VERBOSE=1)
    assert (done.stdout.splitlines()[-1] == "MkldnnTranspose") == (",deconvolution," in done.stdout)
    assert "profiler" not in done.stderr


def test_each_predicted_choice_is_what_then_runs():
    trace = ce.where(F.conv2d, *operands(batch=5), padding=1)
    assert {batch for _, batch in trace.choices} == {1, 2, 5}
    for (dtype, batch), backend in trace.choices.items():
        assert profiled_backend(F.conv2d, *operands(batch=batch, dtype=dtype), padding=1) == backend
    differs = trace.choices[torch.float32, 5] != trace.choices[torch.float64, 5]
    assert ("gradcheck" in str(trace)) == differs


def test_every_backend_that_torch_has_is_described():
    named = {name.rstrip(",") for name in torch._C._ConvBackend.__members__}
    assert named | {"MkldnnTranspose"} == set(backends.BACKENDS)


def test_a_backend_switched_off_inside_the_call_is_not_named():
    def without_onednn(x, w):
        with onednn(False):
            return F.conv2d(x, w)

    assert ce.where(without_onednn, *operands(dtype=torch.float32)).backend == "Slow2d"


def test_the_operators_come_in_order():
    trace = ce.where(lambda x, w: F.conv2d(x, w, padding=1).relu(), *operands())
    chain = [
        "aten::conv2d",
        "aten::convolution",
        "aten::_convolution",
        "aten::_slow_conv2d_forward",
        "aten::relu",
    ]
    assert [name for name in trace.forward if name in chain] == chain
    chain = ["aten::threshold_backward", "aten::convolution_backward", "aten::_slow_conv2d_backward"]
    assert [name for name in trace.backward if name in chain] == chain
    assert (trace.forward[0], trace.backward[0]) == ("aten::conv2d", "aten::threshold_backward")
    assert trace.nodes == ["ReluBackward0", "ConvolutionBackward0"]


def test_a_convolution_is_explained_in_text_and_in_html():
    trace = ce.where(F.conv_transpose2d, *operands())
    link = (
        f"https://github.com/pytorch/pytorch/blob/{sources.revision()}/aten/src/ATen/native/Convolution.cpp"
    )
    for shown in (" ".join(str(trace).split()), trace._repr_html_()):
        for expected in (
            link,
            "slow_conv_transpose2d_backward_cpu",
            "closed source",
            "correlate(grad_output, input)",
        ):
            assert expected in shown


@pytest.mark.parametrize(
    ("x", "settings", "backend"),
    [
        (torch.rand(4, 6, 6).double(), {}, "Slow2d"),
        (torch.rand(2, 4, 6, 6).double(), {"padding": "same"}, "Slow2d"),
        (torch.rand(2, 4, 6, 6).double().to(memory_format=torch.channels_last), {}, "Slow2d"),
        (torch.rand(2, 4, 6, 6, dtype=torch.complex128), {}, "Slow2d"),
        (torch.ones(2, 4, 6, 6, dtype=torch.int64), {}, "Slow2d"),
        (torch.rand(0, 4, 6, 6), {}, "Empty"),
    ],
    ids=["unbatched", "same", "channels_last", "complex", "integer", "empty"],
)
def test_unusual_convolutions_have_a_backend(x, settings, backend):
    trace = ce.where(F.conv2d, input=x, weight=torch.ones(4, 4, 3, 3, dtype=x.dtype), **settings)
    assert trace.backend == backend
    assert backend in str(trace)


def test_a_model_is_traced_by_layer_and_left_as_it_was():
    layers = [
        torch.nn.Conv2d(4, 4, 3),
        torch.nn.BatchNorm2d(4),
        torch.nn.Dropout(),
        torch.nn.Conv2d(4, 4, 1, dilation=2),
    ]
    model, x = torch.nn.Sequential(*layers).double(), operands()[0]
    before, random = (
        {name: value.clone() for name, value in model.state_dict().items()},
        torch.get_rng_state(),
    )
    trace = ce.where(model, x)
    assert trace.backends == ["Slow2d", "SlowDilated2d"]
    assert "1: BatchNorm2d" in str(trace) and "torch/nn/modules/conv.py" in str(trace)
    torch.testing.assert_close(model.state_dict(), before)
    assert torch.equal(torch.get_rng_state(), random)
    assert all(parameter.grad is None for parameter in model.parameters()) and not x.requires_grad


def test_parameters_that_a_function_closes_over_are_differentiated():
    embedding = torch.nn.Embedding(3, 2)
    assert ce.where(lambda: embedding(torch.tensor([1]))).nodes == ["EmbeddingBackward0"]


def test_other_operators_have_no_backend():
    trace = ce.where(torch.mul, torch.rand(2, 3), torch.rand(3))
    assert (trace.backend, trace.choices, trace.forward) == (None, {}, ["aten::mul"])
    assert "aten::sum" in trace.backward  # the engine undoes the broadcast
    assert "native_functions.yaml" in str(trace)


@pytest.mark.parametrize(("fn", "note"), [(torch.argmax, "no backward"), (lambda x: x // 2, "no derivative")])
def test_the_forward_is_shown_when_there_is_no_derivative(fn, note):
    trace = ce.where(fn, torch.rand(3))
    assert trace.forward and not trace.backward
    assert note in trace.notes[0]


def test_a_failing_backward_is_a_note_beside_the_forward():
    trace = ce.where(lambda x: x.exp().add_(1), torch.rand(3))
    assert trace.forward[:2] == ["aten::exp", "aten::add_"] and "inplace operation" in trace.notes[0]


def test_several_outputs_share_one_backward():
    assert ce.where(torch.var_mean, torch.rand(3)).nodes == ["VarMeanBackward0"]


def test_a_failing_call_raises_its_own_error_and_leaves_no_profiler_or_hook_behind():
    with pytest.raises(RuntimeError, match="channels"):
        ce.where(torch.nn.Conv2d(3, 3, 1), torch.rand(1, 5, 2, 2))
    assert not torch.nn.modules.module._global_forward_pre_hooks
    assert ce.where(torch.exp, torch.rand(3)).forward == ["aten::exp"]


def test_it_refuses_to_disturb_another_profile():
    with private.profiler(), pytest.raises(RuntimeError, match="another profile"):
        ce.where(torch.exp, torch.rand(3))


def test_a_layers_name_stays_text():
    model = torch.nn.Sequential()
    model.add_module("<img/src=x>", torch.nn.ReLU())
    html = ce.where(model, torch.rand(3))._repr_html_()
    assert "&lt;img/src=x&gt;" in html and "<img" not in html


def test_our_own_convolution_is_traced_to_its_primitives():
    trace = ce.where(ce.conv2d, *operands(), backend="reference")
    assert trace.backend is None
    assert "gather" in str(trace) and "correlate" in str(trace)


@pytest.mark.parametrize(
    ("fn", "dilation", "files"),
    [
        (F.conv1d, 1, {"ConvolutionMM2d", "DepthwiseConv2d"}),
        (F.conv2d, 1, {"ConvolutionMM2d", "DepthwiseConv2d"}),
        (F.conv2d, (1, 2), {"NaiveDilatedConvolution", "DepthwiseConv2d"}),
        (F.conv3d, 1, {"NaiveDilatedConvolution", "DepthwiseConv3d"}),
        (F.conv_transpose1d, 1, {"NaiveConvolutionTranspose2d"}),
        (F.conv_transpose2d, 2, {"NaiveConvolutionTranspose2d"}),
        (F.conv_transpose3d, 1, {"NaiveConvolutionTranspose3d"}),
    ],
)
def test_the_cuda_files_are_those_for_this_kind_of_convolution(fn, dilation, files):
    trace = ce.where(fn, *operands(int(fn.__name__[-2])), dilation=dilation)
    assert set(re.findall(r"cuda/(\w+)\.cu", str(trace))) == files


def test_a_function_that_only_chooses_between_two_links_to_the_one_that_ran():
    x = torch.rand(1, 1, 4, 4)
    for report, body in [
        (ce.where(F.max_pool2d, x, 2), F._max_pool2d),
        (ce.where(F.max_pool2d, x, 2, return_indices=True), F.max_pool2d_with_indices),
        (ce.where(F.adaptive_max_pool2d, x, 2, True), F.adaptive_max_pool2d_with_indices),
        (ce.where(torch.unique, x, return_counts=True), torch.functional._return_counts),
    ]:
        assert f"functional.py:{body.__code__.co_firstlineno}" in str(report)
