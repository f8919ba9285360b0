import copy
import inspect
import io
import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

import conv_explorer as ce
from tests.autograd.examples import assert_same
from tests.nn.models import outcome, torch_convolutions

LAYERS = [
    ("Conv2d", (4, 6, (3, 2)), {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2), "groups": 2}),
    ("Conv2d", (4, 3, (2, 4)), {"padding": "same", "bias": False}),
    ("Conv2d", (4, 3, (2, 3)), {"padding": "same", "padding_mode": "circular"}),
    ("Conv2d", (4, 3, 3), {"padding": "valid", "padding_mode": "replicate"}),
    ("Conv2d", (4, 3, 3, 2, 2, 1, 1, True, "reflect"), {}),
    ("ConvTranspose2d", (4, 6, (3, 2), 2, 1, 1, 2), {"dilation": (1, 3)}),
]


class Wide(nn.Conv2d):
    """A subclass that leaves the forward alone."""

    def __init__(self):
        super().__init__(4, 4, (1, 3), padding=(0, 1))

    def width(self):
        return self.kernel_size[1]


class Standardised(nn.Conv2d):
    def forward(self, input):
        return self._conv_forward(input, self.weight - self.weight.mean(), self.bias)


class Shifted(nn.Conv2d):
    def _conv_forward(self, input, weight, bias):
        return super()._conv_forward(input, weight, bias) + 1


@pytest.fixture
def input():
    torch.manual_seed(0)
    return torch.randn(2, 4, 6, 5, dtype=torch.float64)


def small_model():
    decoder = nn.Sequential(nn.ConvTranspose2d(4, 4, 2, 2), nn.Tanh(), nn.Conv2d(4, 2, 1))
    return nn.Sequential(nn.Conv2d(4, 4, 3), nn.ReLU(inplace=True), decoder).double()


def converted_names(model):
    ours = (ce.nn.Conv2d, ce.nn.ConvTranspose2d)
    return [name for name, layer in model.named_modules() if isinstance(layer, ours)]


def through_a_file(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, **options)


@pytest.mark.parametrize(("kind", "arguments", "keywords"), LAYERS)
def test_a_layer_starts_and_computes_like_torchs(kind, arguments, keywords, input):
    layers = []
    for package in (ce.nn, nn):
        torch.manual_seed(1)
        layers.append(getattr(package, kind)(*arguments, **keywords, dtype=torch.float64))
    assert isinstance(layers[0], type(layers[1]))
    assert repr(layers[0]) == repr(layers[1])
    for sample in (input, input[0]):
        assert_same(outcome(layers[0], sample), outcome(layers[1], sample))


@pytest.mark.parametrize("kind", ["Conv2d", "ConvTranspose2d"])
def test_a_layer_has_torchs_signature_and_three_keywords_more(kind):
    ours, theirs = (
        [(p.name, p.default, p.kind) for p in inspect.signature(getattr(package, kind)).parameters.values()]
        for package in (ce.nn, nn)
    )
    assert ours[:-3] == theirs
    assert nn.utils.skip_init(getattr(ce.nn, kind), 1, 2, 3, backend="torch").backend == "torch"


def test_output_size_picks_the_output_padding(input):
    theirs = nn.ConvTranspose2d(4, 2, 3, stride=(3, 2), padding=1).double()
    layer = ce.convert(copy.deepcopy(theirs))
    for size in [(16, 9), (18, 10), [2, 2, 17, 9], torch.Size([16, 10])]:
        assert_same(layer(input, output_size=size), theirs(input, output_size=size))
    for size in [(15, 9), (19, 9), (16,)]:
        with pytest.raises(ValueError, match="output"):
            layer(input, output_size=size)


def test_bad_options_are_refused_before_anything_changes():
    model = small_model()
    for options, error in [
        ({"backend": "gpu"}, ValueError),
        ({"algorithm": 1}, ValueError),
        ({"rules": 1}, TypeError),
    ]:
        with pytest.raises(error, match=next(iter(options))):
            ce.nn.Conv2d(1, 1, 1, **options)
        with pytest.raises(error, match=next(iter(options))):
            ce.convert(model, **options)
    with pytest.raises(TypeError, match="rules"):
        ce.convert(model, rules=lambda name, layer: None if name == "0" else "binary")
    with pytest.raises(TypeError, match="include"):
        ce.convert(model, include=["0"])
    with pytest.raises(TypeError, match="model"):
        ce.convert(model.state_dict())
    assert converted_names(model) == []


def test_checkpoints_load_both_ways(input):
    for source, target in [
        (small_model(), ce.convert(small_model())),
        (ce.convert(small_model()), small_model()),
    ]:
        target.load_state_dict(through_a_file(source.state_dict(), weights_only=True))
        assert_same(outcome(target, input), outcome(source, input))


@pytest.mark.filterwarnings("error")
def test_convert_keeps_layers_parameters_and_hooks(input):
    model, events = small_model(), []
    model[0].register_forward_pre_hook(lambda layer, arguments: (2 * arguments[0],))
    model[2][0].register_forward_hook(lambda layer, arguments, output: output + 1)
    model[2][2].register_full_backward_hook(lambda *_: events.append("backward"))
    model[0].weight.register_hook(lambda gradient: 3 * gradient)
    expected, before = outcome(model, input), [*model.modules(), *model.parameters()]
    assert ce.convert(model) is model
    assert all(a is b for a, b in zip(before, [*model.modules(), *model.parameters()], strict=True))
    assert_same(outcome(model, input), expected)
    assert events == ["backward"] * 2
    assert converted_names(model) == ["0", "2.0", "2.2"]


def test_shared_weights_and_shared_layers_stay_shared(input):
    down, up = nn.Conv2d(4, 4, 3), nn.ConvTranspose2d(4, 4, 3)
    up.weight = down.weight
    model = nn.Sequential(down, up, down).double()
    expected = outcome(model, input)
    assert converted_names(ce.convert(model, include="2")) == ["0"]
    assert_same(outcome(ce.convert(model), input), expected)
    assert model[0].weight is model[1].weight


def test_include_and_rules_may_differ_by_layer():
    assert converted_names(ce.convert(small_model(), include="2.*")) == ["2.0", "2.2"]
    assert converted_names(ce.convert(small_model(), include=lambda name, m: m.out_channels == 4)) == [
        "0",
        "2.0",
    ]
    binary = ce.recipes.binary_weights()
    model = ce.convert(small_model(), rules=lambda name, layer: None if name == "0" else binary)
    assert [model[0].rules, model[2][0].rules] == [None, binary]
    assert "rules=binary_weights(True)" in repr(model)
    ce.convert(model, backend="torch")
    assert (model[2][0].backend, model[2][0].rules) == ("torch", None)
    with pytest.warns(UserWarning, match="picks no convolution"):
        ce.convert(model, include="features.*")


def test_one_warning_lists_the_layers_left_alone():
    patched, busy = nn.Conv2d(1, 1, 1), nn.Conv2d(1, 1, 1)
    patched.forward, busy.backend = torch.relu, "mine"
    layers = {
        "plain": nn.Conv2d(1, 1, 1),
        "own": Standardised(1, 1, 1),
        "inner": Shifted(1, 1, 1),
        "patched": patched,
        "busy": busy,
        "line": nn.Conv1d(1, 1, 1),
    }
    if hasattr(torch.jit, "script"):  # torch 2.16 has none
        layers["scripted"] = torch.jit.script(nn.Conv2d(1, 1, 1))
    with pytest.warns(UserWarning, match="own: Standardised has its own forward") as caught:
        model = ce.convert(nn.ModuleDict(layers))
    assert len(caught) == 1
    assert [line.split(":")[0].strip() for line in str(caught[0].message).splitlines()[1:]] == list(layers)[
        1:
    ]
    assert converted_names(model) == ["plain"]


def test_a_subclass_of_our_layer_with_its_own_forward_is_reported_too():
    class Mine(ce.nn.Conv2d):
        forward = nn.Identity.forward

    with pytest.warns(UserWarning, match="the model itself: Mine has its own forward"):
        assert ce.convert(Mine(1, 1, 1), backend="torch").backend == "auto"


def test_a_subclass_without_a_forward_is_converted_and_stays_itself(input):
    layer = Wide().double()
    expected = outcome(layer, input)
    ce.convert(layer)
    for twin in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert isinstance(twin, Wide) and twin.width() == 3
        assert_same(outcome(twin, input), expected)
        assert torch_convolutions(lambda twin=twin: outcome(twin, input)) == []


@pytest.mark.parametrize("lazy", [nn.LazyConv2d, nn.LazyConvTranspose2d])
def test_a_lazy_layer_is_still_ours_after_its_first_call(lazy, input):
    layer = ce.convert(lazy(3, 2, dtype=torch.float64))
    assert torch_convolutions(lambda: (layer(input), layer(input))) == []
    assert type(layer) in (ce.nn.Conv2d, ce.nn.ConvTranspose2d)


@pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")
@pytest.mark.parametrize("convert_first", [False, True])
@pytest.mark.parametrize("kind", [nn.Conv2d, nn.ConvTranspose2d])
@pytest.mark.parametrize(
    "wrap",
    [
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        nn.utils.weight_norm,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    ],
    ids=["weight norm", "spectral norm", "hooked weight norm", "pruning"],
)
def test_parametrizations_work_before_and_after_converting(wrap, kind, convert_first, input):
    def make(*steps):
        torch.manual_seed(2)
        layer = kind(4, 3, 3).double()
        for step in steps:
            layer = step(layer)
        return layer

    layer = make(ce.convert, wrap) if convert_first else make(wrap, ce.convert)
    assert_same(outcome(layer, input), outcome(make(wrap), input))
    assert torch_convolutions(lambda: outcome(layer, input)) == []


def test_a_parametrized_layer_can_be_copied_and_unparametrized(input):
    original = parametrizations.weight_norm(nn.Conv2d(4, 3, 3).double())
    layer = copy.deepcopy(ce.convert(copy.deepcopy(original), backend="reference"))
    assert converted_names(original) == []
    parametrize.remove_parametrizations(layer, "weight")
    assert (type(layer), layer.backend) == (ce.nn.Conv2d, "reference")
    assert_same(layer(input), original(input))


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda model: through_a_file(model, weights_only=False)]
)
def test_a_copy_keeps_the_options_and_the_rules(duplicate, input):
    rules = ce.recipes.binary_weights() | ce.recipes.compressed_activations(4)
    model = ce.convert(small_model(), backend="reference", algorithm="direct", rules=rules)
    twin = duplicate(model)
    assert repr(twin) == repr(model) and vars(twin[0]).keys() == vars(model[0]).keys()
    assert_same(outcome(twin, input), outcome(model, input))


@pytest.mark.parametrize("rules", [None, ce.recipes.binary_weights()])
def test_fx_records_each_layer_as_one_call(rules, input):
    model = ce.convert(small_model(), rules=rules)
    traced = torch.fx.symbolic_trace(model)
    assert [node.target for node in traced.graph.nodes].count(ce.conv2d) == 2
    assert_same(outcome(traced, input), outcome(model, input))
