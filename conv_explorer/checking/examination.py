"""A whole check, step by step."""

import random
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..candidates.calibration import calibrated, works_in_float32
from ..candidates.candidate import PAIRS, Candidate
from ..candidates.cases import DEFAULTS, SeededCase
from ..candidates.outcomes import Absent
from ..candidates.trials import Subject, Trial
from ..geometry import compact, torch_order
from ..geometry.tables import RESULTS
from . import probes
from .cases.shrinking import shrink, size_of
from .cases.sketches import EVERYDAY
from .cases.space import Space, parse_choices
from .cases.sweep import further_paddings, sweep, tested_explanations
from .derivatives import gradcheck_failure, second_order
from .mistakes.explanation import established
from .mistakes.models import listed
from .report.findings import Failure, Finding, Findings
from .report.notes import remarks
from .report.patterns import trigger


def examine(
    candidate: Candidate,
    settings: Mapping[str, Any] | None,
    dtype: str | None,
    surrogate: Collection[str],
    seed: int,
) -> tuple[Findings, Candidate]:
    """What is wrong with `candidate`, and the candidate with all that was learnt about how to call it."""
    asked = parse_choices(candidate.op, settings)
    candidate, space, untested = _narrowed(candidate, asked)
    space.require_room()
    rng = random.Random(seed)
    everyday = replace(space, square=frozenset(PAIRS)).cases(EVERYDAY, random.Random(0))
    candidate = calibrated(candidate, list(everyday), dtype)
    space = replace(space, square=candidate.ints)
    subject = Subject(candidate, candidate.dtype, surrogate)
    trials = sweep(subject, space, rng)
    if dtype is None and candidate.dtype == "float64" and works_in_float32(subject, trials):
        subject = replace(subject, precision="float32")
        trials = [replace(trial, precision="float32") for trial in trials]
    findings = Findings(candidate.name, candidate.op, candidate.dtype, untested=untested)
    findings.notes = remarks(subject, trials, dtype)

    # A result that is wrong already would only be wrong in more ways under other paddings.
    wrong = {result for trial in trials for result in trial.wrong}
    is_open = candidate.op == "conv2d" and "padding_mode" not in asked
    if is_open and "output" not in wrong and any(trial.supported for trial in trials):
        further, notes = further_paddings(subject, space, rng)
        trials += [trial.only(trial.verdicts.keys() - wrong) for trial in further]
        findings.notes += notes

    explanations = established(tested_explanations(subject, space, trials, rng))
    findings.summarise(trials, explanations)
    _Examination(subject, space, trials, findings).run()
    return findings, replace(candidate, precision=subject.precision)


def _narrowed(candidate: Candidate, asked: dict[str, list[Any]]) -> tuple[Candidate, Space, list[str]]:
    """Hold each setting that the candidate can't be told at its own value, or else at torch's default."""
    binding, built_in = candidate.binding, dict(candidate.built_in)
    if "padding_mode" in asked and "padding_mode" not in binding.takes and binding.open_ended:
        binding = binding._replace(keywords={**binding.keywords, "padding_mode": "padding_mode"})
    for name, value in built_in.items():
        if value not in asked.get(name, [value]):
            raise ValueError(f"settings[{name!r}] leaves out {compact(value)!r}, which the module has")
    untested = []
    for name, default in (DEFAULTS | {"bias": False}).items():
        if name in binding.takes or name in built_in:
            continue
        offered = asked.get(name, [default])
        if len(offered) > 1 and default not in offered:
            raise ValueError(
                f"settings[{name!r}] offers several choices, but {candidate.name} has no parameter for it; "
                "give the one value that it has built in"
            )
        built_in[name] = default if default in offered else offered[0]
        in_torch = "output" in candidate.results if name == "bias" else name in torch_order(candidate.op)
        if in_torch and asked.get(name) != [built_in[name]]:
            untested.append(name)
    choices = {"padding_mode": ["zeros"]} | asked | {name: [value] for name, value in built_in.items()}
    return replace(candidate, binding=binding, built_in=built_in), Space(candidate.op, choices), untested


class _Examination:
    """The steps after the sweep. The first that finds a failure gives the report its smallest case."""

    def __init__(self, subject: Subject, space: Space, trials: list[Trial], findings: Findings) -> None:
        self.subject, self.space, self.trials, self.findings = subject, space, trials, findings

    def run(self) -> None:
        self._support()
        self._return_count()
        self._mutation()
        self._wrong_results()
        cases = probes.varied(self.trials)
        # Writing into an operand goes differently in each layout, which would look like a second mistake.
        if cases and not any(trial.outcome.mutated for trial in self.trials):
            self._layouts(cases)
            self._frozen(cases)
        if cases and self.findings.ok and len(self.subject.candidate.results) > 1:
            self._derivatives(cases)

    def _fail(self, trial: Trial, probe: probes.Probe, describe: Callable[[Trial], tuple[str, str]]) -> None:
        if self.findings.smallest is None:
            trial = shrink(trial, probe, self.space)
            self.findings.smallest = Failure(trial, *describe(trial))

    def _showing(self, shows: Callable[[Trial], object]) -> tuple[Trial, probes.Probe] | None:
        """The smallest trial that shows something, and the probe for it."""
        if trials := [trial for trial in self.trials if shows(trial)]:
            smallest = min(trials, key=lambda trial: size_of(trial.case))
            return smallest, lambda case: trial if shows(trial := self.subject.trial(case)) else None
        return None

    def _support(self) -> None:
        refused = [trial for trial in self.trials if not trial.supported]
        if not refused:
            return
        taken = [trial.case for trial in self.trials if trial.supported]
        result, reason = next(
            (result, got.reason)
            for result, got in refused[0].outcome.results.items()
            if isinstance(got, Absent) and got.kind == "unsupported"
        )
        if not taken:
            self.findings.problems.append(
                f"It ran no case: {result} raised {reason}. If it is made for particular sizes, "
                "name them in settings."
            )
            return
        condition = trigger([trial.case for trial in refused], taken)
        self.findings.unsupported = (
            f"{len(refused)} cases{' in which ' * bool(condition)}{condition} ({reason})"
        )

    def _return_count(self) -> None:
        if found := self._showing(lambda trial: trial.outcome.miscount):
            counts = "forward takes {1} arguments, and backward returns {0}".format(
                *found[0].outcome.miscount or ()
            )
            evidence = (
                "Autograd stops at this; the rest of the report is what follows once None fills the gap"
            )
            self.findings.add_mistake(Finding("return-count", {"": counts}, evidence))
            self._fail(*found, lambda trial: ("grad_input", counts))

    def _mutation(self) -> None:
        if found := self._showing(lambda trial: trial.outcome.mutated):
            names = listed(sorted({name for trial in self.trials for name in trial.outcome.mutated}))
            self.findings.add_mistake(Finding("mutates-operand", {"": f"It changes {names}"}))
            first = self.subject.candidate.results[0]
            self._fail(*found, lambda trial: (first, f"it changes {listed(trial.outcome.mutated)}"))

    def _wrong_results(self) -> None:
        named = [result for finding in self.findings.mistakes for result in finding.details if result]
        for result in (*named, *RESULTS):
            if (summary := self.findings.summaries.get(result)) and summary.wrong:
                kinds = {trial.verdicts[result] for trial in self.trials if result in trial.wrong}
                kind = "values" if "values" in kinds else "shape" if "shape" in kinds else min(kinds)
                if found := self._showing(lambda trial: trial.verdicts.get(result) == kind):  # noqa: B023
                    self._fail(*found, lambda trial: (result, f"{result} {trial.symptom(result)}"))  # noqa: B023
                return

    def _layouts(self, cases: Sequence[SeededCase]) -> None:
        if found := probes.layout_failure(self.subject, cases):
            probe, trial = found
            self.findings.add_mistake(Finding("assumes-contiguous", {"": _circumstance(trial)[1]}))
            self._fail(trial, probe, _circumstance)
        else:
            self.findings.passed.append("other memory layouts")

    def _frozen(self, cases: Sequence[SeededCase]) -> None:
        if found := probes.frozen_failure(self.subject, cases):
            probe, trial = found
            self.findings.problems.append(f"{_circumstance(trial)[1]}. Mind the order of needs_input_grad.")
            self._fail(trial, probe, _circumstance)

    def _derivatives(self, cases: Sequence[SeededCase]) -> None:
        subject, findings = self.subject, self.findings
        if subject.surrogate:
            return
        if subject.precision == "float64":

            def probe(case: SeededCase) -> Trial | None:
                return subject.trial(case) if gradcheck_failure(subject, case) else None

            if found := probes.first_failure([probe], cases[:2]):
                reason = gradcheck_failure(subject, found[1].case)
                findings.problems.append(
                    f"Each result is right the first time, but gradcheck fails: {reason}"
                )
                self._fail(found[1], probe, lambda trial: ("grad_input", "gradcheck fails"))
                return
            findings.passed.append("gradcheck")
        state, detail = second_order(subject, cases[0])
        if state == "right":
            findings.passed.append(
                "gradgradcheck" if subject.precision == "float64" else "the second derivative"
            )
        elif state == "lost":
            findings.warnings.append(Finding("second-order-lost", {"": detail}))
        else:
            findings.notes.append(f"It has no second derivative, and says so: {detail}")


def _circumstance(trial: Trial) -> tuple[str, str]:
    result = trial.wrong[0]
    if trial.layouts:
        verb = "is" if len(trial.layouts) == 1 else "are"
        when = f"{listed(list(trial.layouts))} {verb} {next(iter(trial.layouts.values()))}"
    else:
        when = f"{listed(list(trial.frozen))} needs no gradient"
    return result, f"When {when}, {result} {trial.symptom(result)}"
