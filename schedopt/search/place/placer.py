"""Placement from end to end: the fastest plan, and a descent through ever smaller ones."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from schedopt.model.gpu import gpu_api
from schedopt.search.place.context import Context
from schedopt.search.place.gpu.style import GpuStyle
from schedopt.search.place.kernels import Kernels
from schedopt.search.place.outcome import Outcome
from schedopt.search.place.roles import assign_roles
from schedopt.search.place.search import Search
from schedopt.search.place.strips import StripStyle
from schedopt.search.place.style import Style
from schedopt.search.place.tiles import Caution, TileStyle

_FIRST_RENT = 0.1  # cycles a byte
_RENT_GROWTH = 3
_PATIENCE = 10  # rounds with no lower peak, in which the rent grows sixty thousand times
_ROUNDS = 150
_MEMORY_WEIGHT = 0.1  # halving the peak is worth 7% of the time
_MOST_SLOWDOWN = 1.3
_SMALL_BYTES = 96 << 10
_ROOM_KIB = [round(16 * 1.5**step) for step in range(24)]


class Placer:
    def __init__(
        self,
        context: Context,
        placed: Collection[str] | None,
        inner_bytes: Mapping[str, int],
        caution: Caution,
        effort: float,
    ) -> None:
        """`placed` are the Funcs that a partial schedule has placed; None if the author has scheduled them all."""
        graph = context.graph
        roles = assign_roles(graph, context.regions.unbounded, placed)
        if not caution.clones:
            roles = {name: replace(role, clonable=False) for name, role in roles.items()}
        fixed = frozenset(
            name
            for name, func in graph.funcs.items()
            if name in roles
            and (roles[name].authored or len(roles[name].states) == 1 or func.storage_order != func.args)
        )
        kernels = Kernels(context, fixed)
        own: Style = TileStyle(context, kernels, caution, roles)
        if gpu_api(context.target):
            own = GpuStyle(context, caution, roles, on_host=own)
        authored = StripStyle(context, kernels, roles, inner_bytes)
        self._effort = effort
        self._search = Search(context, roles, lambda host: authored if roles[host].authored else own)
        self._found: list[Outcome] = []
        self._descent = self._descend()

    def outcomes(self) -> Iterator[Outcome]:
        """The fastest first, then each with a lower peak than the last. They do not depend on any limit."""
        yield from list(self._found)
        for outcome in self._descent:
            self._found.append(outcome)
            yield outcome

    def balanced(self) -> Outcome:
        """The plan for when no limit is set: a little time is given up where that saves much memory."""
        tried: list[Outcome] = []
        for outcome in self.outcomes():
            floor = max(outcome.held.values())
            ways = [outcome.within(floor + (room << 10)) for room in _ROOM_KIB]
            tried += ways
            fastest = min(way.cycles for way in tried)
            if min(way.cycles for way in ways) > _MOST_SLOWDOWN * fastest or floor < _SMALL_BYTES:
                break
        return min(
            (way for way in tried if way.cycles <= _MOST_SLOWDOWN * fastest),
            key=lambda way: way.cycles * (way.peak + _SMALL_BYTES) ** _MEMORY_WEIGHT,
        )

    def fastest_within(self, limit: int) -> Outcome:
        """Or the smallest found, if none fits."""
        tried = []
        for outcome in self.outcomes():
            tried.append(outcome.within(limit))
            if outcome.peak <= limit:
                break
        return min(tried, key=lambda outcome: (max(outcome.peak, limit), outcome.cycles))

    def _descend(self) -> Iterator[Outcome]:
        search = self._search
        search.inline_cheap_funcs()
        search.improve(effort=self._effort)
        search.improve(search.fuse_large_buffers(), self._effort)
        outcome = Outcome.of(search)
        lowest, idle = outcome.peak, 0
        yield outcome
        for _ in range(_ROUNDS):
            if not lowest or (idle := idle + 1) > _PATIENCE:
                return
            rented = self._raise_rents(outcome)
            search.improve(search.fuse_large_buffers() or rented, self._effort)
            outcome = Outcome.of(search)
            if outcome.peak < lowest:
                lowest, idle = outcome.peak, 0 if outcome.peak < 0.98 * lowest else idle
                yield outcome

    def _raise_rents(self, outcome: Outcome) -> set[str]:
        """On what is live at and near the peak. Returns the Funcs whose state may now change."""
        search = self._search
        crowded = [host for host in outcome.groups if outcome.held[host] + outcome.scratch(host) >= 0.7 * outcome.peak]
        live = {name for host in crowded for name in outcome.live[host] if len(search.roles[name].states) > 1}
        for name in live:
            search.rents[name] = max(search.rents.get(name, 0) * _RENT_GROWTH, search.scratch_rent, _FIRST_RENT)
        tight = [host for host in crowded if outcome.scratch(host) >= 0.2 * outcome.peak or not live]
        if tight:
            search.scratch_rent = max(search.scratch_rent * _RENT_GROWTH, _FIRST_RENT)
        # Tiles pay the rent of the buffers that they replace, or else a tile as large as the image would be free.
        search.scratch_rent = max(search.scratch_rent, min((search.rents[name] for name in live), default=0))
        members = {name for host in tight for name in outcome.groups[host].fusion.members}
        for name in members:
            search.rents[name] = max(search.rents.get(name, 0), search.scratch_rent)
        return live | members
