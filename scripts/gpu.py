"""Say, within ten minutes, whether the CUDA kernels work on this machine's GPU, and how fast they are.

In this order: a smoke test of every kernel, the main layers of each rank beside cuDNN, the other tests and
the other layers. The JSON is rewritten after each test and layer, so a run that is cut short still tells.
All work on the GPU is done by child processes, which are stopped when the time is up.

It works from a checkout in which nothing is installed, with only torch, Numba, numba-cuda and pytest. Exits
with 0 if all is well, 1 if something fails, 2 if it can't start, and 3 if time ran out with no failure.
"""

import argparse
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, wait
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TESTS = ROOT / "tests" / "kernels" / "cuda" / "running"
MAIN_LAYERS = (
    *("resnet18-conv3", "resnet50-expand", "unet-encoder", "mobilenet-dw", "dcgan-up"),
    *("whisper-conv1", "conformer-dw", "nnunet-encoder", "x3d-dw"),
)
STATUS = {"passed": 0, "failed": 1, "unfinished": 3}
NONE_SELECTED = 5  # pytest's exit status


def pytest_runtest_logreport(report: Any) -> None:
    """A hook for the child, which says why a test failed at once: it may not live to write its summary."""
    if report.failed:
        print(f"\n{report.longreprtext}", flush=True)


class Trial:
    """What has been found so far, which is always on disk too."""

    def __init__(self, path: Path, minutes: float) -> None:
        self.path, self.deadline, self.cut_short = path, time.monotonic() + 60 * minutes, False
        self.found: dict[str, Any] = {"format": 1, "suite": "cuda", "verdict": "unfinished"}
        self.found |= {"failures": {}, "tests": {}, "layers": []}

    def save(self) -> None:
        from conv_explorer.output.files import replacing

        with replacing(self.path) as file:
            file.write(json.dumps(self.found, indent=1).encode())

    def fail(self, name: str, text: str) -> None:
        self.found["verdict"], self.found["failures"][name] = "failed", text
        self.save()

    def seconds_left(self) -> float:
        left = self.deadline - time.monotonic()
        self.cut_short |= left <= 0
        return max(left, 0)

    def test(self, name: str, *options: str) -> None:
        """In a process of their own, which a kernel that faults or hangs takes down alone."""
        if not self.seconds_left():
            return
        paths = os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH"))))
        variables = os.environ | {"PYTHONPATH": paths, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        command = [sys.executable, "-um", "pytest", "-v", "--tb=short", "--color=no", "-pno:cacheprovider"]
        command += ["-pscripts.gpu", f"--confcutdir={TESTS}"]  # the other tests' settings need more packages
        pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen([*command, *options], env=variables, cwd=ROOT, **pipes) as process:
            alarm, log, line = threading.Timer(self.seconds_left(), process.kill), "", ""
            alarm.daemon = True
            alarm.start()
            for line in process.stdout or ():
                print(line, end="", flush=True)
                if match := re.match(r"\S*::(.*) (PASSED|SKIPPED|FAILED|ERROR)\b", line):
                    self.found["tests"][match[1]] = match[2].lower()
                    if match[2] in ("FAILED", "ERROR"):
                        self.fail(match[1], f"see {name!r}")
                    self.save()
                else:
                    log += line
        alarm.cancel()
        if not self.seconds_left():
            self.stopped_in(line.partition("::")[2].strip() or name)  # pytest names a test before it runs it
        crashed = process.returncode not in (0, NONE_SELECTED) and not self.cut_short
        if crashed or f"see {name!r}" in self.found["failures"].values():
            self.fail(name, log)

    def stopped_in(self, name: str) -> None:
        """What was running when the time was up, which may have hung."""
        self.cut_short, self.found["stopped_in"] = True, name
        self.save()

    def measure(self, layers: list[Any], device: str, threads: int | None = None) -> None:
        """In a child process too, and after a failure in a new one, since an error of the GPU lasts."""
        import torch

        from conv_explorer.bench import cuda as bench

        waiting, start = list(layers), (torch.set_num_threads, (threads or torch.get_num_threads(),))
        while waiting and self.seconds_left():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), *start) as pool:
                others = set(multiprocessing.active_children())
                try:
                    while waiting and self.seconds_left():
                        layer = waiting.pop(0)
                        print(f"Measuring {layer.name}", flush=True)
                        row = pool.submit(bench.row_of, layer, device)
                        if not wait([row], self.seconds_left()).done:
                            return self.stopped_in(layer.name)
                        self.found["layers"].append(row.result())
                        self.found["summary"] = bench.summary(self.found)
                        self.save()
                except Exception:  # a wrong result, an error of the GPU or a crash: the others may still tell
                    traceback.print_exc()
                    self.fail(layer.name, traceback.format_exc())
                finally:
                    for worker in set(multiprocessing.active_children()) - others:
                        worker.kill()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--json", type=Path, default="gpu.json", metavar="FILE", help="default: gpu.json")
    parser.add_argument("--minutes", type=float, default=9.5, help="stop after this (default: 9.5)")
    parser.add_argument(
        "-k", metavar="EXPRESSION", default="", help="only the tests that match, as in pytest"
    )
    parser.add_argument("--layers", type=Path, metavar="FILE", help="a JSON list of your own layers")
    parser.add_argument(
        "--only", metavar="GLOB", default="*", help="only layers whose name or family matches"
    )
    parser.add_argument("--threads", type=int, metavar="N", help="torch's, on the CPU")
    args = parser.parse_args()
    if not 0 <= args.minutes <= 24 * 60 or (args.threads is not None and args.threads < 1):
        parser.error("--minutes must be from 0 to 1440, and --threads at least 1")
    trial = Trial(args.json, args.minutes)
    sys.path.insert(0, str(ROOT))
    try:
        layers, device = prepare(args, trial)
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        parser.exit(2, f"{parser.prog}: error: {error}\n")
    from conv_explorer.bench import cuda as bench

    print(f"Running on {trial.found['device']}.", flush=True)
    smoke = str(TESTS / "test_smoke.py")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("CONV_EXPLORER_CACHE", folder)  # all steps share it, and none needs a home
        trial.test("smoke test", "-k", args.k, smoke)
        trial.measure([layer for layer in layers if layer.name in MAIN_LAYERS], device, args.threads)
        trial.test("other tests", "-k", args.k, str(TESTS), f"--ignore={smoke}")
        trial.measure([layer for layer in layers if layer.name not in MAIN_LAYERS], device, args.threads)

    found, passed = trial.found, list(trial.found["tests"].values()).count("passed")
    if not found["failures"] and passed and not trial.cut_short:
        found["verdict"] = "passed"
    trial.save()
    if found["layers"]:
        print(f"\n{bench.table(found)}")
    verdict, right = found["verdict"].capitalize(), len(found["layers"])
    print(f"\n{verdict}: {passed} tests passed, and {right} layers are right.")
    for name in found["failures"]:
        print(f"Failed: {name}")
    if trial.cut_short:
        print(f"Time ran out in {found.get('stopped_in', 'a pause between two steps')}.")
    print(f"The details are in {args.json}.")
    return STATUS[found["verdict"]]


def prepare(args: argparse.Namespace, trial: Trial) -> tuple[list[Any], str]:
    """The layers and their device. Whatever is wrong is said here, before any time is spent."""
    from conv_explorer.kernels.cuda.availability import require

    require()
    if not find_spec("pytest"):
        raise RuntimeError("the tests need pytest; run pip install pytest")
    from conv_explorer.bench import cuda as bench
    from conv_explorer.bench import layers

    files = [args.layers] if args.layers else [layers.STANDARD, layers.FILES["1d"], layers.FILES["3d"]]
    every = [layer for file in files for layer in layers.load(file)]
    chosen = [x for x in every if fnmatchcase(x.name, args.only) or fnmatchcase(x.family, args.only)]
    if not chosen:
        raise ValueError(f"no layer matches {args.only!r}; they are {', '.join(x.name for x in every)}")
    for layer in chosen:
        layer.check_size()
    device = bench.device_for(chosen)
    trial.found |= bench.header(device)
    trial.save()
    return chosen, device


if __name__ == "__main__":
    sys.exit(main())
