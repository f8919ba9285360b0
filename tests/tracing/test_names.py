"""Names from old forum posts, from C++ and from our own reports lead to today's operator."""

import ast
import re
import textwrap

import pytest
import torch
import torch.nn.functional as F

import conv_explorer as ce
from conv_explorer.cli import main
from conv_explorer.tracing import NoDerivativeError, UnknownOperatorError, backends, tables

ALL, INPUT, WEIGHT, BIAS = "input weight bias", "input", "weight", "bias"
# Each name, with the function, its settings and the gradients that the printed call must agree with.
BACKWARDS = [
    ("convolution_backward", F.conv2d, {}, ALL),
    ("cudnn_convolution_backward", F.conv2d, {}, ALL),
    ("cudnn_convolution_backward_weight", F.conv2d, {}, WEIGHT),
    ("cudnn_convolution_backward_input", F.conv2d, {}, INPUT),
    ("cudnn_convolution_backward_bias", F.conv2d, {}, BIAS),
    ("cudnn_convolution_transpose_backward_weight", F.conv_transpose2d, {}, WEIGHT),
    ("torch.cudnn_convolution_transpose_backward_input", F.conv_transpose2d, {}, INPUT),
    ("at::native::raw_cudnn_convolution_backward_weight_out", F.conv2d, {}, WEIGHT),
    ("cudnnConvolutionBackwardFilter", F.conv2d, {}, WEIGHT),
    ("cudnnConvolutionBackwardData", F.conv2d, {}, INPUT),
    ("aten::miopen_convolution_backward_bias", F.conv2d, {}, BIAS),
    ("miopen_convolution_transpose_backward", F.conv_transpose2d, {}, ALL),
    ("miopen_depthwise_convolution_backward_weight", F.conv2d, {"groups": 3}, WEIGHT),
    ("mkldnn_convolution_backward", F.conv2d, {}, ALL),
    ("torch.mkldnn_convolution_backward_weights", F.conv2d, {}, "weight bias"),
    ("thnn_conv2d_backward", F.conv2d, {}, ALL),
    ("torch._C._nn.thnn_conv3d_backward", F.conv3d, {}, ALL),
    ("at::thnn_conv_depthwise2d_backward", F.conv2d, {"groups": 3}, ALL),
    ("thnn_conv_transpose2d_backward", F.conv_transpose2d, {}, ALL),
    ("_conv_depthwise2d_backward", F.conv2d, {"groups": 3}, ALL),
    ("conv_depthwise3d_backward", F.conv3d, {"groups": 3}, ALL),
    ("_slow_conv2d_backward", F.conv2d, {}, ALL),
    ("slow_conv3d_backward", F.conv3d, {}, ALL),
    ("slow_conv_dilated2d_backward", F.conv2d, {"dilation": 2}, ALL),
    ("slow_conv_transpose3d_backward_cuda()", F.conv_transpose3d, {}, ALL),
    ("mps_convolution_backward", F.conv2d, {}, ALL),
    ("mps_convolution_backward_input", F.conv2d, {}, INPUT),
    ("mps_convolution_transpose_backward", F.conv_transpose2d, {}, ALL),
    ("_nnpack_spatial_convolution_backward_weight", F.conv2d, {}, WEIGHT),
    ("THNN_CudaSpatialConvolutionMM_updateGradInput", F.conv2d, {}, INPUT),
    ("VolumetricFullConvolution_accGradParameters", F.conv_transpose3d, {}, "weight bias"),
    ("conv1d_backward", F.conv1d, {}, ALL),
]


@pytest.mark.parametrize(("name", "function", "settings", "wanted"), BACKWARDS, ids=[b[0] for b in BACKWARDS])
def test_a_name_from_an_old_forum_post_leads_to_todays_operator(name, function, settings, wanted):
    rule = ce.backward_of(name)  # pytorch/pytorch#74437
    assert "convolution_backward" in rule.call and textwrap.indent(rule.call, "    ") in str(rule)
    torch.set_default_dtype(torch.float64)
    try:
        exec(rule.call, scope := {"torch": torch})
    finally:
        torch.set_default_dtype(torch.float32)
    operands = {"input": scope["input"], "weight": scope["weight"], "bias": torch.zeros(6).double()}
    function(*(t.requires_grad_() for t in operands.values()), **settings).backward(scope["grad_output"])
    torch.testing.assert_close(
        {key: scope[f"grad_{key}"] for key in operands if f"grad_{key}" in scope},
        {key: operands[key].grad for key in wanted.split()},
    )


@pytest.mark.parametrize(
    ("old", "today"),
    [
        ("ConvBackward", "ConvolutionBackward0"),
        ("ThnnConvDepthwise2DBackward", "ConvolutionBackward0"),
        ("ThnnConvTranspose3DBackward", "ConvolutionBackward0"),
        ("SlowConvDilated3DBackward", "ConvolutionBackward0"),
        ("MiopenDepthwiseConvolutionBackward", "ConvolutionBackward0"),
        ("NnpackSpatialConvolutionBackward", "ConvolutionBackward0"),
        ("CudnnConvolutionBackwardBackward", "ConvolutionBackwardBackward0"),
        ("MkldnnConvolutionBackwardBackward0", "ConvolutionBackwardBackward0"),
        ("thnn_conv2d_forward", "ConvolutionBackward0"),
        ("_convolution_nogroup", "ConvolutionBackward0"),
        ("thnn_batch_norm_backward", "NativeBatchNormBackward0"),
        ("im2col_backward", "Im2ColBackward0"),
    ],
)
def test_old_nodes_and_forwards_lead_to_todays_node(old, today):
    rule = ce.backward_of(old)
    assert rule.node == today and old in str(rule)


def test_a_backward_says_how_to_call_it_before_its_own_derivative():
    for target in ("convolution_backward", torch.ops.aten.convolution_backward):
        rule = ce.backward_of(target)
        assert rule.node == "ConvolutionBackwardBackward0"
        for shown in (str(rule), rule._repr_html_()):
            places = [shown.index(words) for words in ("already a backward", "randn", "double_backward")]
            assert places == sorted(places)
    assert ce.backward_of("ConvolutionBackwardBackward0").call is None


def test_the_call_of_another_backward_runs():
    x, grad = torch.tensor([-1.0, 2.0]), torch.tensor([3.0, 5.0])
    scope = {"torch": torch, "self": x, "grad_output": grad, "threshold": 0, "approximate": "tanh"}
    assert eval(ce.backward_of("threshold_backward").call, scope).tolist() == [0, 5]
    assert "`ReluBackward0`" in str(ce.backward_of("threshold_backward"))
    (expected,) = ce.call_backward(F.gelu, x, approximate="tanh", grad_output=grad)
    torch.testing.assert_close(eval(ce.backward_of("gelu_backward").call, scope), expected)


def test_the_call_of_every_backward_fits_its_schema():
    names = [name for name in tables.base_names() if name.endswith("_backward") and "conv" not in name]
    assert len(names) > 100
    for name in set(names) - {"_backward"}:
        call = ast.parse(ce.backward_of(name).call, mode="eval").body
        operator = eval(ast.unparse(call.func))
        parameters = getattr(operator, "default", operator)._schema.arguments
        assert [a.id for a in call.args] == [p.name for p in parameters if not p.kwarg_only]
        assert [k.arg for k in call.keywords] == [p.name for p in parameters if p.kwarg_only]


def test_every_backend_and_its_functions_are_known_names():
    for name in backends.BACKENDS:
        assert ce.backward_of(name).node == "ConvolutionBackward0"
        for device in ("cpu", "cuda"):
            for direction, (function, _) in backends.kernels_of(name, device).items():
                rule = ce.backward_of(function)
                assert "conv" in rule.name and bool(rule.call) == (direction == "backward")


def test_every_name_in_a_trace_is_known():
    def network(x, w):
        return F.max_pool2d(F.conv_transpose2d(F.conv2d(x, w), w).relu(), 2).softmax(1).mean()

    trace = ce.where(network, torch.rand(2, 4, 8, 8), torch.rand(4, 4, 3, 3))
    kernels = re.findall(r"C\+\+ `?(\w+)", str(trace))
    assert len(kernels) > 4
    for name in {*trace.forward, *trace.backward, *trace.nodes, *trace.backends, *kernels}:
        try:
            ce.backward_of(name)
        except NoDerivativeError:
            assert "backward" not in name.lower()
    assert ce.backward_of("max_pool2d_with_indices_out_cpu").node == "MaxPool2DWithIndicesBackward0"


def test_the_names_in_a_trace_of_our_own_convolution_are_not_taken_for_torchs():
    trace = ce.where(ce.conv2d, torch.rand(1, 2, 4, 4), torch.rand(2, 2, 3, 3), backend="reference")
    ours = [name for name in trace.forward + trace.backward if not name.startswith("aten::")]
    assert ours
    for name in (*ours, "CorrelateBackward"):
        assert "`torch.autograd.Function`" in str(ce.backward_of(name))
    assert "`conv_explorer." in str(ce.backward_of(trace.nodes[0]))  # torch once had a GatherBackward too


@pytest.mark.parametrize("name", ["FftBackward", "FftBackward0", "IrfftBackward"])
def test_an_fft_node_that_does_not_exist_suggests_those_that_do(name):
    with pytest.raises(UnknownOperatorError) as error:
        ce.backward_of(name)
    assert set(re.findall(r"\w+Backward0", str(error.value).partition("Did you mean")[2])) == {
        f"Fft{kind}Backward0" for kind in ("R2C", "C2R", "C2C")
    }


@pytest.mark.parametrize(
    "name", ["cudnn_convolution_backward_wieght", "my_conv_backward", "nothing_backward"]
)
def test_a_name_that_only_resembles_an_old_one_is_unknown(name):
    with pytest.raises(UnknownOperatorError):
        ce.backward_of(name)


def test_the_command_takes_an_old_name(capsys):
    assert main(["where", "cudnn_convolution_backward_weight"]) == 0
    assert "output_mask=[False, True, False]" in capsys.readouterr().out
