import itertools
import math
import re

import numpy as np
import pytest

import conv_explorer as ce
from conv_explorer.explorer import Story
from conv_explorer.explorer.examples import Example
from conv_explorer.explorer.exhibit import Exhibit
from conv_explorer.geometry.tables import RESULTS
from tests.cases import random_cases
from tests.oracle import assert_results, make_operands


@pytest.mark.parametrize(("rank", "count", "size"), [(1, 40, 7), (2, 60, 5), (3, 6, 3)])
def test_the_terms_of_every_cell_add_up_to_autograds_result(rank, count, size):
    for case in random_cases(count, seed=21, size=size, channels=(1, 2), groups=(1, 1, 2), rank=rank):
        operands = make_operands(case)
        story, sums = ce.explain(**operands, op=case.op, **case.settings, backend="reference"), {}
        for result in RESULTS[: 4 if case.bias else 3]:
            sums[result] = np.empty_like(story.value(result))
            for cell in np.ndindex(sums[result].shape):
                terms = story.terms(result, cell)
                sums[result][cell] = sum(term.product for term in terms)
                assert all(operands[name][at] == value for t in terms for name, at, value in t.factors)
        assert_results(case, operands, sums)


def line(*values):
    return np.array(values, float).reshape(1, 1, 1, -1)


@pytest.mark.parametrize(
    ("mode", "columns"),
    [("zeros", [0, 1]), ("reflect", [1, 0, 1]), ("replicate", [0, 0, 1]), ("circular", [2, 0, 1])],
)
def test_zero_padding_gives_no_term_and_a_padding_mode_names_the_cell_it_copies(mode, columns):
    story = ce.explain(line(1, 2, 3), line(4, 5, 6), padding=(0, 1), padding_mode=mode)
    factors = [term.factors[0] for term in story.terms("output", (0, 0, 0, 0))]
    assert factors == [("input", (0, 0, 0, column), column + 1) for column in columns]


def test_a_cell_that_no_window_reaches_has_no_terms():
    assert ce.explain(line(1, 2, 3), line(4), stride=2).terms("grad_input", (0, 0, 0, 1)) == []


def test_the_bias_is_the_last_term_of_an_output():
    terms = ce.explain(line(1, 2), line(3, 4), np.array([5.0])).terms("output", (0, 0, 0, 0))
    assert [term.product for term in terms] == [3, 8, 5]
    assert terms[-1].factors == (("bias", (0,), 5),)


def by_formula(story, result):
    """The result by a literal reading of its formula, with every letter running over all that it can be."""
    text, _, conditions = story.formula(result).replace("·", "*").replace("−", "-").partition("\n")
    cell, over, product = re.fullmatch(r"\w+\[(.*)\] = Σ over (\S+) of (.*)", text).groups()
    arrays = {name: story.value(name) for name in ("input", "weight", "grad_output")}
    total = np.zeros(story.value(result).shape)
    letters = sorted(set(re.findall(r"[a-z]+", f"{cell},{over}")))
    tests = re.findall(r"(\w+) = ([^\s;]+(?: // \d+)?)", conditions)
    within = re.search(r"(\w) counts within", conditions)
    for values in itertools.product(range(4), repeat=len(letters)):
        scope = dict(zip(letters, values, strict=True))
        if any(scope.setdefault(name, value := eval(code, scope)) != value for name, code in tests):
            continue
        factors = [(arrays[name], eval(at, scope)) for name, at in re.findall(r"(\w+)\[(.*?)\]", product)]
        places = [*factors, (total, eval(cell, scope))]
        if all(0 <= i < size for array, at in places for i, size in zip(at, array.shape, strict=True)):
            assert not within or scope[within[1]] < arrays["weight"].shape[1]
            total[places[-1][1]] += math.prod(array[at] for array, at in factors)
    return total


@pytest.mark.parametrize("op", ["conv1d", "conv_transpose1d"])
@pytest.mark.parametrize("channels", [(1, 2, 1), (2, 2, 2), (2, 4, 2), (4, 2, 2)], ids=str)
def test_a_formula_read_literally_gives_the_result_and_has_no_idle_factor(op, channels):
    counts = dict(zip(("in_channels", "out_channels", "groups"), channels, strict=True))
    example = Example().changed(op=op, input_size=3, kernel_size=2, stride=2, padding=1, **counts)
    story = Story(Exhibit(example._replace(backend="reference").case({})))
    for result in ("output", "grad_weight"):
        assert np.array_equal(by_formula(story, result), story.value(result)), story.formula(result)
    assert not re.search(r"\b1·|// 1\b", repr(story))


def test_the_input_and_the_output_keep_their_letters_in_a_transposed_formula():
    story = ce.explain(np.ones((1, 1, 2, 2)), np.ones((1, 1, 2, 2)), op="conv_transpose2d", stride=2)
    assert story.formula("output") == (
        "output[n,m,oh,ow] = Σ over c,ih,iw,kh,kw of input[n,c,ih,iw] × weight[c,m,kh,kw]\n"
        "only where oh = 2·ih+kh and ow = 2·iw+kw"
    )


def test_an_unbatched_row_and_volume_keep_their_indices():
    for op, x, w in (("conv1d", (2, 4), (1, 2, 3)), ("conv3d", (2, 2, 2, 3), (1, 2, 2, 2, 2))):
        story = ce.explain(np.ones(x), np.ones(w), op=op, backend="reference")
        last = story.terms("output", (0,) * (len(x) - 1) + (1,))[-1]
        assert [factor.index for factor in last.factors] == [tuple(np.subtract(s, 1)) for s in (x, w)]
