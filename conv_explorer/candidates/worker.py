"""Running a candidate in another process, which may crash or hang.

A fresh interpreter, the nursery, imports torch once and forks a worker whenever the last has died. It kills
its worker and ends as soon as its socket closes, so nothing outlives the caller, however that ends.
"""

import contextlib
import faulthandler
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import cloudpickle
import torch

from .calling import Candidate, Stopped
from .isolation import undisturbed
from .kinds import recognise
from .outcomes import FAULTS, Absent, is_own, place_of, raised
from .signatures import Binding, Slot

_START, _END = b"s", b"e"
_SECONDS_TO_LOAD = 300
# While it is `hurried`, a case may take this many times the slowest so far, but at least half a second.
_HURRIED_FACTOR, _HURRIED_LEAST = 10, 0.5
_NURSERY = "import sys; sys.path[:] = sys.argv[2:]; from {} import tend; tend(int(sys.argv[1]))"


class Worker:
    """The caller's side. Use it in a `with`."""

    def __init__(
        self, given: Any, arguments: Mapping[str, Any], timeout: float, seed: int, device: str
    ) -> None:
        self.timeout, self.slowest, self.has_hung = timeout, 0.0, False
        self.why_forked = ""  # why the nursery is a fork of this process, and no fresh one
        self._cargo, self._setting = (given, dict(arguments)), (seed, device)
        self._pickled, self._is_hurried = b"", False
        self._line: Connection | None = None
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> "Worker":
        try:
            try:
                self._pickled = cloudpickle.dumps(self._cargo)
            except Exception as error:  # a library that ctypes has loaded, say
                self.why_forked = raised(error).reason
            self._open()
            if failure := self._start():
                self._stack.close()
                self.why_forked, self._pickled = failure, b""
                self._open()
                self._start()
        except BaseException:
            self._stack.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @contextlib.contextmanager
    def hurried(self) -> Iterator[None]:
        """Once it has hung, don't wait for the whole timeout again."""
        before, self._is_hurried = self._is_hurried, True
        try:
            yield
        finally:
            self._is_hurried = before

    def call(self, candidate: Candidate, function: Callable[..., Any], *args: Any) -> Any:
        if self._line is None and (failure := self._start()):
            raise Stopped(Absent(f"it can't be loaded again ({failure})", "crash"), False)
        limit = self.timeout
        if self._is_hurried and self.has_hung:
            limit = min(limit, max(_HURRIED_LEAST, _HURRIED_FACTOR * self.slowest))
        # The roles are sent and not the readings, whose defaults may be anything.
        roles = {
            stage: [(s.name, s.role) for s in binding.slots] for stage, binding in candidate.stages.items()
        }
        start = time.monotonic()
        answer = self._exchange(
            (limit, str(candidate.signature), candidate.convention, roles, function, args), limit
        )
        self.slowest = max(self.slowest, time.monotonic() - start)
        return answer

    def _open(self) -> None:
        self._trace = self._stack.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        self._control, theirs = socket.socketpair()
        for stream in (sys.__stdout__, sys.__stderr__):
            if stream:
                stream.flush()
        with theirs:
            if self._pickled:
                command = [
                    sys.executable,
                    "-c",
                    _NURSERY.format(__name__),
                    str(theirs.fileno()),
                    *_library_path(),
                ]
                self._nursery = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], start_new_session=True
                )
                self._stack.callback(self._close, self._nursery.pid, self._nursery.wait)
            elif pid := os.fork():
                self._stack.callback(self._close, pid, lambda: os.waitpid(pid, 0))
            else:
                self._control.close()
                os.setsid()
                torch.set_num_threads(1)  # OpenMP's threads don't survive a fork
                sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
                tend(theirs.detach(), self._cargo)
        self._is_ready = False

    def _close(self, pid: int, wait: Callable[[], object]) -> None:
        if self._line:
            self._line.close()
        self._line = None
        self._control.close()
        if not getattr(self, "_is_ready", False):  # it is still importing, and has no worker
            os.kill(pid, signal.SIGKILL)
        wait()

    def _start(self) -> str:
        """Why no worker could load the candidate, or ""."""
        if not self._is_ready and not self._control.recv(1):
            return "the other process did not start"
        self._is_ready = True
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._control, [_START], [theirs.fileno(), self._trace.fileno()])
        self._line = Connection(ours.detach())
        try:
            return self._exchange((sys.path, self._pickled, *self._setting), _SECONDS_TO_LOAD)
        except Stopped as stop:
            return stop.absent.reason

    def _exchange(self, request: Any, limit: float) -> Any:
        assert self._line is not None
        hung = False
        with contextlib.suppress(EOFError, OSError):
            self._line.send(request)
            if not (hung := not self._line.poll(limit)):
                return self._line.recv()
        self._control.send(_END)
        status = int(self._control.recv(16) or 0)
        self._line.close()
        self._line, self.has_hung = None, self.has_hung or hung
        self._trace.seek(0)
        frames = re.findall(r'File "(.*)", line (\d+) in (\S+)', self._trace.read().decode(errors="replace"))
        self._trace.truncate(0)
        place = next((place_of(file, int(line)) for file, line, _ in frames if is_own(file)), "")
        reason = f"it hung: no answer within the timeout of {limit:g} s" if hung else _ending(status)
        in_backward = any(name == "run_backward" for *_, name in frames)
        raise Stopped(Absent(reason, "hang" if hung else "crash", place), in_backward)


def _ending(status: int) -> str:
    if status >= 0:
        return f"it crashed: the process ended with exit status {status}"
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    return f"it crashed with {name} ({'segfault' if name == 'SIGSEGV' else signal.strsignal(-status)})"


def _library_path() -> list[str]:
    """Where this package and its dependencies are, before any folder of the user's that could shadow them."""
    home = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    installed = [entry for entry in sys.path if entry.startswith((sys.prefix, sys.base_prefix))]
    return [*installed, *sys.path, home] if home in installed else [home, *installed, *sys.path]


def tend(descriptor: int, cargo: Any = None) -> NoReturn:
    """The nursery's life."""
    pid = 0
    try:
        import torch.fx.experimental.symbolic_shapes  # noqa: F401  # a first backward imports this, in seconds

        control = socket.socket(fileno=descriptor)
        control.send(_START)
        while (message := socket.recv_fds(control, 1, 2))[0]:
            if message[0] == _END:
                status, pid = _reap(pid), 0
                control.send(str(status).encode())
                continue
            if not (pid := os.fork()):
                control.close()
                _serve(Connection(message[1][0]), message[1][1], cargo)
            os.setpgid(pid, pid)  # so that what the candidate starts is killed with it
            for received in message[1]:
                os.close(received)
    finally:
        if pid:
            _reap(pid)
        os._exit(0)


def _reap(pid: int) -> int:
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _serve(line: Connection, trace: int, cargo: Any) -> NoReturn:
    """A worker's life."""
    try:
        faulthandler.enable(trace)
        sys.path[:], pickled, seed, device = line.recv()
        sys.argv = [""]
        try:
            given, arguments = cargo or pickle.loads(pickled)
        except FAULTS as error:
            line.send(raised(error).reason)
            raise
        line.send("")
        known = cache(lambda signature: recognise(given, signature, arguments, device))
        with undisturbed(seed, device):
            while True:
                limit, signature, convention, roles, function, args = line.recv()
                candidate = _reading(
                    replace(known(signature), convention=replace(convention, reading=0)), roles
                )
                faulthandler.dump_traceback_later(0.9 * limit, file=trace)
                answer = function(candidate, *args)
                faulthandler.cancel_dump_traceback_later()
                os.ftruncate(trace, 0)
                sys.stdout.flush()
                line.send(answer)
    finally:
        os._exit(1)


def _reading(candidate: Candidate, roles: Mapping[str, list[tuple[str, str]]]) -> Candidate:
    """The candidate with the roles that the caller has given its parameters."""
    stages = {}
    for stage, pairs in roles.items():
        slots = {slot.name: slot for reading in candidate.readings for slot in reading[stage].slots}
        stages[stage] = Binding(
            tuple(slots.get(name, Slot(name, role, keyword=True))._replace(role=role) for name, role in pairs)
        )
    return replace(candidate, readings=(stages,))
