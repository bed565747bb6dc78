"""Estimates the time of a GPU kernel, from the operations of its threads and the bytes that it moves."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from schedopt.analysis.bodies import Body, Unroll
from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.intervals import End, Ranges
from schedopt.analysis.regions import lengths, volume
from schedopt.analysis.strides import stride
from schedopt.analysis.terms import Term
from schedopt.cost.machine import Machine
from schedopt.cost.operations import LONGEST_SHUFFLED_STRIDE, OperationCounter, repeats
from schedopt.cost.stage import Definition
from schedopt.cost.weights import GPU_WEIGHTS, PREFERENCES
from schedopt.schedule.gpu_loops import WARP, Axes


class KernelCosts:
    """Counts the operations of stages, and remembers the counts."""

    def __init__(self, facts: PipelineFacts) -> None:
        self._facts = facts
        self._known: dict[tuple[object, ...], float] = {}

    def operations(self, stage: tuple[str, int], funcs: Mapping[str, frozenset[str]], axes: Axes, output: str) -> float:
        """Returns the operations in one iteration of a stage's loops.

        `funcs` maps each Func of the kernel to what is inlined into it. All of them but `output` are in shared memory
        or registers, where an access is cheap.
        """
        facts, (name, number) = self._facts, stage
        reads = facts.bodies.of(name, number, funcs[name]).accesses
        near = frozenset(other for other in (name, *reads) if other in funcs and other != output)
        if (key := (stage, funcs[name], axes, near)) not in self._known:
            whole, extents = facts.regions.whole[name].loops[number], facts.extents(name, number)
            unrolled = tuple(Unroll(var, extents[var], int(whole[var][0])) for var in axes.unrolled)
            body = facts.bodies.of(name, number, funcs[name], unrolled=unrolled)
            self._known[key] = _operations(facts, name, body, next(iter(axes.threads), ""), near) / len(body.places)
        return self._known[key]


def _operations(facts: PipelineFacts, name: str, body: Body, across: str, near: Collection[str]) -> float:
    """Returns the weighted operations of a body, when neighbouring threads differ in the Var `across`.

    An access to device memory is cheaper if those threads touch neighbouring addresses. The buffers in `near` are not
    in device memory.
    """

    def access(buffer: str, indices: Sequence[Term]) -> float:
        if buffer in near:
            return GPU_WEIGHTS.near_access
        strides = facts.strides.get(buffer) or [1, *[math.inf] * len(indices)]
        moves = [step * strides[dim] for dim, index in enumerate(indices) if (step := stride(index, across))]
        is_coalesced = abs(sum(moves)) <= LONGEST_SHUFFLED_STRIDE
        return GPU_WEIGHTS.coalesced_access if is_coalesced else GPU_WEIGHTS.scattered_access

    counts = OperationCounter(facts, Machine(1), {}, None, 1).count(name, body, hoisted=False)
    instructions = sum(
        count * (1 if feature.startswith("scalar") else GPU_WEIGHTS.special_function)
        for feature, count in counts.items()
    )
    loads = sum(access(load.name, load.args) * repeats(facts, load.vars) for load in body.loads)
    return instructions + loads + sum(access(name, place) for place in body.places) + GPU_WEIGHTS.point


def stage_operations(facts: PipelineFacts, stage: Definition) -> float:
    """Returns the operations of a stage over its whole region, with threads along its first Var."""
    across = next(iter(facts.graph.funcs[stage.name].args), "")
    points = volume(facts.regions.whole[stage.name].loops[stage.number].values())
    return float(points * _operations(facts, stage.name, facts.bodies.of(*stage), across, ()))


def thread_slots(ranges: Ranges, axes: Axes, counts: Sequence[End]) -> tuple[End, End]:
    """Returns the iterations that a block pays for, idle lanes of a warp included, and those of its busiest thread."""
    extents = dict(zip(ranges, lengths(ranges.values()), strict=True))
    spread = [extents.pop(var) for var in axes.threads]
    serial = math.prod(extents.values())
    across = np.minimum(counts[0], WARP) if spread else 1
    paid = math.prod(np.ceil(n / unit) * unit for n, unit in zip(spread, (across, WARP / across), strict=False))
    paid = paid if len(spread) > 1 else paid * WARP / across
    return serial * paid, serial * math.prod(np.ceil(n / count) for n, count in zip(spread, counts, strict=False))


def kernel_cycles(operations: End, longest_thread: End, moved_bytes: End, shared_bytes: End = 0) -> End:
    """Returns the cycles of one launch.

    Computing is limited by the device's throughput or by its longest thread. Shared memory slows it, since fewer blocks
    then fit on a core. Computing and moving bytes overlap, though not perfectly.
    """
    weights = GPU_WEIGHTS
    computing = np.maximum(operations / weights.operations_per_cycle, longest_thread * weights.latency)
    computing = computing * (1 + shared_bytes / weights.shared_bytes_per_core)
    moving = moved_bytes / weights.bytes_per_cycle
    return weights.launch + np.maximum(computing, moving) + weights.overlap_loss * np.minimum(computing, moving)


def whole_func_cycles(operations: float, moved_bytes: float, launches: float) -> float:
    """Returns the cycles of a Func that is computed whole, in the given number of launches."""
    return float(kernel_cycles(operations, 0, moved_bytes) + (launches - 1) * GPU_WEIGHTS.launch)


def contention_cycles(updates: float, addresses: float, points: float) -> float:
    """Returns the cycles that atomic updates lose by waiting for each other.

    The threads that run at once work on only some of the `points`, so they compete for only that share of the
    `addresses`.
    """
    running = min(points, max(1, GPU_WEIGHTS.resident_threads * points / updates))
    return GPU_WEIGHTS.contention * updates / max(1, addresses * running / points)


def transfer_cycles(size: float) -> float:
    """Returns the cycles to copy `size` bytes between the host and the device."""
    return GPU_WEIGHTS.launch + size / GPU_WEIGHTS.bus_bytes_per_cycle


def whole_buffer_toll(size: float) -> float:
    """Returns the cycles charged for storing a buffer whole, so that a near tie goes to the smaller plan."""
    return PREFERENCES.device_buffer_moves * size / GPU_WEIGHTS.bytes_per_cycle
