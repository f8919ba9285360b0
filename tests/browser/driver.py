"""Real JupyterLab in Chromium, for tests and for screenshots.

    with lab_server(folder) as url, chromium() as browser:
        notebook = Notebook(browser, url, "01_gradients.ipynb")
        notebook.run_all()
        notebook.page.screenshot(path="lab.png")

`url` may as well be that of a server that runs already, with its token. From a shell, this takes a
picture of each cell's output:

    python -m tests.browser.driver notebooks/01_gradients.ipynb pictures/ --theme dark --width 900
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from scripts import jupyterlab_driver as jupyterlab
from scripts.jupyterlab_driver import PATIENCE, Notebook, new_page, write_notebook
from tests.support import environment, missing

__all__ = ["PATIENCE", "Notebook", "chromium", "lab_server", "new_page", "write_notebook"]


def chromium():
    try:
        return jupyterlab.headless(jupyterlab.find_chromium())
    except FileNotFoundError as error:
        missing(str(error))


def lab_server(folder, python=None):
    """By default the kernel imports this checkout. Another `python` imports what is installed for it."""
    if python is None:
        return jupyterlab.serve(folder, sys.executable, environment())
    return jupyterlab.serve(folder, python, {k: v for k, v in os.environ.items() if k != "PYTHONPATH"})


def main():
    parser = argparse.ArgumentParser(description="Run a notebook in JupyterLab and picture its outputs.")
    parser.add_argument("notebook", type=Path)
    parser.add_argument("pictures", type=Path, help="the folder to write to")
    parser.add_argument("--python", help="the interpreter that runs JupyterLab and the kernel")
    parser.add_argument("--theme", choices=("light", "dark"), default="light")
    parser.add_argument("--width", type=int, default=1400)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(args.notebook, folder)  # JupyterLab saves outputs into the file that it runs
        with lab_server(folder, args.python) as url, chromium() as browser:
            notebook = Notebook(browser, url, args.notebook.name, args.width, height=2000)
            notebook.set_theme(args.theme)
            notebook.run_all()
            notebook.page.wait_for_timeout(2000)
            for number, output in enumerate(notebook.outputs().all()):
                output.screenshot(path=args.pictures / f"{args.notebook.stem}-{number:02}.png")
            print("\n".join(notebook.errors))


if __name__ == "__main__":
    main()
