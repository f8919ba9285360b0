"""The `conv-explorer` command.

Each module of this package is one subcommand. Its docstring is the help text, `configure(parser)`
declares the arguments and `run(args)` returns the exit status. A module imports what is heavy inside
`run`, so that `--help` answers at once.
"""

import argparse
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module

from .. import __version__


class UsageError(Exception):
    """The command was called wrongly: print the message and exit with 2."""


def show(report: object, end: str = "\n") -> None:
    """Print, with plain characters where the terminal cannot take others."""
    text, encoding = str(report), sys.stdout.encoding or "utf-8"
    try:
        text.encode(encoding)
    except UnicodeEncodeError:
        plain = text.translate(str.maketrans("└├│×", "`||x"))
        text = plain.encode(encoding, "backslashreplace").decode(encoding)
    try:
        print(text, end=end, flush=True)
    except BrokenPipeError:  # the reader has seen enough, as `head` does; the exit status still counts
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="conv-explorer",
        description="See, verify and replace the gradients of conv2d and conv_transpose2d.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules(__path__):
        module = import_module(f"{__name__}.{found.name}")
        text = module.__doc__ or ""
        command = commands.add_parser(
            found.name,
            help=text.partition("\n")[0],
            description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.configure(command)
        command.set_defaults(run=module.run, prog=command.prog)
    words = list(sys.argv[1:] if argv is None else argv)
    passed_on: list[str] = []
    if words[:1] == ["lab"] and "--" in words:  # argparse can't take words after both options and `--`
        words, passed_on = words[: words.index("--")], words[words.index("--") + 1 :]
    args = parser.parse_args(words, argparse.Namespace(passed_on=passed_on))
    try:
        return int(args.run(args))
    except UsageError as error:
        parser.exit(2, f"{args.prog}: error: {error}\n")
    except KeyboardInterrupt:
        return 130
