"""The forward of single layers at batch 1, beside torch, and beside onnxruntime where that is installed."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from statistics import geometric_mean
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from .. import functional
from ..geometry.tables import is_transposed
from .cpu import FORMATS, setup
from .layers import Layer, load
from .timing import alternate, columns
from .verification import operands, oracle_of, verified


def _in_onnxruntime(layer: Layer, input: Tensor, weight: Tensor) -> Callable[[], Any]:
    """The weight is a constant of the model, so onnxruntime packs it beforehand, which we don't."""
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    conv, options = layer.convolution, onnxruntime.SessionOptions()
    stride, _, dilation, groups, extra, _ = conv.settings
    pads = [cells for side in zip(*conv.padding, strict=True) for cells in side]
    kind, more = ("ConvTranspose", {"output_padding": extra}) if is_transposed(conv.op) else ("Conv", {})
    attributes: Any = {"strides": stride, "pads": pads, "dilations": dilation, "group": groups, **more}
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in (("x", conv.input_shape), ("y", conv.output_shape))
    )
    node, w = (
        helper.make_node(kind, ["x", "w"], ["y"], **attributes),
        numpy_helper.from_array(weight.numpy(), "w"),
    )
    model = helper.make_model(
        helper.make_graph([node], "layer", [x], [y], [w]),
        ir_version=8,
        opset_imports=[helper.make_opsetid("", 17)],
    )
    options.intra_op_num_threads = torch.get_num_threads()
    # Otherwise its threads spin on after a call, and take a core from whoever is timed next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return partial(session.run, None, {"x": input.numpy()})


def run(layers: Sequence[Layer] | None = None, seconds: float = 1.0) -> dict[str, Any]:
    rows = []
    for whole in tqdm(layers or load(), unit="layer", leave=False, disable=None):
        layer, times = whole._replace(input=(1, *whole.input[1:])), {}
        oracle = oracle_of(layer, operands(layer))
        for name in FORMATS:
            pair = operands(layer, name)[:2]
            jobs = [
                partial(getattr(library, layer.op), *pair, **layer.settings) for library in (functional, F)
            ]
            verified(layer, [jobs[0]()], oracle)
            times[f"torch, {name}"] = alternate(jobs, seconds / 2)
            if name == "contiguous" and find_spec("onnxruntime") and find_spec("onnx"):
                # Each has a stretch to itself: torch's threads, on which we run, spin on too.
                peer = _in_onnxruntime(layer, *pair)
                verified(layer, [torch.from_numpy(peer()[0])], oracle)
                times["onnxruntime"] = [alternate([job], seconds / 4)[0] for job in (jobs[0], peer)]
        rows.append(
            {"name": layer.name, "peers": {peer: {"ours": a, "theirs": b} for peer, (a, b) in times.items()}}
        )
    return {**setup(), "layers": rows}


def table(result: dict[str, Any]) -> str:
    rows = result["layers"]
    ratios = {row["name"]: [cell["theirs"] / cell["ours"] for cell in row["peers"].values()] for row in rows}
    by_peer = list(zip(*ratios.values(), strict=True))
    lines = [
        *ratios.items(),
        ("geometric mean", list(map(geometric_mean, by_peer))),
        ("worst", list(map(min, by_peer))),
    ]
    head = ["their time over ours", *rows[0]["peers"]]
    return columns([head, *([name, *(f"{ratio:.2f}" for ratio in line)] for name, line in lines)])
