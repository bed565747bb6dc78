"""Reads one GPU kernel of a lowered statement: its launch, its shared and per-thread memory, and its barriers."""

import math
import re
from collections.abc import Iterator

import numpy as np

from schedopt.bridge.stmt.evaluate import Scope
from schedopt.bridge.stmt.nodes import Allocate, Block, Call, Let, Node, Store
from schedopt.bridge.stmt.values import Lanes, Unknown, Value, highest, lowest
from schedopt.ir.gpu import Axes, Kernel
from schedopt.ir.graph import Graph
from schedopt.schedule.halide_names import split_name

_MERGED_NAME = re.compile(r"(?:allocgroup)?_{0,2}(.+?)(?:\.\d+)+(?=_|\.buffer|$)")
_MOST_AXES = 10


def funcs_merged_in(name: str) -> list[str]:
    """The Funcs in a kernel's allocation. Halide numbers them, and joins the names of those that it merges."""
    return _MERGED_NAME.findall(name) or [name]


class KernelReader:
    """Walks the middle block of a kernel, with every thread and both ends of every other loop."""

    def __init__(self, graph: Graph, least_element_bytes: int) -> None:
        self._graph, self._least_element_bytes = graph, least_element_bytes
        self._extents: dict[str, dict[str, int]] = {"gpu_block": {}, "gpu_thread": {}}
        self._shared: dict[str, int] = {}
        self._private: dict[str, int] = {}
        self._written: dict[str, list[tuple[int, int]]] = {}  # the lowest and highest index of each store

    def read(self, func: str, launch: Block, scope: Scope, axes: int) -> Kernel:
        """Describes the kernel that `launch` starts. `axes` counts the loops on the host that `scope` samples."""
        self._enter(launch, scope, func, True, axes)
        nodes = list(_descendants(launch))
        kept = {node.name for node in nodes if isinstance(node, Allocate) and node.memory != "GPUShared"}
        return Kernel(
            func=func,
            blocks=math.prod(self._extents["gpu_block"].values()),
            threads=math.prod(self._extents["gpu_thread"].values()),
            shared_bytes=sum(self._shared.values()),
            thread_bytes=sum(self._private.values()),
            barriers=sum(isinstance(node, Call) and node.function == "gpu_thread_barrier" for node in nodes),
            shared={name: self._bytes_of(name) for merged in self._shared for name in funcs_merged_in(merged)},
            private=tuple(sorted({name for merged in kept for name in funcs_merged_in(merged)})),
            grid=self._along_axes("gpu_block"),
            block=self._along_axes("gpu_thread"),
        )

    def _along_axes(self, kind: str) -> Axes:
        """Halide ends the name of each GPU loop with its axis, as in block_id_x.

        It adds a number, as in block_id_x$1, if any earlier name in the process had the same hash.
        """
        x, y, z = (
            max((n for name, n in self._extents[kind].items() if split_name(name)[0].endswith(f"_{axis}")), default=1)
            for axis in "xyz"
        )
        return x, y, z

    def _bytes_of(self, func: str) -> int:
        """A Func's part of the merged shared allocation, judged by the indices that its first element is stored at."""
        if func not in self._graph.funcs or func not in self._written:
            return 0
        lows, highs = zip(*self._written[func][:: len(self._graph.funcs[func].types)], strict=True)
        point_bytes = sum(max(kind.size, self._least_element_bytes) for kind in self._graph.funcs[func].types)
        return (max(highs) - min(lows) + 1) * point_bytes

    def _enter(self, block: Block, scope: Scope, func: str, active: Value, axes: int) -> None:
        try:
            if block.kind == "if":
                condition = scope.condition(block.header)
                if block.otherwise:
                    self._enter(block.otherwise, scope, func, active & np.logical_not(lowest(condition)), axes)
                active = np.logical_and(active, highest(condition))
            elif block.is_loop:
                scope, axes = self._iterate(block, scope, axes)
        except Unknown:
            pass  # it depends on pixels
        func = block.name if block.kind == "produce" else func
        scope = Scope(parent=scope)
        for node in block.body:
            if isinstance(node, Let):
                scope = scope.let(*node)
            elif isinstance(node, Block):
                self._enter(node, scope, func, active, axes)
            elif isinstance(node, Allocate):
                self._allocate(node, scope)
            elif isinstance(node, Store) and node.name in self._shared and np.any(active):
                self._store(node, scope, func, active)

    def _iterate(self, loop: Block, scope: Scope, axes: int) -> tuple[Scope, int]:
        first, extent = loop.bounds_in(scope)
        first = highest(first)
        if loop.kind != "for":
            counts = self._extents["gpu_block" if loop.kind == "gpu_block" else "gpu_thread"]
            counts[loop.name] = max(counts.get(loop.name, 0), int(np.max(extent)))
        if loop.kind == "gpu_block" or axes >= _MOST_AXES:
            return Scope({loop.name: first + (extent - 1) // 2}, scope), axes
        steps = np.arange(2 if loop.kind == "for" else max(1, np.max(extent))).reshape((-1,) + (1,) * axes)
        steps = steps * (extent - 1) if loop.kind == "for" else np.minimum(steps, extent - 1)
        return Scope({loop.name: first + steps}, scope), axes + 1

    def _allocate(self, node: Allocate, scope: Scope) -> None:
        sizes = self._shared if node.memory == "GPUShared" else self._private
        widening = max(1, self._least_element_bytes // node.element_bytes)
        sizes[node.name] = max(sizes.get(node.name, 0), int(np.max(node.bytes_in(scope))) * widening)

    def _store(self, store: Store, scope: Scope, func: str, active: Value) -> None:
        try:
            index = scope.value(store.position)
        except Unknown:
            return
        ends = [end(lane) for lane in (index if type(index) is Lanes else [index]) for end in (lowest, highest)]
        *ends, mask = np.broadcast_arrays(*ends, active)
        touched = np.concatenate([end[mask] for end in ends])
        self._written.setdefault(func, []).append((int(touched.min()), int(touched.max())))


def _descendants(block: Block) -> Iterator[Node]:
    for node in (*block.body, *([block.otherwise] if block.otherwise else ())):
        yield node
        if isinstance(node, Block):
            yield from _descendants(node)
