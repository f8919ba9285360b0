"""The results of one trial as a candidate, so that the explorer shows the very numbers of a report."""

from dataclasses import dataclass, fields, replace

import numpy as np

from .axes import torch_orders
from .calling import PLAIN, Candidate, Twist
from .cases import SETTINGS, Operands, SeededCase
from .conventions import Convention
from .outcomes import Absent, Outcome
from .signatures import Binding, Slot
from .trials import Trial


@dataclass(frozen=True, kw_only=True)
class RecordedCandidate(Candidate):
    """Other cases go to the candidate itself, if it is at hand and can't take this process down."""

    trial: Trial
    label: str

    @property
    def name(self) -> str:
        return self.label

    def replay(self, case: SeededCase, operands: Operands) -> Outcome | None:
        trial = self.trial
        same_call = case.conv == trial.case.conv and operands.keys() == trial.operands.keys()
        if same_call and all(np.array_equal(operands[name], trial.operands[name]) for name in operands):
            return replace(trial.outcome, miscount=None, positions=())  # the report has seen past both
        return None

    def run(self, case: SeededCase, operands: Operands, twist: Twist = PLAIN) -> Outcome:
        if self.given is not None:
            return super().run(case, operands, twist)
        absent = Absent(f"there is no result of {self.name} for this case", "missing")
        return Outcome(dict.fromkeys(self.results, absent))


def recording(trial: Trial, label: str, candidate: Candidate | None) -> RecordedCandidate:
    op = trial.case.op
    if candidate is None or candidate.worker:
        anything = Binding(tuple(Slot(role, role) for role in (*SETTINGS, "bias")))
        candidate = Candidate(
            None, "recording", op, {}, ({"forward": anything},), Convention(torch_orders(op))
        )
    known = {field.name: getattr(candidate, field.name) for field in fields(Candidate)}
    known["precision"] = trial.precision
    return RecordedCandidate(**known, trial=trial, label=label)
