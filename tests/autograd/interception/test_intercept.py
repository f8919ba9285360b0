import copy
import inspect
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
import torch
import torch.nn.functional as F
from torch import func, nn
from torch.ao import quantization
from torch.utils.checkpoint import checkpoint

import conv_explorer as ce
from tests.autograd.examples import STOCK, assert_same
from tests.autograd.interception.models import TRIPLED, ZOO, Spelled, gradients, sample, tripled, zoo
from tests.nn.models import torch_convolutions

pytestmark = pytest.mark.filterwarnings("error:intercept")
aten = torch.ops.aten


def reached(handle):
    return [call.name for call in handle.calls if call.reached]


def assert_nothing_is_watching():
    assert not torch.overrides._get_current_function_mode_stack()


@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_a_rule_reaches_every_convolution_and_leaves_no_trace(backend):
    model = zoo()
    stock, expected = gradients(model), tripled(model)
    before = [(type(module), set(vars(module))) for module in model.modules()]
    with ce.intercept(model, rules=TRIPLED, backend=backend) as handle:
        gradients(model)
        assert_same(gradients(model), expected)
        assert list(inspect.signature(model.forward).parameters) == ["input"]
    assert reached(handle) == ZOO
    assert "Reached 8 of 8" in str(handle) and "conv_transpose3d" in handle._repr_html_()
    assert [(type(module), set(vars(module))) for module in model.modules()] == before
    assert_same(gradients(model), stock)


@pytest.mark.parametrize("rules", [None, STOCK])
def test_our_kernels_give_torchs_gradients(rules):
    model = zoo()
    expected = gradients(model)
    ce.intercept(model, rules=rules)
    assert_same(gradients(model), expected)
    assert torch_convolutions(lambda: gradients(model)) == []


SPELLINGS = {
    "keywords": lambda x, w: F.conv2d(input=x, weight=w, padding="same"),
    "unbatched": lambda x, w: F.conv_transpose2d(x[0], w, None, 2, 1, 1),
    "convolution": lambda x, w: torch.convolution(x, w, None, [2, 1], [1], [1, 2], False, [0, 0], 1),
    "transposed": lambda x, w: aten.convolution.default(x, w, None, [2, 1], [1, 0], [1, 2], True, [1, 0], 1),
    "private": lambda x, w: torch._convolution(x, w, None, [1], [0], [1], False, [0], 1, *[False] * 4),
    "packet": lambda x, w: aten.conv2d(x, w),
    "overload": lambda x, w: aten.conv2d.padding(x, w, None, [1, 1], "valid"),
    "ours": lambda x, w: ce.conv2d(x, w, padding=1, padding_mode="circular", backend="torch"),
}


@pytest.mark.parametrize("with_model", [True, False])
@pytest.mark.parametrize("spelling", SPELLINGS.values(), ids=SPELLINGS)
def test_any_spelling_is_reached_once(spelling, with_model):
    model = Spelled(spelling).double()
    expected = tripled(model)
    with ce.intercept(model if with_model else None, rules=TRIPLED) as handle:
        assert_same(gradients(model), expected)
    assert reached(handle) == [""]
    assert_nothing_is_watching()


@pytest.mark.parametrize("with_model", [True, False])
def test_a_rule_that_calls_torch_is_not_caught_itself(with_model):
    rules = ce.Rules(
        forward=lambda call: 2 * F.conv2d(call.input, call.weight),
        grad_input=lambda call, g: F.conv_transpose2d(g, call.weight),
    )
    model, x = Spelled(F.conv2d).double(), sample().requires_grad_()
    expected = model(x)
    with ce.intercept(model if with_model else None, rules=rules):
        output = model(x)
        (gradient,) = torch.autograd.grad(output.sum(), x)
    assert_same([output, gradient], [2 * expected, *torch.autograd.grad(expected.sum(), x)])


def test_a_function_is_asked_once_per_module_and_a_rule_knows_its_module():
    model, asked, running = zoo(), [], []

    def choose(name, module):
        asked.append(name)
        return ce.Rules(forward=lambda call: running.append(call.module is module) or call.forward())

    ce.intercept(model, rules=choose)
    gradients(model), gradients(model)
    assert sorted(asked) == ZOO and running == [True] * 16


def test_the_latest_intercept_that_includes_a_layer_applies():
    model = zoo()
    everywhere, in_rows = tripled(model), tripled(model, only="5.rows")
    outer = ce.intercept(model, rules=TRIPLED)
    with ce.intercept(model, include=lambda name, _: "rows" not in name) as inner:
        assert_same(gradients(model), in_rows)
    assert reached(outer) == ZOO[4:6] and inner.calls[4].reason == "include leaves it out"
    assert_same(gradients(model), everywhere)


def test_a_layers_own_rules_stay_and_that_is_said():
    model = zoo()
    expected = tripled(model, only="4")
    ce.convert(model, rules=TRIPLED, include="4", backend="torch")
    handle = ce.intercept(model, rules=STOCK)
    with pytest.warns(UserWarning, match="in 4: it has rules of its own"):
        assert_same(gradients(model), expected)
    assert len(handle.calls) == 8


def test_modules_that_are_added_later_are_reached_under_their_names():
    model, adapter = zoo(), nn.Conv2d(3, 3, 1).double()
    twin = copy.deepcopy(model).insert(1, copy.deepcopy(adapter))
    handle = ce.intercept(model, rules=TRIPLED, include="1")
    model.insert(1, adapter)
    assert_same(gradients(model), tripled(twin, only="1"))
    assert [call.name for call in handle.calls][:3] == ["0", "1", "3"]


def test_parts_that_are_called_from_outside_are_reached():
    parts = nn.ModuleDict({"encoder": nn.Conv2d(3, 2, 3), "decoder": nn.ConvTranspose2d(2, 3, 3)}).double()
    handle = ce.intercept(parts, rules=TRIPLED)
    for _ in range(2):
        parts.decoder(parts.encoder.forward(sample()))
    assert reached(handle) == ["encoder", "decoder"]


@pytest.mark.parametrize("twin_of", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_keeps_its_rules_and_goes_its_own_way(twin_of):
    model = zoo()
    stock = gradients(model)
    with ce.intercept(model, rules=ce.recipes.clipped_gradients(1e-3)) as handle:
        twin, expected = twin_of(model), gradients(model)
        model[4] = twin_of(model[4])
        gradients(model)
    assert_same(gradients(twin), expected)
    assert_same(gradients(model), stock)
    assert reached(handle) == ZOO
    assert_same(gradients(ce.unconvert(twin)), stock)


def test_a_replica_for_data_parallel_runs_its_own_weight():
    layer = nn.Conv2d(3, 1, 1, bias=False).double()
    ce.intercept(layer, rules=ce.recipes.binary_weights(scale=False))
    replica = layer._replicate_for_data_parallel()
    replica.weight, replica.bias = torch.full_like(layer.weight, -0.5), None
    assert_same(replica(sample()), -sample().sum(1, keepdim=True))


class Checkpointed(nn.Module):
    def __init__(self, run):
        super().__init__()
        self.layer, self.weight, self.run = nn.Conv2d(3, 3, 1), nn.Parameter(torch.randn(3, 3, 2, 2)), run

    def part(self, x):
        return self.layer(F.conv2d(x, self.weight).tanh()).tanh()

    def forward(self, x):
        return self.run(self.part, x.requires_grad_())


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("scope", ["model", "thread", "layer", "outside"])
@pytest.mark.parametrize("removed", [False, True])
def test_rules_hold_when_a_checkpoint_runs_again(reentrant, scope, removed):
    def saving(function, x):
        return checkpoint(function, x.requires_grad_(), use_reentrant=reentrant)

    def outcome(run):
        torch.manual_seed(0)
        model = Checkpointed((lambda f, x: f(x)) if scope == "outside" else run).double()
        rules, include = ce.recipes.binary_weights() | TRIPLED, "layer" if scope == "layer" else None
        handle = ce.intercept(None if scope == "thread" else model, rules=rules, include=include)
        loss = (run(model, sample()) if scope == "outside" else model(sample())).sin().sum()
        handle.remove() if removed else None
        loss.backward()
        handle.remove()
        assert len(handle.calls) == 2 and "forward" not in vars(model.layer)
        return [p.grad for p in model.parameters()]

    assert_same(outcome(saving), outcome(lambda function, x: function(x)))


def test_autocast_gives_what_a_converted_layer_gives():
    layer = nn.Conv2d(3, 4, 3)
    converted = ce.convert(copy.deepcopy(layer), rules=TRIPLED)
    ce.intercept(layer, rules=TRIPLED)
    with torch.autocast("cpu", torch.bfloat16):
        found = [gradients(m, lambda x, m=m: m(x.float())) for m in (layer, converted)]
        assert layer(sample().float()).dtype == torch.bfloat16
    assert_same(*found)


def test_threads_share_a_models_rules_and_not_each_others():
    meeting = Barrier(2, timeout=60)
    model = nn.Sequential(
        Spelled(lambda x, w: (meeting.wait(), F.conv2d(x, w))[1]), nn.Conv2d(3, 1, 1)
    ).double()

    def weight_gradients(_):
        return torch.autograd.grad(model(sample()).sum(), [model[0].weight, model[1].weight])

    with ThreadPoolExecutor(2) as pool:
        with ce.intercept(rules=TRIPLED) as elsewhere:
            stock, _ = pool.map(weight_gradients, range(2))
        handle = ce.intercept(model, rules=TRIPLED, include="0")
        assert_same(list(pool.map(weight_gradients, range(2))), [(3 * stock[0], stock[1])] * 2)
    assert elsewhere.calls == [] and len(handle.calls) == 2


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_a_forward_that_is_cut_short_leaves_the_thread_clean(error):
    def fail(*_):
        raise error

    model = nn.Sequential(Spelled(fail))
    ce.intercept(model, rules=TRIPLED)
    with pytest.raises(error):
        model(sample())
    assert_nothing_is_watching()


def test_rules_hold_under_torch_func():
    model = zoo()
    expected = tripled(model)
    ce.intercept(model, rules=TRIPLED)
    loss = func.grad(lambda parameters, x: func.functional_call(model, parameters, x).sin().sum())
    assert_same(loss(dict(model.named_parameters()), sample()), expected)
    mapped = func.vmap(loss, (None, 0))(dict(model.named_parameters()), sample()[None])
    assert_same({name: value[0] for name, value in mapped.items()}, expected)


@pytest.mark.parametrize("with_model", [True, False])
def test_compiled_code_follows_an_intercept_that_comes_and_goes(with_model):
    torch.compiler.reset()
    model = zoo()[:4]
    stock, expected = gradients(model), tripled(model)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    assert_same(gradients(model, compiled), stock)
    with ce.intercept(model if with_model else None, rules=TRIPLED) as handle:
        assert_same(gradients(model, compiled), expected)
    assert reached(handle) == (ZOO[:3] if with_model else [""])
    assert_same(gradients(model, compiled), stock)


@pytest.mark.parametrize("compiler", ["eager", pytest.param("aot_eager", marks=pytest.mark.full)])
def test_a_compiled_part_is_not_met_again_when_its_graph_runs(compiler):
    torch.compiler.reset()
    model = nn.Sequential(nn.Sequential(nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1))).double()
    expected = tripled(model, only="0.1")
    model[0].compile(backend=compiler)
    handle = ce.intercept(model, rules=TRIPLED, include=lambda name, _: name != "0.0", backend="torch")
    for _ in range(2):
        assert_same(gradients(model), expected)
        assert reached(handle) == ["0.1"]


def test_scripting_an_intercepted_model_is_refused():
    layer = nn.Conv2d(1, 1, 1)
    ce.intercept(layer)
    with pytest.raises(AttributeError, match="unconvert"):
        torch.jit.script(layer)


@pytest.mark.full
def test_rules_hold_across_a_graph_break():
    model = nn.Sequential(
        Spelled(lambda x, w: (torch._dynamo.graph_break(), F.conv2d(x, w))[1]), zoo()[0]
    ).double()
    expected = tripled(model)
    ce.intercept(model, rules=TRIPLED)
    compiled = torch.compile(model, backend="aot_eager")
    for _ in range(2):
        assert_same(gradients(model, compiled), expected)
    assert_nothing_is_watching()


class HandWritten(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x, w: F.conv2d(x, w))


def plain_function(x, w):
    return F.conv2d(x, w)


@pytest.mark.parametrize(
    ("make", "name", "reason"),
    [
        (lambda: torch.jit.script(nn.Sequential(nn.Conv2d(3, 3, 1))), "1.0", "it is TorchScript"),
        (lambda: torch.jit.trace(nn.Conv2d(3, 3, 1), sample().float()), "1", "it is TorchScript"),
        (lambda: Spelled(torch.jit.script(plain_function)), "", "outside Python"),
        (lambda: Spelled(HandWritten.apply), "1", "Function HandWritten"),
        (lambda: Spelled(lambda x, w: torch.conv_tbc(x[..., 0, :3], w[0], w[0, 0, 0])), "1", "conv_tbc"),
    ],
)
def test_what_cannot_be_reached_is_reported(make, name, reason):
    model = nn.Sequential(nn.Conv2d(3, 3, 1), make())
    with pytest.warns(UserWarning, match=reason):
        handle = ce.intercept(model, backend="torch")
        model(sample().float())
    assert [(call.name, call.reached) for call in handle.calls] == [("0", True), (name, False)]
    assert reason in handle.calls[1].reason


@pytest.mark.parametrize("before", [True, False], ids=["before", "after"])
def test_quantisation_aware_training_works(before):
    def trained(intercepted):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 2, 3))
        handle = ce.intercept(model, rules=TRIPLED, backend="torch") if intercepted and before else None
        model.qconfig = quantization.get_default_qat_qconfig()
        quantization.fuse_modules_qat(model, ["0", "1", "2"], inplace=True)
        quantization.prepare_qat(model, inplace=True)
        handle = ce.intercept(model, rules=TRIPLED, backend="torch") if intercepted and not before else handle
        assert hasattr(model[3], "weight_fake_quant")
        return gradients(model, lambda x: model(x.float())), handle

    with warnings.catch_warnings(action="ignore"):
        (stock, _), (ruled, handle) = trained(False), trained(True)
    torch.testing.assert_close(ruled["3.weight"], 3 * stock["3.weight"])
    assert reached(handle) == ["0", "3"]


@pytest.mark.parametrize("apply", [ce.intercept, ce.convert])
@pytest.mark.parametrize(
    ("rules", "advice"),
    [
        (lambda call, g: g, r"ce.Rules\(grad_weight=\.\.\.\)"),
        (lambda c, g: c.grad_input(g), "which piece"),
        (lambda c: c.forward(), "which piece"),
        (ce.recipes.clipped_gradients, r"rules=clipped_gradients\(\.\.\.\)"),
        (lambda name, layer: plain_function, r"grad_weight=plain_function"),
    ],
)
def test_a_bare_function_in_place_of_rules_is_explained(apply, rules, advice):
    model = nn.Sequential(nn.Conv2d(3, 3, 1))
    with pytest.raises(TypeError, match=advice):
        apply(model, rules=rules)
    assert "forward" not in vars(model)


def test_an_include_that_picks_nothing_is_reported():
    model = zoo()
    ce.intercept(model, include="head")
    with pytest.warns(UserWarning, match="picks no convolution"):
        model(sample())
