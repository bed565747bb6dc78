"""What a schedule costs, as users see it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from schedopt.analysis.level_problem import LevelSteps
from schedopt.analysis.nest_problem import NestProblem
from schedopt.ir.case import Case
from schedopt.ir.gpu import GpuUse
from schedopt.ir.graph import OUTERMOST, ROOT, Level
from schedopt.ir.trace import Allocation, Trace
from schedopt.units import format_bytes


@dataclass(frozen=True)
class Lifetime:
    name: str
    bytes: int  # all copies together
    memory: str
    copies: int
    level: str  # "root", or the loop that holds it
    start: int  # the first and last of Footprint.steps during which it is live
    end: int


@dataclass(frozen=True)
class LoopLevel:
    name: str  # "root", or func.var
    host: str  # the Func whose loop it is
    groups: tuple[tuple[str, ...], ...]  # in the order realized; each holds the Funcs fused by compute_with


@dataclass(frozen=True)
class Footprint:
    """The memory of one schedule at one size, predicted from Halide's lowered code. Inputs and outputs are not counted.

    On a GPU target the peak and the lifetimes are those of device memory, and heap and stack are the host's.
    """

    peak_bytes: int
    heap_bytes: int
    stack_bytes: int
    device_bytes: int
    reuse_distance: float
    work: float
    case: Case = field(repr=False)
    steps: tuple[str, ...] = field(repr=False)  # the Funcs in the order that they are finished
    lifetimes: tuple[Lifetime, ...] = field(repr=False)
    live_at_peak: tuple[Allocation, ...] = field(repr=False)
    levels: tuple[LoopLevel, ...] = field(repr=False)
    gpu: GpuUse | None = field(default=None, repr=False)

    def live_bytes(self) -> list[int]:
        """The bytes of the buffers that are live during each step."""
        return [
            sum(life.bytes for life in self.lifetimes if life.start <= step <= life.end)
            for step in range(len(self.steps))
        ]

    def __str__(self) -> str:
        if self.gpu:
            return (
                f"predicted device peak {format_bytes(self.peak_bytes)} at {self.case} "
                f"(host {format_bytes(self.heap_bytes + self.stack_bytes)}; {self.gpu})"
            )
        return (
            f"predicted peak {format_bytes(self.peak_bytes)} (heap {format_bytes(self.heap_bytes)}, "
            f"stack {format_bytes(self.stack_bytes)}) at {self.case} on {self.case.threads} threads"
        )


def level_name(level: Level, labels: Mapping[str, str]) -> str:
    if not level.func:
        return "root" if level == ROOT else "inline"
    return f"{labels.get(level.func, level.func)}.{'outermost' if level.var == OUTERMOST else level.var}"


def footprint(levels: Mapping[Level, LevelSteps], trace: Trace, case: Case, labels: Mapping[str, str]) -> Footprint:
    def label(name: str) -> str:
        func, dot, element = name.partition(".")
        return labels.get(func, func) + dot + element

    nest = levels[ROOT].nest
    spans = _spans(trace)
    stored = set(nest.stored)
    lifetimes = []
    for name, allocation in trace.allocations().items():
        level = level_name(nest.storage_level(allocation.func), labels) if allocation.func in stored else "innermost"
        if allocation.bytes:
            lifetimes.append(Lifetime(label(name), *allocation[1:], level, *spans[name]))
    live = sorted(trace.live_at_peak, key=lambda allocation: -allocation.bytes)
    return Footprint(
        peak_bytes=trace.peak_bytes,
        heap_bytes=trace.peaks["heap"],
        stack_bytes=trace.peaks["stack"],
        device_bytes=trace.peaks.get("device", 0),
        reuse_distance=NestProblem.settled(levels, trace, case, {}).reuse_distance,
        work=round(sum(sorted(trace.work.values()))),
        case=case,
        steps=tuple(map(label, trace.produced)),
        lifetimes=tuple(lifetimes),
        live_at_peak=tuple(allocation._replace(name=label(allocation.name)) for allocation in live),
        levels=tuple(
            LoopLevel(level_name(level, labels), label(level.func), tuple(tuple(map(label, g.members)) for g in groups))
            for level, groups in nest.levels.items()
            if groups or level == ROOT
        ),
        gpu=trace.gpu and _relabelled(trace.gpu, label),
    )


def _relabelled(gpu: GpuUse, label: Callable[[str], str]) -> GpuUse:
    kernels = tuple(
        replace(
            kernel,
            func=label(kernel.func),
            shared={label(name): size for name, size in kernel.shared.items()},
            private=tuple(map(label, kernel.private)),
        )
        for kernel in gpu.kernels
    )
    transfers = tuple(transfer._replace(name=label(transfer.name)) for transfer in gpu.transfers)
    return GpuUse(kernels, transfers, {label(name): size for name, size in gpu.mirrors.items()}, gpu.pool_bytes)


def _spans(trace: Trace) -> dict[str, tuple[int, int]]:
    """The first and last step during which each buffer is live."""
    position = {name: index for index, name in enumerate(trace.produced)}
    last_use: dict[str, int] = {}
    for func, names in trace.uses.items():
        for name in names:
            last_use[name] = max(last_use.get(name, 0), position[func])
    spans: dict[str, tuple[int, int]] = {}
    finished = -1
    for kind, name, _ in trace.events:
        if kind == "end":
            finished = max(finished, position[name])
        elif kind == "allocate" and name not in spans:
            start = min(finished + 1, position.get(name.partition(".")[0], len(position) - 1))
            spans[name] = (start, max(start, last_use.get(name, 0)))
        elif kind == "free" and name in spans and (name not in last_use or name in trace.kept):
            spans[name] = (spans[name][0], max(spans[name][1], finished))
    freed = {name for kind, name, _ in trace.events if kind == "free"}
    return spans | {name: (spans[name][0], len(position) - 1) for name in trace.kept - freed}
