"""A whole check, step by step."""

import random
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from ..candidates.calling import MANUAL, Candidate, Stopped
from ..candidates.candidate import Discovery, discover, unknown_parameters, untested_settings
from ..candidates.cases import SeededCase
from ..candidates.options import Wishes, space_of
from ..candidates.outcomes import Absent
from ..candidates.space import Space
from ..candidates.trials import FATAL, Trial, works_in_float32
from ..geometry.tables import RESULTS, is_transposed
from . import probes
from .cases.shrinking import shrink, size_of
from .cases.sweep import CASES, further_paddings, sweep, tested_explanations, wide_sweep
from .derivatives import gradcheck_failure, second_order
from .inference.inquiry import Inquiry
from .mistakes.explanation import Explanation, established, extended
from .mistakes.models import listed
from .pace import Pace, PacedSubject
from .report import notes
from .report.calls import convention_of
from .report.findings import Failure, Finding, Findings, Summary
from .report.patterns import trigger
from .triggers import tested_trigger

# What a layer says whose network should have given it an optimiser or the like.
_NOT_SET_UP = "^KeyError|'NoneType'|^AttributeError: '{}' object"


def examine(
    candidate: Candidate, wishes: Wishes, surrogate: Collection[str], seed: int, budget: float
) -> tuple[Findings, Candidate]:
    """What is wrong with `candidate`, and the candidate with all that was learnt about how to call it."""
    Space(
        candidate.op, {**wishes.choices, **{name: [v] for name, v in candidate.stated.items()}}
    ).require_room()
    discovery = discover(candidate, wishes, max(4 * budget, 20))
    candidate = discovery.candidate
    findings = Findings(candidate.name, candidate.op, candidate.convention.dtype, convention_of(candidate))
    findings.orders = candidate.convention.orders
    if unknown_parameters(candidate) or notes.activation_in(candidate, discovery.probes):
        findings.obstacle = notes.why_not_run(discovery, [])
        return findings, candidate
    pace = Pace(budget, candidate.name)
    with closing(pace.bar):
        subject = PacedSubject(candidate, candidate.convention.dtype, surrogate, pace=pace)
        examination = _Examination(
            subject, space_of(candidate, wishes.choices), findings, random.Random(seed)
        )
        examination.sweep(wishes)
        if examination.could_not_call(discovery):
            obstacle = notes.why_not_run(discovery, examination.trials)
            return replace(
                findings, cases=0, summaries={}, mistakes=[], notes=[], obstacle=obstacle
            ), candidate
        findings.untested = untested_settings(candidate, wishes.choices)
        findings.untested += [
            r for r in RESULTS[1:3] if candidate.kind in MANUAL and r not in candidate.results
        ]
        examination.diagnose()
    return findings, replace(candidate, precision=examination.subject.precision)


class _Examination:
    """The first step that finds a failure gives the report its smallest case."""

    def __init__(self, subject: PacedSubject, space: Space, findings: Findings, rng: random.Random) -> None:
        self.subject, self.space, self.findings, self.rng = subject, space, findings, rng
        self.trials: list[Trial] = []
        self.explanations: dict[str, Explanation] = {}

    def sweep(self, wishes: Wishes) -> None:
        subject, space, findings, rng = self.subject, self.space, self.findings, self.rng
        trials, missed = sweep(subject, space, rng)
        if wishes.dtype is None and subject.precision == "float64" and works_in_float32(subject, trials):
            self.subject = subject = replace(subject, precision="float32")
            trials = [replace(trial, precision="float32") for trial in trials]
            subject.pace.begin_again(trials)
        findings.notes = notes.remarks(subject, trials, wishes.dtype)
        if (error := self._uncalled_backward(trials)) and any("output" in trial.wrong for trial in trials):
            findings.notes.append(f"Its backward was not run: {error.reason}.")
            trials = [trial.only(["output"]) for trial in trials]

        # A result that is wrong already would only be wrong in more ways under other paddings.
        wrong = {result for trial in trials for result in trial.wrong}
        is_open = not is_transposed(space.op) and "padding_mode" not in wishes.choices and not missed
        if is_open and "output" not in wrong and any(trial.supported for trial in trials):
            further, remarks = further_paddings(subject, space, rng)
            trials += [trial.only(trial.verdicts.keys() - wrong) for trial in further]
            findings.notes += remarks
        explanations = established(tested_explanations(subject, space, trials, rng))
        if not any(trial.wrong for trial in trials):
            wide, more = wide_sweep(subject, space, rng, {trial.case.conv for trial in trials})
            findings.notes += notes.rounding_hint(wide)
            trials, missed, explanations = trials + wide, missed + more, extended(explanations, wide)
        findings.not_reached = [str(case) for case in missed]
        findings.summarise(trials, explanations)
        self.trials, self.explanations = trials, explanations

    def could_not_call(self, discovery: Discovery) -> bool:
        """Whether the failures say more about the call than about the code."""
        taken = [trial for trial in self.trials if trial.supported]
        if any(trial.has(*FATAL) for trial in taken) or (self.findings.mistakes and not discovery.other):
            return False
        # Where sizes coincide, a wrong call too gives the right shape.
        shaped = sum(trial.has("right", "values") for trial in taken)
        if not taken or (not discovery.understood and shaped <= len(taken) / 3):
            return True
        return self._uncalled_backward(taken) is not None

    def _uncalled_backward(self, trials: Sequence[Trial]) -> Absent | None:
        """The error, if a backward that we call never gave a gradient, for want of a call or a set-up."""
        errors: list[Any] = [got for t in trials for r, got in t.outcome.results.items() if r != "output"]
        unready = _NOT_SET_UP.format(re.escape(self.subject.candidate.name))
        is_ours = errors and all(
            isinstance(error, Absent) and (not error.place or re.search(unready, error.reason))
            for error in errors
        )
        return errors[0] if is_ours and self.subject.candidate.kind in MANUAL else None

    def diagnose(self) -> None:
        self._support()
        if accident := self.subject.candidate.convention.accident:
            detail = f"On an input that isn't square, it {accident}"
            self.findings.warnings.append(Finding("square-assumed", {"output": detail}))
        self._fatal()
        self._returned_values()
        self._mutation()
        self._inferred()
        self._activation()
        self._wrong_results()
        self._triggers()
        self.findings.notes += notes.hints(self.findings, self.trials, self.subject.candidate)
        # Code that reads past an array's end changes with the layout, and with whatever ran before it.
        erratic = {id(trial) for summary in self.findings.summaries.values() for trial in summary.open}
        cases = probes.varied([trial for trial in self.trials[:CASES] if id(trial) not in erratic])
        if any(trial.has(*FATAL) for trial in self.trials) or not cases:
            return
        if self.subject.pace.is_overdue:
            self.findings.not_reached.append("other memory layouts and other ways of calling it")
            return
        # Writing into an operand goes differently in each layout, which would look like a second mistake.
        if not any(trial.outcome.mutated or trial.outcome.positions for trial in self.trials):
            self._layouts(cases)
            self._frozen(cases)
            self._shared_state(cases)
        if self.findings.ok:
            self._derivatives(cases)
            self._optional_arguments(cases)

    def _fail(self, trial: Trial, probe: probes.Probe, describe: Callable[[Trial], tuple[str, str]]) -> None:
        if self.findings.smallest is None:
            with self.subject.hurried():
                small = shrink(trial, probe, self.space, self.subject.pace)
            if small.has("hang") and small is not trial:  # confirm it with the whole timeout
                small = probe(small.case) or trial
            self.findings.smallest = Failure(small, *describe(small))

    def _showing(self, shows: Callable[[Trial], object]) -> tuple[Trial, probes.Probe] | None:
        """The smallest trial that shows something, and the probe for it."""
        if trials := [trial for trial in self.trials if shows(trial)]:
            smallest = min(trials, key=lambda trial: size_of(trial.case))
            return smallest, lambda case: trial if shows(trial := self.subject.trial(case)) else None
        return None

    def _support(self) -> None:
        by_line: dict[str, tuple[Absent, list[SeededCase]]] = {}
        for trial in self.trials:
            refusals = [got for got in trial.outcome.results.values() if isinstance(got, Absent)]
            if refusal := next((got for got in refusals if got.kind == "unsupported"), None):
                by_line.setdefault(refusal.place or refusal.reason, (refusal, []))[1].append(trial.case)
        taken, parts = [trial.case for trial in self.trials if trial.supported], []
        for (reason, _, place, _), cases in by_line.values():
            condition = trigger(cases, taken).text
            error = reason + f" [{place}]" * bool(place)
            parts.append(f"{len(cases)} cases{' in which ' * bool(condition)}{condition} ({error})")
        self.findings.unsupported = "; ".join(parts[:4])

    def _fatal(self) -> None:
        for kind in FATAL:
            if found := self._showing(lambda trial: trial.has(kind)):  # noqa: B023
                result = found[0].wrong[0]
                self.findings.add_mistake(
                    Finding(kind, {"": found[0].symptom(result).removeprefix("stopped: ")})
                )
                self._fail(
                    *found,
                    lambda trial: (trial.wrong[0], f"{trial.wrong[0]} {trial.symptom(trial.wrong[0])}"),
                )

    def _returned_values(self) -> None:
        evidence = "Autograd stops at this; the rest of the report is what follows once {}"
        if found := self._showing(lambda trial: trial.outcome.miscount):
            counts = "forward takes {1} arguments, and backward returns {0}".format(
                *found[0].outcome.miscount or ()
            )
            self.findings.add_mistake(
                Finding("return-count", {"": counts}, evidence.format("None fills the gap"))
            )
            self._fail(*found, lambda trial: ("grad_input", counts))
        if found := self._showing(lambda trial: trial.outcome.positions):
            candidate, positions = self.subject.candidate, found[0].outcome.positions
            names = [
                slot.name
                for slot in candidate.stages.get("forward", next(iter(candidate.stages.values()))).slots
            ]
            moved = [(i, at) for i, at in enumerate(positions) if i != at]
            is_direct = candidate.kind == "function" and len(names) >= len(positions)
            order = listed(
                [f"that of {names[i] if is_direct else f'argument {i}'} is value {at}" for i, at in moved]
            )
            detail = f"Of the gradients that backward returns, counted from 0, {order}"
            self.findings.add_mistake(
                Finding("gradients-swapped", {"": detail}, evidence.format("they are in order"))
            )
            # Where all shapes agree, nothing shows the order.
            distinct = self._showing(lambda t: t.outcome.positions and len(set(t.case.shapes.values())) == 4)
            self._fail(*distinct or found, lambda trial: (RESULTS[1 + min(moved[0][0], 1)], detail))

    def _mutation(self) -> None:
        if found := self._showing(lambda trial: trial.outcome.mutated):
            names = listed(sorted({name for trial in self.trials for name in trial.outcome.mutated}))
            self.findings.add_mistake(Finding("mutates-operand", {"": f"It changes {names}"}))
            first = self.subject.candidate.results[0]
            self._fail(*found, lambda trial: (first, f"it changes {listed(trial.outcome.mutated)}"))

    def _inferred(self) -> None:
        if any(trial.has(*FATAL) or trial.outcome.mutated for trial in self.trials):
            return  # experiments could take long, or meet operands that it has changed
        hypotheses = {result: lead.hypothesis for result, lead in self.explanations.items()}
        settled: set[int] = set()  # the trials whose error, which stops all gradients, has been explained

        def unsettled(result: str, summary: Summary) -> list[Trial]:
            return [t for t in summary.open if not (t.shares_error(result) and id(t) in settled)]

        for result, summary in self.findings.summaries.items():
            if (failures := unsettled(result, summary)) and not summary.surrogate:
                inquiry = Inquiry(self.subject, self.space, result, hypotheses)
                with self.subject.hurried():
                    found = inquiry.findings(failures)
                for finding in found:
                    self.findings.add_mistake(finding)
                only_errors = all(trial.verdicts[result] == "raised" for trial in failures)
                summary.is_inferred = inquiry.explains_numbers or (only_errors and bool(found))
                if any("" in finding.details for finding in found):
                    settled |= {id(trial) for trial in failures if trial.shares_error(result)}
        for result, summary in self.findings.summaries.items():
            summary.is_inferred |= not unsettled(result, summary)

    def _activation(self) -> None:
        cases = probes.varied(self.trials) if self.subject.candidate.convention.rectified else []
        if found := probes.activation_failure(self.subject, cases):
            detail = f"With {found[0].case} and only negative outputs, it doesn't shrink as the output does"
            self.findings.add_mistake(Finding("activation-derivative", {found[1]: detail}))

    def _wrong_results(self) -> None:
        named = [result for finding in self.findings.mistakes for result in finding.details if result]
        for result in (*named, *RESULTS):
            if (summary := self.findings.summaries.get(result)) and summary.wrong:
                kinds = {trial.verdicts[result] for trial in self.trials if result in trial.wrong}
                kind = "values" if "values" in kinds else "shape" if "shape" in kinds else min(kinds)
                if found := self._showing(lambda trial: trial.verdicts.get(result) == kind):  # noqa: B023
                    self._fail(*found, lambda trial: (result, f"{result} {trial.symptom(result)}"))  # noqa: B023
                return

    def _triggers(self) -> None:
        with self.subject.hurried():
            for result, summary in self.findings.summaries.items():
                if summary.wrong:
                    summary.trigger = tested_trigger(self.subject, self.space, self.findings, result)

    def _twisted(self, name: str, found: tuple[probes.Probe, Trial] | None, is_warning: bool = False) -> bool:
        """Record what a probe has found, and return whether that was nothing."""
        if found is None:
            return True
        probe, trial = found
        finding = Finding(name, {"": _circumstance(trial)[1]})
        if not trial.wrong:
            self.findings.notes.append(f"{finding.details['']}.".replace("stopped:", "is refused with"))
        elif is_warning:
            self.findings.warnings.append(finding)
        else:
            self.findings.add_mistake(finding)
            self._fail(trial, probe, _circumstance)
        return False

    def _layouts(self, cases: Sequence[SeededCase]) -> None:
        is_manual = (
            self.subject.candidate.kind in MANUAL
        )  # its author decides what it is handed, not autograd
        if self._twisted("assumes-contiguous", probes.layout_failure(self.subject, cases), is_manual):
            self.findings.passed.append("other memory layouts")

    def _frozen(self, cases: Sequence[SeededCase]) -> None:
        if (found := probes.frozen_failure(self.subject, cases)) and found[1].wrong:
            probe, trial = found
            self.findings.problems.append(f"{_circumstance(trial)[1]}. Mind the order of needs_input_grad.")
            self._fail(trial, probe, _circumstance)

    def _shared_state(self, cases: Sequence[SeededCase]) -> None:
        # Code that reads past an array's end changes with whatever ran before it.
        if not any(summary.unexplained for summary in self.findings.summaries.values()):
            self._twisted("shared-state", probes.interleaving_failure(self.subject, cases))

    def _optional_arguments(self, cases: Sequence[SeededCase]) -> None:
        if self.findings.ok:
            found = probes.omission_failure(self.subject, self.space, cases[0])
            # An error stops whoever makes that call, so it is a warning. Wrong numbers are a failure.
            is_loud = bool(found and all(found[1].verdicts[result] == "raised" for result in found[1].wrong))
            if not (is_loud and self.findings.warnings):  # it can wait until the graver one is mended
                self._twisted("optional-arguments", found, is_loud)

    def _derivatives(self, cases: Sequence[SeededCase]) -> None:
        subject, findings, candidate = self.subject, self.findings, self.subject.candidate
        if (
            subject.surrogate
            or candidate.kind in MANUAL
            or not {"grad_input", "grad_weight"} < set(candidate.results)
        ):
            return

        def failure(case: SeededCase) -> str:
            try:
                return candidate.ask(gradcheck_failure, case)
            except Stopped as stop:
                return stop.absent.reason if stop.absent.kind == "crash" else ""

        if subject.precision == "float64":

            def probe(case: SeededCase) -> Trial | None:
                return subject.trial(case) if failure(case) else None

            if found := probes.first_failure([probe], cases[:2]):
                reason = failure(found[1].case)
                findings.problems.append(
                    f"Each result is right the first time, but gradcheck fails: {reason}"
                )
                self._fail(found[1], probe, lambda trial: ("grad_input", "gradcheck fails"))
                return
            findings.passed.append("gradcheck")
        try:
            state, detail = candidate.ask(second_order, subject.precision, cases[0])
        except Stopped as stop:
            findings.notes.append(f"Its second derivative is unknown: {stop.absent.reason}.")
            return
        if state == "right":
            findings.passed.append(
                "gradgradcheck" if subject.precision == "float64" else "the second derivative"
            )
        elif state == "lost":
            findings.warnings.append(Finding("second-order-lost", {"": detail}))
        else:
            findings.notes.append(f"It has no second derivative, and says so: {detail}")


def _circumstance(trial: Trial) -> tuple[str, str]:
    result, (layouts, frozen, intruder, _) = next(iter(trial.wrong or trial.verdicts)), trial.twist
    if layouts:
        when = (
            f"{listed(list(layouts))} {'is' if len(layouts) == 1 else 'are'} {next(iter(layouts.values()))}"
        )
    elif frozen:
        when = f"{listed(list(frozen))} needs no gradient"
    else:
        when = "another forward runs before the backward" if intruder else "optional arguments are left out"
    return result, f"When {when}, {result} {trial.symptom(result)}"
