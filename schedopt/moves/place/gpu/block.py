"""Describes one block of a kernel: the shapes that it may take, its work and its shared memory."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.intervals import End, Ranges
from schedopt.analysis.regions import volume
from schedopt.analysis.shared_memory import SharedBuffer, packed_bytes, shared_point_bytes
from schedopt.cost import gpu as cost
from schedopt.cost.weights import GPU_WEIGHTS
from schedopt.ir.gpu import limits_of
from schedopt.moves.place.gpu.threads import Member, StageName
from schedopt.schedule.gpu_loops import WARP, Axes, Launch

Inlined = Mapping[str, frozenset[str]]  # the Funcs of a kernel, with what is inlined into each
_MOST_THREADS = 256  # Larger blocks may run out of registers.


class Shapes(NamedTuple):
    """Candidate launches. `threads` and `tiles` hold one array for each axis, with an entry for each launch."""

    launches: list[Launch]
    threads: list[np.ndarray]
    tiles: list[np.ndarray]


@cache
def shapes(axes: Axes, most_threads: int, has_members: bool) -> Shapes:
    """Returns the shapes of block that are worth pricing.

    A kernel with members also tries tiles that are a little narrower than its threads. The members are wider than the
    tile by their halo, and then still fit in the same warps.
    """
    planes = [(WARP, min(most_threads, _MOST_THREADS) // WARP), (16, 8), (8, 8)]
    plain: list[Sequence[tuple[int, ...]]] = [[()], [(WARP,), (4 * WARP,)], planes]
    launches = [Launch(axes, shape, shape) for shape in plain[len(axes.threads)]]
    for across, down in planes[:2] if has_members and len(axes.threads) == 2 else ():
        widths = [times * across - halo for times in (1, 2) for halo in (0, 2, 4, 8, 16) if halo < across]
        launches += [Launch(axes, (across, down), (w, times * down)) for w in widths for times in (1, 2, 3, 4)]
    threads = list(np.array([launch.threads for launch in launches], float).T) or [np.ones(1)]
    return Shapes(launches, threads, list(np.array([launch.tile for launch in launches], float).T))


class Blocks:
    """Measures one block for all the candidate shapes at once."""

    def __init__(self, facts: PipelineFacts, costs: cost.KernelCosts) -> None:
        self._facts, self._costs = facts, costs
        self._limits = limits_of(facts.target)

    def work(
        self,
        funcs: Inlined,
        kernel: StageName,
        axes: Axes,
        tile: Ranges,
        members: Mapping[str, Member],
        threads: Sequence[End],
        extra: float,
    ) -> tuple[End, End]:
        """Returns the operations of one block, and those of its busiest thread. Each point costs `extra` more."""
        stages = {kernel: (axes, tile)}
        kept: dict[StageName, float] = {}  # what each stage spends, for one point, on the members that its threads keep
        for name, member in members.items():
            stages |= {(name, at): (each, member.computed.loops[at]) for at, each in enumerate(member.axes)}
            if member.owner:
                kept[member.owner] = kept.get(member.owner, 0) + sum(
                    self._costs.operations((name, at), funcs, Axes(()), kernel[0]) * np.max(volume(own.values()))
                    for at, own in enumerate(member.computed.loops)
                )
        barriers = (len(stages) - 1) * GPU_WEIGHTS.barrier
        total, longest = barriers * math.prod(threads), barriers
        for stage, (spread, loops) in stages.items():
            each = self._costs.operations(stage, funcs, spread, kernel[0]) + extra
            if stage in kept:
                pure = self._facts.graph.funcs[stage[0]].args
                each += kept[stage] / volume(
                    at for var, at in loops.items() if var in spread.unrolled or var not in pure
                )
            paid, busiest = cost.thread_slots(loops, spread, threads)
            total, longest = total + paid * each, longest + busiest * each
        return total, longest

    def shared_bytes(self, funcs: Inlined, output: str, members: Mapping[str, Member]) -> End:
        """Returns the shared memory of one block, when its members are computed producers first."""
        shared = [name for name in members if not members[name].owner][::-1]
        steps = {name: index for index, name in enumerate([*shared, output])}
        last_read: dict[str, int] = {}
        for name in (*members, output) if shared else ():
            owner = members[name].owner if name in members else None
            for body in self._facts.stage_bodies(name, funcs[name]):
                for read in body.accesses:
                    last_read[read] = max(last_read.get(read, 0), steps[owner[0] if owner else name])
        buffers = []
        for name in shared:
            func = self._facts.graph.funcs[name]
            size = volume(members[name].computed.stored) * shared_point_bytes(func, self._limits)
            # Some targets keep the slots of each type apart. Assuming that of all of them errs on the safe side.
            buffers.append(SharedBuffer(steps[name], last_read[name], size, func.types))
        return packed_bytes(buffers)
