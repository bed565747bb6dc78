"""The options that steer a search. Python, the command line and the plugin all make this one value."""

import math
import numbers
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from schedopt.errors import UsageError
from schedopt.units import parse_limit

MOVES = ("order", "recompute", "place")
MAX_EFFORT = 1000
# When a whole schedule for the bare algorithm may win over plans that build on the author's.
NEVER, LAST_RESORT, IF_FASTER = "never", "last resort", "if faster"


@dataclass(frozen=True)
class Options:
    """Each option is checked and put in one form, so that the repr can name a search: 1MiB becomes 1048576.

    optimize_schedule describes them.
    """

    memory_limit: int | str | None = None  # It stays text only if it is a share, such as 50%.
    moves: Iterable[str] | None = None
    locality: float = 0.0
    effort: float = 1.0
    verify: bool = False
    reassociate: bool = False
    replace_schedule: str = LAST_RESORT
    arena: bool = False
    cache: str | os.PathLike[str] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not _is_number(self.locality) or not 0 <= self.locality < math.inf:
            raise UsageError(f"locality is the share of peak to give up, such as 0.1, and cannot be {self.locality!r}")
        if not _is_number(self.effort) or not 0 < self.effort <= MAX_EFFORT:
            raise UsageError(f"effort should be above 0 and at most {MAX_EFFORT}, not {self.effort!r}")
        vars(self).update(
            {name: check_switch(name, getattr(self, name)) for name in ("verify", "reassociate", "arena")},
            memory_limit=None if self.memory_limit is None else _limit(self.memory_limit),
            moves=None if self.moves is None else _moves(self.moves),
            locality=float(self.locality),
            effort=float(self.effort),
            replace_schedule=_when_to_replace(self.replace_schedule),
        )

    def allowed_moves(self, *, is_scheduled: bool) -> frozenset[str]:
        """An author's schedule is only reordered, unless a limit or `moves` asks for more."""
        if self.moves is not None:
            return frozenset(self.moves)
        return frozenset(["order"] if is_scheduled and self.memory_limit is None else MOVES)


def check_switch(name: str, value: object) -> bool:
    """Refuses anything but True and False, since a text such as "no" would count as true."""
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise UsageError(f"{name} should be True or False, not {value!r}")
    return bool(value)


def _limit(limit: int | str) -> int | str:
    in_bytes = parse_limit(limit, 0)
    return limit if isinstance(limit, str) and "%" in limit else in_bytes


def _moves(moves: Any) -> tuple[str, ...]:
    names = moves.replace(",", " ").split() if isinstance(moves, str) else moves
    names = list(names) if isinstance(names, Iterable) else [names]
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"moves should be some of {', '.join(MOVES)}, not {moves!r}")
    if unknown := sorted(set(names).difference(MOVES)):
        raise UsageError(f"there is no move {unknown[0]!r}; choose among {', '.join(MOVES)}")
    return tuple(move for move in MOVES if move in names)


def _when_to_replace(choice: object) -> str:
    """A shell or CMake would need quotes for a space, so a hyphen or an underscore does as well."""
    if (words := re.sub("[-_]", " ", str(choice))) not in (NEVER, LAST_RESORT, IF_FASTER):
        raise UsageError(f"replace_schedule should be one of {NEVER!r}, {LAST_RESORT!r}, {IF_FASTER!r}, not {choice!r}")
    return words


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
