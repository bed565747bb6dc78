"""Chooses what happens to each Func by local search.

Every Func is inlined, fused into the tiles of the groups that read it, or stored whole as the output of a group of its
own. The search changes one Func at a time, from the outputs backwards, and keeps a change if the groups that it touches
get cheaper. It stops when a pass changes nothing.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from schedopt.analysis.bodies import TooLarge
from schedopt.analysis.facts import PipelineFacts
from schedopt.ir.graph import depth_first
from schedopt.moves.place.backend import Backend, Fusion, Options
from schedopt.problem.roles import Role, State

_LARGEST_INLINED_BODY = 1500  # Terms
_PASSES = 4
_JUMPS = 5
_MUCH = 1e30  # The price of an illegal group is finite, so that it can be taken away again.


class Storage(NamedTuple):
    """How a Func is stored, if it is."""

    innermost: int = 0
    wrapped: bool = False  # A wrapper stores it, so that its own updates run in registers.


@dataclass(frozen=True)
class PricedGroup:
    fusion: Fusion
    options: Sequence[Options]
    reads: frozenset[str]  # the outputs of other groups


class LocalSearch:
    """A group's price is its cycles, plus a memory price for each byte that it holds.

    The memory prices are Lagrange multipliers. They start at zero, and the Placer raises them to meet a limit.
    """

    def __init__(
        self,
        facts: PipelineFacts,
        roles: Mapping[str, Role],
        storages: Mapping[str, Sequence[Storage]],
        backend_of: Callable[[Fusion], Backend],
    ) -> None:
        self.facts, self.roles, self.backend_of = facts, roles, backend_of
        self.states = {name: role.states[0] for name, role in roles.items()}
        self.storage = {name: choices[0] for name, choices in storages.items()}
        self.memory_prices: dict[str, float] = {}  # of whole buffers
        self.scratch_price = 0.0  # of all tiles
        self._graph, self._storages = facts.graph, storages
        self._inlined = {name for name, state in self.states.items() if state == State.INLINE}
        self._options: dict[Fusion, Sequence[Options] | None] = {}

    @property
    def priced_groups(self) -> int:
        return len(self._options)

    def group_outputs(self) -> list[str]:
        return [name for name in self._graph.order if self.states[name] == State.ROOT]

    def groups_reading(self, name: str) -> list[str]:
        consumers, states = self._graph.consumers, self.states
        reached = depth_first(consumers[name], lambda at: () if states[at] == State.ROOT else consumers[at])
        return [at for at in reached if states[at] == State.ROOT]

    def group(self, output: str) -> PricedGroup | None:
        """Returns the group as the states now have it, or None if no backend can write it."""
        reached = sorted(self._reached(output), key=self.facts.rank.__getitem__, reverse=True)
        funcs = (output, *(name for name in reached if self.states[name] == State.FUSED))
        stored = [name for name in (output, *reached) if name not in self._inlined]
        fusion = Fusion(
            group_output=output,
            members=funcs[1:],
            inlined=tuple(self.facts.bodies.inlined_in(name, self._inlined) for name in funcs),
            wrapped=frozenset(name for name in funcs if self.storage[name].wrapped),
            innermost=tuple((name, dim) for name in stored if (dim := self.storage[name].innermost)),
        )
        if fusion not in self._options:
            self._options[fusion] = self._price_options(fusion)
        options = self._options[fusion]
        reads = frozenset(name for name in reached if self.states[name] == State.ROOT)
        return None if options is None else PricedGroup(fusion, options, reads)

    def price(self, output: str) -> float:
        group = self.group(output)
        if group is None:
            return _MUCH
        tiles = sum(float(np.min(stage.cycles + self.scratch_price * stage.scratch)) for stage in group.options)
        return min(_MUCH, tiles + self.memory_prices.get(output, 0.0) * self.facts.buffer_bytes[output])

    def improve(self, names: Iterable[str] | None = None, effort: float = 1) -> None:
        """Tries each of `names`, and then the neighbours of those that changed."""
        pending = set(self._graph.order if names is None else names)
        for _ in range(max(1, round(_PASSES * effort))):
            changed: set[str] = set()
            for name in reversed(self._graph.order):
                if (name in pending or name in changed) and self._change(name, self.roles[name].states):
                    changed |= self._neighbourhood(name)
            if not (pending := changed):
                break

    def inline_cheap_funcs(self) -> None:
        """Gets the pointwise steps out of the way first, so that fusing looks past them."""
        for name in self._graph.order:
            stages = self._graph.funcs[name].stages
            is_trivial = len(stages) == 1 and sum(node.op in ("func", "image") for node in stages[0].nodes) <= 1
            if is_trivial and State.INLINE in self.roles[name].states:
                self._change(name, [State.INLINE])

    def fuse_large_buffers(self) -> set[str]:
        """Tries fusing all the Funcs above some size at once, and returns those that it fused.

        In a pyramid, fusing any one level alone would only add work.
        """
        sizes = {
            name: self.facts.buffer_bytes[name]
            for name in self.group_outputs()
            if State.FUSED in self.roles[name].states
        }
        lowest, best = self._total(), set()
        for floor in sorted({4 ** int(math.log(size + 1, 4)) for size in sizes.values()}, reverse=True)[:_JUMPS]:
            fused = set()
            for name in reversed([name for name, size in sizes.items() if size >= floor]):
                self.assign(name, State.FUSED)
                if self.can_copy(name):
                    fused.add(name)
                else:
                    self.assign(name, State.ROOT)
            if (total := self._total()) < lowest:
                lowest, best = total, fused
            for name in fused:
                self.assign(name, State.ROOT)
        for name in best:
            self.assign(name, State.FUSED)
        return best

    def turn_layouts(self) -> set[str]:
        """Tries giving all the Funcs that can have it the same innermost Var, and returns those that it changed.

        Turning any one of them alone would make its neighbours gather.
        """
        funcs, turned = self._graph.funcs, set[str]()
        by_var: dict[str, dict[str, Storage]] = {}
        for name, choices in self._storages.items():
            for dim in {choice.innermost for choice in choices} if funcs[name].args else ():
                by_var.setdefault(funcs[name].args[dim], {})[name] = self.storage[name]._replace(innermost=dim)
        for trial in by_var.values():
            changed = {name for name, storage in trial.items() if storage.innermost != self.storage[name].innermost}
            if len(changed - self._inlined) > 1 and self._keep_if_cheaper(
                {name: (self.states[name], trial[name]) for name in changed}
            ):
                turned |= changed
        return turned

    def store_consumers(self) -> set[str]:
        """Tries storing the inlined consumer of a Func in its place, and returns the Funcs that changed.

        A scan that is fused into the tiles of a transpose, say, passes over memory once and not once for each update.
        """
        changed: set[str] = set()
        for name in self.group_outputs():
            reader, *others = self._graph.consumers[name] or [name]
            is_free = State.FUSED in self.roles[name].states and State.ROOT in self.roles[reader].states
            if is_free and not others and reader in self._inlined and len(self._graph.funcs[name].stages) > 1:
                trial = {name: (State.FUSED, self.storage[name]), reader: (State.ROOT, self.storage[reader])}
                changed |= trial.keys() if self._keep_if_cheaper(trial) else set()
        return changed

    def fuse_into_reductions(self, names: Iterable[str]) -> set[str]:
        """Tries computing each stored Func for a few steps of the reduction that reads it, and returns what changed.

        A reduction that runs in registers has no loop over its steps to compute anything at, so it must be stored too.
        """
        changed: set[str] = set()
        for name in sorted(names, key=self.facts.rank.__getitem__):
            reader, *others = self._graph.consumers[name] or [name]
            if others or self.states[name] != State.ROOT or State.FUSED not in self.roles[name].states:
                continue
            is_in_registers = self.storage[reader].wrapped or reader in self._inlined
            if is_in_registers and any(choice.wrapped for choice in self._storages[reader]):
                stored = (State.ROOT, self.storage[reader]._replace(wrapped=False))
                trial = {name: (State.FUSED, self.storage[name]._replace(wrapped=False)), reader: stored}
                changed |= trial.keys() if self._keep_if_cheaper(trial) else set()
        return changed

    def inline_reductions(self) -> set[str]:
        """Tries each stored reduction in its reader's registers, and returns the Funcs that changed.

        A register tile may pay only once its operands are packed, and packing may pay only for a register tile.
        """
        return {
            name
            for name in reversed(self._graph.order)
            if name not in self._inlined
            and any(choice.wrapped for choice in self._storages[name])
            and not self.storage[name].wrapped
            and self._keep_if_cheaper({name: (State.INLINE, self.storage[name])})
        }

    def _keep_if_cheaper(self, trial: Mapping[str, tuple[State, Storage]]) -> bool:
        """Makes several changes at once, and lets their producers adapt before it judges them."""
        before, lowest = {name: (self.states[name], self.storage[name]) for name in self.states}, self._total()
        for name, choice in trial.items():
            self.assign(name, *choice)
        if all(map(self.can_copy, trial)):
            producers = {producer for name in trial for producer in self._graph.funcs[name].reads} - trial.keys()
            for name in sorted(producers, key=self.facts.rank.__getitem__, reverse=True):
                self._change(name, self.roles[name].states)
            if self._total() < lowest:
                return True
        for name, choice in before.items():
            self.assign(name, *choice)
        return False

    def _total(self) -> float:
        return sum(map(self.price, self.group_outputs()))

    def assign(self, name: str, state: State, storage: Storage | None = None) -> None:
        self.states[name], self.storage[name] = state, self.storage[name] if storage is None else storage
        (self._inlined.add if state == State.INLINE else self._inlined.discard)(name)

    def choices(self, name: str, states: Sequence[State]) -> list[tuple[State, Storage]]:
        return [
            (state, storage)
            for state in states
            for storage in ([self.storage[name]] if state == State.INLINE else self._storages[name])
        ]

    def can_copy(self, name: str) -> bool:
        """A Func that is fused into several groups is cloned for each, as is all that leads to it in those groups."""
        for other in (*self._reached(name), name):
            if self.states[other] == State.ROOT or self.roles[other].clonable or self.roles[other].attached:
                continue
            leads_to_fused = any(self.states[at] == State.FUSED for at in (other, *self._reached(other)))
            if leads_to_fused and len(self.groups_reading(other)) > 1:
                return False
        if self.states[name] == State.FUSED:
            callers = depth_first([name], lambda at: () if self.states[at] == State.ROOT else self._graph.consumers[at])
            shared = [at for at in callers if self.states[at] != State.ROOT and not self.roles[at].clonable]
            return all(len(self.groups_reading(at)) <= 1 or self.roles[at].attached for at in shared)
        return True

    def _change(self, name: str, states: Sequence[State]) -> bool:
        """Gives a Func the cheapest of its choices, and returns whether that is a new one."""
        start = (self.states[name], self.storage[name])
        others = [choice for choice in self.choices(name, states) if choice != start]
        if not others:
            return False
        readers = self.groups_reading(name)
        prices = {start: self._price_around(name, readers)}
        for choice in others:
            self.assign(name, *choice)
            prices[choice] = self._price_around(name, readers) * 1.001 if self.can_copy(name) else math.inf
        best = min(prices, key=prices.__getitem__)
        self.assign(name, *best)
        return best != start

    def _price_around(self, name: str, readers: Sequence[str]) -> float:
        return sum(map(self.price, [*readers, name] if self.states[name] == State.ROOT else readers))

    def _price_options(self, fusion: Fusion) -> Sequence[Options] | None:
        if self._graph.funcs[fusion.group_output].extern:
            return [Options(np.zeros(1), np.zeros(1), lambda _: None)]
        try:
            for name, inlined in fusion.funcs.items():
                is_our_choice = any(self.roles[other].states[0] != State.INLINE for other in inlined)
                for stage, body in enumerate(self.facts.stage_bodies(name, inlined) if is_our_choice else ()):
                    own = len(self.facts.bodies.of(name, stage).terms)
                    if body.has_scattered_reduction or len(body.terms) > own + _LARGEST_INLINED_BODY:
                        return None
            with np.errstate(all="ignore"):
                return self.backend_of(fusion).options(fusion)
        except TooLarge:
            return None

    def _reached(self, output: str) -> list[str]:
        funcs, states = self._graph.funcs, self.states
        return list(depth_first(funcs[output].reads, lambda at: () if states[at] == State.ROOT else funcs[at].reads))

    def _neighbourhood(self, name: str) -> set[str]:
        outputs = [*self.groups_reading(name), name]
        return {other for output in outputs for other in (output, *self._reached(output))} - {name}
