"""The GPU backend of the placement search.

Each stage of a group's output becomes a kernel. A member of the group is computed for each block in shared memory, or
by each thread for itself:

    gpu_blocks:
      gpu_threads: produce a            a shared member, followed by a barrier
      gpu_threads:
        produce b                       a member that each thread keeps
        output(x, y) = ...

A reduction with too few points to fill the device may instead be spread over threads, with `atomic` or `rfactor`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.gpu_support import has_atomics, shares_several_types, why_on_host
from schedopt.analysis.intervals import End
from schedopt.analysis.reductions import commutes
from schedopt.analysis.regions import Needs, volume
from schedopt.cost import gpu as cost
from schedopt.cost.stage import InnerLoops
from schedopt.cost.weights import CPU_WEIGHTS, GPU_WEIGHTS, PREFERENCES
from schedopt.ir.gpu import limits_of
from schedopt.moves.place.backend import Fusion, Options, Written
from schedopt.moves.place.cpu.backend import CpuBackend
from schedopt.moves.place.decisions import GroupDecision, Restrictions
from schedopt.moves.place.gpu.block import Blocks, shapes
from schedopt.moves.place.gpu.threads import ThreadAnalysis
from schedopt.moves.place.gpu.writer import GpuWriter
from schedopt.schedule.directives import Directive
from schedopt.schedule.gpu_loops import WARP, Axes, Launch
from schedopt.schedule.names import MadeLabels

_LANES = (64, 256, 1024)
_FEW_THREADS = 1 << 14  # A reduction with more points than this gains nothing from being split.
_MOST_MEMBERS = 16  # A driver takes long to compile more members, and their halos add up.
_MOST_BUFFERS = 24  # Metal binds at most 31 buffers to a kernel.


@dataclass(frozen=True)
class _Launches:
    """The candidate launches of one stage, with the cycles and the scratch bytes of each."""

    launches: list[Launch]
    cycles: np.ndarray
    scratch: np.ndarray
    members: frozenset[str] = frozenset()


class GpuBackend:
    def __init__(
        self, facts: PipelineFacts, restrictions: Restrictions, reassociate: bool, on_host: CpuBackend
    ) -> None:
        """`on_host` is the CPU backend, which takes the groups that no kernel can compute."""
        self._facts, self._on_host, self._reassociate = facts, on_host, reassociate
        self._limits = limits_of(facts.target)
        self._shared_room = self._limits.shared_bytes * restrictions.shared_memory
        self._splits_reductions = restrictions.helper_funcs
        self._analysis, self._costs = ThreadAnalysis(facts), cost.KernelCosts(facts)
        self._blocks = Blocks(facts, self._costs)
        self._host_reasons: dict[tuple[str, frozenset[str]], str] = {}
        self._writer = GpuWriter(facts, self._analysis)

    def options(self, fusion: Fusion, decided: GroupDecision | None = None) -> Sequence[Options] | None:
        facts, weight = self._facts, self._on_host.costs.weights.device_cycle
        if self._why_on_host(fusion):
            found = self._on_host.options(fusion, decided)
            copying, scale = cost.transfer_cycles(facts.buffer_bytes[fusion.output]) * weight, CPU_WEIGHTS.device_cycle
            return found and [Options(way.cycles * scale + copying, way.scratch * 0, way.tiling) for way in found]
        bodies = [body for name, inlined in fusion.funcs.items() for body in facts.stage_bodies(name, inlined)]
        if len(fusion.members) > _MOST_MEMBERS or any(
            not self._analysis.sized_by_params(body).isdisjoint(fusion.members) for body in bodies
        ):
            return None
        stages = [self._launches(fusion, number) for number in range(len(facts.graph.funcs[fusion.output].stages))]
        # A member is computed at one loop, which belongs to one kernel.
        if sum(len(ways.members) for ways in stages) > len(frozenset().union(*(ways.members for ways in stages))):
            return None
        fixed: float = PREFERENCES.gpu_code_term * sum(len(body.terms) + 25 for body in bodies)
        if fusion.output not in facts.graph.outputs:
            fixed += cost.whole_buffer_toll(facts.buffer_bytes[fusion.output])
        if len({name for body in bodies for name in body.accesses} - fusion.funcs.keys()) > _MOST_BUFFERS:
            fixed *= 100
        options = []
        for number, ways in enumerate(stages):
            chosen = decided and decided.tilings[number]
            kept = [ways.launches.index(chosen)] if isinstance(chosen, Launch) else list(range(len(ways.launches)))
            cycles, launches = ways.cycles[kept] + (0 if number else fixed), [ways.launches[at] for at in kept]
            options.append(Options(cycles * weight, ways.scratch[kept], launches.__getitem__))
        return options

    def inner_loops(self, fusion: Fusion) -> tuple[tuple[InnerLoops, ...], ...]:
        return self._on_host.inner_loops(fusion) if self._why_on_host(fusion) else ()

    def write(self, fusion: Fusion, decided: GroupDecision, labels: Mapping[str, str], made: MadeLabels) -> Written:
        label = labels[fusion.output]
        if reason := self._why_on_host(fusion):
            written = self._on_host.write(fusion, decided, labels, made)
            written.reasons[label], written.left_on_host[label] = f"it stays on the host, since {reason}", reason
            return written
        written = self._writer.group(
            fusion, [each for each in decided.tilings if isinstance(each, Launch)], labels, made
        )
        if not self._facts.is_stored_as_given(fusion.output):
            written.directives.insert(0, Directive(label, "compute_root"))
        return written

    def _why_on_host(self, fusion: Fusion) -> str:
        facts = self._facts
        for name, inlined in fusion.funcs.items():
            if (name, inlined) not in self._host_reasons:
                terms = (term for body in facts.stage_bodies(name, inlined) for term in body.terms)
                self._host_reasons[name, inlined] = why_on_host(facts.graph.funcs[name], terms, facts.target)
            if reason := self._host_reasons[name, inlined]:
                return reason
        return ""

    def _launches(self, fusion: Fusion, number: int) -> _Launches:
        """Prices every way to launch one stage of the group's output."""
        facts, func = self._facts, self._facts.graph.funcs[fusion.output]
        body = facts.stage_bodies(func.name, fusion.inlined[0])[number]
        has_members = not body.accesses.keys().isdisjoint(fusion.members)
        ways = [self._tiled(fusion, number, self._analysis.axes(func.name, number, body), has_members)]
        extents, stage = facts.extents(func.name, number), func.stages[number]
        points = math.prod(extents[var] for var in func.pure_vars(stage))
        any_order = commutes(func, stage, floats=self._reassociate and "strict_float" not in facts.target.split("-"))
        if self._splits_reductions and points < _FEW_THREADS and any_order and not has_members:
            if has_atomics(func.types[0], facts.target):
                axes = self._analysis.axes(func.name, number, body, rvars=True)
                ways.append(self._atomic(fusion, number, axes, points))
            ways.append(self._partial_results(fusion, number, points))
        return _Launches(
            [launch for each in ways for launch in each.launches],
            np.concatenate([each.cycles for each in ways]),
            np.concatenate([each.scratch for each in ways]),
            ways[0].members,
        )

    def _tiled(self, fusion: Fusion, number: int, axes: Axes, has_members: bool, extra: float = 0) -> _Launches:
        """Prices each shape of block. One that needs too much shared memory costs infinitely many cycles.

        `extra` is added to the operations of each point.
        """
        facts, kernel, funcs = self._facts, (fusion.output, number), fusion.funcs
        launches, threads, tiles = shapes(axes, self._limits.threads, has_members)
        members, needs = self._analysis.members(fusion, number, axes, self._analysis.tile(kernel, axes, tiles))
        shared = self._blocks.shared_bytes(funcs, fusion.output, members)
        allowed = (shared <= self._shared_room) & bool(axes.threads or not members)
        types = {kind for name in members if not members[name].owner for kind in facts.graph.funcs[name].types}
        allowed &= len(types) <= 1 or shares_several_types(facts.target)
        cycles = np.full(len(launches), np.inf)
        if np.any(allowed):
            extents, func = facts.extents(*kernel), facts.graph.funcs[fusion.output]
            held: dict[str, End] = {var: 1 for var in func.pure_vars(func.stages[number]) if var not in axes.unrolled}
            held |= dict(zip(axes.threads, tiles, strict=True))
            blocks = math.prod(np.ceil(extents[var] / size) for var, size in held.items())
            tile = {var: (1, np.minimum(held.get(var, extent), extent)) for var, extent in extents.items()}
            operations, longest = self._blocks.work(funcs, kernel, axes, tile, members, threads, extra)
            found = cost.kernel_cycles(
                operations * blocks, longest, self._moved_bytes(fusion.output, needs, blocks), shared
            )
            cycles = np.where(allowed & ~np.isnan(found), found, cycles)
        return _Launches(launches, cycles, np.zeros(len(launches)), frozenset(members))

    def _moved_bytes(self, output: str, needs: Needs, blocks: End) -> End:
        """Returns the bytes that a kernel moves to and from device memory.

        No buffer counts more than once, since what neighbouring blocks both read comes from the cache.
        """
        facts = self._facts
        read = (
            np.fmin(volume(region) * facts.element_bytes(name) * blocks, facts.buffer_bytes.get(name, 0))
            for name, region in needs.items()
        )
        return facts.buffer_bytes[output] + sum(read)

    def _atomic(self, fusion: Fusion, number: int, axes: Axes, points: int) -> _Launches:
        """Prices a reduction whose RVars are spread over threads that update the result atomically."""
        facts = self._facts
        ways = self._tiled(fusion, number, axes, has_members=False, extra=GPU_WEIGHTS.atomic)
        updates = math.prod(facts.extents(fusion.output, number).values())
        addresses = facts.buffer_bytes[fusion.output] / facts.element_bytes(fusion.output)
        launches = [replace(launch, atomic=True) for launch in ways.launches]
        return _Launches(launches, ways.cycles + cost.contention_cycles(updates, addresses, points), ways.scratch)

    def _partial_results(self, fusion: Fusion, number: int, points: int) -> _Launches:
        """Prices an `rfactor` as three kernels, which clear, fill and merge the partial results."""
        facts, stage = self._facts, self._facts.graph.funcs[fusion.output].stages[number]
        extents, axes = facts.extents(fusion.output, number), Axes((stage.rvars[0].var,))
        lanes = np.array(_LANES, float)
        each = self._costs.operations((fusion.output, number), fusion.funcs, axes, fusion.output)
        first, updates = extents[axes.threads[0]], math.prod(extents.values())
        scratch = lanes * facts.buffer_bytes[fusion.output]
        serial = np.ceil(first / lanes) * updates / first / points
        merged = facts.buffer_bytes[fusion.output] / facts.element_bytes(fusion.output)
        cycles = (
            cost.kernel_cycles(0, 0, scratch)
            + cost.kernel_cycles(serial * lanes * points * each, serial * each, 2 * scratch + 4 * updates)
            + cost.kernel_cycles(WARP * lanes * merged * each, lanes * each * merged / points, scratch)
            + cost.whole_buffer_toll(1) * scratch
        )
        return _Launches([Launch(axes, (), (), lanes=count) for count in _LANES], cycles, scratch)
