from functools import cache

import pytest

import conv_explorer as ce
from conv_explorer.checking.mistakes.catalogue import MISTAKES

from .cures import CURES, Cure

# The quick run has one of each mechanism. `zoo` plants the modelled mistakes there.
QUICK = {
    "misaligned",
    "wrong-channel",
    "position-for-index",
    "narrow-padding-assumed",
    "activation-derivative",
}


@cache
def report_on(program, blanks):
    return ce.check(*Cure(program, {}, "").candidate(dict(blanks)))


def test_every_cure_that_is_an_edit_is_tried():
    assert CURES.keys() == MISTAKES.keys() - {"crash", "hang"}


@pytest.mark.parametrize(
    ("name", "cure"),
    [
        pytest.param(
            name, cure, id=f"{name}-{i}", marks=[] if name in QUICK and not i else [pytest.mark.full]
        )
        for name, cures in CURES.items()
        for i, cure in enumerate(cures)
    ],
)
def test_a_cure_followed_to_the_letter_leads_to_a_pass_or_to_the_next_mistake(name, cure):
    before = report_on(cure.program, tuple(cure.wrong.items()))
    assert before.mistakes + before.warnings in ([name], [name, *cure.then]), before
    assert cure.words in before.to_dict()["findings"][0]["cure"]
    after = report_on(cure.program, tuple((cure.cured or {}).items()))
    assert (after.ok, after.mistakes, after.warnings) == (not cure.then, list(cure.then), []), after
