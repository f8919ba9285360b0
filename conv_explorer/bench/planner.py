"""The planner against the clock: each pass of each layer in every way that the planner weighed."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

import torch
from tqdm import tqdm

from ..geometry.tables import OPERATORS
from ..kernels import cpu
from ..operators.host import prepare
from ..operators.tasks import Options
from ..operators.tensors import UNRECORDED
from .cpu import FORMATS, setup
from .layers import Layer, load
from .timing import alternate, columns
from .verification import operands

HOPELESS = 3  # times the pick's estimate. Of such choices, only the best of another algorithm is timed


def run(layers: Sequence[Layer] | None = None, seconds: float = 1.0) -> dict[str, Any]:
    rows, threads = [], torch.get_num_threads()
    for layer, name in tqdm(list(product(layers or load(), FORMATS)), leave=False, disable=None):
        tensors = dict(zip(("input", "weight", "grad_output"), operands(layer, name), strict=True))
        for result, (_, *reads) in OPERATORS[layer.op].items():
            task = UNRECORDED.task_of(layer.convolution, result, Options("cpu", "fastest"), tensors)
            first, second = (tensors[operand] for operand in reads)
            arrangements = (first.shape, first.stride()), (second.shape, second.stride())
            if not (prepared := prepare(task, first.dtype, *arrangements, None, False, threads)):
                continue
            found, out = prepared.program.choices, first.new_empty_strided(prepared.shape, prepared.strides)
            plain = [choice for choice in found if not choice.scheme.name.startswith("Winograd")]
            rival = next((choice for choice in plain if choice.scheme.name != plain[0].scheme.name), None)
            timed = [c for c in found if c.cycles < HOPELESS * plain[0].cycles or c is rival]
            addresses = 0, first.data_ptr(), second.data_ptr(), out.data_ptr()
            jobs = [partial(cpu.run_one, cpu.Program([choice]), addresses, threads) for choice in timed]
            times = alternate(jobs, seconds / 3, rounds=3)
            choices = [[c.scheme.name.split(" F(")[0], time] for c, time in zip(timed, times, strict=True)]
            rows.append({"name": layer.name, "format": name, "result": result, "choices": choices})
    return {**setup(), "passes": rows}


def table(result: dict[str, Any]) -> str:
    lines = [["pass", "pick", "its time over the best", "the same with fastest"]]
    gains: dict[str, tuple[float, str]] = {}
    for row in result["passes"]:
        label, every = "{name}, {format}, {result}".format(**row), row["choices"]
        plain = [choice for choice in every if choice[0] != "Winograd"]
        losses = (choices[0][1] / min(time for _, time in choices) for choices in (plain, every))
        lines.append([label, plain[0][0], *(f"{loss:.2f}" for loss in losses)])
        for (pick, time), *others in (plain, every):
            if rivals := [seconds for name, seconds in others if name != pick]:
                gains[pick] = max(gains.get(pick, (0, "")), (min(rivals) / time, label))
    buys = ([name, f"{gain:.2f}", label] for name, (gain, label) in sorted(gains.items()))
    return f"{columns(lines)}\n\n{columns([['algorithm', 'the next best over it, at most', 'on'], *buys])}"
