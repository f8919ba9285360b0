"""With `isolate=True`, crashes and hangs are findings, and no process is left."""

import ctypes
import os
import signal
import threading

import psutil
import pytest
import torch.nn.functional as F

import conv_explorer as ce

NOTEBOOK = """
import ctypes, torch
class Crashing(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w):
        ctx.save_for_backward(x, w)
        return torch.conv2d(x, w)
    @staticmethod
    def backward(ctx, g):
        x, w = ctx.saved_tensors
        if x.shape[1] > 5:
            ctypes.string_at(0)
        return torch.nn.grad.conv2d_input(x.shape, w, g), torch.nn.grad.conv2d_weight(x, w.shape, g)
"""


@pytest.fixture(autouse=True)
def no_process_is_left():
    before = psutil.Process().children(recursive=True)
    yield
    assert psutil.Process().children(recursive=True) == before


def test_a_segfault_of_a_class_without_a_file_is_a_finding_with_its_smallest_case():
    exec(NOTEBOOK, names := {"__name__": "__main__"})
    report = ce.check(names["Crashing"], isolate=True, timeout=300, budget=600)
    assert (report.verdict, report.mistakes, report.smallest.input_size) == (
        "failed",
        ["crash"],
        (1, 6, 1, 1),
    )
    assert "SIGSEGV" in str(report) and "output" not in report.wrong and "fork" not in str(report)


def test_what_cannot_be_pickled_is_isolated_too_and_a_hang_is_a_finding():
    libc = ctypes.CDLL(None)

    def waiting(x, w):
        if len(x) == 9:
            libc.pause()
        return F.conv2d(x, w)

    sizes = {"batch": [2, 9], "in_channels": 1, "out_channels": 1, "kernel_size": 1}
    report = ce.check(waiting, isolate=True, timeout=3, settings=sizes)
    assert (report.mistakes, report.smallest.input_size[0]) == (["hang"], 9)
    assert "libc.pause()" in str(report) and "fork" in str(report)


def test_an_interrupt_during_a_hang_leaves_no_process(tmp_path):
    caller, lock = os.getpid(), threading.Lock()

    def interrupting(x, w):
        (tmp_path / "pid").write_text(str(os.getpid()))
        os.kill(caller, signal.SIGINT)
        with lock, lock:
            pass

    with pytest.raises(KeyboardInterrupt):
        ce.check(interrupting, isolate=True, timeout=300)
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))
