import subprocess
import sys

import pytest

from tests.support import environment, run_python


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_processes_can_call_the_kernels_after_the_parent_has(method):
    command = [sys.executable, "-m", "tests.kernels.cpu.workers", method]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("host", ["np.asarray", "torch.from_numpy"])
def test_eight_threads_can_call_at_once_and_torchs_thread_count_stays(host):
    """In a new process, so that they also race to load the kernels."""
    run_python(f"""
        import sys, threading, numpy as np, torch, conv_explorer as ce
        from concurrent.futures import ThreadPoolExecutor

        def operands(seed):
            rng = np.random.default_rng(seed)
            shapes = (2, 16, 20 + seed, 24), (32, 16, 3, 3)
            return [{host}(rng.integers(-3, 4, shape).astype(np.float32)) for shape in shapes]

        def repeated(seed):
            start.wait()
            return [np.asarray(ce.conv2d(*operands(seed), algorithm="direct")) for _ in range(30)]

        sys.setswitchinterval(1e-6)
        torch.set_num_threads(3)
        start = threading.Barrier(8)
        with ThreadPoolExecutor(8) as pool:
            for seed, results in enumerate(pool.map(repeated, range(8))):
                expected = np.asarray(ce.conv2d(*operands(seed), backend="reference"))
                assert all(np.array_equal(result, expected) for result in results)
        assert torch.get_num_threads() == 3
    """)


def test_the_kernels_run_while_the_interpreter_exits():
    done = run_python("""
        import atexit, numpy as np, conv_explorer as ce
        def call():
            print(ce.conv2d(np.ones((8, 16, 40, 40), np.float32), np.ones((16, 16, 1, 1), np.float32)).mean())
        call()
        atexit.register(call)
    """)
    assert done.stdout.split() == ["16.0", "16.0"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ten_thousand_different_shapes_do_not_grow_memory():
    run_python("""
        import itertools, numpy as np, conv_explorer as ce
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * 4096
        weight, sizes = np.ones((4, 2, 2, 2), np.float32), range(3, 114)
        for count, (height, width) in enumerate(itertools.product(sizes, sizes)):
            if count == 2000:
                before = resident()
            assert ce.conv2d(np.ones((1, 2, height, width), np.float32), weight)[0, -1, -1, -1] == 8
        assert count > 12_000 and resident() - before < 8e6, resident() - before
    """)
