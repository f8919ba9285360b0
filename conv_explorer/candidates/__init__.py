"""Calling somebody else's implementation of a convolution, for the explorer and for `check`."""
