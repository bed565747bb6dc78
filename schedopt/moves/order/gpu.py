"""What order decides on a GPU besides the device peak: shared memory, and trips between host and device."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from schedopt.analysis.level_problem import LevelSteps, Sizes
from schedopt.analysis.nest_problem import Orders
from schedopt.ir.case import Case
from schedopt.ir.gpu import GpuUse
from schedopt.ir.graph import ROOT, Level
from schedopt.ir.trace import HOST, Trace
from schedopt.solvers.order import solve
from schedopt.solvers.steps import Buffer, StepProblem, peak_bytes

_MOVES = 300_000  # weighed by the search for fewer trips


def refined(
    levels: Mapping[Level, LevelSteps], orders: Orders, root: StepProblem, trace: Trace, case: Case, effort: float
) -> Orders:
    """Orders with no higher device peak. `root` is the root level's problem, in device bytes."""
    assert trace.gpu is not None
    found = {level: _in_block(steps, trace, case, effort) for level, steps in levels.items() if level != ROOT}
    steps = levels[ROOT]
    host = steps.problem(Sizes(steps.nest, trace, case, HOST), {})
    launching = {steps.step_of(kernel.func) for kernel in trace.gpu.kernels}
    if not launching:
        found[ROOT] = min(steps.given, solve(host, effort).order, key=lambda order: peak_bytes(host, order))
    elif len(launching) < len(root.steps):
        found[ROOT] = fewest_trips(root, host, launching, tuple(orders[ROOT]), effort)
    return {**orders, **{level: order for level, order in found.items() if order is not None}}


def _in_block(steps: LevelSteps, trace: Trace, case: Case, effort: float) -> tuple[int, ...] | None:
    assert trace.gpu is not None
    buffers = _shared_buffers(steps, trace.gpu)
    if len(buffers) < 3:
        return None
    plain = steps.problem(Sizes(steps.nest, trace, case), {})
    problem = StepProblem(tuple(replace(step, scratch=0) for step in plain.steps), buffers)
    order = solve(problem, effort).order
    gains = [
        slot_bytes(buffers, steps.given, by_size) - slot_bytes(buffers, order, by_size) for by_size in (True, False)
    ]
    return order if min(gains) >= 0 < max(gains) else steps.given


def _shared_buffers(steps: LevelSteps, gpu: GpuUse) -> tuple[Buffer, ...]:
    nest = steps.nest
    sizes = {name: size for kernel in gpu.kernels for name, size in kernel.shared.items()}
    buffers = []
    for name in nest.graph.order:
        if name in sizes and nest.storage_level(name) == steps.level:
            hosts = {host for user in nest.graph.consumers[name] for host in nest.computed_in(user)}
            readers = set(map(steps.step_of, hosts)) - {steps.step_of(name)}
            buffers.append(Buffer(sizes[name], steps.step_of(name), tuple(sorted(readers))))
    return tuple(buffers)


def slot_bytes(buffers: Sequence[Buffer], order: Sequence[int], by_size: bool = True) -> int:
    """Halide puts each shared buffer in a slot that has fallen free, which grows to fit, or else in a new one.

    Of several, it takes the closest in size if sizes are constant, and else the one freed last.
    """
    position = {step: index for index, step in enumerate(order)}
    slots: list[tuple[int, int]] = []  # until when each is in use, and its size
    for buffer in sorted(buffers, key=lambda buffer: position[buffer.writer]):
        size = buffer.size
        if free := sorted((slot for slot in slots if slot[0] < position[buffer.writer]), reverse=True):
            taken = min(free, key=lambda slot: abs(slot[1] - buffer.size)) if by_size else free[0]
            slots.remove(taken)
            size = max(size, taken[1])
        slots.append((max(position[step] for step in (buffer.writer, *buffer.readers)), size))
    return sum(size for _, size in slots)


def trips(order: Sequence[int], launching: set[int]) -> int:
    """How often the work passes from the device to the host or back. Each is a wait and a round of copies."""
    return sum((first in launching) != (then in launching) for first, then in pairwise(order))


def fewest_trips(
    device: StepProblem, host: StepProblem, launching: set[int], start: tuple[int, ...], effort: float
) -> tuple[int, ...]:
    """Within the device peak of `start`, the fewest trips and then the lowest host peak found by a beam search."""
    count, limit = len(device.steps), peak_bytes(device, start)
    needs = [sum(1 << other for other in set(step.after)) for step in device.steps]
    on_device, on_host = _Meter(device), _Meter(host)
    # By finished set and side: trips, host peak, live device bytes, live host bytes, order.
    states: dict[tuple[int, bool], tuple[int, int, int, int, tuple[int, ...]]] = {(0, False): (0, 0, 0, 0, ())}
    for _ in range(count):
        beam = sorted(states.items(), key=lambda item: item[1])[: max(1, int(_MOVES * effort) // count**2)]
        states = {}
        for (done, side), (made, host_peak, device_live, host_live, order) in beam:
            for step in (step for step in range(count) if not done >> step & 1 and not needs[step] & ~done):
                device_hill, device_left = on_device.run(step, done, device_live)
                host_hill, host_left = on_host.run(step, done, host_live)
                key = (done | 1 << step, step in launching)
                crossed = made + (bool(order) and key[1] != side)
                state = (crossed, max(host_peak, host_hill), device_left, host_left, (*order, step))
                if device_hill <= limit:
                    states[key] = min(state, states.get(key, state))
    orders = [start, *(state[-1] for state in states.values())]
    return min(orders, key=lambda order: (trips(order, launching), peak_bytes(host, order)))


class _Meter:
    def __init__(self, problem: StepProblem) -> None:
        self._scratch = [step.scratch for step in problem.steps]
        self._written = [0] * len(problem.steps)
        self._touched: list[list[tuple[int, int]]] = [[] for _ in problem.steps]  # size, and all who touch it
        for buffer in problem.buffers:
            self._written[buffer.writer] += buffer.size
            users = {buffer.writer, *buffer.readers}
            for step in () if buffer.kept else users:
                self._touched[step].append((buffer.size, sum(1 << user for user in users)))

    def run(self, step: int, done: int, live: int) -> tuple[int, int]:
        """The bytes live during the step, and after it."""
        live += self._written[step]
        freed = sum(size for size, users in self._touched[step] if not users & ~(done | 1 << step))
        return live + self._scratch[step], live - freed
