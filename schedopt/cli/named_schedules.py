"""The schedules that `compare` knows by name."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from schedopt.api.optimize import plan_for
from schedopt.api.schedule import Schedule
from schedopt.api.study import Candidate
from schedopt.cli.source import Source
from schedopt.errors import UsageError


class Search(NamedTuple):
    memory_limit: str | None
    moves: str | None
    locality: float
    effort: float
    timeout: float


def makers(source: Source, names: Sequence[str], search: Search) -> dict[str, Callable[[], Candidate]]:
    study = cache(source.study)
    variants = source.example.variants if source.example else {}
    known: dict[str, Callable[[], Candidate]] = {
        "given": lambda: study().given,
        "optimized": lambda: (
            plan_for(study(), search.memory_limit, search.moves, search.locality, search.effort).candidate
        ),
        "reordered": lambda: plan_for(study(), None, ["order"], search.locality, search.effort).candidate,
    }
    known |= {name: partial(lambda name: source.study(source.variant(name)).given, name) for name in variants}

    def from_file(name: str) -> Candidate:
        return study().given.extended(Schedule.parse(Path(name).read_text(encoding="utf-8-sig")).directives)

    chosen = {}
    for name in names or ["given", "optimized", *variants]:
        if name.lower() in known:
            chosen[name.lower()] = known[name.lower()]
        elif name.lower().endswith(".sched"):
            chosen[name] = partial(from_file, name)
        else:
            raise UsageError(f"there is no schedule {name!r}; choose among {', '.join(known)}, or name a .sched file")
    return chosen
