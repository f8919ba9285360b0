"""Compiles every kernel for sm_80 and sm_90 without a GPU, and writes the PTX to the folder it is given.

Run in a process of its own, with CUDA_HOME set. The kernels are found by running every kind of call
with a launcher that only takes notes, so the signatures are those of real launches.
"""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from numba import cuda
from numba.cuda import dispatcher

from conv_explorer.geometry import resolve
from conv_explorer.geometry.tables import PRIMITIVES
from conv_explorer.kernels.cuda import copies, launch, plan, primitives
from conv_explorer.kernels.cuda.views import Queue, View, dense


def view(shape, dtype):
    return View(0, dense(shape), np.dtype(dtype), None)


def launches():
    """A name for each compilation, with its kernel and signature."""
    found = {}

    def note(kernel, arguments, pointers):
        signature = launch.signature(arguments, pointers)
        if (kernel, signature) not in found.values():
            found[f"{kernel.__name__}-{arguments[0].dtype}-{len(found)}"] = kernel, signature

    launch.tuned = lambda queue, kernel, blocks, threads, views, numbers: note(kernel, views + numbers, True)
    launch.per_cell = lambda queue, kernel, cells, *arguments: note(kernel, arguments, False)
    queue = Queue(0, 132, lambda cells, dtype: view((cells,), dtype))
    for dtype in ("float32", "float64", "complex64", "int64"):
        for channels in (1, 3, 8, 64, 512):
            conv = resolve("conv2d", (16, channels, 28, 28), (channels, channels, 3, 3))
            shapes = {"x": conv.input_shape, "w": conv.weight_shape, "y": conv.output_shape}
            bias = view((channels,), dtype)
            for name, sides in PRIMITIVES.items():
                operands = [view(shapes[side], dtype) for side in sides]
                for algorithm in ("auto", "simple"):
                    primitives.run(
                        queue,
                        name,
                        *operands,
                        conv.geometry,
                        None if name == "correlate" else bias,
                        algorithm,
                    )
            primitives.channel_sum(queue, view(conv.output_shape, dtype), bias)
        array, table = view((1, 1, 1, 1), dtype), view((1, 1), "int64")
        note(copies.cast, (array, array), False)
        note(copies.collect, (array, array, table, table), False)
        if "complex" in dtype:
            note(copies.conjugate, (array, array), False)
    half, single = view((1, 1, 1, 1), "float16"), view((1, 1, 1, 1), "float32")
    note(copies.cast, (half, single), False)
    note(copies.cast, (single, half), False)
    assert sum(name.startswith("tiled") for name in found) == sum(map(len, plan.TILES.values()))
    return found


if __name__ == "__main__":
    # Device functions ask the current device what to compile for.
    dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(8, 0))
    for name, (kernel, signature) in launches().items():
        # PTX for sm_80 assembles for sm_90 too. That halves the time for the kernels that are not tiled.
        older, _ = cuda.compile_ptx(kernel, signature, cc=(8, 0))
        newer = (
            cuda.compile_ptx(kernel, signature, cc=(9, 0))[0] if name.startswith("tiled-float32") else older
        )
        Path(sys.argv[1], f"{name}.sm_80.ptx").write_text(older)
        Path(sys.argv[1], f"{name}.sm_90.ptx").write_text(newer)
