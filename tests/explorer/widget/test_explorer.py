import gc
import re
import sys
import tracemalloc

import ipywidgets
import numpy as np
import pytest
import torch

import conv_explorer as ce
from conv_explorer.explorer.examples import PRESETS
from conv_explorer.explorer.widget import bundle


def scene(explorer):
    return explorer.children[-1].scene


def controls(explorer):
    return explorer.children[0]


def widget_count():
    return len(ipywidgets.widgets.widget._instances)


def test_it_opens_on_grad_weight_with_a_picture_for_where_widgets_do_not_run():
    explorer = ce.explore()
    assert (explorer.result, explorer.view, explorer.cell) == ("grad_weight", "terms", None)
    shown = explorer._repr_mimebundle_()
    assert shown["image/png"].startswith(b"\x89PNG")
    assert "application/vnd.jupyter.widget-view+json" in shown


def test_python_can_drive_it_and_observe_it():
    explorer, seen = ce.explore(batch=2, result="grad_input", cell=(1, 0, -1, 2)), []
    explorer.observe(lambda change: seen.append(change.name), ["settings", "cell"])
    assert explorer.cell == (1, 0, 4, 2)
    explorer.stride = 2
    explorer.settings = {"padding": (0, 1)}
    assert scene(explorer)["title"] == "conv2d, stride=2, padding=(0, 1)"
    assert explorer.settings["stride"] == controls(explorer).pairs["stride"].value == (2, 2)
    assert explorer.cell == (1, 0, 4, 2)
    explorer.result = "grad_weight"  # which has no such cell
    assert (scene(explorer)["result"], explorer.cell) == ("grad_weight", None)
    assert seen == ["settings", "settings", "cell"]


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("result", "grad", ValueError),
        ("view", "cube", ValueError),
        ("cell", (0, 0, 3, 0), IndexError),
        ("settings", {"kernel_size": 9}, RuntimeError),
        ("settings", {"strides": 2}, TypeError),
        ("groups", 2, RuntimeError),
        ("input_size", 10**5, ValueError),
        ("settings", {"padding": 10**8, "stride": 10**8}, ValueError),
    ],
)
def test_an_impossible_value_from_python_raises_and_changes_nothing(name, value, error):
    explorer = ce.explore()
    before = scene(explorer), getattr(explorer, name)
    with pytest.raises(error):
        setattr(explorer, name, value)
    assert (scene(explorer), getattr(explorer, name)) == before


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_can_follow_any_state_of_the_controls(name):
    explorer, preset = ce.explore(padding="same", padding_mode="circular", cell=(0, 0, 2, 2)), PRESETS[name]
    controls(explorer).preset.value = name
    assert explorer.settings == preset.settings._asdict()
    assert (explorer.result, explorer.view, scene(explorer)["ok"]) == (preset.result, preset.view, True)
    controls(explorer).singles["batch"].value = 2
    assert explorer.settings == preset.settings._replace(batch=2)._asdict()


def test_the_users_grad_output_returns_when_the_settings_fit_it_again():
    x, w, g = torch.randn(1, 1, 5, 5), torch.randn(1, 1, 3, 3), torch.randn(1, 1, 3, 3)
    explorer = ce.explore(x, w, grad_output=g)
    explorer.update(stride=2)
    assert "Your grad_output" in scene(explorer)["notes"][0]
    assert torch.equal(explorer.story.value("input"), x)
    explorer.update(stride=1)
    assert torch.equal(explorer.story.value("grad_output"), g)
    assert scene(explorer)["notes"] == []


def test_a_gradient_function_as_candidate_opens_on_its_result_and_its_first_wrong_plane():
    def wrong_in_last_sample(input_size, weight, grad_output):
        result = torch.nn.grad.conv2d_input(input_size, weight, grad_output)
        result[-1, 0, 1, 2] += 1
        return result

    explorer = ce.explore(candidate=wrong_in_last_sample, op="conv2d_input", batch=3)
    assert explorer.result == "grad_input"
    assert scene(explorer)["wrong"] == [list(scene(explorer)["start"])] == [[2, 0, 1, 2]]
    explorer.result = "grad_weight"
    assert "does not compute grad_weight" in scene(explorer)["verdict"]


@pytest.mark.parametrize("layer", [torch.nn.Conv2d, torch.nn.ConvTranspose2d])
def test_a_module_as_candidate_gets_an_example_that_suits_it(layer):
    explorer = ce.explore(candidate=layer(2, 4, (2, 5), stride=2, dilation=(1, 2), groups=2))
    assert scene(explorer)["verdict"].startswith("your code equals torch autograd")
    explorer.op = "conv_transpose2d" if explorer.op == "conv2d" else "conv2d"
    assert "your code is for" in scene(explorer)["verdict"]


def test_a_resnet_layer_sends_only_the_planes_in_view():
    x, w = np.ones((1, 64, 56, 56), np.float32), np.ones((64, 64, 3, 3), np.float32)
    explorer = ce.explore(x, w, padding=1, result="grad_input")
    assert sum(len(array["data"]) for array in scene(explorer)["arrays"].values()) < 100_000


def test_200_changes_of_the_settings_do_not_grow_memory():
    # The tuned backend would be measured too: it keeps a bounded cache of plans.
    explorer = ce.explore(in_channels=2, backend="reference")

    def change(count):
        for step in range(count):
            controls(explorer).pairs["stride"].fields[0].value = 1 + step % 3
            explorer.update(input_size=(4 + step % 10, 4 + step // 10))
        # CPython's attribute cache holds on to the last 4,096 names that were built for getattr.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        gc.collect()
        return tracemalloc.get_traced_memory()[0], widget_count()

    tracemalloc.start()
    try:
        (memory, widgets), (later_memory, later_widgets) = change(10), change(100)
    finally:
        tracemalloc.stop()
    assert later_widgets == widgets
    assert later_memory - memory < 20_000  # 100 bytes a change


def test_closing_releases_every_widget():
    before = widget_count()
    ce.explore().close()
    ce.explore_model(torch.nn.Conv2d(1, 1, 2), torch.ones(1, 1, 3, 3)).close()
    assert widget_count() == before


def test_the_bundled_modules_can_share_one_scope_and_one_script_element():
    names = re.findall(r"^(?:export )?(?:const|function|class) (\w+)", bundle.script(), re.MULTILINE)
    assert len(names) == len(set(names)) > 0
    assert not re.search(r"^import |</script|<!--|innerHTML", bundle.script(), re.MULTILINE)
