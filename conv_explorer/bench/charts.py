"""Pictures of benchmark results."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..explorer.figures.picture import Picture


def speedups(result: dict[str, Any]) -> Figure:
    layers, summary = result["layers"], result["summary"]
    figure = Picture(figsize=(8, 1.6 + 0.3 * len(layers)), layout="constrained")
    axes, positions = figure.subplots(), np.arange(len(layers))
    for name, shift, colour in zip(summary, (-0.2, 0.2), ("#0072b2", "#e69f00"), strict=True):
        ratios = np.array([layer[name]["speedup"] for layer in layers])
        label = f"{name}: geometric mean {summary[name]['geometric_mean']:.2f}"
        bars = axes.barh(positions + shift, ratios - 1, 0.4, left=1, color=colour, label=label)
        axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios], padding=2, fontsize=7)
        if "fastest" in summary[name]:
            fastest = np.array([layer[name]["fastest"]["speedup"] for layer in layers])
            fastest[fastest < 1.25 * ratios] = np.nan  # a mark so near its bar would hide the number
            label = f'with algorithm="fastest": {summary[name]["fastest"]["geometric_mean"]:.2f}'
            axes.plot(fastest, positions + shift, "|", color=colour, markeredgewidth=2, label=label)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.use_sticky_edges = False
    axes.margins(x=0.08, y=0.01)
    axes.set_yticks(positions, [layer["name"] for layer in layers], parse_math=False)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(
        f"torch's time over ours: forward + grad_input + grad_weight, {result.get('dtype', 'float32')}"
    )
    axes.set_title("{cpu}, {threads} threads, torch {torch}".format(**result), fontsize=10)
    figure.legend(
        handles=[*axes.containers, *axes.lines[:-1]], loc="outside upper center", ncols=2, frameon=False
    )
    return figure


def roofline(peak: float, bandwidth: float, intensity: float, speeds: dict[str, float]) -> Figure:
    """The machine's limits, and ways to compute one layer of `intensity` operations per byte."""
    figure = Picture(figsize=(8, 4.4), layout="constrained")
    axes, ridge = figure.subplots(), peak / bandwidth
    left, right = min(ridge, intensity) / 16, max(ridge, intensity) * 3
    axes.loglog([left, ridge, right], np.array([left * bandwidth, peak, peak]) / 1e9, color="black")
    axes.text(ridge, 1.1 * peak / 1e9, f"FMA peak, {peak / 1e9:.0f} GFLOP/s")
    axes.text(ridge / 4, peak / 4.4e9, f"memory, {bandwidth / 1e9:.0f} GB/s", va="top")
    for marker, (name, speed) in zip(cycle("*sD^vo"), sorted(speeds.items(), key=lambda item: -item[1])):
        axes.plot(intensity, speed / 1e9, marker, markersize=8, label=f"{name}: {speed / 1e9:.3g}")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(x=0, y=0.1)
    axes.set_xlabel("operations per byte of input, weight and output")
    axes.set_ylabel("GFLOP/s, counted as for a direct algorithm")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    return figure
