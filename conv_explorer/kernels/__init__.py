"""The three primitives, once per backend.

A backend is a module with two functions:

    run(primitive, first, second, out, geometry, bias=None, algorithm="auto", threads=None)
    channel_sum(y, out, threads=None)

`run` fills `out` completely, adds `bias` per channel of `out`, leaves its operands alone, and gives the
same bits on every run with the same thread count. Operands are 4-D, not empty, aligned, in native byte
order and of one dtype, with any strides. `out` is dense, in either memory format. Nothing is validated
here: that is the job of `geometry`.
"""
