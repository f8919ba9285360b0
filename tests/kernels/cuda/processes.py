import subprocess
import sys
from pathlib import Path

from tests.support import ROOT, environment


def run_pytest(path, **variables):
    """Numba settles on the simulator or on a driver as it loads, so each needs a process of its own."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", Path(__file__).parent / path]
    done = subprocess.run(
        command, cwd=ROOT, env=environment(**variables), capture_output=True, text=True, timeout=1800
    )
    assert done.returncode == 0, done.stdout + done.stderr
