"""The schedules that `compare` knows by name."""

from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

from schedopt.api.comparison import Maker
from schedopt.api.optimize import plan_for
from schedopt.api.schedule import Schedule, resolved
from schedopt.api.source import Source
from schedopt.bridge.runtime.autoschedulers import AUTOSCHEDULERS, autoscheduled
from schedopt.errors import UsageError
from schedopt.problem.problem import Candidate


class SearchOptions(NamedTuple):
    memory_limit: str | None
    moves: str | None
    locality: float
    effort: float
    timeout: float


def makers(source: Source, names: Sequence[str], search: SearchOptions) -> dict[str, Maker]:
    problem = cache(source.problem)
    # The given schedule may need larger inputs than the bare algorithm, and all must run on the same ones.
    bare = cache(lambda: problem().beside(source.snapshot.unscheduled()))
    variants = source.example.variants if source.example else {}

    def theirs(name: str) -> Candidate:
        snapshot = autoscheduled(bare().snapshot, name, bare().cases[0], bare().target, search.timeout)
        return bare().beside(snapshot).given

    def from_file(name: str) -> Candidate:
        return Candidate(problem(), resolved(Schedule.load(name), problem().snapshot))

    known: dict[str, Maker] = {
        "given": lambda: problem().given,
        "optimized": lambda: plan_for(problem(), search.memory_limit, search.moves, search.locality, search.effort),
        "reordered": lambda: plan_for(problem(), None, ["order"], search.locality, search.effort),
        "auto": lambda: plan_for(bare(), search.memory_limit, None, search.locality, search.effort),
        "root": lambda: bare().reference,
        **{name: partial(theirs, name) for name in AUTOSCHEDULERS},
        **{name: partial(lambda name: source.problem(source.variant(name)).given, name) for name in variants},
    }
    chosen = {}
    for name in names or ["given" if source.snapshot.graph.is_scheduled else "root", "optimized", *variants]:
        if name.lower() in known:
            chosen[name.lower()] = known[name.lower()]
        elif name.lower().endswith(".sched"):
            chosen[name] = partial(from_file, name)
        else:
            raise UsageError(f"there is no schedule {name!r}; choose among {', '.join(known)}, or name a .sched file")
    return chosen
