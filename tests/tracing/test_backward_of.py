import operator
import re
from itertools import count
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import yaml

import conv_explorer as ce
from conv_explorer.tracing import NoDerivativeError, UnknownOperatorError, formulas, private, tables
from tests.support import run_python

TABLE = private.packaged_file("autograd/derivatives.yaml")


def leaf(*shape):
    return torch.rand(shape or (3,), dtype=torch.float64, requires_grad=True)


def nodes_of(rule):
    return [node for part in rule.decomposition for node in nodes_of(part)] or [rule.node]


def test_every_entry_resolves_to_its_line_and_its_formulas():
    text = TABLE.read_text("utf-8")
    lines, written = text.splitlines(), yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    assert len(written) > 600
    for item in written:
        rule = ce.backward_of(item["name"].partition("(")[0])
        assert rule.schema == item["name"]
        assert item["name"] in lines[rule.line - 1]
        assert rule.url.endswith(f"tools/autograd/derivatives.yaml#L{rule.line}")
        first = next(iter(item["dispatch"].values())) if "dispatch" in item else item
        expected = {
            name.strip(): str(formula).strip()
            for names, formula in first.items()
            for name in names.split(",")
            if names not in ("name", "output_differentiability")
        }
        assert rule.formulas | rule.forward_formulas == expected
        assert set(rule.formulas) == set(expected) & {
            a.name for a in torch._C.parse_schema(rule.schema).arguments
        }


def test_the_names_we_derive_are_the_node_classes_that_torch_was_built_with():
    built = {name for name in dir(torch._C._functions) if re.search(r"Backward\w*\d+(_copy)?$", name)}
    assert {name.removesuffix("_copy") for name in built} == set(tables.entries_by_node())
    for name in built:
        assert ce.backward_of(name).node == name


def test_every_operator_gives_a_report_or_says_that_it_has_no_derivative():
    # Composites and helpers are run on made-up arguments, and a crash there must not end the test run.
    code = """
        import conv_explorer as ce
        from conv_explorer.reports.tracing import NoDerivativeError
        from conv_explorer.tracing import tables

        decomposed = 0
        for name in [*sorted(tables.base_names()), *tables.entries_by_node()]:
            try:
                rule = ce.backward_of(name)
            except NoDerivativeError:
                continue
            assert rule.name in str(rule)
            decomposed += bool(rule.decomposition)
        print(decomposed)
    """
    assert int(run_python(code).stdout.splitlines()[-1]) > 200


def test_the_helpers_we_name_are_declared_beside_the_file_we_link_to():
    header = Path("include/torch/csrc/autograd/FunctionsManual.h")
    package = Path(torch.__file__).parent
    found = [home / header for home in (package, *package.parents) if (home / header).exists()]
    if not found:
        pytest.skip("this build of torch ships no headers")
    declared = set(re.findall(r"(\w+)\(", found[0].read_text("utf-8")))
    named = formulas.helpers(formula for entry in tables.entries() for formula in entry.formulas.values())
    assert len(named) > 100
    assert set(named) - declared == set()


@pytest.mark.parametrize(
    "target",
    [
        *(
            "mul",
            "mul.Tensor",
            "aten::mul",
            "aten.mul.Tensor",
            "torch.ops.aten.mul",
            "torch.mul",
            "Tensor.mul",
        ),
        *("mul_", "mul_.Tensor", "__mul__", "__rmul__", "MulBackward0", " MulBackward0\n", "<MulBackward0>"),
        *(
            "MulBackward",
            "ThMulBackward",
            "<MulBackward0 object at 0x7f00>",
            "tensor(2., grad_fn=<MulBackward0>)",
        ),
        *(torch.mul, torch.Tensor.mul, torch.Tensor.__mul__, torch.ones(1).mul, operator.mul),
        *(torch.ops.aten.mul, torch.ops.aten.mul.Tensor, leaf() * leaf(), (leaf() * leaf()).grad_fn),
    ],
    ids=count(),
)
def test_every_way_of_naming_mul_finds_its_entry(target):
    rule = ce.backward_of(target)
    assert (rule.name, rule.node) == ("mul.Tensor", "MulBackward0")
    assert list(rule.formulas) == ["self", "other"]
    assert sorted(rule.saves) == ["other", "self"]
    assert rule.overloads == ["mul.Scalar"]


def test_a_tensor_tells_the_overloads_apart():
    x = leaf()
    names = [ce.backward_of(y).name for y in (x**2, x**x, 2**x, x.sum(), x.sum(0))]
    assert names == ["pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar", "sum", "sum.dim_IntList"]


def test_inputs_that_share_a_formula_each_have_it():
    rule = ce.backward_of("ConvolutionBackward0")
    assert list(rule.formulas) == ["input", "weight", "bias"]
    assert all("convolution_backward" in formula for formula in rule.formulas.values())
    assert "torch.ops.aten.convolution_backward" in str(rule)


@pytest.mark.parametrize(
    ("target", "node"),
    [
        (F.conv2d, "ConvolutionBackward0"),
        ("F.conv_transpose2d", "ConvolutionBackward0"),
        ("nn.Conv2d", "ConvolutionBackward0"),
        (torch.nn.ConvTranspose2d(1, 1, 1), "ConvolutionBackward0"),
        ("fft", "FftR2CBackward0"),
        (torch.fft.irfft, "FftC2RBackward0"),
        (F.linear, "MmBackward0"),
        (torch.nn.Linear, "MmBackward0"),
        (F.cross_entropy, "NllLossBackward0"),
        (F.max_pool2d, "MaxPool2DWithIndicesBackward0"),
        (torch.softmax, "SoftmaxBackward0"),
        ("subtract", "SubBackward0"),
        ("Conv2dBackward", "ConvolutionBackward0"),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_a_composite_shows_what_it_decomposes_into(target, node):
    rule = ce.backward_of(target)
    assert rule.decomposition
    assert node in nodes_of(rule)
    assert node in str(rule)


@pytest.mark.parametrize(
    ("old", "today"),
    [
        ("FftWithSizeBackward", "FftC2CBackward0"),
        ("ConvNdBackward", "ConvolutionBackward0"),
        ("ThnnConv2DBackward", "ConvolutionBackward0"),
        ("ThnnConv2DBackward0", "ConvolutionBackward0"),
        ("CudnnConvolutionBackward", "ConvolutionBackward0"),
        ("SvdHelperBackward", "LinalgSvdBackward0"),
        ("ThAddmmBackward", "AddmmBackward0"),
        ("ThresholdBackward", "ThresholdBackward0"),
    ],
)
def test_an_old_name_leads_to_todays(old, today):
    rule = ce.backward_of(old)
    assert rule.node == today
    assert f"no node named `{old}`" in str(rule)


@pytest.mark.parametrize(
    ("typo", "meant"),
    [
        ("MulBackwrd0", "MulBackward0"),
        ("convolutoin", "convolution"),
        ("mul.Tenzor", "mul.Tensor"),
        ("MulBackward7", "MulBackward1"),
    ],
)
def test_a_misspelt_name_gets_suggestions(typo, meant):
    with pytest.raises(UnknownOperatorError, match=f"Did you mean .*{meant}"):
        ce.backward_of(typo)


@pytest.mark.parametrize("name", ["", ".", "<script>", "torch.", "é" * 300, "torch.nn"])
def test_nonsense_is_an_unknown_name(name):
    with pytest.raises(UnknownOperatorError, match="no operator or node named"):
        ce.backward_of(name)


@pytest.mark.parametrize("target", [torch.argmax, "argsort", "mul.out", leaf() // 2], ids=count())
def test_an_operator_without_a_derivative_says_so(target):
    with pytest.raises(NoDerivativeError, match="no derivative"):
        ce.backward_of(target)


def test_what_has_no_backward_to_look_up_is_refused():
    def mul(a, b):
        return a + b

    with pytest.raises(TypeError, match="not one of torch's operators"):
        ce.backward_of(mul)
    with pytest.raises(ValueError, match="it is a leaf"):
        ce.backward_of(leaf())
    with pytest.raises(ValueError, match="does not require a gradient"):
        ce.backward_of(torch.ones(1))
    with pytest.raises(TypeError, match="got int"):
        ce.backward_of(3)


def test_nodes_without_an_entry_of_their_own_are_explained():
    x = leaf()
    written = x.clone()
    written[0] = 1
    assert "tensor.cpp" in ce.backward_of(written).url
    assert "accumulate_grad.cpp" in ce.backward_of(x.exp().grad_fn.next_functions[0][0]).url
    assert ce.backward_of(torch.view_copy(x, [3])).name == "view"
    assert ce.backward_of(torch._foreach_add([x], 1)[0]).name == "add.Scalar"


def test_a_function_shows_its_python_backward():
    class Triple(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return 3 * x

        @staticmethod
        def backward(ctx, grad):
            return 3 * grad if 1 < 2 else "<b>"

    for target in (Triple, Triple.apply, Triple.apply(leaf())):
        rule = ce.backward_of(target)
        assert rule.node == "TripleBackward"
        assert "return 3 * grad" in str(rule)
        assert "<b>" not in rule._repr_html_()


def test_the_steps_of_a_helper_compute_its_gradient():
    x, grad = leaf(5), torch.randn(5, dtype=torch.complex128)
    y = torch.fft.fft(x)
    scope = {"aten": torch.ops.aten, "grad": grad}
    exec("\n".join(ce.backward_of(y).steps), scope)
    y.backward(grad)  # looking has not used up the graph
    torch.testing.assert_close(scope["grad_self"], x.grad)
    assert "_fft_c2c" in str(ce.backward_of(y))  # and a freed graph falls back to an example


def test_a_report_names_the_line_the_saved_tensors_and_the_reason_for_the_name():
    rule = ce.backward_of("var_mean")
    for shown in (" ".join(str(rule).split()), rule._repr_html_()):
        for expected in (f"derivatives.yaml:{rule.line}", "grads[0]", "It saves", "CamelCase", "github.com"):
            assert expected in shown
