"""Cases written to a file, and results read back, for kernels that Python can't call.

Both files are `.npz` archives without pickles, whose entries are named like "case007/weight".
docs/checking.md describes them. Entries may be added to the format, but none may change its meaning
without a new `VERSION`.
"""

import math
import os
import random
import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ..candidates.calling import SIGNATURES
from ..candidates.cases import Operands, SeededCase
from ..candidates.outcomes import Absent, Outcome, as_array
from ..candidates.space import Space, parse_choices, require_affordable
from ..candidates.trials import TOLERANCES, Trial
from ..geometry import PER_AXIS
from ..geometry.tables import RESULTS
from ..limits import OversizedError, require_at_most
from ..oracle import Oracle
from ..output.files import replacing
from .cases.shrinking import size_of
from .cases.sweep import wide_cases
from .mistakes.explanation import established, explain_trials, extended
from .report.findings import Failure, Findings
from .report.notes import rounding_hint
from .report.patterns import Trigger, trigger

FORMAT = "conv-explorer cases"
# Version 2 has operators of one and three axes, whose settings are no pairs, and "_backward". A file that
# needs neither is written as version 1, which every release reads.
VERSION = 2
# More small ones than a live check has: there is no asking for further cases once a mistake is suspected.
CASES, _WIDE_CASES = 120, 44
_LARGEST_SEARCHED = (
    20_000  # products: the search for mistakes keeps to cases of this size, if there are enough
)
LARGEST_FILE = 2**31  # bytes, unpacked
_SETTINGS_BYTES = 4096  # no less than a case's settings and the headers of its arrays take
# A file of cases may come from a release with wider limits, and is read unless it is far beyond these.
_SLACK = 16

FilePath: TypeAlias = str | os.PathLike[str]

# What other tools make of "case007/output": a folder in front, other separators, no leading zeros.
_RESULT_KEY = re.compile(rf"(?:.*[/\\])?case[_-]?0*(\d{{1,9}})[/\\_.-]({'|'.join(RESULTS)})", re.IGNORECASE)


def write_cases(path: FilePath, op: str, settings: Mapping[str, Any] | None, dtype: str, seed: int) -> int:
    operator, results = SIGNATURES[op]
    choices = parse_choices(operator, settings)
    if "grad_bias" not in results:
        choices["bias"] = [False]
    space = Space(operator, choices)
    space.require_room()
    rng = random.Random(seed)
    cases = space.sweep(CASES, rng)
    wide = wide_cases(space, rng, {case.conv for case in cases})[:_WIDE_CASES] if len(cases) == CASES else []
    cases[len(cases) - len(wide) :] = wide
    version = 1 if space.rank == 2 and not op.endswith("_backward") else VERSION
    operand_cells = sum(math.prod(shape) for case in cases for shape in case.shapes.values())
    result_cells = sum(math.prod(case.shape_of(result)) for case in cases for result in results)
    size = operand_cells * np.dtype(dtype).itemsize + result_cells * 8 + len(cases) * _SETTINGS_BYTES
    require_at_most(LARGEST_FILE, size, "these cases would take {} bytes", "choose smaller sizes")
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        _store(archive, "", {"format": FORMAT, "version": version, "op": op, "count": len(cases)})
        for number, case in enumerate(cases):  # one at a time in memory
            _store(archive, f"case{number:03}/", _entries(case, results, dtype))
    return len(cases)


def _entries(case: SeededCase, results: Sequence[str], dtype: str) -> dict[str, Any]:
    operands = case.operands(dtype)
    oracle = Oracle(case.conv, operands, together=True)
    arrays: dict[str, Any] = {name: values.astype(dtype) for name, values in operands.items()}
    arrays |= {name: getattr(case, name) for name in (*PER_AXIS, "groups", "padding_mode")}
    # As numbers even for "same": what lies before the first cell, and what behind the last.
    arrays["padding"], arrays["padding_after"] = zip(*case.conv.padding, strict=True)
    return arrays | {
        f"expected_{name}": oracle.expected(name) for name in results if case.bias or name != "grad_bias"
    }


def _store(archive: zipfile.ZipFile, prefix: str, entries: Mapping[str, Any]) -> None:
    for name, values in entries.items():
        with archive.open(f"{prefix}{name}.npy", "w", force_zip64=True) as member:
            np.save(member, np.asarray(values, order="C"), allow_pickle=False)


def examine_results(
    cases_path: FilePath, results: FilePath | Mapping[str, Any], dtype: str | None
) -> Findings:
    op, cases, stored_as = _read_cases(cases_path)
    source = "the results" if isinstance(results, Mapping) else Path(results).name
    given, strays = _by_case(results if isinstance(results, Mapping) else _read(results), source, len(cases))
    # A result is held to the precision of its operands, or to its own if that is lower.
    kinds = {got.dtype.name for one in given.values() for got in one.values() if isinstance(got, np.ndarray)}
    precision = dtype or max({stored_as, *kinds & TOLERANCES.keys()}, key=TOLERANCES.__getitem__)
    trials = [_trial(*cases[number], given[number], precision) for number in sorted(given)]

    findings = Findings(source, SIGNATURES[op][0], precision, "results from a file")
    findings.notes = rounding_hint(trials)
    largest = max(_LARGEST_SEARCHED, sorted(trial.case.cost for trial in trials)[len(trials) // 2])
    small, wide = ([t for t in trials if (t.case.cost > largest) == is_wide] for is_wide in (False, True))
    findings.summarise(trials, extended(established(explain_trials(small)), wide))
    for result, summary in findings.summaries.items():
        summary.trigger = _trigger([trial for trial in trials if result in trial.verdicts], result)
    for result in SIGNATURES[op][1]:
        due = [n for n, (case, _) in enumerate(cases) if result != "grad_bias" or case.bias]
        absent = [n for n in due if result not in given.get(n, ())]
        if len(absent) == len(due) > 0:
            findings.untested.append(result)
        elif absent:
            findings.notes.append(
                f"{len(absent)} of {len(due)} cases have no {result}, first case{absent[0]:03}."
            )
    if strays:
        findings.notes.append(f"{len(strays)} entries name no result and are left out, first {strays[0]!r}.")
    if not findings.summaries:
        findings.obstacle = ["It ran no case: none has a result that the case defines."]
    if failing := [(number, t) for number, t in zip(sorted(given), trials, strict=True) if t.wrong]:
        number, trial = min(failing, key=lambda numbered: size_of(numbered[1].case))
        result = trial.wrong[0]
        findings.smallest = Failure(trial, result, f"in case{number:03}, {result} {trial.symptom(result)}")
    return findings


def _trigger(trials: Sequence[Trial], result: str) -> Trigger:
    """No fresh case can be run, so it is chosen on two cases in three, and must suit the rest too."""

    def of(some: Sequence[Trial]) -> Trigger:
        failing = [trial.case for trial in some if result in trial.wrong]
        return trigger(failing, [trial.case for trial in some if result not in trial.wrong])

    found = of(trials)
    return found if found.text == of([trial for i, trial in enumerate(trials) if i % 3]).text else Trigger()


def _trial(
    case: SeededCase, operands: Operands, given: dict[str, np.ndarray | Absent], precision: str
) -> Trial:
    results = {}
    for result in RESULTS if case.bias else RESULTS[:3]:
        if (got := given.get(result)) is not None:
            shape = case.shape_of(result)
            # A row or a column is flat too, as MATLAB and Eigen store one.
            is_flat = isinstance(got, np.ndarray) and (got.ndim <= 2 or result == "grad_bias")
            is_flat = is_flat and np.size(got) == math.prod(shape) == max(np.shape(got), default=1)
            results[result] = np.reshape(got, shape) if is_flat else got
    return Trial(case, operands, Outcome(results), precision)


def _by_case(
    entries: Mapping[str, Any], source: str, count: int
) -> tuple[dict[int, dict[str, np.ndarray | Absent]], list[str]]:
    """The results per case number, and the names of the other entries."""
    given: dict[int, dict[str, np.ndarray | Absent]] = {}
    strays = []
    for key, value in entries.items():
        if not (match := _RESULT_KEY.fullmatch(str(key).strip())):
            strays.append(key)
            continue
        number, result = int(match[1]), match[2].lower()
        if number >= count:
            raise ValueError(
                f"{source} has {key!r}, but the cases end at case{count - 1:03}; is it for other cases?"
            )
        if result in given.setdefault(number, {}):
            raise ValueError(f"{source} has {result} of case{number:03} twice, the second time as {key!r}")
        given[number][result] = as_array(np.asarray(value) if isinstance(value, list) else value)
    if not given:
        found = f"the first is {strays[0]!r}" if strays else "it has none"
        found = "this is the file of cases" if "format" in entries else found
        raise ValueError(
            f"no entry of {source} is named like 'case000/output' or 'case000/grad_input': {found}"
        )
    return given, strays


def _read_cases(path: FilePath) -> tuple[str, list[tuple[SeededCase, Operands]], str]:
    entries = _read(path)
    if str(entries.get("format")) != FORMAT:
        raise ValueError(f"{path} was not written by export_cases; the cases come first, then the results")
    try:
        version = int(entries["version"])
        if version <= VERSION:
            op = str(entries["op"])
            cases = [_case(entries, f"case{n:03}/", SIGNATURES[op][0]) for n in range(int(entries["count"]))]
            stored_as = entries["case000/input"].dtype.name
            return op, cases, stored_as if stored_as in TOLERANCES else "float64"
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it lacks {error}; export the cases again") from None
    except OversizedError:
        raise
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged: {error}; export the cases again") from None
    raise ValueError(
        f"{path} has version {version}, but this release reads up to {VERSION}; upgrade conv_explorer"
    )


def _case(entries: Mapping[str, np.ndarray], prefix: str, op: str) -> tuple[SeededCase, Operands]:
    names = ["input", "weight", "grad_output", "bias"][: 3 + (f"{prefix}bias" in entries)]
    operands = {name: np.array(entries[prefix + name], np.float64, order="C") for name in names}
    settings: dict[str, Any] = {name: tuple(entries[prefix + name].tolist()) for name in PER_AXIS}
    if settings["padding"] != tuple(entries[f"{prefix}padding_after"].tolist()):
        settings["padding"] = "same"
    settings |= {
        "groups": int(entries[f"{prefix}groups"]),
        "padding_mode": str(entries[f"{prefix}padding_mode"]),
    }
    case = SeededCase(
        op, operands["input"].shape, operands["weight"].shape, bias="bias" in operands, **settings
    )
    if case.shapes != {name: values.shape for name, values in operands.items()}:
        raise ValueError(f"the shapes in {prefix} don't fit its settings")
    require_affordable(case.conv, _SLACK)
    return case, operands


def _read(path: FilePath) -> dict[str, np.ndarray]:
    """Every array of an archive. Nothing is unpickled, and no size that a header claims is trusted."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise FileNotFoundError(
            f"cannot read {path}: {'it is a folder' if file.is_dir() else 'there is no such file'}"
        )
    try:
        with zipfile.ZipFile(file) as archive:
            members = [
                m for m in archive.infolist() if m.filename.endswith(".npy") and "/._" not in f"/{m.filename}"
            ]
            if sum(member.file_size for member in members) > LARGEST_FILE:
                raise ValueError(f"it unpacks to more than {LARGEST_FILE >> 30} GiB, the limit")
            if archive.infolist() and not members:
                raise ValueError("it is a zip archive without .npy files; write it with numpy.savez")
            return {member.filename.removesuffix(".npy"): _member(archive, member) for member in members}
    except zipfile.BadZipFile as error:
        raise ValueError(f"cannot read {path}: it is no .npz archive, or a damaged one ({error})") from None
    except (ValueError, EOFError, RuntimeError, zlib.error) as error:
        raise ValueError(f"cannot read {path}: {error}") from None


def _member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(member) as stream:
        major, _ = np.lib.format.read_magic(stream)
        read_header = (
            np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        )
        shape, fortran_order, dtype = read_header(stream)
        if dtype.hasobject:
            raise ValueError(f"{member.filename} holds pickled Python objects, which are never loaded")
        data = stream.read()
    if len(data) != math.prod(shape) * dtype.itemsize:
        raise ValueError(
            f"{member.filename} has {len(data)} bytes, which don't make a {dtype} array of shape {shape}"
        )
    return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran_order else "C")
