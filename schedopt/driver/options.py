"""Checks the options that steer a search."""

import math
import numbers
from collections.abc import Iterable
from typing import Any

from schedopt.errors import UsageError

MOVES = ("order", "recompute", "place")
MAX_EFFORT = 1000


def read_moves(moves: Iterable[str] | str | None, *, is_scheduled: bool, has_limit: bool) -> frozenset[str]:
    if moves is None:
        return frozenset(MOVES if has_limit or not is_scheduled else ["order"])
    names = (
        moves.replace(",", " ").split()
        if isinstance(moves, str)
        else list(moves)
        if isinstance(moves, Iterable)
        else [moves]
    )
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"moves should be some of {', '.join(MOVES)}, not {moves!r}")
    named = frozenset(names)
    if unknown := sorted(map(str, named.difference(MOVES))):
        raise UsageError(f"there is no move {unknown[0]!r}; choose among {', '.join(MOVES)}")
    return named


def read_locality(locality: Any) -> float:
    if not _is_number(locality) or not 0 <= float(locality) < math.inf:
        raise UsageError(f"locality is the share of peak to give up, such as 0.1, and cannot be {locality!r}")
    return float(locality)


def read_effort(effort: Any) -> float:
    if not _is_number(effort) or not 0 < float(effort) <= MAX_EFFORT:
        raise UsageError(f"effort should be above 0 and at most {MAX_EFFORT}, not {effort!r}")
    return float(effort)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
