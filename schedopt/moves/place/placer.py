"""Runs the placement search: it finds the fastest grouping, and then descends through ever smaller ones."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from schedopt.analysis.bodies import is_pointwise_reduction
from schedopt.analysis.facts import PipelineFacts
from schedopt.cost.machine import Machine
from schedopt.cost.weights import PREFERENCES, CpuWeights
from schedopt.moves.place.backend import Backend, Fusion, Restrictions
from schedopt.moves.place.cpu.backend import CpuBackend
from schedopt.moves.place.cpu.layouts import innermost_choices
from schedopt.moves.place.gpu.backend import GpuBackend
from schedopt.moves.place.grouping import Grouping
from schedopt.moves.place.search import LocalSearch, Storage
from schedopt.moves.place.strips import StripBackend
from schedopt.problem.roles import Decided, Role, State, assign_roles

_FIRST_PRICE = 0.1  # cycles a byte
_PRICE_GROWTH = 3
_PATIENCE = 10  # In this many rounds with no lower peak, the prices grow sixty thousand times.
_ROUNDS = 150
_BALANCING_BUDGET = 1800  # groups priced, of which a few hundred take a second
_SMALL_BYTES = 192 << 10  # Below this, a lower peak is worth no time.
_ROOM_KIB = [round(16 * 1.5**step) for step in range(24)]


def local_search(
    facts: PipelineFacts,
    decided: Decided,
    restrictions: Restrictions,
    inner_bytes: Mapping[str, int],
    reassociate: bool,
    weights: CpuWeights,
) -> LocalSearch:
    """Sets a search up. `inner_bytes` is what each Func already allocates inside its author's loops."""
    machine = Machine.of(facts.target, facts.case.threads)
    has_helpers = restrictions.helper_funcs and not machine.gpu
    roles = assign_roles(facts.graph, replace(decided, may_stage_inputs=decided.may_stage_inputs and has_helpers))
    if not restrictions.clones:
        roles = {name: replace(role, clonable=False) for name, role in roles.items()}
    cpu = CpuBackend(facts, machine, restrictions, reassociate, weights)
    own: Backend = GpuBackend(facts, restrictions, reassociate, on_host=cpu) if machine.gpu else cpu
    strips = StripBackend(facts, cpu, roles, inner_bytes)

    def backend_of(fusion: Fusion) -> Backend:
        return strips if any(roles[name].authored or roles[name].attached for name in fusion.funcs) else own

    return LocalSearch(facts, roles, _storages(facts, roles, has_helpers, bool(machine.gpu)), backend_of)


def _storages(
    facts: PipelineFacts, roles: Mapping[str, Role], has_helpers: bool, on_gpu: bool
) -> dict[str, list[Storage]]:
    funcs = facts.graph.funcs
    ours = [name for name, role in roles.items() if len(role.states) > 1 and not role.authored and not on_gpu]
    free = {name for name in ours if funcs[name].storage_order == funcs[name].args}
    storages = {}
    for name, dims in innermost_choices(facts, free).items():
        func = funcs[name]
        is_reduction = is_pointwise_reduction(func) and any(stage.rvars for stage in func.stages)
        can_wrap = has_helpers and is_reduction and name in free and State.INLINE in roles[name].states
        wrappings = (True, False) if can_wrap and not func.wrappers else (False,)
        storages[name] = [Storage(dim, wrapped) for dim in dims for wrapped in wrappings]
    return storages


def best_of(groupings: Sequence[Grouping], limit: int | None) -> Grouping:
    """Returns the fastest that fits. With no limit, a little time is given up where that saves much memory."""
    if limit is not None:
        return min(groupings, key=lambda grouping: (max(grouping.peak, limit), grouping.cycles))
    slowest = PREFERENCES.most_slowdown * min(grouping.cycles for grouping in groupings)
    return min(
        (grouping for grouping in groupings if grouping.cycles <= slowest),
        key=lambda grouping: grouping.cycles * (grouping.peak + _SMALL_BYTES) ** PREFERENCES.memory_exponent,
    )


class Placer:
    """Meets a limit by Lagrangian relaxation.

    Each round raises the memory price of the buffers near the peak and searches again, so that they are fused, inlined
    or tiled more finely wherever that costs the least time.
    """

    def __init__(self, search: LocalSearch, effort: float) -> None:
        self._search, self._effort = search, effort
        self._found: list[tuple[int, Grouping]] = []  # each with the groups that were priced before its round
        self._descent = self._descend()

    def groupings(self, budget: float = math.inf) -> Iterator[Grouping]:
        """Yields the fastest, and then each with a lower peak than the last. They do not depend on any limit.

        No further round starts once the search has priced `budget` groups.
        """
        yield from (grouping for priced, grouping in list(self._found) if priced <= budget)
        while (priced := self._search.priced_groups) <= budget and (grouping := next(self._descent, None)):
            if not self._found or grouping.peak < self._found[-1][1].peak:
                self._found.append((priced, grouping))
                yield grouping

    def balanced(self) -> Grouping:
        """Returns the plan for when no limit is set."""
        tried: list[Grouping] = []
        for grouping in self.groupings(_BALANCING_BUDGET * self._effort):
            floor = max(grouping.held.values())
            ways = list(
                {str(way.choices): way for room in _ROOM_KIB if (way := grouping.within(floor + (room << 10)))}.values()
            )
            tried += ways
            slowest = PREFERENCES.most_slowdown * min(way.cycles for way in tried)
            if min(way.cycles for way in ways) > slowest or floor < _SMALL_BYTES:
                break
        return best_of(tried, None)

    def fastest_within(self, limit: int) -> Grouping:
        """Returns the fastest grouping that fits, or the smallest found if none does."""
        tried = []
        for grouping in self.groupings():
            tried.append(grouping.within(limit))
            if grouping.peak <= limit:
                break
        return best_of(tried, limit)

    def best(self, limit: int | None) -> Grouping:
        return self.balanced() if limit is None else self.fastest_within(limit)

    def _descend(self) -> Iterator[Grouping]:
        search = self._search
        search.inline_cheap_funcs()
        search.improve(effort=self._effort)
        for jump in (search.inline_reductions, search.fuse_large_buffers, search.store_consumers, search.turn_layouts):
            search.improve(jump(), self._effort)
        grouping = Grouping.of(search)
        lowest, idle = grouping.peak, 0
        yield grouping
        for _ in range(_ROUNDS):
            if not lowest or (idle := idle + 1) > _PATIENCE:
                return
            repriced = self._raise_prices(grouping)
            search.improve(search.fuse_large_buffers() or repriced, self._effort)
            search.improve(search.fuse_into_reductions(repriced), self._effort)
            grouping = Grouping.of(search)
            if grouping.peak < lowest:
                lowest, idle = grouping.peak, 0 if grouping.peak < 0.98 * lowest else idle
            yield grouping

    def _raise_prices(self, grouping: Grouping) -> set[str]:
        """Raises the prices of what is live at and near the peak, and returns the Funcs that may now change."""
        search, prices, peak = self._search, self._search.memory_prices, grouping.peak
        crowded = [name for name in grouping.groups if grouping.held[name] + grouping.scratch(name) >= 0.7 * peak]
        live = {name for output in crowded for name in grouping.live[output] if len(search.roles[name].states) > 1}
        for name in live:
            prices[name] = max(prices.get(name, 0) * _PRICE_GROWTH, search.scratch_price, _FIRST_PRICE)
        tight = [output for output in crowded if grouping.scratch(output) >= 0.2 * peak or not live]
        if tight:
            search.scratch_price = max(search.scratch_price * _PRICE_GROWTH, _FIRST_PRICE)
        # Tiles pay the price of the buffers that they replace, or else a tile as large as the image would be free.
        search.scratch_price = max(search.scratch_price, min((prices[name] for name in live), default=0))
        members = {name for output in tight for name in grouping.groups[output].fusion.members}
        for name in members:
            prices[name] = max(prices.get(name, 0), search.scratch_price)
        return live | members
