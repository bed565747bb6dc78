"""Reads the plugin's parameters, which arrive as text."""

import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from schedopt.bridge.environment import CROSS_THREADS, MAX_THREADS, is_cross
from schedopt.errors import SchedoptWarning, UsageError
from schedopt.problem.options import IF_FASTER, Options
from schedopt.sizing.sizes import read_size


class Parameters(NamedTuple):
    options: Options
    threads: int | None
    sizes: list[Any] | None
    schedule: str | None
    unscheduled: bool
    plans: Path | None  # the file in which schedopt_add_arena_library wants the plans
    tune_seconds: float


def _truth(text: str) -> bool:
    """Takes the spellings of C++, Python and CMake."""
    spellings = ("false", "true", "0", "1", "off", "on", "no", "yes")
    return bool(spellings.index(text.strip().lower()) % 2)


def _threads(text: str) -> int:
    if not 1 <= int(text) <= MAX_THREADS:
        raise ValueError
    return int(text)


def _seconds(text: str) -> float:
    if not 0 <= float(text) <= 1e6:
        raise ValueError
    return float(text)


def _sizes(text: str) -> list[Any]:
    return [read_size(size) for size in re.split(r"[;/]" if "=" in text else r"[;/,]", text)]


_Reader = tuple[Callable[[str], Any], str]  # with what it wants
_BY_TYPE: dict[object, _Reader] = {
    bool: (_truth, "true or false"),
    float: (float, "a number such as 0.5"),
}
_READERS: dict[str, _Reader] = {
    "parallelism": (_threads, f"a whole number of threads from 1 to {MAX_THREADS}"),
    "sizes": (_sizes, "a list such as 1920x1080,1080x1920"),
    "schedule": (str, "the path of a .sched file"),
    "tune_seconds": (_seconds, "a number of seconds such as 60, or 0 for no tuning"),
    "unscheduled": _BY_TYPE[bool],
    **{option.name: _BY_TYPE.get(option.type, (str, "text")) for option in fields(Options)},
    "arena": (Path, "the file that schedopt_add_arena_library names"),
}


def read_parameters(given: Mapping[str, str], target: str) -> Parameters:
    """Raises UsageError for an unknown parameter, or a value that cannot be read."""
    # The plugin overwrites the caller's schedule, so nothing is lost by preferring a whole new one that is faster.
    options: dict[str, Any] = {"replace_schedule": IF_FASTER}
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
    sizes, schedule, unscheduled, plans = (
        options.pop(key, None) for key in ("sizes", "schedule", "unscheduled", "arena")
    )
    if seconds := options.pop("tune_seconds", 0.0):
        if plans:
            raise UsageError("a plan for an arena cannot be tuned; leave out autoscheduler.tune_seconds")
        if is_cross(target):
            raise UsageError(
                f"tuning runs the pipeline, and this machine cannot run {target}; leave out autoscheduler.tune_seconds"
            )
        options.setdefault("verify", True)
    return Parameters(
        Options(**options, arena=bool(plans)), threads, sizes, schedule, bool(unscheduled), plans, seconds
    )
