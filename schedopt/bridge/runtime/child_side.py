"""What runs inside a `Child`, and the messages that it exchanges with its parent on its standard input and output."""

import contextlib
import math
import os
import pickle
import signal
import sys
import time
from collections.abc import Iterator
from typing import IO, Any

from schedopt.errors import SchedoptError

GREETING = b"schedopt's child has the id "  # Python's start-up may print other things before this.
_parent: IO[bytes] | None = None


def send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(b"%d\n" % len(message))
    pipe.write(message)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes:
    """Returns the next message. Raises EOFError if the other process has gone."""
    size = int(pipe.readline() or 1)
    if len(message := pipe.read(size)) < size:
        raise EOFError
    return message


@contextlib.contextmanager
def limited(seconds: float, memory_bytes: float = math.inf) -> Iterator[None]:
    """Has the parent stop this child once the block has used `seconds` of CPU time, or holds over `memory_bytes`.

    CPU time is used because a busy machine must not change which schedules are accepted.
    """
    _tell("limits", (time.process_time() + seconds, memory_bytes))
    try:
        yield
    finally:
        _tell("limits", None)


def serve() -> None:
    """The child's main loop. It answers each request with its result, or with its error's message."""
    global _parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the parent decides.
    sys.setrecursionlimit(200_000)
    with contextlib.suppress(ImportError):  # Windows has neither this module nor core files.
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # The pipes are moved aside, so that nothing that Halide or a pipeline prints or reads can touch them.
    requests, _parent = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    _parent.write(b"%b%d\n" % (GREETING, os.getpid()))
    _parent.flush()
    made = None
    with contextlib.suppress(EOFError):
        while True:
            kind, function, args = pickle.loads(receive(requests))
            try:
                answer = function(made, *args) if kind == "method" else function(*args)
            except MemoryError:
                _tell("failure", "it ran out of memory")
                continue
            except Exception as error:
                named = "" if isinstance(error, SchedoptError | RuntimeError) else f"{type(error).__name__}: "
                _tell("failure", named + str(error).strip().removeprefix("Error: "))
                continue
            if kind == "start":
                made, answer = answer, None
            sys.stdout.flush()
            _tell("answer", answer)


def _tell(kind: str, value: Any) -> None:
    if _parent:
        send(_parent, pickle.dumps((kind, value)))
