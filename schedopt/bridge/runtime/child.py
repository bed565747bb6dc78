"""Child processes, for work that Halide may answer with a crash or a stall.

A `Child` is a fresh interpreter that calls the functions it is sent. It is started with `subprocess`, and not with
`multiprocessing`, so that a daemon worker can have one and the caller's main module is not run again. `borrowed`
lends out children that are kept between calls, since starting one takes longer than most of their work.

Halide holds the interpreter's lock while it works, so a child cannot watch itself. Its parent watches its time and
memory, and a second, tiny process watches for the parent's death. That takes only pipes and threads, which Linux,
macOS and Windows all have.
"""

import atexit
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from schedopt.bridge.runtime.child_side import GREETING, limited, receive, send
from schedopt.bridge.runtime.resident import usage_of
from schedopt.errors import RunError
from schedopt.files import temporary_file_errors

__all__ = ["Child", "borrowed", "close_idle", "limited"]

_MOST_IDLE = 4
_MOST_LOANS = 500  # Halide leaks a little with each pipeline, so a child is not kept for ever
_BORROWED_THREADS = 3  # enough for a race in a parallel loop to show
_WATCH_SECONDS = 0.1
_SERVE = f"from {send.__module__} import serve; serve()"
# It reads the child's id, and kills the child when the parent's end of the pipe closes.
_GUARD = "import os, signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); os.kill(int(sys.stdin.read()), 9)"


class Child:
    """Calls functions in a fresh interpreter. `timeout` bounds all the time spent waiting for it.

    Errors begin with `doing`, which names the work. The child dies with this process, however that ends.
    """

    def __init__(self, doing: str, timeout: float, threads: int | None = None) -> None:
        self.begin(doing, timeout)
        self.loans = 0
        self._id = 0  # The child tells it, since on Windows a launcher may stand in between.
        self._limits: tuple[float, float] | None = None
        self._processes: list[Any] = []
        with temporary_file_errors():
            self._output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        _children.add(self)
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "PYTHONIOENCODING": "utf-8"}
        environment |= {"HL_NUM_THREADS": str(threads)} if threads else {}
        self._guard = self._python("-I", "-S", "-c", _GUARD, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self._process = self._python("-P", "-c", _SERVE, stdout=subprocess.PIPE, stderr=self._output, env=environment)

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def begin(self, doing: str, timeout: float) -> None:
        """Starts a new piece of work, with its own name and its own allowance of time."""
        self._doing, self._timeout, self._left = doing, timeout, timeout

    def close(self) -> None:
        self._kill()
        self._close_files()

    def call(self, function: Callable[..., Any], *args: object) -> Any:
        """Returns `function(*args)`. Raises RunError if that fails, kills the child or takes too long."""
        return self._request("call", function, args)

    def start(self, constructor: Callable[..., Any], *args: object) -> None:
        """Makes an object in the child, for `method` to use."""
        self._request("start", constructor, args)

    def method(self, function: Callable[..., Any], *args: object) -> Any:
        """Returns `function(made, *args)`, where `made` is the object from `start`."""
        return self._request("method", function, args)

    def take_output(self) -> str:
        """Returns what the child has printed since this was last called. Raises SchedoptError if some was lost."""
        with temporary_file_errors():
            self._output.write(b"\n")  # This fails if the child's own writes have.
        self._output.seek(0)
        text = self._output.read()[:-1].decode(errors="replace")
        self._output.seek(0)  # The child shares this position.
        self._output.truncate()
        return text

    def _python(self, *words: str, **options: Any) -> Any:
        self._processes.append(subprocess.Popen([sys.executable, *words], stdin=subprocess.PIPE, **options))
        return self._processes[-1]

    def _request(self, *request: object) -> Any:
        message = pickle.dumps(request)
        self._deadline = time.monotonic() + self._left
        kind, value = self._next_message(message)
        while kind == "limits":
            self._limits = value
            kind, value = self._next_message(None)
        self._left = self._deadline - time.monotonic()
        if kind == "failure":
            raise RunError(f"{self._doing} failed: {value}")
        return value

    def _next_message(self, request: bytes | None) -> Any:
        """Sends `request`, and watches the child until it says something. Another thread waits on the pipes."""
        received: list[bytes] = []
        waiter = threading.Thread(target=self._exchange, args=(request, received), daemon=True)
        waiter.start()
        try:
            while True:
                waiter.join(min(_WATCH_SECONDS, self._deadline - time.monotonic()))
                if not waiter.is_alive():
                    break
                self._check_limits()
        except BaseException:
            self._kill()
            waiter.join(_WATCH_SECONDS)
            raise
        return pickle.loads(received[0]) if received else self._report_death()

    def _exchange(self, request: bytes | None, received: list[bytes]) -> None:
        with contextlib.suppress(EOFError, OSError, ValueError):
            while not self._id and (line := self._process.stdout.readline()):
                if GREETING in line:
                    self._id = int(line.partition(GREETING)[2])
                    os.write(self._guard.stdin.fileno(), b"%d" % self._id)
            if request:
                send(self._process.stdin, request)
            received.append(receive(self._process.stdout))

    def _check_limits(self) -> None:
        if time.monotonic() >= self._deadline:
            raise RunError(f"{self._doing} timed out after {self._timeout:g} s; allow longer, or use a smaller size")
        if self._limits:
            with contextlib.suppress(OSError):  # It has just died, which the pipe will tell.
                seconds, memory_bytes = usage_of(self._id)
                if seconds > self._limits[0]:
                    raise RunError(f"{self._doing} took too long, and was stopped")
                if memory_bytes > self._limits[1]:
                    raise RunError(f"{self._doing} ran out of memory, and was stopped")

    def _report_death(self) -> NoReturn:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(max(1, self._deadline - time.monotonic()))
        self._kill()
        status = self._process.returncode
        name = next((number.name for number in signal.Signals if number == -status), None)
        how = f"was killed by {name}" if name else f"ended with status {hex(status) if status > 255 else status}"
        if last_words := " ".join(self.take_output().strip().splitlines()[-3:])[-500:]:
            how += f": {last_words}"
        elif name == "SIGKILL":
            how += "; it may have run out of memory"
        raise RunError(f"{self._doing} {how}")

    def _kill(self) -> None:
        for process in self._processes:  # The guard goes first, or it would kill whatever gets the child's id next.
            process.kill()
            process.wait()

    def _close_files(self) -> None:
        self._output.close()
        for process in self._processes:
            for pipe in filter(None, (process.stdin, process.stdout)):
                pipe.raw.close()  # The buffer's own lock may be held by a thread that a fork has left behind.

    def _disown(self) -> None:
        """Lets go of a child in a fork of the process that started it."""
        self._close_files()
        for process in self._processes:
            process.returncode = 0


_children: "weakref.WeakSet[Child]" = weakref.WeakSet()
_idle: list[Child] = []  # append and pop are atomic, so threads need no lock


@contextlib.contextmanager
def borrowed(doing: str, timeout: float) -> Iterator[Child]:
    """Lends a child to one caller. It is kept for the next caller, unless the block closes it or raises an error."""
    child = _take_idle() or Child(doing, timeout, _BORROWED_THREADS)
    child.begin(doing, timeout)
    child.loans += 1
    try:
        yield child
        if child.is_alive:
            child.take_output()
    except BaseException:
        child.close()
        raise
    if child.is_alive and child.loans < _MOST_LOANS and len(_idle) < _MOST_IDLE:
        _idle.append(child)
    else:
        child.close()


def _take_idle() -> Child | None:
    with contextlib.suppress(IndexError):
        while not (child := _idle.pop()).is_alive:
            child.close()
        return child
    return None


@atexit.register
def close_idle() -> None:
    """Ends the children that are kept for later calls."""
    while child := _take_idle():
        child.close()


def _forget_children() -> None:
    """A fork must neither talk to its parent's children nor keep them alive."""
    for child in list(_children):
        child._disown()
    _idle.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_children)
