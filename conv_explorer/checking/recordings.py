"""Results from a file as a candidate, so that the explorer can show them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..candidates.candidate import Candidate
from ..candidates.cases import DEFAULTS, Operands, SeededCase
from ..candidates.outcomes import Absent, Outcome
from ..candidates.signatures import Binding
from ..candidates.trials import Trial


@dataclass(frozen=True)
class _Recording(Candidate):
    """Its `target` is the trial, and `given` the name of the file."""

    @property
    def name(self) -> str:
        return str(self.given)

    def run(
        self,
        case: SeededCase,
        operands: Operands,
        layouts: Mapping[str, str] | None = None,
        frozen: Collection[str] = (),
    ) -> Outcome:
        trial = self.target
        same_call = case.conv == trial.case.conv and operands.keys() == trial.operands.keys()
        if same_call and all(np.array_equal(operands[name], trial.operands[name]) for name in operands):
            return replace(trial.outcome)
        return Outcome(
            dict.fromkeys(self.results, Absent(f"{self.name} has no result for this case", "missing"))
        )


def recording(trial: Trial, name: str) -> Candidate:
    anything = Binding((*DEFAULTS, "bias"), {})
    return _Recording(
        name,
        "recording",
        trial,
        trial.case.op,
        tuple(trial.outcome.results),
        anything,
        precision=trial.precision,
    )
