"""Time the kernels beside torch's, with the default algorithm and with "fastest".

suites:
  layers    forward + grad_input + grad_weight of 24 layers, in both memory formats (the default)
  odd       the same on layers with odd sizes and channel counts
  1d, 3d    the same on layers of audio, video and volumes
  forward   the 24 layers' forward at batch 1, also beside onnxruntime if that and onnx are installed
  planner   every algorithm that the planner weighed, against its pick
  models    a training step of ResNet-18 and MobileNetV2
  network   what ce.intercept and ce.survey cost
  scaling   more threads, ten times the batch, scratch memory, denormal weights
  startup   a tiny call, planning, and the first call with and without a compile cache
  explorer  how fast the widget answers (needs Playwright and Chromium)
  check     how long ce.check takes
  cuda      the layers on a GPU, beside cuDNN
"""

import argparse
import json
import os
import platform
import subprocess
import sys
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path
from typing import Any

from ..output.files import replacing
from . import UsageError, show

LAYERS = ("layers", "odd", "1d", "3d")
MODULES = dict.fromkeys(LAYERS, "conv_explorer.bench.cpu")
MODULES |= {"check": "conv_explorer.bench.checking", "explorer": "scripts.explorer_speed"}
SUITES = (
    *LAYERS,
    "forward",
    "planner",
    "models",
    "network",
    "scaling",
    "startup",
    "explorer",
    "check",
    "cuda",
)
# Otherwise glibc maps each large result anew, and the page faults slow torch more than they slow us.
WARM_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--suite", choices=SUITES, default="layers", metavar="NAME", help="see above")
    parser.add_argument("--layers", type=Path, metavar="FILE", help="a JSON list of your own layers")
    parser.add_argument("--only", metavar="GLOB", help="only layers whose name or family matches")
    parser.add_argument("--dtype", choices=("float32", "bfloat16", "float16"), help="of the layers")
    parser.add_argument("--threads", type=int, metavar="N", help="for both sides (default: torch's)")
    parser.add_argument(
        "--seconds", type=float, metavar="S", help="time per layer (default: 1), and ten times that per model"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures as JSON")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the layers, as .png or .svg")


def run(args: argparse.Namespace) -> int:
    options = _options(args)
    if platform.libc_ver()[0] == "glibc" and not WARM_ALLOCATOR.keys() <= os.environ.keys():
        given = {
            name: value for name, value in vars(args).items() if name not in ("run", "prog", "passed_on")
        }
        flags = [f"--{name}={value}" for name, value in given.items() if value is not None]
        command = [sys.executable, "-m", "conv_explorer", "bench", *flags]
        return subprocess.call(command, env=WARM_ALLOCATOR | dict(os.environ))

    import torch

    if args.threads:
        torch.set_num_threads(args.threads)
    if args.suite == "explorer":  # its driver of browsers is no part of the package
        checkout = Path(__file__).parents[2]
        in_checkout = (checkout / "scripts" / "explorer_speed.py").exists()
        sys.path.insert(0, str(checkout if in_checkout else Path(sys.prefix, "share", "conv-explorer")))
    suite = import_module(MODULES.get(args.suite, f"conv_explorer.bench.{args.suite}"))
    result = suite.run(**options)
    if args.json:
        with replacing(args.json) as file:
            file.write(json.dumps({"format": 1, "suite": args.suite, **result}, indent=1).encode())
    if args.chart:
        from ..bench.charts import speedups

        with replacing(args.chart) as file:
            speedups(result).savefig(file, format=args.chart.suffix[1:].lower(), dpi=120)
    show(suite.table(result))
    return 0


def _options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords for the suite. Whatever is wrong is said now, not after minutes of timing."""
    from ..bench import layers

    takers = {
        "layers": (*LAYERS, "forward", "planner", "scaling", "cuda"),
        "only": (*LAYERS, "forward", "planner", "scaling", "cuda"),
        "seconds": (*LAYERS, "forward", "planner", "scaling", "models", "network", "startup"),
        "chart": LAYERS,
        "dtype": LAYERS,
    }
    for flag, suites in takers.items():
        if getattr(args, flag) is not None and args.suite not in suites:
            raise UsageError(f"--{flag} goes with the suites {', '.join(suites)}")
    if args.threads is not None and args.threads < 1:
        raise UsageError(f"--threads must be at least 1, but is {args.threads}")
    if args.seconds is not None and not 0 <= args.seconds < float("inf"):
        raise UsageError(f"--seconds must be 0 or more, but is {args.seconds}")
    if args.chart and args.chart.suffix.lower() not in (".png", ".svg"):
        raise UsageError(f"--chart must end in .png or .svg, but is {args.chart}")
    for path in (args.json, args.chart):
        if path and (path.is_dir() or not path.expanduser().resolve().parent.is_dir()):
            raise UsageError(f"cannot write {path}: it must be a file in a folder that exists")

    options: dict[str, Any] = {
        n: getattr(args, n) for n in ("seconds", "dtype") if getattr(args, n) is not None
    }
    if args.suite in takers["layers"]:
        try:
            found = layers.load(args.layers or layers.FILES.get(args.suite, layers.STANDARD))
            pattern = args.only or "*"
            options["layers"] = [
                x for x in found if fnmatchcase(x.name, pattern) or fnmatchcase(x.family, pattern)
            ]
            for layer in options["layers"]:
                layer.check_size(10 if args.suite == "scaling" else 1)
        except ValueError as error:
            raise UsageError(str(error)) from error
        if not options["layers"]:
            raise UsageError(f"no layer matches {pattern!r}; they are {', '.join(x.name for x in found)}")
    if args.suite == "cuda":
        from ..bench.cuda import device_for

        try:
            device_for(options["layers"])
        except RuntimeError as error:
            raise UsageError(str(error)) from error
    return options
