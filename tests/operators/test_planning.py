import numpy as np
import pytest
import torch

import conv_explorer as ce
from conv_explorer.bench import layers
from conv_explorer.kernels import cpu


def shaped(*shape):
    return np.broadcast_to(np.float32(0), shape)


def algorithms(input, weight, **settings):
    return [chosen.algorithm for chosen in ce.plan(shaped(*input), shaped(*weight), **settings).values()]


def test_each_kind_of_layer_gets_its_algorithm():
    assert (
        algorithms((8, 128, 28, 28), (128, 128, 3, 3), padding=1, algorithm="fastest")
        == ["Winograd F(4x4, 3x3)"] * 3
    )
    assert algorithms((8, 128, 28, 28), (128, 128, 3, 3), padding=1) == ["direct"] * 3
    assert algorithms((8, 64, 28, 28), (64, 1, 11, 11), groups=64) == ["direct across groups"] * 3
    assert algorithms((8, 64, 28, 28), (64, 1, 3, 3), padding=1, groups=64) == ["direct along rows"] * 3
    assert algorithms((8, 3, 99, 99), (64, 3, 7, 7), stride=2)[1] == "direct along kernel rows"


@pytest.mark.parametrize(
    ("op", "input", "weight", "settings"),
    [
        ("conv1d", (1, 1, 10**6), (1, 1, 1024), {}),
        ("conv1d", (2, 128, 32000), (128, 1, 3), {"dilation": 512, "padding": 512, "groups": 128}),
        ("conv3d", (1, 1, 96, 96, 96), (1, 1, 5, 5, 5), {"padding": 2}),
    ],
)
def test_long_signals_and_volumes_of_few_channels_keep_their_vectors_full(op, input, weight, settings):
    assert algorithms(input, weight, op=op, **settings)[:2] == ["direct along planes"] * 2


def test_no_signal_or_volume_is_copied_whole():
    for layer in [*layers.load(layers.FILES["1d"]), *layers.load(layers.FILES["3d"])]:
        input = shaped(*layer.input[:2], 20 * layer.input[2], *layer.input[3:])
        plan = ce.plan(input, shaped(*layer.weight), op=layer.op, threads=2, **layer.settings)
        assert all(0 < chosen.scratch_bytes < 32e6 for chosen in plan.values()), layer.name


def test_the_plan_is_that_of_the_call(monkeypatch):
    x, w = torch.randn(8, 64, 28, 60)[..., ::2], torch.randn(64, 1, 3, 3)
    ran, run_one = [], cpu.run_one
    monkeypatch.setattr(cpu, "run_one", lambda program, *rest: ran.append(program) or run_one(program, *rest))
    ce.conv2d(x, w, groups=64)
    assert (
        ce.plan(x, w, groups=64)["output"].algorithm == ran[0].choices[0].scheme.name != "direct along rows"
    )


def test_a_plan_says_why_the_others_lost():
    plan = ce.plan(torch.empty(8, 128, 28, 28), torch.empty(128, 128, 3, 3), algorithm="fastest", threads=2)
    assert plan["output"].rejected["direct"] > 1.5
    assert plan["output"].threads == 2
    assert "not direct: estimated" in repr(plan) and plan.to_dict()["output"]["threads"] == 2


@pytest.mark.parametrize("threads", [1, 2, 64])
@pytest.mark.parametrize("algorithm", ["auto", "fastest"])
def test_scratch_memory_does_not_grow_with_the_batch(threads, algorithm):
    for layer in layers.load():
        input, weight = shaped(1000 * layer.input[0], *layer.input[1:]), shaped(*layer.weight)
        plan = ce.plan(input, weight, op=layer.op, threads=threads, algorithm=algorithm, **layer.settings)
        largest = max(chosen.scratch_bytes for chosen in plan.values())
        assert largest < 64e6 + 6 * 4 * weight.size, layer.name


def test_what_has_no_plan_is_refused():
    with pytest.raises(ValueError, match="int64"):
        ce.plan(np.ones((1, 1, 3, 3), np.int64), np.ones((1, 1, 2, 2), np.int64))
    with pytest.raises(ValueError, match="threads"):
        ce.plan(shaped(1, 1, 3, 3), shaped(1, 1, 2, 2), threads=0)
    with pytest.raises(RuntimeError, match="channels"):
        ce.plan(shaped(1, 2, 3, 3), shaped(1, 1, 2, 2))
