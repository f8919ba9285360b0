"""`arrays`, for a call from inside `torch.compile`, which would trace its NumPy code, pointers and all."""

from torch.compiler import disable

from ..operators import arrays

resolve = disable(arrays.resolve)
forward = disable(arrays.forward)
grad_input = disable(arrays.grad_input)
grad_weight = disable(arrays.grad_weight)
grad_bias = disable(arrays.grad_bias)
