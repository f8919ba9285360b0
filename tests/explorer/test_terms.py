import numpy as np
import pytest

import conv_explorer as ce
from conv_explorer.geometry.tables import RESULTS
from tests.cases import random_cases
from tests.oracle import assert_results, make_operands


def test_the_terms_of_every_cell_add_up_to_autograds_result():
    for case in random_cases(60, seed=21, size=5, channels=(1, 2), groups=(1, 1, 2)):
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
