import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

import conv_explorer as ce
from tests.nn.models import UNet


class Awkward(nn.Module):
    """All that could trip a capture: in-place steps, state, reuse, a functional call, a padding mode."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect")
        self.body = nn.Sequential(nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Dropout(0.2))
        self.twice = nn.Conv2d(4, 4, 3, padding="same", groups=2)
        self.up = ce.nn.ConvTranspose2d(4, 2, 3, stride=2, backend="reference")
        self.kernel = nn.Parameter(torch.randn(1, 2, 2, 2))

    def forward(self, x):
        x = self.twice(self.twice(self.body(self.stem(x.mul_(2)))).relu_())
        return {"map": F.conv2d(self.up(x, output_size=(14, 15)), weight=self.kernel, stride=2)}


def loss(output):
    return output["map"].sin().sum()


@pytest.fixture
def model():
    torch.manual_seed(0)
    return Awkward().double()


def sample():
    return torch.linspace(-1, 1, 252).double().mul(99).sin().reshape(2, 3, 6, 7)


def test_each_layers_grad_weight_is_the_one_of_the_models_own_backward(model):
    explorer = ce.explore_model(model, sample(), loss=loss)
    assert explorer.layers == ("stem", "twice", "twice (call 2)", "up", "Awkward")
    gradients = {}
    for name in explorer.layers:
        explorer.layer = name
        gradients[name] = explorer.story.value("grad_weight")
    loss(model(sample())).backward()
    torch.testing.assert_close(gradients["stem"], model.stem.weight.grad)
    torch.testing.assert_close(gradients["twice"] + gradients["twice (call 2)"], model.twice.weight.grad)
    torch.testing.assert_close(gradients["up"], model.up.weight.grad)
    torch.testing.assert_close(gradients["Awkward"], model.kernel.grad)


@pytest.mark.parametrize("fails", [False, True])
def test_the_model_is_left_as_it_was(model, fails):
    model.stem.weight.grad = torch.ones_like(model.stem.weight)
    state, buffers = copy.deepcopy(model.state_dict()), list(model.buffers())
    x, random_state = sample(), torch.get_rng_state()
    if fails:
        with pytest.raises(ZeroDivisionError):
            ce.explore_model(model, x, loss=lambda _: 1 / 0)
    else:
        ce.explore_model(model, x)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert all(now is before for now, before in zip(model.buffers(), buffers, strict=True))
    assert [name for name, p in model.named_parameters() if p.grad is not None] == ["stem.weight"]
    assert (model.stem.weight.grad == 1).all()
    assert not any("forward" in vars(m) or not m.training for m in model.modules())
    assert torch.equal(x, sample())
    assert torch.equal(torch.get_rng_state(), random_state)


def test_a_frozen_model_under_no_grad_still_has_gradients(model):
    expected = ce.explore_model(model, sample(), layer=model.up).story.value("grad_input")
    with torch.inference_mode():
        frozen = ce.explore_model(model.requires_grad_(False), sample(), layer=3)
    torch.testing.assert_close(frozen.story.value("grad_input"), expected)
    assert expected.any()


def test_an_image_may_be_a_path_a_pillow_image_or_pixels(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    Image.fromarray(pixels).save(path := tmp_path / "été 1.png")
    for image in (path, str(path), Image.open(path), pixels):
        input = ce.explore_model(nn.Conv2d(3, 2, 3).double(), image).story.value("input")
        assert np.allclose(input[0].permute(1, 2, 0), pixels / 255)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"model": torch.conv2d}, TypeError, "must be a torch.nn.Module"),
        ({"model": nn.ReLU()}, ValueError, "ran no convolution"),
        ({"input": 3}, TypeError, "a tensor, an image"),
        ({"layer": "head"}, ValueError, r"that ran, \['Conv2d'\], but got 'head'"),
        ({"loss": torch.relu}, ValueError, "one number, but returned shape"),
        ({"loss": lambda y: y.sum().detach()}, ValueError, "no gradient"),
        ({"input": Image.new("L", (2, 2))}, RuntimeError, "The image is 1×2×2"),
    ],
)
def test_bad_input_gets_an_error_that_names_the_cause(changes, error, message):
    with pytest.raises(error, match=message):
        ce.explore_model(**{"model": nn.Conv2d(1, 1, 3), "input": torch.ones(1, 1, 4, 4)} | changes)


def ask(explorer, action, **arguments):
    """As the browser does."""
    explorer._on_message(None, {"do": action, **arguments})
    assert not explorer.form["message"]


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_it_opens_on_the_cell_of_the_gravest_finding_and_a_click_on_the_largest_gradient(rank):
    torch.manual_seed(0)
    model, x = UNet(rank, width=2, levels=1), torch.randn(1, 3, *[6] * rank)
    explorer = ce.explore_model(model, x)
    ask(explorer, "layer", number=2)
    gradient = explorer.story.value("grad_weight").abs()
    assert explorer.layer == "down.1.0" and gradient[explorer.cell] == gradient.max() > 0
    model.up[0].bias.data[1] = torch.nan
    explorer = ce.explore_model(model, x)
    assert (explorer.layer, explorer.result, explorer.cell[1]) == ("up.0", "output", 1)
    assert ce.explore_model(model, x, layer=1).result == "grad_weight"


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_gradient_is_followed_through_pooling_and_concatenation(rank):
    torch.manual_seed(0)
    explorer = ce.explore_model(
        UNet(rank, width=2, levels=1), torch.randn(2, 3, *[6] * rank), layer="down.0.3"
    )
    place = (5, 2, 3)[:rank]
    explorer.follow((1, 1, *place))
    assert (explorer.layer, explorer.result) == ("down.1.0", "grad_input")
    assert explorer.cell == (1, 1, *[at // 2 for at in place])
    explorer.layer = "up.0"
    expected = explorer.story.value("grad_output")[0, 1, *place]
    explorer.follow((0, 1, *place))
    assert explorer.layer == "merge.0.0"
    torch.testing.assert_close(explorer.story.value("grad_input")[explorer.cell], expected)
    ask(explorer, "follow"), ask(explorer, "follow")
    with pytest.raises(ValueError, match="no convolution follows head"):
        explorer.follow()


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_cells_field_is_a_box_around_its_derivative(rank):
    conv = getattr(nn, f"Conv{rank}d")
    model = nn.Sequential(conv(1, 2, 3, 2, 1), nn.Tanh(), conv(2, 1, 3, padding=1, padding_mode="reflect"))
    x, cell = torch.randn(2, 1, *[24] * rank, requires_grad=True), (1, 0, *(4, 2, 7)[:rank])
    field = ce.explore_model(model, x, layer=1).field(cell)
    torch.testing.assert_close(field.effective, torch.autograd.grad(model(x)[cell], x)[0].abs())
    reached = field.effective.nonzero()[:, 2:]
    assert field.box == tuple(zip(reached.amin(0).tolist(), reached.amax(0).tolist(), strict=True))
    assert "data:image/png" in field._repr_html_()


@pytest.mark.parametrize("apply", [ce.convert, ce.intercept])
def test_the_explorer_shows_the_gradient_that_training_gets(apply):
    model, x = nn.Sequential(nn.Conv2d(3, 3, 3)).double(), sample()
    stock = ce.explore_model(model, x).story.value("grad_weight")
    apply(model, rules=ce.recipes.clipped_gradients(1e-3))
    explorer, clipped = ce.explore_model(model, x), stock.clamp(-1e-3, 1e-3)
    torch.testing.assert_close(explorer.story.value("grad_weight"), clipped)
    assert explorer.survey.layers[0].grad_weight_norm == pytest.approx(clipped.norm().item())
    angle = torch.cosine_similarity(stock.flatten(), clipped.flatten(), 0).arccos().rad2deg()
    assert f"norm {stock.norm():.4g}, and the angle between them is {angle:.1f}°" in explorer.scene["verdict"]
    explorer.view = "im2col"
    assert "stock result" in explorer.scene["verdict"]
    explorer.result = "grad_input"
    assert "equals torch autograd" in explorer.scene["verdict"]
