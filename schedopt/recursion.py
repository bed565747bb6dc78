"""Room for the recursion that long expressions and long chains of bounds need."""

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from schedopt.errors import PipelineError

_FRAMES = 200_000  # calls from Python to Python take no C stack
_P = ParamSpec("_P")
_R = TypeVar("_R")


def deep(function: Callable[_P, _R]) -> Callable[_P, _R]:
    @functools.wraps(function)
    def with_room(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        before = sys.getrecursionlimit()
        sys.setrecursionlimit(max(before, _FRAMES))
        try:
            return function(*args, **kwargs)
        except RecursionError:
            raise PipelineError(
                f"an expression is nested more than {_FRAMES // 5:,} deep; write long sums with an RDom"
            ) from None
        finally:
            sys.setrecursionlimit(before)

    return with_room
