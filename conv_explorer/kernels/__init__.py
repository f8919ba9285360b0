"""The three primitives, once per backend.

`reference` and `cuda` each have two functions on arrays:

    run(primitive, first, second, out, geometry, bias=None, algorithm="auto")
    channel_sum(y, out)

In place of `run`, `cpu` makes a program for the operands' shapes and strides, which runs on their addresses.

A run fills `out` completely, adds `bias` per channel of `out`, leaves its operands alone, and gives the same
bits every time with the same thread count. Operands are batched, not empty, aligned, in native byte order
and of one dtype, with any strides. `out` is dense, in either memory format. Nothing is validated here.
`cuda` also takes the half types, with bfloat16 given as its bits.
"""
