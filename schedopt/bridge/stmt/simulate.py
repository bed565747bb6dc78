"""Walks a lowered statement at one size, following its allocations and frees but computing no pixel.

The body of a loop is walked once. If the loop's Var decides a size, it is an array of iterations, so that sizes and
totals become arrays too and the peak is their maximum. A branch is walked for the iterations that may take it.
"""

import math
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from schedopt.bridge.stmt.evaluate import Scope
from schedopt.bridge.stmt.extern_bounds import answer_query
from schedopt.bridge.stmt.intrinsics import call
from schedopt.bridge.stmt.nodes import Allocate, Block, Call, Free, Let, Store
from schedopt.bridge.stmt.printed_expr import parse
from schedopt.bridge.stmt.stack import slot_bytes
from schedopt.bridge.stmt.values import EITHER, Unknown, Value, highest, lowest
from schedopt.errors import SchedoptWarning
from schedopt.ir.expr import Type
from schedopt.ir.trace import Allocation, Event

_SAMPLES = 20_000  # iterations of a loop nest whose allocations change from one to the next
_FEWEST_SAMPLES = 4
_FRAME = Allocation("stack frame", 0, "stack")  # its buffers are listed in its place
_IDLE_STACK = "idle stack"  # the part of the frames that no live buffer is using
_CACHE_BYTES = 1 << 20  # the default size of the memoization cache
_CACHE_ENTRY_BYTES = 1024  # an allowance for an entry's header, key and shapes


@dataclass(frozen=True)
class Circumstances:
    """What a walk needs to know beside the statement and the values of its names."""

    threads: int = 1
    externs: Mapping[str, Sequence[Type]] = field(default_factory=dict)  # the types of each one's scalar arguments
    pointer_bytes: int = 8
    open_params: Collection[str] = ()  # a specialization on one of these may go either way


@dataclass(frozen=True)
class LoopContext:
    """What the loops and branches around a statement mean for its allocations."""

    active: Value = True  # which of the sampled iterations reach this statement
    axes: int = 0
    samples: int = 1  # over all the axes
    loops: tuple[str, ...] = ()
    tasks: int = 1  # iterations of the enclosing parallel loops
    copies: int = 1


class Simulation:
    """One walk of a statement. It records each allocation and free in `events`, and the highest totals in `peaks`."""

    def __init__(self, circumstances: Circumstances) -> None:
        self._given = circumstances
        self._live: dict[object, tuple[Allocation, Value]] = {}  # each with the bytes that it adds to the total
        self._totals: dict[str, Value] = {"heap": 0, "stack": 0}
        self._slots: dict[int, tuple[str, set[int]]] = {}  # of the running function: a user, and the sizes asked for
        self._branch_peaks: list[dict[str, int]] = []
        self._frame: Block | None = None  # the pipeline's own function, while no task is running
        self._unused_frame = 0
        self._is_rehearsal = False
        self.events: list[Event] = []
        self.peaks = {"heap": 0, "stack": 0, "host": 0}
        self.live_at_peak: tuple[Allocation, ...] = ()
        self.kept: set[str] = set()

    def start(self, root: Block, scope: Scope) -> None:
        """Walks the whole pipeline. The peak of the stack counts all of its frame, used yet or not."""
        self._unused_frame = self.peaks["stack"] = root.frame_bytes
        self._frame = root
        self.run(root, scope)
        self._release_slots()
        self.peaks["host"] = max(self.peaks["host"], self.peaks["stack"])

    def run(self, block: Block, scope: Scope, context: LoopContext = LoopContext()) -> Scope:
        """Walks a block's body, and returns the scope at its end."""
        scope = Scope(parent=scope)
        for node in block.body:
            if type(node) is Let:
                scope = scope.let(*node)
            elif type(node) is Block:
                if node.has_events:
                    self._enter(node, scope, context)
            elif type(node) is Allocate:
                self._allocate(node, scope, context)
            elif type(node) is Free:
                self._free(node.name)
            elif type(node) is Call:
                self._call(node, scope, context)
            elif type(node) is Store:
                self._store(node, scope, context)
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
            self._body(block, scope, context)

    def _body(self, block: Block, scope: Scope, context: LoopContext) -> None:
        """A task is a function of its own. It holds its frame while it runs, and then releases its pseudostack."""
        if not block.is_task:
            self.run(block, scope, context)
            return
        outer, self._slots, self._frame = (self._slots, self._frame), {}, None
        size = block.frame_bytes * context.copies
        self._hold(block, _FRAME, size * context.active if size else 0)
        self.run(block, scope, context)
        self._release_slots()
        self._release(block)
        self._slots, self._frame = outer

    def _use_frame(self, size: int) -> None:
        """Holds the first `size` bytes of the pipeline's frame from here on."""
        if self._frame and self._frame.frame_bytes - size < self._unused_frame:
            self._unused_frame = self._frame.frame_bytes - size
            self._release(self._frame)
            self._hold(self._frame, _FRAME, size)

    def _release_slots(self) -> None:
        for slot, (name, _) in self._slots.items():
            self._release((slot, "heap"), (slot, "stack"))
            self.events.append(Event("free", name))

    def _choose(self, block: Block, scope: Scope, context: LoopContext) -> None:
        condition = self._condition(block.header, scope, context)
        taken = np.logical_and(context.active, highest(condition))
        passed = np.logical_and(context.active, np.logical_not(lowest(condition)))
        if taken.any():
            self.run(block, scope, replace(context, active=taken))
        if block.otherwise and passed.any():
            self._enter(block.otherwise, scope, replace(context, active=passed))

    def _condition(self, text: str, scope: Scope, context: LoopContext) -> Value:
        if self._given.open_params:
            sources = scope.sources(text)
            if not sources.isdisjoint(self._given.open_params) and sources.isdisjoint(context.loops):
                return EITHER
        return scope.condition(text)

    def _loop(self, loop: Block, scope: Scope, context: LoopContext) -> None:
        threads = self._given.threads
        try:
            first, extent = loop.bounds_in(scope)
        except Unknown:
            first, extent = None, threads
        context = replace(context, active=np.logical_and(context.active, extent > 0), loops=(*context.loops, loop.name))
        if not context.active.any():
            return
        if loop.kind == "parallel":
            tasks = context.tasks * _most(extent)
            # A thread that waits for inner tasks may start further outer ones, so nesting lifts the cap.
            copies = tasks if loop.has_tasks and threads > 1 else min(tasks, threads)
            context = replace(context, tasks=tasks, copies=copies)
        if first is not None and loop.varying_depth:
            share = int((_SAMPLES / context.samples) ** (1 / loop.varying_depth))
            samples = min(_most(extent), max(_FEWEST_SAMPLES, share))
            scope = Scope({loop.name: call("+", None, (first, _iterations(extent, samples, context.axes)))}, scope)
            context = replace(context, axes=context.axes + 1, samples=context.samples * samples)
        self._use_frame(loop.frame_in_use)  # what one iteration uses is still held in the next
        if loop.has_pseudostack and not loop.is_task and not self._is_rehearsal:
            self._grow_slots_for(loop, scope, context)
        self._body(loop, scope, context)

    def _grow_slots_for(self, loop: Block, scope: Scope, context: LoopContext) -> None:
        """What one iteration leaves in the pseudostack is held from the start of the next."""
        rehearsal = Simulation(self._given)
        rehearsal._is_rehearsal = True
        rehearsal.run(loop, scope, context)
        for slot, (name, sizes) in rehearsal._slots.items():
            self._grow_slot(slot, name, sizes, context)

    def _fork(self, fork: Block, scope: Scope, context: LoopContext) -> None:
        """Branches overlap in time, so each one's peak is held while the later ones run."""
        held = []
        for branch in fork.children():
            start = {memory: _most(total) for memory, total in self._totals.items()}
            lows = {memory: int(np.min(total)) for memory, total in self._totals.items()}
            self._branch_peaks.append(dict(start))
            self._body(branch, scope, context)
            for memory, peak in self._branch_peaks.pop().items():
                if peak > lows[memory]:
                    held.append((branch, memory))
                    name, size = f"async task.{len(held)}", peak - self._totals[memory]
                    self._hold(held[-1], Allocation(name, _most(size), memory), size)
        self._release(*held)

    def _allocate(self, node: Allocate, scope: Scope, context: LoopContext) -> None:
        self._free(node.name)
        if node.is_in_frame:
            allocation = Allocation(node.name, (node.constant_bytes or 0) * context.copies, "stack", context.copies)
            self._use_frame(node.frame_in_use)
            self._hold(node.name, allocation, allocation.bytes * context.active if node.is_in_register else 0)
            self.events.append(Event("allocate", node.name, allocation))
            return
        size = node.bytes_in(scope) * context.active
        if node.condition is not None:
            size = size * np.asarray(highest(self._condition(node.condition, scope, context)), dtype=bool)
        allocation = Allocation(node.name, _most(size) * context.copies, "heap", context.copies)
        if node.pseudostack_slot is not None:
            self.kept.add(node.name)
            allocation = self._grow_slot(node.pseudostack_slot, node.name, np.unique(size).tolist(), context)
        elif node.is_memoized:
            self._keep_in_cache(allocation, context)
        else:
            self._hold(node.name, allocation, size * context.copies)
        self.events.append(Event("allocate", node.name, allocation))

    def _grow_slot(self, slot: int, name: str, sizes: Collection[int], context: LoopContext) -> Allocation:
        """Returns the larger of the slot's parts, on the heap and on the stack."""
        self._slots[slot] = (name, {*self._slots.get(slot, ("", ()))[1], *sizes})
        parts = []
        for memory, size in zip(
            ("heap", "stack"), slot_bytes(self._slots[slot][1], self._given.pointer_bytes), strict=True
        ):
            parts.append(Allocation(name, size * context.copies, memory, context.copies))
            self._release((slot, memory))
            self._hold((slot, memory), parts[-1], parts[-1].bytes)
        return max(parts, key=lambda part: part.bytes)

    def _keep_in_cache(self, allocation: Allocation, context: LoopContext) -> None:
        """A memoized buffer is never freed during the run. In a loop, earlier ones may fill the cache beside it."""
        self.kept.add(allocation.name)
        earlier = _CACHE_BYTES * bool(context.loops and allocation.bytes)
        entries = context.copies + math.ceil(earlier * context.copies / max(1, allocation.bytes))
        overhead = Allocation("memoization cache", earlier + entries * _CACHE_ENTRY_BYTES, "heap")
        for held in (allocation, overhead):
            key = (allocation.name, held.name)
            if key not in self._live or self._live[key][1] < held.bytes:
                self._release(key)
                self._hold(key, held, held.bytes)

    def _hold(self, key: object, allocation: Allocation, size: Value) -> None:
        self._live[key] = (allocation, size)
        self._totals[allocation.memory] = self._totals[allocation.memory] + size
        now = _most(self._totals[allocation.memory])
        for peaks in self._branch_peaks:
            peaks[allocation.memory] = max(peaks[allocation.memory], now)
        reserved = now + (self._unused_frame if allocation.memory == "stack" else 0)
        self.peaks[allocation.memory] = max(self.peaks[allocation.memory], reserved)
        together = _most(self._totals["heap"] + self._totals["stack"])
        # A buffer that takes its place in a frame adds nothing to the peak, but says better what the peak holds.
        if together > self.peaks["host"] or (together == self.peaks["host"] and allocation.memory == "stack"):
            self._note_peak(together)

    def _note_peak(self, together: int) -> None:
        live = [held for held, _ in self._live.values() if held.bytes]
        idle = _most(self._totals["stack"]) - sum(held.bytes for held in live if held.memory == "stack")
        idle_before = sum(held.bytes for held in self.live_at_peak if held.name == _IDLE_STACK)
        if together > self.peaks["host"] or idle < idle_before:
            self.live_at_peak = (*live, Allocation(_IDLE_STACK, idle, "stack")) if idle > 0 else tuple(live)
        self.peaks["host"] = together

    def _free(self, name: str) -> None:
        if name in self._live:
            self.events.append(Event("free", name))
            self._release(name)

    def _release(self, *keys: object) -> None:
        for memory in {self._live.pop(key)[0].memory for key in keys if key in self._live}:
            self._totals[memory] = sum(size for held, size in self._live.values() if held.memory == memory)

    def _store(self, store: Store, scope: Scope, context: LoopContext) -> None:
        """Does nothing, since no size on the host depends on a store."""

    def _call(self, node: Call, scope: Scope, context: LoopContext) -> None:
        if node.function not in self._given.externs or "bounds_query" not in node.text:
            return
        arguments = [_value_or_zero(scope, tree) for tree in parse(node.text)[0][3:]]
        if not answer_query(node.function, arguments, self._given.externs[node.function]):
            message = f"the extern {node.function} answered no bounds query: assuming it reads the region it writes"
            warnings.warn(message, SchedoptWarning, stacklevel=2)


class BatchSimulation(Simulation):
    """One walk for many calls, whose numbers are arrays. `call_peaks` has the peak of each, over fewer iterations."""

    def __init__(self, circumstances: Circumstances, count: int) -> None:
        super().__init__(circumstances)
        self.call_peaks = np.zeros(count, np.int64)

    def start(self, root: Block, scope: Scope) -> None:
        count = len(self.call_peaks)
        self.run(root, scope, LoopContext(np.ones(count, bool), axes=1, samples=count))

    def _hold(self, key: object, allocation: Allocation, size: Value) -> None:
        super()._hold(key, allocation, size)
        totals = np.asarray(self._totals["heap"] + self._totals["stack"])
        self.call_peaks = np.maximum(self.call_peaks, totals.max(axis=tuple(range(totals.ndim - 1))))


def _most(value: Value) -> int:
    return int(value.max() if type(value) is np.ndarray else value)


def _value_or_zero(scope: Scope, tree: tuple[object, ...]) -> Value:
    try:
        return highest(scope.evaluate(tree))
    except Unknown:
        return 0


def _iterations(extent: Value, samples: int, axis: int) -> Value:
    """The iterations to try: all if there are few, or else a run at each end and the rest spread evenly between."""
    index = np.arange(samples).reshape((samples,) + (1,) * axis)
    run = max(1, samples // 3)
    # An odd step meets every remainder of a power of two, on which sizes often depend.
    step = ((extent - 2 * run) // max(1, samples - 2 * run) - 1) | 1
    between_runs = run + (index - run) * step + step // 2
    spread = np.where(index < run, index, np.where(index < samples - run, between_runs, extent - samples + index))
    return np.clip(np.where(extent <= samples, index, spread), 0, np.maximum(extent - 1, 0))
