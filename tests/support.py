"""Running code in a fresh process, and what to do about a missing tool."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def environment(**variables):
    """The environment for a child process, in which this checkout's package is the one imported."""
    return os.environ | {"PYTHONPATH": str(ROOT)} | {name: str(value) for name, value in variables.items()}


def run_python(code, *, timeout=600, **variables):
    """Run `code` in a new interpreter with these environment variables, and require it to succeed."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(
        command, env=environment(**variables), capture_output=True, text=True, timeout=timeout
    )
    assert done.returncode == 0, f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def missing(reason):
    """Skip on a user's machine; fail in CI, which must have installed everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
