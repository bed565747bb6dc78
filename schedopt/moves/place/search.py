"""Chooses each Func's state by local search: one flip at a time, for as long as the total price falls."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from schedopt.analysis.bodies import TooLarge
from schedopt.ir.graph import depth_first
from schedopt.moves.place.backend import Backend, Fusion, Options
from schedopt.moves.place.facts import PipelineFacts
from schedopt.problem.roles import Role, State

_LARGEST_INLINED_BODY = 1500  # Terms
_PASSES = 4
_JUMPS = 5
_MUCH = 1e30  # the price of an illegal group, finite so that it can be taken away again


@dataclass(frozen=True)
class PricedGroup:
    fusion: Fusion
    options: Sequence[Options]
    reads: frozenset[str]  # the hosts of other groups


class LocalSearch:
    """A price is cycles, plus a rent on the bytes of chosen buffers and of all tiles, by which limits are met."""

    def __init__(self, facts: PipelineFacts, roles: Mapping[str, Role], backend_of: Callable[[str], Backend]) -> None:
        self.facts, self.roles, self.backend_of = facts, roles, backend_of
        self.states = {name: role.states[0] for name, role in roles.items()}
        self.memory_prices: dict[str, float] = {}
        self.scratch_price = 0.0
        self._graph = facts.graph
        self._inlined = {name for name, state in self.states.items() if state == State.INLINE}
        self._options: dict[Fusion, Sequence[Options] | None] = {}

    def group_outputs(self) -> list[str]:
        return [name for name in self._graph.order if self.states[name] == State.ROOT]

    def group_outputs_of(self, name: str) -> list[str]:
        """Of the groups that read `name`."""
        consumers, states = self._graph.consumers, self.states
        reached = depth_first(consumers[name], lambda at: () if states[at] == State.ROOT else consumers[at])
        return [at for at in reached if states[at] == State.ROOT]

    def group(self, group_output: str) -> PricedGroup | None:
        reached = self._reached(group_output)
        members = sorted(
            (name for name in reached if self.states[name] == State.FUSED), key=self.facts.rank.__getitem__
        )
        funcs = (group_output, *reversed(members))
        fusion = Fusion(
            group_output, funcs[1:], tuple(self.facts.bodies.inlined_in(name, self._inlined) for name in funcs)
        )
        if fusion not in self._options:
            self._options[fusion] = self._price_options(fusion)
        options = self._options[fusion]
        reads = frozenset(name for name in reached if self.states[name] == State.ROOT)
        return None if options is None else PricedGroup(fusion, options, reads)

    def improve(self, names: Iterable[str] | None = None, effort: float = 1) -> None:
        pending = set(self._graph.order if names is None else names)
        for _ in range(max(1, round(_PASSES * effort))):
            changed: set[str] = set()
            for name in reversed(self._graph.order):
                if (name in pending or name in changed) and self._flip(name):
                    changed |= self._neighbourhood(name)
            if not (pending := changed):
                break

    def inline_cheap_funcs(self) -> None:
        """A start at which pointwise steps are out of the way, so that fusing looks past them."""
        for name in self._graph.order:
            if State.INLINE in self.roles[name].states and self._graph.funcs[name].stages[0].rvars == ():
                self._flip(name, [State.INLINE], self._is_trivial(name))

    def fuse_large_buffers(self) -> set[str]:
        """Tries fusing all that are above some size at once: in a pyramid, each alone would only add work.

        Returns those that it fused.
        """
        sizes = {
            name: self.facts.buffer_bytes[name]
            for name in self.group_outputs()
            if State.FUSED in self.roles[name].states
        }
        lowest, best = sum(map(self.price, self.group_outputs())), set()
        for floor in sorted({4 ** int(math.log(size + 1, 4)) for size in sizes.values()}, reverse=True)[:_JUMPS]:
            fused = set()
            for name in reversed([name for name, size in sizes.items() if size >= floor]):
                self._assign(name, State.FUSED)
                if self._can_copy(name):
                    fused.add(name)
                else:
                    self._assign(name, State.ROOT)
            if (total := sum(map(self.price, self.group_outputs()))) < lowest:
                lowest, best = total, fused
            for name in fused:
                self._assign(name, State.ROOT)
        for name in best:
            self._assign(name, State.FUSED)
        return best

    def _assign(self, name: str, state: State) -> None:
        self.states[name] = state
        (self._inlined.add if state == State.INLINE else self._inlined.discard)(name)

    def _is_trivial(self, name: str) -> bool:
        func = self._graph.funcs[name]
        return len(func.stages) == 1 and sum(node.op in ("func", "image") for node in func.stages[0].nodes) <= 1

    def _flip(self, name: str, states: Sequence[State] | None = None, allowed: bool = True) -> bool:
        states = [state for state in states or self.roles[name].states if state != self.states[name]]
        if not states or not allowed:
            return False
        start, readers = self.states[name], self.group_outputs_of(name)
        prices = {start: self._price_around(name, readers)}
        for state in states:
            self._assign(name, state)
            prices[state] = self._price_around(name, readers) * 1.001 if self._can_copy(name) else math.inf
        self._assign(name, min(prices, key=prices.__getitem__))
        return self.states[name] != start

    def _price_around(self, name: str, readers: Sequence[str]) -> float:
        return sum(map(self.price, [*readers, name] if self.states[name] == State.ROOT else readers))

    def price(self, group_output: str) -> float:
        group = self.group(group_output)
        if group is None:
            return _MUCH
        tiles = sum(float(np.min(stage.cycles + self.scratch_price * stage.scratch)) for stage in group.options)
        return min(_MUCH, tiles + self.memory_prices.get(group_output, 0.0) * self.facts.buffer_bytes[group_output])

    def _price_options(self, fusion: Fusion) -> Sequence[Options] | None:
        if self._graph.funcs[fusion.group_output].extern:
            return [Options(np.zeros(1), np.zeros(1), lambda _: None)]
        try:
            for name, inlined in fusion.funcs.items():
                chosen = [other for other in inlined if len(self.roles[other].states) > 1]
                for stage, body in enumerate(self.facts.stage_bodies(name, inlined) if chosen else ()):
                    own = len(self.facts.bodies.of(name, stage).terms)
                    if body.has_scattered_reduction or len(body.terms) > own + _LARGEST_INLINED_BODY:
                        return None
            with np.errstate(all="ignore"):
                return self.backend_of(fusion.group_output).options(fusion)
        except TooLarge:
            return None

    def _reached(self, group_output: str) -> list[str]:
        funcs, states = self._graph.funcs, self.states
        return list(
            depth_first(funcs[group_output].reads, lambda at: () if states[at] == State.ROOT else funcs[at].reads)
        )

    def _neighbourhood(self, name: str) -> set[str]:
        group_outputs = [*self.group_outputs_of(name), name]
        return {other for group_output in group_outputs for other in (group_output, *self._reached(group_output))} - {
            name
        }

    def _can_copy(self, name: str) -> bool:
        """A Func fused into several groups is cloned for each, as is all that leads to it in those groups."""
        for other in (*self._reached(name), name):
            if self.states[other] == State.ROOT or self.roles[other].clonable or self.roles[other].attached:
                continue
            leads_to_fused = any(self.states[at] == State.FUSED for at in (other, *self._reached(other)))
            if leads_to_fused and len(self.group_outputs_of(other)) > 1:
                return False
        if self.states[name] == State.FUSED:
            callers = depth_first([name], lambda at: () if self.states[at] == State.ROOT else self._graph.consumers[at])
            shared = [at for at in callers if self.states[at] != State.ROOT and not self.roles[at].clonable]
            return all(len(self.group_outputs_of(at)) <= 1 or self.roles[at].attached for at in shared)
        return True
