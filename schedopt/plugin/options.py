"""Reads the plugin's parameters, which arrive as text, into the arguments of optimize_schedule."""

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from schedopt.bridge.environment import CROSS_THREADS, MAX_THREADS, is_cross
from schedopt.errors import SchedoptWarning, UsageError


def _truth(text: str) -> bool:
    """Takes the spellings of C++, Python and CMake."""
    spellings = ("false", "true", "0", "1", "off", "on", "no", "yes")
    return bool(spellings.index(text.strip().lower()) % 2)


def _threads(text: str) -> int:
    if not 1 <= int(text) <= MAX_THREADS:
        raise ValueError
    return int(text)


_READERS: dict[str, tuple[Callable[[str], Any], str]] = {
    "parallelism": (_threads, f"a whole number of threads from 1 to {MAX_THREADS}"),
    "memory_limit": (str, "a size such as 8MiB"),
    "moves": (str, "a list such as order,recompute"),
    "locality": (float, "a number such as 0.1"),
    "effort": (float, "a number such as 2"),
    "schedule": (str, "the path of a .sched file"),
    "verify": (_truth, "true or false"),
    "reassociate": (_truth, "true or false"),
    "cache": (str, "a folder"),
    "arena": (Path, "the file that schedopt_add_arena_library names"),
}


def read_options(given: Mapping[str, str], target: str) -> dict[str, Any]:
    """Returns the arguments by name. Raises UsageError for an unknown parameter, or a value that cannot be read."""
    options = {}
    for name, text in given.items():
        if name not in _READERS:
            raise UsageError(f"there is no parameter autoscheduler.{name}; choose among {', '.join(_READERS)}")
        read, wanted = _READERS[name]
        try:
            options[name] = read(text)
        except ValueError:
            raise UsageError(f"autoscheduler.{name} should be {wanted}, not {text!r}") from None
    threads = options.pop("parallelism", None)
    if threads is None and is_cross(target):
        threads = CROSS_THREADS
        message = f"assuming {threads} threads on {target}; set autoscheduler.parallelism to its number"
        warnings.warn(message, SchedoptWarning, stacklevel=2)
    return {**options, "threads": threads}
