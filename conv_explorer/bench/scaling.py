"""How our time and memory change with the threads, the batch, and denormal weights."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from tqdm import tqdm

from .. import functional
from ..kernels.cpu.running import fit_together
from ..operators.planning import plan
from .cpu import passes, setup
from .layers import Layer, load
from .timing import alternate, columns
from .verification import operands


def _on_threads(threads: int, job: Callable[[], object]) -> Callable[[], None]:
    def run_job() -> None:
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            job()
        finally:
            torch.set_num_threads(before)

    return run_job


def _each(jobs: Sequence[Callable[[], object]]) -> list[object]:
    return [job() for job in jobs]


def run(layers: Sequence[Layer] | None = None, seconds: float = 1.0) -> dict[str, Any]:
    rows = []
    for layer in tqdm(layers or load(), unit="layer", leave=False, disable=None):
        input, weight, grad_output = operands(layer)
        job = passes(functional, layer, (input, weight, grad_output))
        one, two = alternate([_on_threads(1, job), _on_threads(2, job)], seconds)
        tiny_weights = passes(functional, layer, (input, weight * 1e-41, grad_output))
        normal, denormal = alternate([job, tiny_weights], seconds / 2)
        large = layer._replace(input=(10 * layer.input[0], *layer.input[1:]))
        tensors = operands(large)
        # Ten small batches at different places, so that neither side finds its operands in the cache.
        tenths = [
            passes(functional, layer, (small_input, weight, small_grad))
            for small_input, small_grad in zip(tensors[0].chunk(10), tensors[2].chunk(10), strict=True)
        ]
        ten_small, one_large = alternate(
            [partial(_each, tenths), passes(functional, large, tensors)], seconds
        )
        forward, *gradients = (
            p.scratch_bytes for p in plan(*tensors[:2], op=layer.op, **layer.settings).values()
        )
        scratch = max(forward, sum(gradients) if fit_together(*gradients) else max(gradients))
        rows.append(
            {
                "name": layer.name,
                "two_threads": one / two,
                "tenfold_batch": 10 * one_large / ten_small,
                "scratch_bytes": scratch,
                "denormal": denormal / normal,
            }
        )
    return {**setup(), "layers": rows}


def table(result: dict[str, Any]) -> str:
    head = ["layer", "2 threads over 1", "time at 10x batch", "scratch there, MB", "time on denormal weights"]
    rows = (
        [
            r["name"],
            f"{r['two_threads']:.2f}",
            f"{r['tenfold_batch']:.1f}",
            f"{r['scratch_bytes'] / 1e6:.1f}",
            f"{r['denormal']:.2f}",
        ]
        for r in result["layers"]
    )
    return columns([head, *rows])
