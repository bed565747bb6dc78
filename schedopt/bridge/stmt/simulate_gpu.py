"""Extends the walk of a lowered statement to device buffers, copies and kernels."""

import contextlib
import math
import re

import numpy as np

from schedopt.bridge.stmt.evaluate import Scope, Shape
from schedopt.bridge.stmt.kernel import KernelReader, funcs_merged_in
from schedopt.bridge.stmt.nodes import Allocate, Block, Call, Store, unknown_size
from schedopt.bridge.stmt.simulate import Circumstances, LoopContext, Simulation
from schedopt.bridge.stmt.statement import Statement
from schedopt.bridge.stmt.values import Unknown, highest
from schedopt.ir.gpu import LIMITS, GpuUse, Kernel, Transfer, pool_peak
from schedopt.ir.graph import Graph
from schedopt.ir.trace import Allocation, Event

_BUFFER = re.compile(r"([\w$.]+)\.buffer\b")
_MALLOCS = ("halide_device_malloc", "halide_device_and_host_malloc", "halide_copy_to_device")
_FREES = ("halide_device_free", "halide_device_and_host_free")
_COPIES = {"halide_copy_to_device": "device", "halide_copy_to_host": "host"}
_WRITES = {"_halide_buffer_set_device_dirty": "device", "_halide_buffer_set_host_dirty": "host"}


class GpuSimulation(Simulation):
    """A walk that also records device buffers, copies and kernels."""

    def __init__(self, circumstances: Circumstances, statement: Statement, graph: Graph, api: str) -> None:
        super().__init__(circumstances)
        self._statement, self._graph, self._api = statement, graph, api
        self.peaks["device"] = 0
        self.device_at_peak: tuple[Allocation, ...] = ()
        self._element_bytes = {name: item.type.size for name, item in graph.inputs.items()}
        for name in graph.outputs:
            sizes = [element.size for element in graph.funcs[name].types]
            self._element_bytes.update(zip(graph.buffers_of(name), sizes, strict=True))
        self._external = {*self._element_bytes, *graph.embedded}
        self._on_device: dict[str, Allocation] = {}
        self._declared: dict[str, int] = {}  # where each buffer's allocate line stands among the events
        self._newest = dict.fromkeys([*graph.inputs, *graph.embedded], ("host", 1))  # the side written, how often
        self._requests: list[tuple[str, int]] = []
        self._running: list[str] = []
        self._trips = 1
        self._kernels: list[Kernel] = []
        self._transfers: list[Transfer] = []

    def start(self, root: Block, scope: Scope) -> None:
        # Halide works out some sizes of shared memory in a loop on the host, in arrays of one element.
        counters = {
            f"{name}.buffer": Shape([[0, 1, 1]], pixels=np.zeros(1, np.int32)) for name in self._statement.counters
        }
        super().start(root, Scope(counters, scope))
        self.events = [event for event in self.events if event.kind != "declare"]

    def use(self) -> GpuUse:
        allocations = [event.allocation for event in self.events if event.allocation]
        on_device = {item.name for item in allocations if item.memory == "device"}
        return GpuUse(
            kernels=tuple(self._kernels),
            transfers=tuple(self._transfers),
            mirrors={
                it.name: it.bytes for it in allocations if it.memory == "heap" and it.bytes and it.name in on_device
            },
            pool_bytes=max(0, pool_peak(self._requests) - self.peaks["device"]) if self._api == "cuda" else 0,
        )

    def _enter(self, block: Block, scope: Scope, context: LoopContext) -> None:
        if block.is_on_device:
            func = self._statement.real(block.name.partition(".")[0]) or self._running[-1]
            reader = KernelReader(self._graph, LIMITS[self._api].least_element_bytes)
            self._kernels.append(reader.read(func, block, scope, context.axes))
            return
        trips, self._running = self._trips, [*self._running, block.name] if block.kind == "produce" else self._running
        if block.is_loop:
            with contextlib.suppress(Unknown):
                self._trips *= max(1, int(np.max(block.bounds_in(scope)[1])))
        super()._enter(block, scope, context)
        self._trips = trips
        if block.kind == "produce":
            self._running.pop()

    def _allocate(self, node: Allocate, scope: Scope, context: LoopContext) -> None:
        if node.name.endswith(".buffer"):  # global memory for what a kernel's threads hold in a size that varies
            name = f"{funcs_merged_in(node.name)[0]}.per_thread"
            size = self._bytes_of(node.name, node.new, scope, context)
            self._hold_on_device(node.name, Allocation(name, size, "device"))
            return
        self._declared[node.name] = len(self.events)
        self.events.append(Event("declare", node.name))
        if not node.is_unused:
            super()._allocate(node, scope, context)

    def _free(self, name: str) -> None:
        if name.endswith(".buffer"):
            self._release_on_device(name)
        super()._free(name)

    def _store(self, store: Store, scope: Scope, context: LoopContext) -> None:
        if store.name in self._statement.counters:
            with contextlib.suppress(Unknown):
                largest = np.max(highest(scope.value(store.value)) * context.active)
                scope.lookup(f"{store.name}.buffer").pixels[0] = largest

    def _call(self, node: Call, scope: Scope, context: LoopContext) -> None:
        super()._call(node, scope, context)
        if not (named := _BUFFER.search(node.text)):
            return
        name = self._statement.real(named[1])
        if node.function in _WRITES:
            self._newest[name] = (_WRITES[node.function], self._trips)
        elif node.function in _FREES:
            self._release_on_device(name)
        elif node.function in _MALLOCS and name not in self._external and not self._is_on_device(name):
            size = self._bytes_of(name, named[0], scope, context) * context.copies
            self._hold_on_device(name, Allocation(name, size, "device", context.copies))
        side, writes = self._newest.get(name, ("", 0))
        if side and _COPIES.get(node.function, side) != side:
            size = self._bytes_of(name, named[0], scope, context)
            self._transfers.append(Transfer(name, _COPIES[node.function], size, min(writes, self._trips)))
            del self._newest[name]

    def _is_on_device(self, name: str) -> bool:
        return name in self._on_device or f"{name}.buffer" in self._on_device

    def _bytes_of(self, name: str, buffer: str, scope: Scope, context: LoopContext) -> int:
        try:
            shape = scope.value(buffer)
        except Unknown as unknown:
            raise unknown_size(f"{name} on the device", unknown) from None
        span = 1 + sum((extent - 1) * abs(stride) for _, extent, stride in shape.dims)
        element = math.ceil(shape.bits / 8) or self._element_bytes.get(name) or self._embedded_element(name)
        return int(np.max(np.maximum(span, 0) * element * context.active))

    def _embedded_element(self, name: str) -> int:
        return next((node.type.size for node in self._graph.nodes if node.op == "image" and node.name == name), 1)

    def _hold_on_device(self, key: str, allocation: Allocation) -> None:
        """Records a device buffer. Its event goes where it is declared, outside the computation of its Func."""
        self._on_device[key] = allocation
        event = Event("allocate", allocation.name, allocation)
        if key in self._declared:
            self.events[self._declared.pop(key)] = event
        else:
            self.events.append(event)
        self._requests.append((key, allocation.bytes))
        total = sum(held.bytes for held in self._on_device.values())
        if total > self.peaks["device"]:
            self.peaks["device"], self.device_at_peak = total, tuple(self._on_device.values())

    def _release_on_device(self, key: str) -> None:
        self._declared.pop(key, None)
        if key in self._on_device:
            self.events.append(Event("free", self._on_device.pop(key).name))
            self._requests.append((key, 0))
