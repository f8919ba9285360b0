import subprocess
import sys

import numpy as np
import pytest
import torch.nn.functional as F

import conv_explorer as ce
from tests.support import environment

from . import calls, zoo


def test_the_smallest_case_keeps_only_what_the_mistake_needs():
    candidate, options = zoo.looped_input("no dilation")
    smallest = ce.check(candidate, **options).smallest
    assert list(smallest.settings) == ["dilation"]
    assert (np.prod(smallest.input_size), np.prod(smallest.weight_size)) == (3, 2)
    assert not np.array_equal(smallest.got, smallest.expected)


def test_shrinking_stays_within_the_settings():
    candidate, options = zoo.looped_input("flipped")
    smallest = ce.check(candidate, **options, settings={"kernel_size": 3, "stride": 2, "batch": 2}).smallest
    assert (smallest.weight_size, smallest.settings["stride"], smallest.input_size[0]) == (
        (1, 1, 3, 3),
        (2, 2),
        2,
    )


LARGE = {"settings": {"input_size": (1, 2, 20, 20), "weight_size": (2, 2, 3, 3), "groups": 1}}


@pytest.mark.parametrize(
    ("candidate", "options", "right"),
    [
        (*zoo.PLANTED["return-count"][0], calls.function()),
        (*zoo.PLANTED["assumes-contiguous"][0], calls.function()),
        (*zoo.PLANTED["mutates-operand"][0], calls.function()),
        (*zoo.PLANTED["mutates-operand"][1], zoo.looped_weight("")[0]),
        (*zoo.PLANTED["weight-grad-flipped"][0], ce.Rules()),
        (*zoo.looped_forward("pads one side"), zoo.looped_forward("")[0]),
        (zoo.looped_input("flipped")[0], zoo.looped_input("")[1] | LARGE, zoo.looped_input("")[0]),
        (lambda x, w, *rest: F.conv_transpose2d(x, -w, *rest), zoo.TRANSPOSED, F.conv_transpose2d),
    ],
)
def test_the_snippet_fails_with_the_candidate_and_passes_with_a_right_one(candidate, options, right):
    snippet = ce.check(candidate, **options).smallest.snippet
    exec(snippet, {})
    with pytest.raises((AssertionError, RuntimeError)):
        exec(snippet, {"candidate": candidate, "Conv": candidate})
    exec(snippet, {"candidate": right, "Conv": right})


def test_the_snippet_of_an_importable_candidate_runs_in_a_fresh_process(tmp_path):
    snippet = ce.check(calls.UnfoldedReflection).smallest.snippet
    command = [sys.executable, "-c", snippet]
    done = subprocess.run(
        command, cwd=tmp_path, env=environment(PYTHONPATH=""), capture_output=True, text=True
    )
    assert "AssertionError: Tensor-likes are not close" in done.stderr
