"""Placement from end to end: the fastest plan, and a descent through ever smaller ones."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from schedopt.ir.gpu import gpu_api
from schedopt.moves.place.backend import Backend
from schedopt.moves.place.facts import PipelineFacts
from schedopt.moves.place.gpu.backend import GpuBackend
from schedopt.moves.place.grouping import Grouping
from schedopt.moves.place.inner_loops import InnerLoopChooser
from schedopt.moves.place.search import LocalSearch
from schedopt.moves.place.strips import StripBackend
from schedopt.moves.place.tiles import CpuBackend, Restrictions
from schedopt.problem.roles import assign_roles

_FIRST_PRICE = 0.1  # cycles a byte
_PRICE_GROWTH = 3
_PATIENCE = 10  # rounds with no lower peak, in which the rent grows sixty thousand times
_ROUNDS = 150
_MEMORY_WEIGHT = 0.1  # halving the peak is worth 7% of the time
_MOST_SLOWDOWN = 1.3
_SMALL_BYTES = 96 << 10
_ROOM_KIB = [round(16 * 1.5**step) for step in range(24)]


class Placer:
    def __init__(
        self,
        facts: PipelineFacts,
        placed: Collection[str] | None,
        inner_bytes: Mapping[str, int],
        restrictions: Restrictions,
        effort: float,
    ) -> None:
        """`placed` are the Funcs that a partial schedule has placed; None if the author has scheduled them all."""
        graph = facts.graph
        roles = assign_roles(graph, facts.regions.unbounded, placed)
        if not restrictions.clones:
            roles = {name: replace(role, clonable=False) for name, role in roles.items()}
        fixed = frozenset(
            name
            for name, func in graph.funcs.items()
            if name in roles
            and (roles[name].authored or len(roles[name].states) == 1 or func.storage_order != func.args)
        )
        kernels = InnerLoopChooser(facts, fixed)
        own: Backend = CpuBackend(facts, kernels, restrictions, roles)
        if gpu_api(facts.target):
            own = GpuBackend(facts, restrictions, roles, on_host=own)
        authored = StripBackend(facts, kernels, roles, inner_bytes)
        self._effort = effort
        self._search = LocalSearch(facts, roles, lambda group_output: authored if roles[group_output].authored else own)
        self._found: list[Grouping] = []
        self._descent = self._descend()

    def groupings(self) -> Iterator[Grouping]:
        """The fastest first, then each with a lower peak than the last. They do not depend on any limit."""
        yield from list(self._found)
        for grouping in self._descent:
            self._found.append(grouping)
            yield grouping

    def balanced(self) -> Grouping:
        """The plan for when no limit is set: a little time is given up where that saves much memory."""
        tried: list[Grouping] = []
        for grouping in self.groupings():
            floor = max(grouping.held.values())
            ways = [grouping.within(floor + (room << 10)) for room in _ROOM_KIB]
            tried += ways
            fastest = min(way.cycles for way in tried)
            if min(way.cycles for way in ways) > _MOST_SLOWDOWN * fastest or floor < _SMALL_BYTES:
                break
        return min(
            (way for way in tried if way.cycles <= _MOST_SLOWDOWN * fastest),
            key=lambda way: way.cycles * (way.peak + _SMALL_BYTES) ** _MEMORY_WEIGHT,
        )

    def fastest_within(self, limit: int) -> Grouping:
        """Or the smallest found, if none fits."""
        tried = []
        for grouping in self.groupings():
            tried.append(grouping.within(limit))
            if grouping.peak <= limit:
                break
        return min(tried, key=lambda grouping: (max(grouping.peak, limit), grouping.cycles))

    def _descend(self) -> Iterator[Grouping]:
        search = self._search
        search.inline_cheap_funcs()
        search.improve(effort=self._effort)
        search.improve(search.fuse_large_buffers(), self._effort)
        grouping = Grouping.of(search)
        lowest, idle = grouping.peak, 0
        yield grouping
        for _ in range(_ROUNDS):
            if not lowest or (idle := idle + 1) > _PATIENCE:
                return
            repriced = self._raise_prices(grouping)
            search.improve(search.fuse_large_buffers() or repriced, self._effort)
            grouping = Grouping.of(search)
            if grouping.peak < lowest:
                lowest, idle = grouping.peak, 0 if grouping.peak < 0.98 * lowest else idle
                yield grouping

    def _raise_prices(self, grouping: Grouping) -> set[str]:
        """On what is live at and near the peak. Returns the Funcs whose state may now change."""
        search = self._search
        crowded = [
            group_output
            for group_output in grouping.groups
            if grouping.held[group_output] + grouping.scratch(group_output) >= 0.7 * grouping.peak
        ]
        live = {
            name
            for group_output in crowded
            for name in grouping.live[group_output]
            if len(search.roles[name].states) > 1
        }
        for name in live:
            search.memory_prices[name] = max(
                search.memory_prices.get(name, 0) * _PRICE_GROWTH, search.scratch_price, _FIRST_PRICE
            )
        tight = [
            group_output
            for group_output in crowded
            if grouping.scratch(group_output) >= 0.2 * grouping.peak or not live
        ]
        if tight:
            search.scratch_price = max(search.scratch_price * _PRICE_GROWTH, _FIRST_PRICE)
        # Tiles pay the rent of the buffers that they replace, or else a tile as large as the image would be free.
        search.scratch_price = max(search.scratch_price, min((search.memory_prices[name] for name in live), default=0))
        members = {name for group_output in tight for name in grouping.groups[group_output].fusion.members}
        for name in members:
            search.memory_prices[name] = max(search.memory_prices.get(name, 0), search.scratch_price)
        return live | members
