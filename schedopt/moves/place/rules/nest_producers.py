"""Gives a member a group of its own, so that its producers hold only a few rows. Or it takes that group away.

for each tile:                                  for each tile:
    for y: f[y] = ...                               for y:
    for y: g[y] = f[y] + f[y + 1]         =>            f[(y + 1) % 2] = ...
    for y: out[y] = g[lookup(y)]                        g[y] = f[y % 2] + f[(y + 1) % 2]
                                                    for y: out[y] = g[lookup(y)]
"""

from collections.abc import Iterator

from schedopt.moves.place.decisions import Decisions
from schedopt.moves.place.rules.rule import Rule
from schedopt.moves.place.space import Space
from schedopt.problem.roles import State

_FEWEST_STEPS = 8


def _may_nest(space: Space) -> bool:
    return space.setting.restrictions.sliding and not space.is_on_gpu


def _dims(space: Space, decisions: Decisions, name: str) -> list[int]:
    """Returns the long dimensions of a member that reads another, the longest first, without the one that is dense."""
    if decisions.of[name].state is not State.FUSED or space.roles[name].authored:
        return []
    reached = space.reached(decisions, name)
    if not any(decisions.of[at].state is State.FUSED for at in reached):
        return []
    extents = space.facts.whole_extents[name]
    long = [dim for dim, n in enumerate(extents) if n >= _FEWEST_STEPS and dim != decisions.of[name].innermost]
    return sorted(long, key=lambda dim: -extents[dim])[:2]


def whole_group(space: Space, decisions: Decisions, output: str) -> Iterator[Decisions]:
    if output not in decisions.roots or not _may_nest(space):
        return
    members = space.fusion(decisions, output).members
    dims = {name: found for name in members if (found := _dims(space, decisions, name))}
    for choice in dict.fromkeys(tuple(found[at] for found in dims.values()) for at in (0, -1)):
        changes = {name: decisions.of[name]._replace(hosts_along=dim) for name, dim in zip(dims, choice, strict=True)}
        if any(change != decisions.of[name] for name, change in changes.items()):
            yield decisions.changing(changes)


def one_host(space: Space, decisions: Decisions, name: str) -> Iterator[Decisions]:
    old = decisions.of[name]
    dims = _dims(space, decisions, name) if _may_nest(space) else []
    for dim in (each for each in (None, *dims) if each != old.hosts_along):
        yield decisions.changing({name: old._replace(hosts_along=dim)})


def into_its_reader(space: Space, decisions: Decisions, name: str) -> Iterator[Decisions]:
    """Fuses a Func and nests it at once. For a reader that scans, each tile would otherwise need all of it."""
    if name not in decisions.roots or not _may_nest(space):
        return
    for reader in space.graph.consumers[name] if len(space.graph.consumers[name]) == 1 else ():
        host, extents = decisions.of[reader], space.facts.whole_extents[reader]
        if host.state is State.FUSED and len(space.graph.funcs[reader].stages) > 1:
            fused = decisions.of[name]._replace(state=State.FUSED)
            for dim in (dim for dim, extent in enumerate(extents) if extent >= _FEWEST_STEPS):
                yield from space.if_legal(decisions, {name: fused, reader: host._replace(hosts_along=dim)})


INTO_ITS_READER = Rule(into_its_reader, least_gain=0.005)
WHOLE_GROUP = Rule(whole_group, least_gain=0.005)
ONE_HOST = Rule(one_host, least_gain=0.005)
