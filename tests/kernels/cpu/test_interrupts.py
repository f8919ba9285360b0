"""Ctrl-C at any moment leaves a process in which the next call is right. A timer presses it."""

import signal

import pytest

from conv_explorer.interrupts import uninterrupted
from tests.support import run_python

PRELUDE = """
    import random, signal, time, numpy as np
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    rng = np.random.default_rng(0)
    random.seed(0)

    def interrupted(job, delay):
        try:
            signal.setitimer(signal.ITIMER_REAL, delay)
            while True:
                job()
        except KeyboardInterrupt:
            pass

    def operands(batch, size):
        shapes = (batch, 32, size, size), (32, 32, 3, 3)
        return [rng.integers(-3, 4, shape).astype(np.float32) for shape in shapes]
"""


@pytest.mark.parametrize("count", [300, pytest.param(5000, marks=pytest.mark.full)])
@pytest.mark.parametrize("host", ["arrays", "tensors"])
def test_the_call_after_an_interrupt_is_right_and_returns(host, count):
    """The next call has other operands, so a thread that is still at work would spoil it."""
    code = f"""
    import torch, conv_explorer as ce
    torch.set_num_threads(3)

    def results(x, w):
        if {host == "arrays"}:
            y = ce.conv2d(x, w)
            return y, ce.grad.conv2d_weight(x, w.shape, y)
        x, w = torch.from_numpy(x).requires_grad_(), torch.from_numpy(w).requires_grad_()
        y = ce.conv2d(x, w)
        return y.detach(), *torch.autograd.grad(y, (x, w), y)

    large, small = operands(4, 40), operands(2, 20)
    expected, _ = results(*small), results(*large)
    for _ in range({count}):
        interrupted(lambda: results(*large), random.uniform(1e-5, 0.01))
        assert all(map(np.array_equal, results(*small), expected))
    """
    run_python(PRELUDE + code, NUMBA_NUM_THREADS=3)


@pytest.mark.parametrize("host", ["np.asarray", pytest.param("torch.from_numpy", marks=pytest.mark.full)])
def test_a_first_call_that_is_interrupted_again_and_again_ends_right(host, tmp_path):
    """It has to import Numba and to compile. Afterwards another thread must get at the compiler too."""
    code = f"""
    import concurrent.futures, conv_explorer as ce
    {"import torch" * ("torch" in host)}
    x, w = operands(2, 20)
    done, interrupts = [], 0
    while not done:
        interrupted(lambda: done.append(ce.conv2d({host}(x), {host}(w))), random.uniform(1e-3, 0.03))
        interrupts += 1
    expected = concurrent.futures.ThreadPoolExecutor().submit(ce.conv2d, x, w, backend="reference").result()
    assert interrupts > 3 and np.array_equal(done[0], expected)
    """
    run_python(PRELUDE + code, CONV_EXPLORER_CACHE=tmp_path, NUMBA_NUM_THREADS=2)


def test_an_interrupt_that_was_held_back_arrives_at_the_end_of_the_block():
    before, reached = signal.signal(signal.SIGINT, signal.default_int_handler), []
    try:
        with pytest.raises(KeyboardInterrupt), uninterrupted():
            with uninterrupted():
                signal.raise_signal(signal.SIGINT)
            reached.append(True)
        assert reached and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
