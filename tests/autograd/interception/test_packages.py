"""The real packages that `models.py` stands in for. `make test-full` installs them."""

import copy
import warnings
from importlib import import_module

import pytest
import torch
from torch import nn

import conv_explorer as ce
from tests.autograd.examples import STOCK
from tests.autograd.interception.models import TRIPLED
from tests.nn.models import UNet

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("error:intercept")]
IMAGE = {"pixel_values": (2, 3, 32, 32)}
STAGES = {"depths": [1, 1], "hidden_sizes": [32, 64], "embedding_size": 32}
ATTENTION = {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in {"layers": 1, "attention_heads": 2, "ffn_dim": 16}.items()
} | {"d_model": 32}


def transformers(name, **settings):
    package = import_module("transformers")
    return getattr(package, f"{name}Model")(getattr(package, f"{name}Config")(**settings))


def timm(name, **settings):
    return import_module("timm").create_model(name, num_classes=3, **settings)


def diffusers(name, **settings):
    return getattr(import_module("diffusers"), name)(block_out_channels=(8, 8), norm_num_groups=4, **settings)


def detr():
    backbone = import_module("transformers").ResNetConfig(**STAGES, out_features=["stage2"])
    return transformers("Detr", backbone_config=backbone, num_queries=2, **ATTENTION)


def blocks(down, up):
    return {"down_block_types": (down, down), "up_block_types": (up, up)}


MODELS = {
    "ResNet": (lambda: transformers("ResNet", **STAGES), IMAGE),
    "DETR": (detr, IMAGE),
    "ConvNeXt": (lambda: transformers("ConvNext", num_stages=2, **STAGES), IMAGE),
    "BiT": (lambda: transformers("Bit", num_groups=4, global_padding="same", **STAGES), IMAGE),
    "UNet": (
        lambda: diffusers("UNet2DModel", **blocks("DownBlock2D", "UpBlock2D")),
        {"sample": (2, 3, 8, 8), "timestep": (2,)},
    ),
    "VAE": (
        lambda: diffusers("AutoencoderKL", **blocks("DownEncoderBlock2D", "UpDecoderBlock2D")),
        {"sample": (2, 3, 8, 8)},
    ),
    **{
        name: (lambda name=name: timm(name), {"x": (2, 3, 32, 32)})
        for name in ("resnetv2_50x1_bit", "nf_resnet26", "tf_efficientnet_b0", "efficientnet_cc_b0_4e")
    },
    "Whisper": (
        lambda: transformers("Whisper", num_mel_bins=8, max_source_positions=10, **ATTENTION),
        {"input_features": (2, 8, 20), "decoder_inputs_embeds": (2, 3, 32)},
    ),
    "wav2vec2": (
        lambda: transformers(
            "Wav2Vec2", hidden_size=48, num_hidden_layers=1, intermediate_size=16, conv_dim=[8] * 7
        ),
        {"input_values": (2, 2000)},
    ),
    "3-D U-Net": (lambda: UNet(rank=3, width=4), {"input": (2, 3, 8, 8, 8)}),
}


def step(model, inputs):
    """The gradients, and how many convolutions of torch's the profiler saw in the forward."""
    model.zero_grad()
    with torch.autograd.profiler.profile() as profile:
        output = model(**inputs)
    (output if torch.is_tensor(output) else output[0]).sin().sum().backward()
    ran = sum(event.name == "aten::convolution" for event in profile.function_events)
    return {name: p.grad for name, p in model.named_parameters() if p.grad is not None}, ran


@pytest.mark.parametrize(("make", "shapes"), MODELS.values(), ids=MODELS)
def test_an_identity_rule_reaches_every_convolution_and_gives_torchs_gradients(make, shapes):
    torch.manual_seed(0)
    model, inputs = (
        make().double().eval().requires_grad_(),
        {name: torch.rand(shape).double() for name, shape in shapes.items()},
    )
    (expected, count), ruled = step(model, inputs), []
    counting = ce.Rules(grad_weight=lambda call, g: ruled.append(call.op) or call.grad_weight(g))
    handle = ce.intercept(model, rules=STOCK.then(counting))
    found, left = step(model, inputs)
    assert [call.reached for call in handle.calls] == [True] * count and left == 0
    assert len(ruled) == count > 0
    scale = max(gradient.abs().max().item() for gradient in expected.values())
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-10 * scale)


def test_lora_adapters_that_are_added_later_are_reached():
    peft, model = (
        import_module("peft"),
        nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3)).double(),
    )
    handle = ce.intercept(model, rules=TRIPLED, include="*lora*")
    config = peft.LoraConfig(r=2, target_modules=["0", "2"], init_lora_weights=False)
    adapted, inputs = peft.get_peft_model(model, config), {"input": torch.rand(2, 3, 8, 8).double()}
    found, _ = step(adapted, inputs)
    assert sum(call.reached for call in handle.calls) == len(found) == 4
    handle.remove()
    torch.testing.assert_close(found, {name: 3 * g for name, g in step(adapted, inputs)[0].items()})


def test_opacus_works_on_an_intercepted_model_and_its_limits_are_told():
    opacus, x = import_module("opacus"), torch.rand(4, 3, 8, 8)
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Conv2d(4, 2, 3))
    baked = ce.unconvert(ce.convert(copy.deepcopy(model), rules=ce.recipes.binary_weights()), bake=True)
    ce.intercept(model, rules=ce.recipes.binary_weights())
    with warnings.catch_warnings(action="ignore"):
        for each in (model, baked):
            opacus.GradSampleModule(each)(x).square().mean().backward()
    torch.testing.assert_close(*([p.grad_sample for p in each.parameters()] for each in (model, baked)))
    with pytest.warns(UserWarning, match="Opacus has wrapped it"):
        ce.convert(baked)
    with ce.intercept(baked, rules=TRIPLED), pytest.warns(UserWarning, match="Opacus computes the gradients"):
        baked(x)
