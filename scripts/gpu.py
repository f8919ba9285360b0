"""Run the CUDA tests on this machine's GPU, and then the benchmark beside cuDNN.

It works from a checkout in which nothing is installed, with only torch, Numba, numba-cuda, pytest and
hypothesis. Exits with 0 if all is well, with 1 if a test fails, and with 2 if there is no GPU to run on.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `conv-explorer bench`.")
    parser.add_argument(
        "-k", metavar="EXPRESSION", default="", help="only the tests that match, as in pytest"
    )
    args, bench_options = parser.parse_known_args()
    sys.path.insert(0, str(ROOT))
    from conv_explorer.kernels.cuda.availability import require, status

    try:
        require()
    except RuntimeError as error:
        parser.exit(2, f"{parser.prog}: error: {error}\n")
    print(f"Running on {status().detail}.", flush=True)
    paths = filter(None, (str(ROOT), os.environ.get("PYTHONPATH")))
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    tests = ["pytest", "-q", "-p", "no:cacheprovider", "-k", args.k, str(ROOT / "tests/kernels/cuda/running")]
    bench = ["conv_explorer", "bench", "--suite", "cuda", *bench_options]
    # The benchmark verifies what it times, so it is worth running even after a failed test.
    codes = [subprocess.call([sys.executable, "-m", *command], env=variables) for command in (tests, bench)]
    return min(codes[0], 1) or codes[1]


if __name__ == "__main__":
    sys.exit(main())
