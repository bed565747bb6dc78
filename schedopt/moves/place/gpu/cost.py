"""What a kernel costs on a mid-range GPU. The figures are typical of data sheets, and fitted to no run."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from schedopt.analysis.bodies import Body
from schedopt.analysis.intervals import End, Ranges
from schedopt.analysis.regions import lengths
from schedopt.analysis.terms import Term
from schedopt.moves.place.facts import PipelineFacts
from schedopt.moves.place.operations import Pricer, stride
from schedopt.schedule.gpu_loops import WARP, Axes

_LANES = 4096  # operations in one cycle, over the whole device
_RESIDENT_THREADS = 40_000
_BYTES_PER_CYCLE = 300
_BUS_BYTES_PER_CYCLE = 8
_LAUNCH_CYCLES = 6000
_LATENCY = 6  # cycles from one operation of a thread to its next
_SHARED_BYTES_PER_CORE = 96 << 10  # blocks that take much of it leave few others to hide latency
_OPERATIONS_PER_CPU_CYCLE = 2.5
_NEAR_ACCESS, _COALESCED_ACCESS, _SCATTERED_ACCESS = 1, 3, 24  # operations, beyond the instruction
_POINT_OPERATIONS = 6  # indices and the guard
BARRIER_OPERATIONS = 12
ATOMIC_OPERATIONS = 60
_CONTENDED_CYCLES = 2  # between atomic updates of one address


class KernelCosts:
    def __init__(self, facts: PipelineFacts) -> None:
        self._facts = facts
        self._pricer = Pricer(facts.vector_bytes, {}, facts.trips)
        self._known: dict[tuple[object, ...], float] = {}

    def operations(
        self, stage: tuple[str, int], funcs: Mapping[str, frozenset[str]], axes: Axes, group_output: str
    ) -> float:
        """Of one iteration of the stage's loops. `funcs` are those of the kernel, with what is inlined into each."""
        facts, (name, number) = self._facts, stage
        reads = facts.bodies.of(name, number, funcs[name]).accesses
        near = frozenset(other for other in (name, *reads) if other in funcs and other != group_output)
        if (key := (stage, funcs[name], axes, near)) not in self._known:
            whole = facts.regions.whole[name].loops[number]
            unrolled = tuple((var, range(int(whole[var][0]), int(whole[var][1]) + 1)) for var in axes.unrolled)
            body = facts.bodies.of(name, number, funcs[name], unrolled)
            self._known[key] = self._count(name, body, next(iter(axes.threads), ""), near) / len(body.places)
        return self._known[key]

    def _count(self, name: str, body: Body, across: str, near: frozenset[str]) -> float:
        def access(buffer: str, indices: Sequence[Term]) -> float:
            if buffer in near:
                return _NEAR_ACCESS
            moving = [stride(index, across) for index in indices]
            together = not any(step != 0 for step in moving[1:]) and all(abs(step or 0) <= 4 for step in moving[:1])
            return _COALESCED_ACCESS if together else _SCATTERED_ACCESS

        trips = self._facts.trips
        loads = sum(
            access(load.name, load.args) * math.prod(trips[var] for var in load.vars if var in trips)
            for load in body.loads
        )
        arithmetic = self._pricer.cycles(name, 0, body, None, 1, hoisted=False) * _OPERATIONS_PER_CPU_CYCLE
        return arithmetic + loads + sum(access(name, place) for place in body.places) + _POINT_OPERATIONS


def thread_slots(ranges: Ranges, axes: Axes, counts: Sequence[End]) -> tuple[End, End]:
    """The iterations that a block pays for, idle lanes of a warp included, and those of its busiest thread."""
    extents = dict(zip(ranges, lengths(ranges.values()), strict=True))
    spread = [extents.pop(var) for var in axes.threads]
    serial = math.prod(extents.values())
    across = np.minimum(counts[0], WARP) if spread else 1
    paid = math.prod(np.ceil(n / unit) * unit for n, unit in zip(spread, (across, WARP / across), strict=False))
    paid = paid if len(spread) > 1 else paid * WARP / across
    return serial * paid, serial * math.prod(np.ceil(n / count) for n, count in zip(spread, counts, strict=False))


def kernel_cycles(operations: End, longest_thread: End, moved_bytes: End, shared_bytes: End = 0) -> End:
    computing = np.maximum(operations / _LANES, longest_thread * _LATENCY) * (1 + shared_bytes / _SHARED_BYTES_PER_CORE)
    moving = moved_bytes / _BYTES_PER_CYCLE
    return _LAUNCH_CYCLES + np.maximum(computing, moving) + 0.3 * np.minimum(computing, moving)


def contention_cycles(updates: float, addresses: float, points: float) -> float:
    """The threads that run at once belong to few of the `points` of the pure Vars, and meet at their addresses."""
    running = min(points, max(1, _RESIDENT_THREADS * points / updates))
    return _CONTENDED_CYCLES * updates / max(1, addresses * running / points)


def transfer_cycles(size: float) -> float:
    return _LAUNCH_CYCLES + size / _BUS_BYTES_PER_CYCLE


def whole_buffer_toll(size: float) -> float:
    """Device memory is scarce, so a buffer is charged as if it were moved several times more."""
    return 6 * size / _BYTES_PER_CYCLE
