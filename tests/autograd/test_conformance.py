"""The suites that others wrote: torch's OpInfo and opcheck, and the ONNX node cases."""

import json
import warnings
from importlib import import_module

import numpy as np
import pytest
import torch
from onnx.backend.test.case import node as onnx_cases
from onnx.helper import get_attribute_value

import conv_explorer as ce
from conv_explorer.autograd.primitives import OPERATORS
from conv_explorer.geometry import resolve
from conv_explorer.geometry.tables import PRIMITIVES
from tests.autograd.examples import CONV, OUR_BACKENDS, leaves, tensors
from tests.support import run_python


def test_torchs_own_samples_and_error_cases_pass():
    counts = json.loads(run_python("from tests.autograd.opinfo import main; main()").stdout.splitlines()[-1])
    print(counts)
    assert counts["conv2d"]["samples"] >= 30 and counts["conv2d"]["errors"] >= 10
    assert counts["conv_transpose2d"]["samples"] >= 12
    assert len(counts) == 6 and all(count["samples"] >= 8 for count in counts.values())
    assert counts["conv1d"]["errors"] >= 8 and counts["conv3d"]["errors"] >= 8


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("name", PRIMITIVES)
def test_each_primitive_passes_opcheck(name, channels_last):
    x, w, _, y = (tensor.requires_grad_() for tensor in tensors(CONV).values())
    sides = {"x": x, "w": w, "y": y}
    first, second, result = (sides[side] for side in PRIMITIVES[name])
    bias = None if name == "correlate" else torch.ones(result.shape[1]).double().requires_grad_()
    (rows, cols), groups = resolve(CONV.op, CONV.input, CONV.weight, **CONV.settings).geometry
    arguments = first, second, bias, [*rows], [*cols], groups, "auto", "auto", channels_last
    assert set(torch.library.opcheck(OPERATORS[name], arguments).values()) == {"SUCCESS"}


def test_the_channel_sum_passes_opcheck():
    assert set(torch.library.opcheck(OPERATORS["channel_sum"], (leaves(CONV)[0], "auto")).values()) == {
        "SUCCESS"
    }


def as_our_call(node, input):
    """The function and its settings for an ONNX node, or None where torch's settings can't spell it."""
    attributes = {attribute.name: get_attribute_value(attribute) for attribute in node.attribute}
    rank = input.ndim - 2
    pads = attributes.get("pads", [0] * 2 * rank)
    if pads[:rank] != pads[rank:] or {"auto_pad", "output_shape"} & set(attributes):
        return None
    names = {
        "strides": "stride",
        "dilations": "dilation",
        "group": "groups",
        "output_padding": "output_padding",
    }
    settings = {ours: attributes[theirs] for theirs, ours in names.items() if theirs in attributes}
    op = f"conv{rank}d" if node.op_type == "Conv" else f"conv_transpose{rank}d"
    return getattr(ce, op), settings | {"padding": pads[:rank]}


@pytest.mark.parametrize("backend", OUR_BACKENDS)
def test_the_onnx_cases_that_map_pass(backend):
    # Importing a module of cases collects them. `collect_testcases` would import those of every operator.
    with warnings.catch_warnings(action="ignore"):
        for module in ("conv", "convtranspose"):
            import_module(f"{onnx_cases.__name__}.{module}")
    passed = []
    for case in onnx_cases._NodeTestCases:
        (operands, (expected,)), node = case.data_sets[0], case.model.graph.node[0]
        if call := as_our_call(node, operands[0]):
            function, settings = call
            for host in (np.asarray, torch.tensor):
                actual = function(*map(host, operands), **settings, backend=backend)
                np.testing.assert_allclose(
                    np.asarray(actual), expected, rtol=1e-6, err_msg=case.name, strict=True
                )
            passed.append(case.name)
    print(len(passed), "of", len(onnx_cases._NodeTestCases))
    assert len(passed) >= 13 and {"test_convtranspose_1d", "test_convtranspose_3d"} <= set(passed)
