"""The errors of this package."""


class TorchChangedError(RuntimeError):
    """The installed torch lacks a file or a private name that this answer needs."""


class NoDerivativeError(RuntimeError):
    """torch cannot differentiate the operator."""


class UnknownOperatorError(LookupError):
    """The name is neither an operator nor an autograd node."""
