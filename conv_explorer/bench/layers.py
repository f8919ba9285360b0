"""The layers that speed is measured on."""

import json
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from ..geometry import Convolution, Shape, resolve, torch_order
from ..geometry.settings import shape
from ..limits import memory_limit

STANDARD = Path(__file__).with_name("layers.json")
ODD = Path(__file__).with_name("odd_layers.json")  # the same families, with odd sizes and channel counts
FILES = {"odd": ODD} | {rank: Path(__file__).with_name(f"layers_{rank}.json") for rank in ("1d", "3d")}
SETTINGS = torch_order("conv_transpose2d")
# A ResNet layer at a batch of 256 has 2e11. Its results in torch's float64 would take minutes beyond this.
MOST_FLOPS = 5e12
BYTES_PER_CELL = 64  # of the three tensors: operands, results and errors, in float32 and in float64


class Layer(NamedTuple):
    name: str
    family: str
    op: str
    input: Shape
    weight: Shape
    settings: dict[str, Any]

    @property
    def convolution(self) -> Convolution:
        return resolve(self.op, self.input, self.weight, **self.settings)

    @property
    def flops(self) -> int:
        """Of the three passes by a direct algorithm."""
        return 3 * 2 * self.convolution.products

    @property
    def size(self) -> int:
        """The bytes that three float32 passes must read or write."""
        return 3 * 4 * (prod(self.input) + prod(self.weight) + prod(self.convolution.output_shape))

    def check_size(self, batches: int = 1) -> None:
        """Refuse a layer that can't be timed at so many times its batch."""
        unfolded = 8 * self.flops // (6 * self.weight[0])  # one group's windows, by torch in float64
        needed, limit = BYTES_PER_CELL * batches * self.size // 12 + unfolded, memory_limit()
        if batches * self.flops > MOST_FLOPS:
            raise ValueError(
                f"{self.name} is too large: it takes {batches * self.flops:.1e} operations, "
                f"and the limit is {MOST_FLOPS:.0e}"
            )
        if needed > limit:
            raise ValueError(
                f"{self.name} is too large: timing and verifying it takes about {needed / 2**30:,.1f} GiB, "
                f"and this process may use {limit / 2**30:,.1f} GiB"
            )


def load(path: str | Path = STANDARD) -> list[Layer]:
    """Read a JSON list of objects with `input`, `weight` and, if wanted, `name`, `op` and settings."""
    try:
        rows = json.loads(Path(path).read_bytes())
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read layers from {path}: {error}") from error
    if not isinstance(rows, list) or not rows:
        raise ValueError(f"{path} must hold a list of at least one layer")
    return [_layer(row, f"layer {number}", path) for number, row in enumerate(rows, 1)]


def _layer(row: Any, label: str, path: str | Path) -> Layer:
    known = {*Layer._fields[:-1], *SETTINGS}
    if not isinstance(row, dict) or not {"input", "weight"} <= set(row) <= known:
        raise ValueError(f"{label} of {path} needs 'input' and 'weight', and may have only {sorted(known)}")
    try:
        layer = Layer(
            str(row.get("name", label))
            .encode(errors="backslashreplace")
            .decode(),  # JSON has lone surrogates
            str(row.get("family", "")),
            row.get("op", "conv2d"),
            shape("input", row["input"]),
            shape("weight", row["weight"]),
            {name: row[name] for name in SETTINGS if name in row},
        )
        if not layer.convolution.batched or not layer.input[0]:
            raise ValueError(f"input must be (N, C, ...) with N at least 1, but is {layer.input}")
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{label} of {path}: {error}") from error
    return layer
