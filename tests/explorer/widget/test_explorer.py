import gc
import json
import re
import sys
import tracemalloc

import ipywidgets
import numpy as np
import pytest
import torch

import conv_explorer as ce
from conv_explorer.explorer.examples import PRESETS
from conv_explorer.explorer.views import VIEWS
from conv_explorer.explorer.widget import bundle


def scene(explorer):
    return explorer.scene


def ask(explorer, action, **arguments):
    """As the browser does."""
    explorer._handle_custom_msg({"do": action, "id": 0, **arguments}, [])


def edit(explorer, text, name="input"):
    ask(explorer, "edit", name=name, index=[0, 0, 0, 0], text=text)


def corner(explorer):
    return explorer.story.value("input").item(0)


def widget_count():
    return len(ipywidgets.widgets.widget._instances)


def test_it_opens_on_grad_weight_with_a_picture_for_where_widgets_do_not_run():
    explorer = ce.explore()
    assert (explorer.result, explorer.view, explorer.cell) == ("grad_weight", "terms", None)
    shown, _ = explorer._repr_mimebundle_()
    assert shown["image/png"].startswith(b"\x89PNG")
    assert "application/vnd.jupyter.widget-view+json" in shown


def test_python_can_drive_it_and_observe_it():
    explorer, seen = ce.explore(batch=2, result="grad_input", cell=(1, 0, -1, 2)), []
    explorer.observe(lambda change: seen.append(change.name), ["settings", "cell"])
    assert explorer.cell == (1, 0, 4, 2)
    explorer.stride = 2
    explorer.settings = {"padding": (0, 1)}
    assert scene(explorer)["title"] == "conv2d, stride=2, padding=(0, 1)"
    assert explorer.settings["stride"] == explorer.form["values"]["stride"] == (2, 2)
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
        ("settings", {"groups": 2, "in_channels": 3}, RuntimeError),
        ("op", "conv4d", ValueError),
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


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_can_follow_any_state_of_the_controls(name, rank):
    state = {"padding": "same", "padding_mode": "circular", "cell": (0, 0, *[1] * rank)}
    explorer, preset = ce.explore(op=f"conv{rank}d", **state), PRESETS[name]
    ask(explorer, "preset", name=name)
    assert explorer.settings == preset.at_rank(rank)._asdict()
    assert explorer.form["preset"] == name or (name, rank) == ("non-square", 1)
    assert (explorer.result, explorer.view, scene(explorer)["ok"]) == (preset.result, preset.view, True)
    ask(explorer, "change", settings={"batch": 2})
    assert explorer.settings == preset.at_rank(rank)._replace(batch=2)._asdict()


def test_each_setting_is_a_trait_that_a_slider_can_be_linked_to():
    explorer, slider, views = ce.explore(), ipywidgets.IntSlider(1), ipywidgets.Dropdown(options=list(VIEWS))
    ipywidgets.link((slider, "value"), (explorer, "stride"), (int, max))
    ipywidgets.link((views, "value"), (explorer, "view"))
    slider.value, views.value = 2, "stamp"
    assert (scene(explorer)["title"], scene(explorer)["view"]) == ("conv2d, stride=2", "stamp")
    ask(explorer, "preset", name="dead-rows")
    assert (slider.value, views.value) == (3, "terms")
    assert set(explorer.settings) < set(explorer.trait_names())


def test_channels_follow_groups():
    explorer, seen = ce.explore(out_channels=4), []
    for groups in (2, 3, 2):
        ask(explorer, "change", settings={"groups": groups})
        seen.append((explorer.in_channels, explorer.out_channels, explorer.form["message"]))
    assert seen == [(2, 4, ""), (3, 3, ""), (2, 2, "")]


def test_the_users_tensors_return_after_a_visit_to_other_ranks():
    x, w = np.random.default_rng(0).random((1, 1, 6, 9)), np.ones((1, 1, 2, 4))
    explorer = ce.explore(x, w, stride=(1, 2))
    for op in ("conv1d", "conv3d", "conv2d"):
        explorer.op = op
        assert scene(explorer)["ok"]
    assert np.array_equal(explorer.story.value("input"), x)
    assert explorer.stride == (1, 2)


def test_edits_can_be_undone_and_reset_and_stay_out_of_presets():
    x = np.full((1, 1, 5, 5), 7.0)
    explorer = ce.explore(x, np.ones((1, 1, 3, 3)))
    edit(explorer, "1")
    edit(explorer, ".5")
    explorer.stride = 2
    assert corner(explorer) == 0.5
    ask(explorer, "preset", name="plain")
    assert corner(explorer) == 7
    ask(explorer, "undo")
    assert (corner(explorer), explorer.stride) == (0.5, (2, 2))
    ask(explorer, "undo")
    assert corner(explorer) == 1
    explorer.reset()
    assert (corner(explorer), explorer.form["edits"]) == (7, 0)


def test_a_refused_setting_keeps_its_error_until_it_is_possible_or_taken_back():
    explorer = ce.explore()
    ask(explorer, "change", settings={"kernel_size": 7})
    edit(explorer, "9")
    assert "spans 7 cells" in explorer.form["message"]
    assert (explorer.form["values"]["kernel_size"], explorer.kernel_size) == ((7, 7), (3, 3))
    ask(explorer, "change", settings={"padding": 1})
    assert (explorer.form["message"], explorer.kernel_size) == ("", (7, 7))
    ask(explorer, "change", settings={"padding": 0})
    ask(explorer, "take_back")
    assert (explorer.form["message"], explorer.form["values"]["padding"]) == ("", (1, 1))


def test_a_selection_that_crossed_a_new_scene_is_dropped():
    explorer = ce.explore(result="grad_input")
    late = explorer.selection | {"cell": [0, 0, 4, 4]}
    explorer.result = "grad_weight"
    explorer.set_state({"selection": late})
    assert (explorer.cell, explorer.selection["result"], explorer.form["message"]) == (
        None,
        "grad_weight",
        "",
    )


def test_no_other_view_passes_for_a_verdict_on_the_candidate():
    def doubled(input, weight_size, grad_output):
        return 2 * torch.nn.grad.conv2d_weight(input, weight_size, grad_output)

    explorer = ce.explore(candidate=doubled, op="conv2d_weight", view="matrix")
    assert "Your code is judged only in the Terms view, where it is wrong" in scene(explorer)["verdict"]
    assert "✓ match" not in [text.get_text() for text in explorer.story.figure(view="matrix").axes[0].texts]


@pytest.mark.parametrize(("op", "shape"), [("conv1d", (1, 1, 200_000)), ("conv3d", (1, 1, 40, 80, 80))])
def test_a_long_row_and_a_volume_send_only_a_window(op, shape):
    explorer = ce.explore(np.ones(shape, "f"), np.ones((1, 1, *[2] * (len(shape) - 2)), "f"), op=op, stride=3)
    assert len(json.dumps(scene(explorer), default=lambda raw: "." * len(raw))) < 400_000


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
            ask(explorer, "change", settings={"stride": 1 + step % 3})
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
