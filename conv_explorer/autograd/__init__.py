"""The primitives as citizens of torch. From the top down:

tensors     the operators and their gradients, as `arrays` offers them for NumPy
rules       a user's replacement for any one piece of those
primitives  the primitives as registered operators, with their derivatives
batching    what `vmap` does to them
launch      from tensors to a backend's kernels: `cuda`, `aten`, or those for host memory
private     every private name of torch that the above need
"""
