"""Walks a lowered statement at one size, following its allocations and frees but computing no pixel."""

import contextlib
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from schedopt.bridge.stmt.evaluate import Scope, Unknown, Value
from schedopt.bridge.stmt.extern_bounds import answer_query
from schedopt.bridge.stmt.printed_expr import parse
from schedopt.bridge.stmt.statement import Allocate, Block, Call, Free, Let, Store
from schedopt.errors import SchedoptWarning
from schedopt.ir.expr import Type
from schedopt.ir.trace import Allocation, Event

STACK_LIMIT = 16384  # Halide puts constant sizes up to this on the stack
_SAMPLES = 20_000  # iterations of a loop nest whose allocations change from one to the next


@dataclass(frozen=True)
class LoopContext:
    active: Value = True  # which of the sampled iterations reach this statement
    axes: int = 0
    samples: int = 0
    tasks: int = 1  # iterations of the enclosing parallel loops
    copies: int = 1


class Simulation:
    def __init__(self, threads: int, externs: Mapping[str, Sequence[Type]]) -> None:
        self._threads = threads
        self._externs = externs
        self._live: dict[str, tuple[Allocation, Value]] = {}
        self._totals: dict[str, Value] = {"heap": 0, "stack": 0}
        self.events: list[Event] = []
        self.peaks = {"heap": 0, "stack": 0, "host": 0}
        self.live_at_peak: tuple[Allocation, ...] = ()
        self._branch_peaks: list[dict[str, int]] = []

    def run(self, block: Block, scope: Scope, context: LoopContext = LoopContext()) -> Scope:
        """Returns the scope at the block's end."""
        scope = Scope(parent=scope)
        for node in block.body:
            if isinstance(node, Let):
                scope = scope.let(node.name, node.value)
            elif isinstance(node, Allocate):
                self._allocate(node, scope, context)
            elif isinstance(node, Free):
                self._free(node.name)
            elif isinstance(node, Call):
                self._call(node, scope, context)
            elif isinstance(node, Store):
                self._store(node, scope, context)
            elif node.has_events:
                self._enter(node, scope, context)
        return scope

    def _enter(self, block: Block, scope: Scope, context: LoopContext) -> None:
        if block.kind == "produce":
            self.events.append(Event("begin", block.name))
            self.run(block, scope, context)
            self.events.append(Event("end", block.name))
        elif block.kind == "if":
            self._choose(block, scope, context)
        elif block.kind == "fork":
            self._fork(block, scope, context)
        elif block.is_loop:
            self._loop(block, scope, context)
        else:
            self.run(block, scope, context)

    def _choose(self, block: Block, scope: Scope, context: LoopContext) -> None:
        try:
            condition = scope.value(block.header)
            taken, passed = np.logical_and(context.active, condition), context.active & np.logical_not(condition)
        except Unknown:
            taken = passed = context.active
        if np.any(taken):
            self.run(block, scope, replace(context, active=taken))
        if block.otherwise and np.any(passed):
            self._enter(block.otherwise, scope, replace(context, active=passed))

    def _loop(self, loop: Block, scope: Scope, context: LoopContext) -> None:
        try:
            first, extent = map(scope.evaluate, parse(loop.header))
        except Unknown:
            first, extent = None, self._threads
        context = replace(context, active=np.logical_and(context.active, extent > 0))
        if not np.any(context.active):
            return
        if loop.kind == "parallel":
            tasks = context.tasks * int(np.max(extent))
            # A thread that waits for inner tasks may start further outer ones, so nesting lifts the cap.
            copies = tasks if loop.has_tasks and self._threads > 1 else min(tasks, self._threads)
            context = replace(context, tasks=tasks, copies=copies)
        if first is not None and loop.sized_depth >= 0:
            samples = context.samples or min(256, max(3, int(_SAMPLES ** (1 / (loop.sized_depth + 1)))))
            scope = Scope({loop.name: first + _iterations(extent, samples, context.axes)}, scope)
            context = replace(context, axes=context.axes + 1, samples=samples)
        self.run(loop, scope, context)

    def _fork(self, fork: Block, scope: Scope, context: LoopContext) -> None:
        """Branches overlap in time, so each one's peak is held while the later ones run."""
        held = []
        for branch in fork.body:
            assert isinstance(branch, Block)
            start = {memory: int(np.max(total)) for memory, total in self._totals.items()}
            self._branch_peaks.append(dict(start))
            self.run(branch, scope, context)
            for memory, peak in self._branch_peaks.pop().items():
                if peak > start[memory]:
                    held.append(f"async task.{len(self._live)}")
                    self._hold(Allocation(held[-1], peak - start[memory], memory), peak - start[memory])
        for name in held:
            self._release(name)

    def _allocate(self, node: Allocate, scope: Scope, context: LoopContext) -> None:
        size = node.bytes_in(scope)
        on_stack = node.is_constant and node.memory != "Heap" and (size <= STACK_LIMIT or node.memory == "Register")
        if not on_stack and node.condition is not None:
            with contextlib.suppress(Unknown):
                size = size * np.asarray(scope.value(node.condition), dtype=bool)
        size = size * context.active * context.copies
        allocation = Allocation(node.name, int(np.max(size)), "stack" if on_stack else "heap", context.copies)
        self._free(node.name)
        self.events.append(Event("allocate", node.name, allocation))
        self._hold(allocation, size)

    def _hold(self, allocation: Allocation, size: Value) -> None:
        self._live[allocation.name] = (allocation, size)
        self._totals[allocation.memory] = self._totals[allocation.memory] + size
        now = int(np.max(self._totals[allocation.memory]))
        for peaks in (self.peaks, *self._branch_peaks):
            peaks[allocation.memory] = max(peaks[allocation.memory], now)
        together = int(np.max(self._totals["heap"] + self._totals["stack"]))
        if together > self.peaks["host"]:
            self.peaks["host"] = together
            self.live_at_peak = tuple(held for held, _ in self._live.values() if held.bytes)

    def _free(self, name: str) -> None:
        if name in self._live:
            self.events.append(Event("free", name))
            self._release(name)

    def _release(self, name: str) -> None:
        memory = self._live.pop(name)[0].memory
        self._totals[memory] = sum(size for held, size in self._live.values() if held.memory == memory)

    def _store(self, store: Store, scope: Scope, context: LoopContext) -> None:
        """No size on the host depends on a store."""

    def _call(self, call: Call, scope: Scope, context: LoopContext) -> None:
        if call.function not in self._externs or "bounds_query" not in call.text:
            return
        arguments = [_value_or_zero(scope, tree) for tree in parse(call.text)[0][2:]]
        if not answer_query(call.function, arguments, self._externs[call.function]):
            message = f"the extern {call.function} answered no bounds query: assuming it reads the region it writes"
            warnings.warn(message, SchedoptWarning, stacklevel=2)


def _value_or_zero(scope: Scope, tree: tuple[object, ...]) -> Value:
    try:
        return scope.evaluate(tree)
    except Unknown:
        return 0


def _iterations(extent: Value, samples: int, axis: int) -> Value:
    """Runs of iterations at the start, middle and end: sizes differ by boundary, tail and parity."""
    index = np.arange(samples).reshape((samples,) + (1,) * axis)
    third = samples / 3
    spread = np.where(
        index < third, index, np.where(index < 2 * third, (extent - samples) // 2, extent - samples) + index
    )
    return np.clip(np.where(extent <= samples, index, spread), 0, np.maximum(extent - 1, 0))
