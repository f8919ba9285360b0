"""What one call of a candidate gave."""

import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

# All that a candidate may raise. A KeyboardInterrupt is the user's, and passes.
FAULTS = (Exception, SystemExit)

_LIBRARIES = (Path(__file__).parent.parent, Path(torch.__file__).parent, Path(np.__file__).parent)
_LONGEST_MESSAGE = 400


class Absent(NamedTuple):
    """Why there is no array for a result."""

    reason: str
    kind: str  # "raised", "unsupported", "missing" or "rubbish"
    place: str = ""  # the candidate's own line that raised


@dataclass
class Outcome:
    """The results, and what autograd would have hidden or stopped at."""

    results: dict[str, np.ndarray | Absent]
    # Gradients as `backward` returned them, where autograd went on to sum them down to the right shape.
    unsummed: dict[str, np.ndarray] = field(default_factory=dict)
    # How many values `backward` returned, and how many arguments `forward` took, if those were too few.
    miscount: tuple[int, int] | None = None
    mutated: tuple[str, ...] = ()


def raised(error: BaseException) -> Absent:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not any(map(Path(frame.filename).is_relative_to, _LIBRARIES))]
    place = f"{Path(own[-1].filename).name}, line {own[-1].lineno}: {own[-1].line}" if own else ""
    message = " ".join(traceback.format_exception_only(error)[-1].split())
    if len(message) > _LONGEST_MESSAGE:
        message = message[:_LONGEST_MESSAGE] + " ..."
    kind = "unsupported" if isinstance(error, NotImplementedError) else "raised"
    return Absent(message, kind, place.removesuffix(": "))


def as_array(value: Any) -> np.ndarray | Absent:
    """A private copy of a result. It keeps its dtype, but for bfloat16, which NumPy lacks."""
    if value is None:
        return Absent("it is None", "missing")
    if isinstance(value, torch.Tensor):
        try:
            value = (value.float() if value.dtype is torch.bfloat16 else value).numpy(force=True)
        except (TypeError, RuntimeError) as error:
            return Absent(f"its values can't be read ({raised(error).reason})", "rubbish")
    if not isinstance(value, (np.ndarray, np.generic)):
        return Absent(f"it is a {type(value).__name__}, not a tensor or an array", "rubbish")
    if value.dtype.kind not in "fiu":
        return Absent(f"it has dtype {value.dtype}, which holds no real numbers", "rubbish")
    return np.array(value, order="C")
