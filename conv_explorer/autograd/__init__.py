"""The primitives as citizens of torch. From the top down:

ruled       a call under a user's `rules`, each of which is handed a `call`
saving      what such a call keeps for its backward
shortcut    a stock forward that was validated before
tensors     the operators and their gradients, as `arrays` offers them for NumPy
primitives  the primitives as registered operators, with their derivatives
batching    what `vmap` does to them
launch      from tensors to a backend's kernels: `cpu`, `cuda`, `aten`, or any that takes arrays
uncompiled  NumPy calls, kept out of the compiler's sight
private     every private name of torch that the above need
"""
