"""Say what is wrong with a convolution or with one of its gradients.

  conv-explorer check layers.py:MyConv
  conv-explorer check kernels.py:grad_w --op conv1d_weight --set stride=[1,2]
  conv-explorer check layers.py:conv_forward,conv_backward
  conv-explorer check --export cases.npz                  # for a kernel that Python can't call
  conv-explorer check --results cases.npz results.npz

The exit status is 0 for a pass, 1 for a failure or for code that could not be run, and 2 for a wrong call.
"""

import argparse
import ast
import contextlib
import faulthandler
import json
import os
import sys
from collections.abc import Iterator
from typing import Any

from ..candidates import Unsaid
from . import UsageError, show


def configure(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument(
        "candidate",
        nargs="?",
        metavar="FILE.py:NAME",
        help="a function, a Function, a module, a layer, a class of those or "
        "Rules; FORWARD,BACKWARD for a pair; "
        "MODULE:NAME works too",
    )
    what.add_argument("--export", metavar="CASES.npz", help="write cases with their expected results")
    what.add_argument(
        "--results", nargs=2, metavar=("CASES.npz", "RESULTS.npz"), help="diagnose saved results"
    )
    parser.add_argument(
        "--op",
        default=Unsaid("conv2d"),
        help="its signature: conv2d (the default), conv_transpose1d and so "
        "on, with _input or _weight for one "
        "gradient, or _backward for all",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="narrow the cases to a value or a [list] of choices, as in groups=1 or input_size=1,3,32,32",
    )
    parser.add_argument(
        "--arrays",
        choices=("torch", "numpy"),
        default=Unsaid("torch"),
        help="what it is handed (default: by trial)",
    )
    parser.add_argument(
        "--layout",
        action="append",
        default=[],
        metavar="OPERAND=AXES",
        help="as in input=NHWC (default: by trial)",
    )
    parser.add_argument(
        "--argument", action="append", default=[], metavar="NAME=VALUE", help="a value for an extra parameter"
    )
    parser.add_argument(
        "--isolate",
        action=argparse.BooleanOptionalAction,
        default=hasattr(os, "fork"),
        help="run it in another process, so that a crash or a hang is a finding (the default)",
    )
    parser.add_argument("--timeout", type=float, default=10, help="seconds for one case (default: 10)")
    parser.add_argument("--budget", type=float, default=15, help="seconds for all cases (default: 15)")
    parser.add_argument("--dtype", help="the dtype to call it in (default: the widest that it takes)")
    parser.add_argument("--device", default="cpu", help="where its tensors live (default: cpu)")
    parser.add_argument(
        "--surrogate", action="append", default=[], metavar="RESULT", help="a result that differs on purpose"
    )
    parser.add_argument("--seed", type=int, default=0, help="another seed gives other cases")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run(args: argparse.Namespace) -> int:
    from ..candidates.loading import load
    from ..checking import check, check_results, export_cases

    settings = _pairs("--set", args.set)
    try:
        if args.export is not None:
            count = export_cases(
                args.export, args.op, settings, dtype=args.dtype or "float32", seed=args.seed
            )
            show(json.dumps({"cases": count}) if args.json else f"wrote {count} cases to {args.export}")
            return 0
        if args.results:
            report = check_results(*args.results, dtype=args.dtype)
        else:
            names = ("arrays", "dtype", "device", "surrogate", "seed", "isolate", "timeout", "budget")
            options = {name: getattr(args, name) for name in names}
            options |= {
                "layout": _pairs("--layout", args.layout),
                "arguments": _pairs("--argument", args.argument),
            }
            with _running_foreign_code():
                report = check(load(args.candidate), args.op, settings=settings, **options)
    except (OSError, ImportError, TypeError, ValueError) as error:
        raise UsageError(str(error)) from None
    show(json.dumps(report.to_dict(), indent=2) if args.json else str(report))
    return 0 if report.ok else 1


def _pairs(flag: str, texts: list[str]) -> dict[str, Any]:
    return dict(_pair(flag, text) for text in texts)


def _pair(flag: str, text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"{flag} takes NAME=VALUE, but got {text!r}")
    try:
        return name.strip(), ast.literal_eval(value.strip())
    except (ValueError, SyntaxError):  # a bare word, such as same or reflect
        return name.strip(), value.strip()


@contextlib.contextmanager
def _running_foreign_code() -> Iterator[None]:
    """Keep what it prints, from Python or from C, out of the report, and show where it crashes if it does."""
    if not faulthandler.is_enabled():
        faulthandler.enable(2)
    sys.stdout.flush()
    report_stream = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(report_stream, 1)
        os.close(report_stream)
