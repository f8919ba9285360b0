"""Calling somebody else's implementation of a convolution, for the explorer and for `check`.

`kinds` recognises what it is, and `signatures` what its parameters stand for. `discovery` finds the rest of
its `Convention` by trial, among the rows of `options`. `running` then calls it, here or in a `worker`.
"""


class Unsaid(str):
    """A default that a trial may overrule. The same word, given by the user, is binding."""
