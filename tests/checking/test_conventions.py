"""`check` takes code as its author wrote it, and says so when it can't."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.nn.grad import conv2d_input

import conv_explorer as ce
from conv_explorer.candidates.single import candidate_results

from . import calls, courses


def text_of(report):
    return " ".join(str(report).split())


def channels_last(x, w, b, stride):
    w = w.permute(3, 2, 0, 1).clone(memory_format=torch.contiguous_format)
    return F.conv2d(x.permute(0, 3, 1, 2), w, b, stride).permute(0, 2, 3, 1)


RIGHT = {
    "a pair": (courses.pair(), ["dict of stride and pad", "NumPy", "requires a bias"]),
    "NHWC": (courses.nhwc_pair(), ["input NHWC, weight HWIO", "only square kernels"]),
    "a backward alone": (courses.backward_alone, ["NHWC", '"same" pads ceil(']),
    "one image": ((courses.one_image, courses.one_image_backward), ["input CHW", "padding=1 built in"]),
    "given arrays": (courses.WithArrays, ["grad_weight in layer.dW", "grad_bias in layer.db"]),
    "given sizes": (courses.WithSizes, ["num_channels=in_channels", "grad_bias in returned['b']"]),
    "an instance": (courses.WithSizes(3, 2, 4, 2, 1), ["weight_size=(3, 4, 2, 2)"]),
    "stepping": (courses.Stepping, ["grad_bias from the update of layer.biases", "one sample at a time"]),
    "grey": (courses.Grey, ["input HW, weight OHW, output HWC", "kernel_size=3", "and grad_input."]),
    "tensors": (courses.OnTensors, ["torch tensors", "from the update"]),
    "a tuple of settings": (courses.Packed, ["tuple of padding and stride"]),
    "autograd in NHWC": (channels_last, ["input NHWC, weight HWIO", "gradgradcheck"]),
    "a stride built in": (lambda x, w, b: F.conv2d(x, w, b, 2, 1), ["padding=1, stride=2"]),
    "same built in": (lambda x, w: F.conv2d(x, w, None, 1, [k // 2 for k in w.shape[2:]]), ["kernel // 2"]),
    "a required bias": (lambda x, w, b: F.conv2d(x, w) + b[:, None, None], ["requires a bias"]),
    "any order": (
        lambda groups, weight, padding, input: F.conv2d(input, weight, None, 1, padding, 1, groups),
        [],
    ),
    "an option of its own": (lambda x, w, conv=F.conv2d: conv(x, w), []),
    "another rank": (lambda x, w: F.conv1d(x, w), ["of conv1d"]),
}


@pytest.mark.parametrize("name", RIGHT)
def test_right_code_passes_and_its_convention_is_stated(name):
    candidate, phrases = RIGHT[name]
    report = ce.check(candidate)
    assert report.verdict == "passed" and "\n" not in report.convention, report
    assert [phrase for phrase in phrases if phrase not in text_of(report)] == [], report


@pytest.mark.parametrize("name", ["NHWC", "given sizes", "stepping"])
def test_the_explorer_gets_the_same_conventions(name):
    x, w, g = (np.random.default_rng(0).normal(size=s) for s in [(1, 2, 5, 4), (3, 2, 2, 2), (1, 3, 4, 3)])
    results, _ = candidate_results(RIGHT[name][0], "conv2d", x, w, None, g, {})
    np.testing.assert_allclose(results["grad_weight"], courses.gradients(g, x, w, 1, 0)[1], atol=1e-12)


def test_operands_named_as_torch_names_them_may_come_in_any_order():
    def grad_input(grad_output, weight, input_size, stride, padding):
        return conv2d_input(input_size, weight, grad_output, stride, padding)

    assert ce.check(grad_input, "conv2d_input").ok


class Plain:
    """What follows is built on this, one habit of other people's layers at a time."""

    def __init__(self, input_shape, kernel_size, count):
        self.W, self.b = np.zeros((count, input_shape[0], kernel_size, kernel_size)), np.zeros(count)

    def linear(self, x):
        self.windows = np.lib.stride_tricks.sliding_window_view(x, self.W.shape[2:], (1, 2))
        return np.einsum("chwij,mcij->mhw", self.windows, self.W)

    def forward(self, x):
        return self.linear(x) + self.b[:, None, None]

    def backward(self, dout):
        self.dW, self.db = np.einsum("chwij,mhw->mcij", self.windows, dout), dout.sum((1, 2))


class KeepsItsOutput(Plain):
    def forward(self, x):
        self.output = super().forward(x)


class ToldByADict(Plain):
    def __init__(self, params, label, seed):
        sizes = [params[key] if key in params else 1 for key in ("in_channels", "num_filters")]  # noqa: SIM401
        super().__init__(sizes[:1], 3, sizes[1])


class StepsInItsBackward(Plain):
    def accumulate(self, error):
        Plain.backward(self, error)

    def backward(self, rate=0.1):
        self.W -= rate * self.dW


class ReturnsItsStep(Plain):
    def backward(self, dout, learning_rate):
        super().backward(dout)
        self.W -= learning_rate * self.dW
        return self.dW.T


class Leaky(Plain):
    def forward(self, x):
        self.slope = np.where((y := super().forward(x)) > 0, 1, 0.1)
        return y * self.slope

    def backward(self, dout):
        super().backward(dout * self.slope)


class Optimised(Plain):
    def __init__(self, k1, k2, d1, d2):
        self.W, self.b = np.zeros((d2, d1, k1, k2)), np.zeros(d2)

    def backward(self, dout, optimizer, never_read):
        self.W = optimizer.update(self.W, np.einsum("chwij,mhw->mcij", self.windows, dout))


class Activated(Plain):
    def __init__(self, input_dim, kernel_size, count, activation):
        super().__init__(input_dim, kernel_size, count)
        self.activation = activation

    def forward(self, x):
        self.z = super().forward(x)
        return self.activation.apply(self.z)

    def backward(self, dout):
        super().backward(dout * self.activation.derivative(self.z))


class Decaying(Plain):
    def backward(self, dout, lr, weight_decay=0.01, clip_value=1.0):
        self.W -= lr * np.einsum("chwij,mhw->mcij", self.windows, dout).clip(-clip_value, clip_value)
        self.W *= 1 - weight_decay


@pytest.mark.parametrize(
    "layer",
    [KeepsItsOutput, ToldByADict, StepsInItsBackward, ReturnsItsStep, Leaky, Decaying, Optimised, Activated],
)
def test_a_right_layer_passes_whatever_its_habits(layer):
    report = ce.check(layer)
    assert report.ok and "grad_weight" in report.to_dict()["results"], report


def test_a_layer_with_a_wrong_bias_is_not_taken_to_have_none():
    class Repeated(Plain):
        def forward(self, x):
            return self.linear(x) + len(x) * self.b[:, None, None]

    assert ce.check(Repeated).mistakes == ["bias-repeated"]


def test_an_accident_on_an_input_that_is_not_square_is_a_warning():
    class Crosswise(Plain):
        def forward(self, x):
            return super().forward(x) + np.zeros(self.windows.shape[2:0:-1])

    report = ce.check(Crosswise)
    assert report.ok and report.warnings == ["square-assumed"], report


def test_a_backward_that_lacks_its_optimiser_is_not_run():
    class Unready(Plain):
        optimizer = None

        def backward(self, dout):
            self.optimizer.step(dout)

    assert ce.check(Unready).verdict == "not run"


def test_options_overrule_the_trial():
    assert ce.check(channels_last, layout={"input": "NHWC", "weight": "HWIO"}).ok
    assert ce.check(channels_last, layout={"input": "NCHW"}).verdict == "not run"

    def rare(x, w):
        return F.conv2d(x, w.permute(1, 3, 0, 2).clone(memory_format=torch.contiguous_format))

    assert ce.check(rare, layout={"weight": "HOWI"}).ok
    assert ce.check(courses.OnTensors, arrays="numpy").verdict == "not run"


def test_an_unknown_argument_is_never_given_a_placeholder():
    seen = []

    def layer(x, w, b, mask, stride, padding):
        seen.append(mask)
        return F.conv2d(x, w * mask, b, stride, padding)

    report = ce.check(layer)
    assert (report.verdict, report.ok, seen) == ("not run", False, [])
    assert "arguments={'mask'" in text_of(report)
    assert ce.check(layer, arguments={"mask": lambda case: torch.ones(case.weight_size)}).ok
    assert ce.check(layer, arguments={"mask": 2.0}).verdict == "failed"


def test_a_parameter_that_only_stands_where_a_setting_would_is_asked_for():
    report = ce.check(lambda x, w, b, temperature: F.conv2d(x, w, b) / temperature)
    assert report.verdict == "not run" and "'temperature'" in str(report)


def test_the_candidates_own_error_is_shown_with_its_line_and_the_call():
    def conv(x, w, b, stride, padding):
        rows = x.shape[2] + padding
        raise KeyError(f"the real mistake, at {rows} rows")

    report = ce.check(conv)
    assert (report.verdict, report.wrong, report.smallest) == ("not run", {}, None)
    for words in ("the real mistake, at 6 rows", "test_conventions.py, line", "conv(<input (2, 4, 5, 5)>"):
        assert words in text_of(report)


def test_a_refusal_is_a_limit_but_an_accident_is_a_failure():
    def refusing(x, w, stride, groups):
        assert stride == (1, 1)
        if groups > 1:
            raise ValueError("no groups")
        return F.conv2d(x, w)

    report = ce.check(refusing)
    assert report.ok and "in which stride > 1" in text_of(report) and "no groups" in text_of(report)
    assert ce.check(lambda x, w, stride: F.conv2d(x, w) + int("0" * (max(stride) == 1))).verdict == "failed"


def test_what_looks_like_a_surrogate_gets_the_option():
    signs = calls.function(lambda size, w, g, **settings: conv2d_input(size, w.sign(), g, **settings))
    assert "surrogate=['grad_input']" in text_of(ce.check(signs))


@pytest.mark.parametrize(
    ("broken", "mended"),
    [
        (courses.pair("crop"), courses.pair()),
        (courses.nhwc_pair("rot90"), courses.nhwc_pair()),
        (courses.pair("global"), courses.pair()),
        (courses.SteppingEarly, courses.Stepping),
    ],
)
def test_the_snippet_calls_it_by_its_convention(broken, mended, monkeypatch):
    snippet = ce.check(broken).smallest.snippet
    with pytest.raises(AssertionError):
        exec(
            snippet, dict(zip(("forward", "backward"), broken, strict=True)) if type(broken) is tuple else {}
        )
    monkeypatch.setattr(courses.SteppingEarly, "early", False)
    exec(snippet, dict(zip(("forward", "backward"), mended, strict=True)) if type(mended) is tuple else {})


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"layout": {"input": "NHHC"}}, ValueError, "letters of 'NCHW'"),
        ({"layout": "NHWC"}, TypeError, "layout must be a dict"),
        ({"arguments": {"mask": 1}}, ValueError, "no parameter of that name"),
        ({"timeout": 0}, ValueError, "timeout must be more than 0"),
        ({"budget": "long"}, TypeError, "budget must be a number"),
    ],
)
def test_a_wrong_option_names_its_cause(options, error, words):
    with pytest.raises(error, match=words):
        ce.check(channels_last, **options)
