"""What the controls show: the settings that an operator takes, and the choices for each."""

from functools import cache
from typing import Any

from ...geometry import PADDING_MODES
from ...geometry.tables import RANKS, is_transposed, rank_of
from ..case import BACKENDS
from ..examples import COUNTS, PER_AXIS, PRESETS, Example
from ..selection import Selection


@cache
def _presets(rank: int) -> dict[str, Example]:
    return {
        name: preset.at_rank(rank) for name, preset in PRESETS.items() if (name, rank) != ("non-square", 1)
    }


def form_of(settings: Example, selection: Selection) -> dict[str, Any]:
    """The settings need not be possible. The preset is one that has them, and no other view."""
    values, presets = settings._asdict(), _presets(rank_of(settings.op))
    del values["padding_mode" if is_transposed(settings.op) else "output_padding"]
    plain = settings._replace(backend="auto", algorithm="auto")
    fitting = [name for name, preset in presets.items() if preset == plain]
    fitting = [name for name in fitting if PRESETS[name].view in ("terms", selection.view)]
    return {
        "values": values,
        "least": PER_AXIS | dict.fromkeys(COUNTS, 1),
        "choices": {"padding_mode": PADDING_MODES, "backend": BACKENDS},
        "operators": [[f"conv{rank}d", f"conv_transpose{rank}d"] for rank in RANKS],
        "presets": [[name, PRESETS[name].title] for name in presets],
        "preset": fitting[-1] if fitting else "",
    }
