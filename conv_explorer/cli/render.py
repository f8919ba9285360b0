"""Draw how a result of a convolution is formed, as a picture, a GIF or an interactive page.

The operands are small integers, or the arrays of --operands. A size or a setting is one number, or one for
each axis: height,width in 2-D.

  conv-explorer render why.gif --stride 2 --padding 1
  conv-explorer render page.html --op conv_transpose2d --result output --view stamp --stride 2
  conv-explorer render row.png --op conv1d --dilation 2
  conv-explorer render tour.html --vary stride 1 2 3 --vary op conv2d conv_transpose2d
"""

import argparse
import zipfile
from typing import Any

from ..geometry import PADDING_MODES, PER_AXIS, choice
from ..geometry.tables import OPERATORS, RESULTS
from . import UsageError

_PER_AXIS = ("input_size", "kernel_size", *PER_AXIS)
_COUNTS = ("batch", "in_channels", "out_channels", "groups")
_OPERANDS = ("input", "weight", "bias", "grad_output")


def _integers(text: str) -> tuple[int, ...] | str:
    if text in ("same", "valid"):
        return text
    try:
        return tuple(int(part) for part in text.replace("x", ",").strip("()[] ").rstrip(",").split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not integers with commas between") from None


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="the file to write: .png, .svg, .pdf, .gif or .html")
    parser.add_argument("--result", choices=RESULTS, help="default: grad_weight")
    parser.add_argument("--cell", type=_integers, help="such as 0,0,1,2; a GIF then steps through its terms")
    parser.add_argument("--view", help="terms, stamp, convolution, im2col, matrix, coverage or duality")
    parser.add_argument("--preset", help="start from one of the explorer's presets, such as checkerboard")
    parser.add_argument(
        "--operands", metavar="FILE.npz", help="input, weight, and perhaps bias and grad_output"
    )
    parser.add_argument(
        "--vary",
        action="append",
        nargs="+",
        metavar=("SETTING", "VALUE"),
        help="a page gets a control with these values, and holds every combination; may be repeated",
    )
    settings = parser.add_argument_group("settings", argument_default=argparse.SUPPRESS)
    settings.add_argument("--op", choices=list(OPERATORS))
    for name in (*_PER_AXIS, *_COUNTS):
        kind, metavar = (int, "N") if name in _COUNTS else (_integers, "N[,N[,N]]")
        settings.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar=metavar)
    settings.add_argument("--padding-mode", choices=PADDING_MODES)
    settings.add_argument("--bias", action="store_true")
    settings.add_argument("--backend")


def run(args: argparse.Namespace) -> int:
    from ..explorer import Story, explain
    from ..explorer.examples import PRESETS, Example
    from ..explorer.exhibit import Exhibit

    settings = {name: value for name, value in vars(args).items() if name in Example._fields}
    try:
        preset = PRESETS[choice("--preset", args.preset or "plain", PRESETS)]
        if args.operands is None:
            story = Story(Exhibit(preset.settings.changed(**settings).case({})))
        elif args.preset or "bias" in settings:
            raise UsageError("--operands brings its own arrays, so it goes with neither --preset nor --bias")
        else:
            story = explain(**_load(args.operands), **settings)
        vary = dict(_varied(*words) for words in args.vary) if args.vary else None
        result, view = args.result or preset.result, args.view or preset.view
        print(story.save(args.path, result, args.cell, view=view, vary=vary))
    except (argparse.ArgumentTypeError, OSError, RuntimeError, TypeError, ValueError, IndexError) as error:
        raise UsageError(str(error)) from error
    return 0


def _varied(flag: str, *words: str) -> tuple[str, list[Any]]:
    name = flag.replace("-", "_")
    if name == "bias":
        return name, [choice("bias", word.lower(), ("true", "false")) == "true" for word in words]
    parse: Any = int if name in _COUNTS else _integers if name in _PER_AXIS else str
    return name, [parse(word) for word in words]


def _load(path: str) -> dict[str, Any]:
    import zlib

    import numpy as np

    with open(path, "rb") as file:
        try:
            stored = np.lib.npyio.NpzFile(file)
            arrays = {name: stored[name] for name in _OPERANDS if name in stored}
        except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError) as error:
            raise UsageError(f"{path} is not a readable .npz file: {error}") from error
        if not {"input", "weight"} <= arrays.keys():
            raise UsageError(f"{path} must hold arrays named input and weight, but holds {stored.files}")
    return arrays
