"""The schedules that a pipeline may have in one Setting: which are legal, what groups they make, and their prices."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from schedopt.analysis.bodies import TooLarge, is_pointwise_reduction
from schedopt.analysis.facts import PipelineFacts
from schedopt.cost.machine import Machine
from schedopt.cost.weights import CpuWeights
from schedopt.ir.graph import depth_first
from schedopt.moves.place.backend import Backend, Fusion, Options
from schedopt.moves.place.cpu.backend import CpuBackend
from schedopt.moves.place.cpu.layouts import innermost_choices
from schedopt.moves.place.decisions import Decisions, FuncDecision, Setting, Tiling, var_names
from schedopt.moves.place.gpu.backend import GpuBackend
from schedopt.moves.place.strips import StripBackend
from schedopt.problem.problem import Candidate
from schedopt.problem.roles import Decided, State, assign_roles

_LARGEST_INLINED_BODY = 1500  # Terms
_WORK_FOR_A_TERM, _WORK_FOR_A_FUNC, _FUNCS_FOR_A_GROUP = 0.012, 0.06, 10


@dataclass(eq=False)
class Space:
    setting: Setting
    start: Candidate  # with the setting's rfactors applied
    facts: PipelineFacts  # about `start`, or one slice of it
    decided: Decided
    inner_bytes: Mapping[str, int]  # what each Func already allocates inside its author's loops
    reassociate: bool
    weights: CpuWeights

    def __post_init__(self) -> None:
        facts, restrictions, self.graph = self.facts, self.setting.restrictions, self.facts.graph
        machine = Machine.of(facts.target, facts.case.threads)
        has_helpers = restrictions.helper_funcs and not machine.gpu
        self.roles = assign_roles(self.graph, replace(self.decided, may_stage_inputs=has_helpers))
        if not restrictions.clones:
            self.roles = {name: replace(role, clonable=False) for name, role in self.roles.items()}
        self.storages = self._storages(has_helpers, bool(machine.gpu))
        cpu = CpuBackend(facts, machine, restrictions, self.reassociate, self.weights)
        self._chooser, self._priced_funcs = cpu.chooser, 0
        self.costs, self.is_on_gpu = cpu.costs, bool(machine.gpu)
        self._own: Backend = GpuBackend(facts, restrictions, self.reassociate, on_host=cpu) if machine.gpu else cpu
        self._strips = StripBackend(facts, cpu, self.roles, self.inner_bytes)
        self._reads = {name: func.reads for name, func in self.graph.funcs.items()}
        self._options: dict[Fusion, Sequence[Options] | None] = {}

    @property
    def plainest(self) -> Decisions:
        """The decisions that a search starts from, with all that can be stored whole."""
        funcs = tuple(
            (name, FuncDecision(role.states[0], *self.storages[name][0])) for name, role in self.roles.items()
        )
        return Decisions(self.setting, var_names(self.graph), funcs)

    @property
    def work(self) -> float:
        """How much has been priced so far, in units of a millisecond or two. Budgets go by this, and not by a clock."""
        return self._priced_funcs * _WORK_FOR_A_FUNC + self._chooser.priced_terms * _WORK_FOR_A_TERM

    def may_wrap(self, name: str) -> bool:
        return any(wrapped for _, wrapped in self.storages[name])

    def if_legal(self, decisions: Decisions, changes: Mapping[str, FuncDecision]) -> Iterator[Decisions]:
        """Yields the decisions with these changes, unless Halide or the pipeline's author rules them out."""
        if all(change.state in self.roles[name].states for name, change in changes.items()):
            changed = decisions.changing(changes)
            if all(self._can_copy(changed, name) for name in changes):
                yield changed

    def all_fused(self, decisions: Decisions, least_bytes: float = 0) -> Decisions:
        """Returns the decisions with each whole buffer of at least that size fused, wherever that is legal."""
        for name in reversed([name for name in decisions.roots if self.facts.buffer_bytes[name] >= least_bytes]):
            decisions = next(
                self.if_legal(decisions, {name: decisions.of[name]._replace(state=State.FUSED)}), decisions
            )
        return decisions

    def reached(self, decisions: Decisions, name: str) -> list[str]:
        """Returns the Funcs that one reads, directly or through those not stored whole, producers first."""
        return self._in_order(_beyond([name], self._reads, decisions.roots))

    def groups_reading(self, decisions: Decisions, names: Iterable[str]) -> list[str]:
        return self._in_order(_beyond(names, self.graph.consumers, decisions.roots) & decisions.roots.keys())

    def _in_order(self, names: Iterable[str]) -> list[str]:
        return sorted(names, key=self.facts.rank.__getitem__)

    def fusion(self, decisions: Decisions, output: str) -> Fusion:
        """Returns the group of a Func that is stored whole."""
        reached = self.reached(decisions, output)[::-1]
        stored = [name for name in (output, *reached) if name not in decisions.inlined]
        funcs = (output, *(name for name in stored if name not in decisions.roots))
        return Fusion(
            output=output,
            members=funcs[1:],
            inlined=tuple(self.facts.bodies.inlined_in(name, decisions.inlined) for name in funcs),
            wrapped=frozenset(name for name in funcs if decisions.of[name].wrapped),
            innermost=tuple((name, dim) for name in stored if (dim := decisions.of[name].innermost)),
            blocks=decisions.of[output].blocks,
            hosts=tuple((name, row) for name in funcs[1:] if (row := decisions.of[name].hosts_along) is not None),
        )

    def backend_of(self, fusion: Fusion) -> Backend:
        is_authors = any(self.roles[name].authored or self.roles[name].attached for name in fusion.funcs)
        return self._strips if is_authors else self._own

    def options(self, fusion: Fusion) -> Sequence[Options] | None:
        """Returns the ways to tile each stage of a group's output, or None if no backend can write the group."""
        if fusion not in self._options:
            self._priced_funcs += _FUNCS_FOR_A_GROUP + len(fusion.members)
            try:
                self._options[fusion] = self._priced(fusion)
            except TooLarge:
                self._options[fusion] = None
        return self._options[fusion]

    def is_writable(self, decisions: Decisions) -> bool:
        options = (self.options(self.fusion(decisions, name)) for name in decisions.roots)
        return all(stages and all(len(stage.front) for stage in stages) for stages in options)

    def _priced(self, fusion: Fusion) -> Sequence[Options] | None:
        if self.graph.funcs[fusion.output].extern:
            return [Options(np.zeros(1), np.zeros(1), lambda _: Tiling())]
        for name, inlined in fusion.funcs.items():
            is_our_choice = any(self.roles[other].states[0] != State.INLINE for other in inlined)
            for stage, body in enumerate(self.facts.stage_bodies(name, inlined) if is_our_choice else ()):
                own = len(self.facts.bodies.of(name, stage).terms)
                if body.has_scattered_reduction or len(body.terms) > own + _LARGEST_INLINED_BODY:
                    return None
        with np.errstate(all="ignore"):
            return self.backend_of(fusion).options(fusion)

    def _can_copy(self, decisions: Decisions, name: str) -> bool:
        """A Func that is fused into several groups is cloned for each, as is all that leads to it in those groups."""

        def leads_to_fused(start: str) -> bool:
            return any(decisions.of[at].state is State.FUSED for at in (start, *self.reached(decisions, start)))

        roots, consumers = decisions.roots, self.graph.consumers
        is_fused = decisions.of[name].state is State.FUSED
        callers = depth_first([name], lambda at: () if at in roots else consumers[at]) if is_fused else [name]
        return not any(
            leads_to_fused(at) and len(self.groups_reading(decisions, [at])) > 1
            for at in (*self.reached(decisions, name), *callers)
            if not (at in roots or self.roles[at].clonable or self.roles[at].attached)
        )

    def _storages(self, has_helpers: bool, on_gpu: bool) -> dict[str, list[tuple[int, bool]]]:
        """Returns the ways to store each Func, as its innermost dimension and whether it is wrapped."""
        funcs = self.graph.funcs
        ours = [name for name, role in self.roles.items() if len(role.states) > 1 and not role.authored and not on_gpu]
        free = {name for name in ours if funcs[name].storage_order == funcs[name].args}
        storages = {}
        for name, dims in innermost_choices(self.facts, free).items():
            func = funcs[name]
            is_reduction = is_pointwise_reduction(func) and any(stage.rvars for stage in func.stages)
            can_wrap = has_helpers and is_reduction and name in free and State.INLINE in self.roles[name].states
            wrappings = (True, False) if can_wrap and not func.wrappers else (False,)
            storages[name] = [(dim, wrapped) for dim in dims for wrapped in wrappings]
        return storages


def _beyond(names: Iterable[str], edges: Mapping[str, Sequence[str]], ends: Container[str]) -> set[str]:
    """Returns what the edges lead to from `names`, without passing through `ends`. The search spends much time here."""
    pending = [at for name in names for at in edges[name]]
    found: set[str] = set()
    while pending:
        if (at := pending.pop()) not in found:
            found.add(at)
            pending += () if at in ends else edges[at]
    return found
