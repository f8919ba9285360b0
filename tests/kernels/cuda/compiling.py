"""Compiles kernels for sm_80 and sm_90 without a GPU, and writes the PTX to the folder it is given.

Run in a process of its own, with CUDA_HOME set. The second argument is a pattern for the kernels' names.
They are found by running every kind of call with a launcher that only takes notes, so the signatures are
those of real launches.
"""

import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from conv_explorer.geometry import resolve
from conv_explorer.geometry.tables import PRIMITIVES
from conv_explorer.kernels.cuda.availability import import_numba_cuda

cuda = import_numba_cuda()

from conv_explorer.kernels.cuda import copies, driver, launch, plan, primitives  # noqa: E402
from conv_explorer.kernels.cuda.floats import FORMATS  # noqa: E402
from conv_explorer.kernels.cuda.views import Queue, View, dense  # noqa: E402


def view(shape, dtype):
    return View(0, dense(shape), np.dtype(dtype), None)


def launches():
    """The kernel and the signature of each compilation, by a name that says what it is for."""
    found = {}

    def note(gpu, kernel, blocks, threads, operands, numbers):
        name = kernel.__qualname__
        if operands[0][1]:
            name += f"_{operands[0][0]}_{max(len(layout.shape) for _, layout in operands)}"
        found[name] = kernel, driver.signature(operands, numbers)
        return lambda stream, views: None

    launch._launcher = driver.launcher = note
    queue = Queue(0, 0, 132, lambda cells, dtype: view((cells,), dtype))
    for dtype in (*FORMATS, "complex64", "int64"):
        for rank, size in enumerate((784, 28, 9), 1):
            for channels in (1, 3, 8, 32, 64, 512):
                shapes = (64, channels, *[size] * rank), (channels, channels, *[3] * rank)
                conv = resolve(f"conv{rank}d", *shapes)
                sides = {"x": conv.input_shape, "w": conv.weight_shape, "y": conv.output_shape}
                bias = view((channels,), dtype)
                for name, order in PRIMITIVES.items():
                    operands = [view(sides[side], dtype) for side in order]
                    for algorithm in ("auto", "simple"):
                        added = None if name == "correlate" else bias
                        primitives.run(queue, name, *operands, conv.geometry, added, algorithm)
                primitives.channel_sum(queue, view(conv.output_shape, dtype), bias)
        array, table = view((1, 1, 1), dtype), view((1, 1), "int64")
        copies.fill(queue, array, array)
        copies.fill(queue, array, array, copies.collect, (table,) * 3)
    copies.cast(queue, view((1, 1, 1), "float32"), np.dtype("float16"))
    copies.fill(queue, *[view((1, 1, 1), "complex64")] * 2, copies.conjugate)
    for name, tiles in plan.TILES.items():
        assert sum(bool(re.match(f"tiled[_\\d]*{name}", kernel)) for kernel in found) == len(tiles)
    return found


if __name__ == "__main__":
    # Device functions ask the current device what to compile for.
    cuda.dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(8, 0))
    for name, (kernel, signature) in launches().items():
        if re.search(sys.argv[2], name):
            # PTX for sm_80 assembles for sm_90 too. That halves the time for the kernels that are not tiled.
            older, _ = cuda.compile_ptx(kernel, signature, cc=(8, 0))
            anew = name.startswith("tiled") and name.endswith("float32_float32")
            newer = cuda.compile_ptx(kernel, signature, cc=(9, 0))[0] if anew else older
            Path(sys.argv[1], f"{name}.sm_80.ptx").write_text(older)
            Path(sys.argv[1], f"{name}.sm_90.ptx").write_text(newer)
