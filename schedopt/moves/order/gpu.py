"""Refines an order for a GPU, where it decides more than the device peak.

Inside a block, the order decides which shared buffers can take each other's place. At root, it decides how often the
work switches between the host and the device.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from schedopt.analysis.level_problem import LevelSteps, TracedSizes
from schedopt.analysis.nest_problem import Orders
from schedopt.analysis.shared_memory import SharedBuffer, packed_bytes
from schedopt.ir.case import Case
from schedopt.ir.gpu import GpuUse
from schedopt.ir.graph import ROOT, Level
from schedopt.ir.trace import HOST, Trace
from schedopt.solvers.order import solve
from schedopt.solvers.steps import Buffer, StepProblem, peak_bytes

_MOVES = 300_000  # the moves that the search for fewer switches may weigh


def refined(
    levels: Mapping[Level, LevelSteps], orders: Orders, root: StepProblem, trace: Trace, case: Case, effort: float
) -> Orders:
    """Returns orders with less shared memory and fewer switches, and no higher device peak.

    `root` is the problem of the root level, in device bytes. A schedule with no kernel is ordered for the host's peak.
    """
    assert trace.gpu is not None
    found = {level: _order_in_block(steps, trace, case, effort) for level, steps in levels.items() if level != ROOT}
    steps = levels[ROOT]
    host = steps.problem(TracedSizes(steps.nest, trace, case, HOST), {})
    launching = {steps.step_of(kernel.func) for kernel in trace.gpu.kernels}
    if not launching:
        found[ROOT] = min(steps.given, solve(host, effort).order, key=lambda order: peak_bytes(host, order))
    elif len(launching) < len(root.steps):
        found[ROOT] = fewest_switches(root, host, launching, tuple(orders[ROOT]), effort)
    return {**orders, **{level: order for level, order in found.items() if order is not None}}


def _order_in_block(steps: LevelSteps, trace: Trace, case: Case, effort: float) -> tuple[int, ...] | None:
    """Returns the order with the least shared memory found, or None if the level has too few shared buffers."""
    assert trace.gpu is not None
    buffers = _shared_buffers(steps, trace.gpu)
    if len(buffers) < 3:
        return None
    plain = steps.problem(TracedSizes(steps.nest, trace, case), {})
    problem = StepProblem(tuple(replace(step, scratch=0) for step in plain.steps), buffers)
    order = solve(problem, effort).order
    # Whether Halide will know the sizes is not known here, so the order must be no worse either way.
    gains = [
        _shared_bytes(buffers, steps.given, known) - _shared_bytes(buffers, order, known) for known in (True, False)
    ]
    return order if min(gains) >= 0 < max(gains) else steps.given


def _shared_buffers(steps: LevelSteps, gpu: GpuUse) -> tuple[Buffer, ...]:
    nest = steps.nest
    sizes = {name: size for kernel in gpu.kernels for name, size in kernel.shared.items()}
    buffers = []
    for name in nest.graph.order:
        if name in sizes and nest.storage_level(name) == steps.level:
            users = {stored for user in nest.graph.consumers[name] for stored in nest.computed_in(user)}
            readers = set(map(steps.step_of, users)) - {steps.step_of(name)}
            buffers.append(Buffer(sizes[name], steps.step_of(name), tuple(sorted(readers))))
    return tuple(buffers)


def _shared_bytes(buffers: Sequence[Buffer], order: Sequence[int], constant_sizes: bool) -> int:
    position = {step: index for index, step in enumerate(order)}
    lives = (
        SharedBuffer(
            position[buffer.writer], max(map(position.__getitem__, (buffer.writer, *buffer.readers))), buffer.size
        )
        for buffer in buffers
    )
    return int(packed_bytes(lives, constant_sizes=constant_sizes))


def switches(order: Sequence[int], launching: set[int]) -> int:
    """Counts how often the work passes between the device and the host. Each time means a wait, and often copies.

    `launching` holds the steps that launch kernels.
    """
    return sum((first in launching) != (then in launching) for first, then in pairwise(order))


def fewest_switches(
    device: StepProblem, host: StepProblem, launching: set[int], start: tuple[int, ...], effort: float
) -> tuple[int, ...]:
    """Returns the order with the fewest switches found, and among those the lowest peak on the host.

    It is a beam search over sets of finished steps, and it keeps within the device peak of `start`.
    """
    count, limit = len(device.steps), peak_bytes(device, start)
    needs = [sum(1 << other for other in set(step.after)) for step in device.steps]
    on_device, on_host = _LiveBytes(device), _LiveBytes(host)
    # A key is the finished set and whether its last step ran on the device. A state holds the switches, the host's
    # peak, the live bytes on the device and on the host, and the order.
    states: dict[tuple[int, bool], tuple[int, int, int, int, tuple[int, ...]]] = {(0, False): (0, 0, 0, 0, ())}
    for _ in range(count):
        beam = sorted(states.items(), key=lambda item: item[1])[: max(1, int(_MOVES * effort) // count**2)]
        states = {}
        for (done, side), (made, host_peak, device_live, host_live, order) in beam:
            for step in (step for step in range(count) if not done >> step & 1 and not needs[step] & ~done):
                device_hill, device_left = on_device.run(step, done, device_live)
                host_hill, host_left = on_host.run(step, done, host_live)
                key = (done | 1 << step, step in launching)
                switched = made + (bool(order) and key[1] != side)
                state = (switched, max(host_peak, host_hill), device_left, host_left, (*order, step))
                if device_hill <= limit:
                    states[key] = min(state, states.get(key, state))
    orders = [start, *(state[-1] for state in states.values())]
    return min(orders, key=lambda order: (switches(order, launching), peak_bytes(host, order)))


class _LiveBytes:
    """Follows the live bytes of one problem from step to step."""

    def __init__(self, problem: StepProblem) -> None:
        self._scratch = [step.scratch for step in problem.steps]
        self._written = [0] * len(problem.steps)
        # Each entry is a buffer's size, and the set of steps that use it.
        self._touched: list[list[tuple[int, int]]] = [[] for _ in problem.steps]
        for buffer in problem.buffers:
            self._written[buffer.writer] += buffer.size
            users = {buffer.writer, *buffer.readers}
            for step in () if buffer.kept else users:
                self._touched[step].append((buffer.size, sum(1 << user for user in users)))

    def run(self, step: int, done: int, live: int) -> tuple[int, int]:
        """Returns the bytes that are live during the step, and after it."""
        live += self._written[step]
        freed = sum(size for size, users in self._touched[step] if not users & ~(done | 1 << step))
        return live + self._scratch[step], live - freed
