"""A process of its own for whatever Halide may answer with an abort or a hang."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any

from schedopt.errors import RunError, SchedoptError

_state: list[Any] = []  # in the child: the object that `start` made


class Child:
    """Calls functions in a fresh interpreter. `timeout` bounds all the time spent waiting for it."""

    def __init__(self, doing: str, timeout: float, threads: int | None = None) -> None:
        self._doing, self._timeout, self._left = doing, timeout, timeout
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._connection, theirs = Pipe()
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        environment |= {"HL_NUM_THREADS": str(threads)} if threads else {}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as child; child.serve({theirs.fileno()})"],
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            pass_fds=[theirs.fileno()],
            env=environment,
        )
        theirs.close()

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()
        self._output.close()

    def call(self, function: Callable[..., Any], *args: object) -> Any:
        return self._request("call", function, args)

    def start(self, constructor: Callable[..., Any], *args: object) -> None:
        """Makes an object in the child, for `method` to use."""
        self._request("start", constructor, args)

    def method(self, function: Callable[..., Any], *args: object) -> Any:
        return self._request("method", function, args)

    def take_output(self) -> str:
        """What the child has printed since this was last called."""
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
                raise RunError(
                    f"{self._doing} timed out after {self._timeout:g} s; allow longer, or use a smaller size"
                )
            failed, answer = self._connection.recv()
        except (EOFError, ConnectionError):
            raise RunError(f"{self._doing} {self._how_it_ended()}") from None
        self._left -= time.monotonic() - started
        if failed:
            raise RunError(f"{self._doing} failed: {answer}")
        return answer

    def _how_it_ended(self) -> str:
        status = self._process.wait()
        last_words = " ".join(self.take_output().strip().splitlines()[-3:])[-500:]
        how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
        return how + (
            f": {last_words}" if last_words else "; it may have run out of memory" * (status == -signal.SIGKILL)
        )


def serve(descriptor: int) -> None:
    sys.setrecursionlimit(200_000)
    connection = Connection(descriptor)
    with contextlib.suppress(EOFError):
        while True:
            kind, function, args = connection.recv()
            try:
                answer = function(*_state, *args) if kind == "method" else function(*args)
            except Exception as error:
                named = "" if isinstance(error, SchedoptError | RuntimeError) else f"{type(error).__name__}: "
                connection.send((True, named + str(error).strip().removeprefix("Error: ")))
                continue
            if kind == "start":
                _state[:], answer = [answer], None
            sys.stdout.flush()
            connection.send((False, answer))
