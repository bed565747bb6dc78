"""Child processes, for work that Halide may answer with a crash or a stall.

A `Child` is a fresh interpreter that calls the functions it is sent. It is started with `subprocess`, and not with
`multiprocessing`, so that a daemon worker can have one and the caller's main module is not run again. `borrowed`
lends out children that are kept between calls, since starting one takes longer than most of their work.
"""

import atexit
import contextlib
import ctypes
import fcntl
import math
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, Pipe
from typing import Any

from schedopt.errors import RunError, SchedoptError

_MOST_IDLE = 4
_MOST_LOANS = 500  # Halide leaks a little with each pipeline, so a child is not kept for ever
_BORROWED_THREADS = 3  # enough for a race in a parallel loop to show


class Child:
    """Calls functions in a fresh interpreter. `timeout` bounds all the time spent waiting for it.

    Errors begin with `doing`, which names the work. The child dies with this process, however that ends.
    """

    def __init__(self, doing: str, timeout: float, threads: int | None = None) -> None:
        self.begin(doing, timeout)
        self.loans = 0
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._connection, theirs = Pipe()
        watched, self._lifeline = Pipe(duplex=False)
        _children.add(self)
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        environment |= {"HL_NUM_THREADS": str(threads)} if threads else {}
        descriptors = (theirs.fileno(), watched.fileno())
        with theirs, watched:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"import {__name__} as child; child.serve{descriptors}"],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                pass_fds=descriptors,
                env=environment,
            )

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
        self._process.kill()
        self._process.wait()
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
        """Returns what the child has printed since this was last called."""
        self._output.seek(0)
        text = self._output.read().decode(errors="replace")
        self._output.truncate(0)
        return text

    def _request(self, *request: object) -> Any:
        started = time.monotonic()
        try:
            self._connection.send(request)
            if not self._connection.poll(max(0.0, self._left)):
                self._process.kill()
                self._process.wait()
                raise RunError(
                    f"{self._doing} timed out after {self._timeout:g} s; allow longer, or use a smaller size"
                )
            failed, answer = self._connection.recv()
        except (EOFError, OSError):
            raise RunError(f"{self._doing} {self._how_it_ended()}") from None
        self._left -= time.monotonic() - started
        if failed:
            raise RunError(f"{self._doing} failed: {answer}")
        return answer

    def _how_it_ended(self) -> str:
        status = self._process.wait()
        if status == -signal.SIGPROF:
            return "took too long, and was stopped"
        last_words = " ".join(self.take_output().strip().splitlines()[-3:])[-500:]
        how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
        return how + (
            f": {last_words}" if last_words else "; it may have run out of memory" * (status == -signal.SIGKILL)
        )

    def _close_files(self) -> None:
        for file in (self._connection, self._lifeline, self._output):
            file.close()

    def _disown(self) -> None:
        """Lets go of a child in a fork of the process that started it."""
        self._close_files()
        if hasattr(self, "_process"):  # another thread may have been starting it
            self._process.returncode = 0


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
    except BaseException:
        child.close()
        raise
    if child.is_alive and child.loans < _MOST_LOANS and len(_idle) < _MOST_IDLE:
        child.take_output()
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


os.register_at_fork(after_in_child=_forget_children)


@contextlib.contextmanager
def limited(seconds: float, memory_bytes: float = math.inf) -> Iterator[None]:
    """In a child: kills it once the block has used `seconds` of CPU time, and refuses it more than `memory_bytes`.

    CPU time is used because a busy machine must not change which schedules are accepted.
    """
    before = resource.getrlimit(resource.RLIMIT_DATA)
    if memory_bytes < (math.inf if before[0] == resource.RLIM_INFINITY else before[0]):
        resource.setrlimit(resource.RLIMIT_DATA, (int(memory_bytes), before[1]))
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_DATA, before)


def serve(descriptor: int, lifeline: int) -> None:
    """The child's main loop: answers each request with whether it failed, and its result or its error's message."""
    _die_with_parent(lifeline)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the parent decides
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.setrecursionlimit(200_000)
    connection = Connection(descriptor)
    made = None
    with contextlib.suppress(EOFError):
        while True:
            kind, function, args = connection.recv()
            try:
                answer = function(made, *args) if kind == "method" else function(*args)
            except MemoryError:
                connection.send((True, "it ran out of memory"))
                continue
            except Exception as error:
                named = "" if isinstance(error, SchedoptError | RuntimeError) else f"{type(error).__name__}: "
                connection.send((True, named + str(error).strip().removeprefix("Error: ")))
                continue
            if kind == "start":
                made, answer = answer, None
            sys.stdout.flush()
            connection.send((False, answer))


def _die_with_parent(lifeline: int) -> None:
    """Has the kernel send SIGIO when the parent's end of the pipe closes, and makes the C library's _exit its handler.

    Halide holds the interpreter's lock while it works, so neither a Python handler nor a watching thread would run.
    Linux's own signal for a parent's death would come as soon as the thread that started the child has ended.
    """
    libc = ctypes.CDLL(None)
    libc.signal(int(signal.SIGIO), libc._exit)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGIO, signal.SIGPROF])
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        os.read(lifeline, 1)  # it returns only if the parent is already gone
        sys.exit()
