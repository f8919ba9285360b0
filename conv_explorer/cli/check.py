"""Say what is wrong with a convolution or with one of its gradients.

  conv-explorer check layers.py:MyConv
  conv-explorer check kernels.py:grad_w --op conv2d_weight --arrays numpy --set stride=[1,2]
  conv-explorer check --export cases.npz                  # for a kernel that Python can't call
  conv-explorer check --results cases.npz results.npz

The exit status is 0 for a pass, 1 for a failure and 2 for a wrong call.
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

from . import UsageError, show


def configure(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument(
        "candidate",
        nargs="?",
        metavar="FILE.py:NAME",
        help="a function, Function class, module, module class or Rules; MODULE:NAME works too",
    )
    what.add_argument("--export", metavar="CASES.npz", help="write cases with their expected results")
    what.add_argument(
        "--results", nargs=2, metavar=("CASES.npz", "RESULTS.npz"), help="diagnose saved results"
    )
    parser.add_argument(
        "--op",
        default="conv2d",
        help="its signature: conv2d (the default) or conv_transpose2d, with _input or _weight for a gradient",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="narrow the cases to a value or a [list] of choices, as in groups=1 or input_size=1,3,32,32",
    )
    parser.add_argument("--arrays", choices=("torch", "numpy"), default="torch", help="what it is handed")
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

    settings = dict(map(_setting, args.set))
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
            options = {
                name: getattr(args, name) for name in ("arrays", "dtype", "device", "surrogate", "seed")
            }
            with _running_foreign_code():
                report = check(load(args.candidate), args.op, settings=settings, **options)
    except (OSError, ImportError, TypeError, ValueError) as error:
        raise UsageError(str(error)) from None
    show(json.dumps(report.to_dict(), indent=2) if args.json else str(report))
    return 0 if report.ok else 1


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"--set takes NAME=VALUE, as in stride=2 or stride=[1,2], but got {text!r}")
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
