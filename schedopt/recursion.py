"""Raises Python's recursion limit while schedopt works, since long expressions and long chains of bounds need it."""

import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from schedopt.errors import PipelineError

_FRAMES = 200_000  # calls from Python to Python take no C stack
_P = ParamSpec("_P")
_R = TypeVar("_R")


class _RaisedLimit:
    """The limit belongs to the whole process, so the first call to begin raises it and the last to end restores it."""

    def __init__(self) -> None:
        self._calls = 0
        self._before = 0
        self._lock = threading.RLock()
        if hasattr(os, "register_at_fork"):  # A fork must not copy the lock while another thread holds it.
            release = self._lock.release
            os.register_at_fork(before=self._lock.acquire, after_in_parent=release, after_in_child=release)

    def __enter__(self) -> None:
        with self._lock:
            if not self._calls:
                self._before = sys.getrecursionlimit()
                sys.setrecursionlimit(max(self._before, _FRAMES))
            self._calls += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._calls -= 1
            if not self._calls:
                sys.setrecursionlimit(self._before)


_raised_limit = _RaisedLimit()


def deep(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Decorates a function so that it runs under the raised limit, and reports passing it as a PipelineError."""

    @functools.wraps(function)
    def with_room(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        with _raised_limit:
            try:
                return function(*args, **kwargs)
            except RecursionError:
                raise PipelineError(
                    f"an expression is nested more than {_FRAMES // 5:,} deep; write long sums with an RDom"
                ) from None

    return with_room
