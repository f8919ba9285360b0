"""Copy the notebooks to a folder and open them in JupyterLab.

A notebook that is in the folder already is never replaced. Delete or rename one to get it anew.
Settings for JupyterLab itself go last, after `--`:

  conv-explorer lab my-notebooks -- --ServerApp.ip=127.0.0.1
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from ..output.files import replacing
from . import UsageError

PACKAGE = Path(__file__).parent.parent
# Jupyter reads defaults from here, which the user's own settings override: it doesn't ask about its news.
DEFAULTS = Path(__file__).parent / "jupyter"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default="conv-explorer-notebooks",
        metavar="DIR",
        help="default: %(default)s",
    )
    parser.add_argument("--copy-only", action="store_true", help="don't start JupyterLab")
    parser.add_argument("--no-browser", action="store_true", help="print the address instead of opening it")
    parser.add_argument("--port", type=int, help="default: 8888, or the next that is free")


def shipped_notebooks() -> list[Path]:
    """A wheel has them inside the package, and a checkout beside it."""
    return sorted(PACKAGE.glob("notebooks/*.ipynb")) or sorted(PACKAGE.parent.glob("notebooks/*.ipynb"))


def copy_notebooks(folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    copies = []
    for source in shipped_notebooks():
        copies.append(target := folder / source.name)
        if not os.path.lexists(target):
            with replacing(target) as file:
                file.write(source.read_bytes())
            print(f"copied {target}")
        elif not target.is_file() or target.read_bytes() != source.read_bytes():
            print(f"kept your {target}")
    return copies


def run(args: argparse.Namespace) -> int:
    folder = args.folder.expanduser()
    try:
        first, *_ = copy_notebooks(folder)
    except OSError as error:
        raise UsageError(f"cannot copy the notebooks to {folder}: {error}") from error
    if args.copy_only:
        return 0
    command = [sys.executable, "-m", "jupyterlab", f"--LabApp.default_url=/lab/tree/{first.name}"]
    command += [f"--ServerApp.root_dir={folder.resolve()}", *["--no-browser"] * args.no_browser]
    if args.port is not None:
        command.append(f"--port={args.port}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # as in a container, where Jupyter would refuse to start
        command.append("--allow-root")
    command += args.passed_on
    folders = [os.environ.get("JUPYTER_CONFIG_PATH"), str(DEFAULTS)]
    os.environ["JUPYTER_CONFIG_PATH"] = os.pathsep.join(filter(None, folders))
    if os.name != "posix":
        return subprocess.call(command)
    sys.stdout.flush()
    os.execv(sys.executable, command)  # so that Ctrl-C and other signals reach the server itself
