"""The picture of a run of the layers."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure


def speedups(result: dict[str, Any]) -> Figure:
    layers, summary = result["layers"], result["summary"]
    figure = Figure(figsize=(8, 1.6 + 0.3 * len(layers)), layout="constrained")
    axes, positions = figure.subplots(), np.arange(len(layers))
    for name, shift, colour in zip(summary, (-0.2, 0.2), ("#0072b2", "#e69f00"), strict=True):
        ratios = np.array([layer[name]["speedup"] for layer in layers])
        label = f"{name}: geometric mean {summary[name]['geometric_mean']:.2f}"
        bars = axes.barh(positions + shift, ratios - 1, 0.4, left=1, color=colour, label=label)
        axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios], padding=2, fontsize=7)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.use_sticky_edges = False
    axes.margins(x=0.08, y=0.01)
    axes.set_yticks(positions, [layer["name"] for layer in layers], parse_math=False)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("torch's time over ours: forward + grad_input + grad_weight, float32")
    axes.set_title("{cpu}, {threads} threads, torch {torch}".format(**result), fontsize=10)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure
