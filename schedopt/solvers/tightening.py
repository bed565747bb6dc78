"""Meets a limit with a search whose own figures may be too low."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")
_ROUNDS = 6


class Shot(NamedTuple, Generic[T]):
    """What a search made of one aim."""

    result: T
    predicted: float  # its size as the search reckons it
    measured: float  # its true size


def tightened(limit: int, aim_at: Callable[[int], Shot[T]], least_step: float = 0.0) -> T:
    """Returns the first result that truly fits, or else the smallest.

    Each miss lowers the aim by the share that it missed by, and the third by at least `least_step`. It gives up once
    the search misses the aim even by its own figure.
    """
    shots, aim = [], limit
    for misses in range(_ROUNDS):
        shots.append(shot := aim_at(aim))
        if shot.measured <= limit or not 1 < shot.predicted <= aim:
            break
        aim = max(1, int(shot.predicted * min(1 - least_step * min(1, misses / 2), limit / shot.measured)))
    return min(shots, key=lambda shot: shot.measured).result
