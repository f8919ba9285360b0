"""The primitives as citizens of torch. From the top down:

interception/  seeing every convolution of a model
rules/         replacing a piece of a convolution
host           the adapter for tensors, with differentiable results
primitives     the primitives as registered operators, with their derivatives
flops          what `FlopCounterMode` counts for them
batching       what `vmap` does to them
aten           the primitives in torch's own kernels
"""
