"""One pipeline with its inputs, as data that can cross to another process, and the run that it becomes there."""

import ctypes
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import halide as hl
import numpy as np

from schedopt.bridge.runtime.calling import Compiled
from schedopt.bridge.serialized.parameters import Settings
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.bridge.stmt.extern_bounds import library_of
from schedopt.bridge.stmt.lowered import Lowered
from schedopt.ir.case import Box, Case, extents
from schedopt.ir.expr import Type


@dataclass(frozen=True)
class Job:
    data: bytes
    settings: Settings
    target: str
    case: Case
    pixels: Mapping[str, np.ndarray]  # of the bound inputs that have the size of the case; others get noise
    storage_orders: Mapping[str, Sequence[int]]
    libraries: tuple[str, ...]  # that hold the extern stages

    @classmethod
    def of(cls, lowered: Lowered, target: str, case: Case) -> "Job":
        snapshot, graph = lowered.snapshot, lowered.graph
        bound = snapshot.bound_arrays()
        pixels = {
            name: array for name, array in bound.items() if array.shape[::-1] == extents(case.inputs.get(name, ()))
        }
        layouts = {
            name: np.argsort(np.abs(array.strides[::-1]), kind="stable").tolist() for name, array in pixels.items()
        }
        symbols = {func.extern for func in graph.funcs.values() if func.extern}
        return cls(
            data=snapshot.data,
            settings=Settings.of(snapshot.parameters),
            target=target,
            case=case,
            pixels=pixels,
            storage_orders=lowered.storage_orders(case) | layouts,
            libraries=tuple(sorted(filter(None, map(library_of, symbols)))),
        )


class Run:
    """Lives in a child process."""

    def __init__(self, job: Job) -> None:
        for library in job.libraries:
            ctypes.CDLL(library, os.RTLD_GLOBAL)
        self._job = job
        self._snapshot = Snapshot.load(job.data, job.settings)
        started = time.perf_counter()
        self._compiled = Compiled(self._snapshot, job.target)
        self._compile_seconds = time.perf_counter() - started
        graph = self._snapshot.graph
        self._outputs = [
            self._allocate(buffer, element, job.case.outputs[name])
            for name in graph.outputs
            for buffer, element in zip(graph.buffers_of(name), graph.funcs[name].types, strict=True)
        ]
        self._arguments = [*map(self._input, self._compiled.argument_names), *self._outputs]

    def compile_seconds(self) -> float:
        return self._compile_seconds

    def once(self) -> float:
        started = time.perf_counter()
        self._compiled(*self._arguments)
        for output in self._outputs:
            output.device_sync()
        return time.perf_counter() - started

    def with_feature(self, feature: str, runs: int) -> None:
        """Runs a build that reports on itself to this process's output."""
        self._reporting = Compiled(self._snapshot, f"{self._job.target}-{feature}")
        for buffer in self._arguments:
            if isinstance(buffer, hl.Buffer) and buffer.has_device_allocation():
                buffer.copy_to_host()
                buffer.device_free()  # the other build may have a runtime of its own
                buffer.set_host_dirty()
        for _ in range(runs):
            self.report_again()

    def report_again(self) -> None:
        self._reporting(*self._arguments)

    def outputs(self) -> list[np.ndarray]:
        for output in self._outputs:
            output.copy_to_host()
        return [np.array(output) for output in self._outputs]

    def _input(self, name: str) -> object:
        item = self._snapshot.graph.inputs[name]
        if not item.is_buffer:
            value = self._job.case.params.get(name, 0)
            return bool(value) if item.type.bits == 1 else value
        buffer = self._allocate(name, item.type, self._job.case.inputs[name])
        view = np.asarray(buffer)
        if name in self._job.pixels:
            view[...] = self._job.pixels[name]
        else:
            random = np.random.default_rng(sorted(self._job.case.inputs).index(name))
            noise = random.random(view.shape, np.float32)
            # Wide integers stay small, since they are often summed or used as indices.
            bits = item.type.bits - (item.type.code == "int") if item.type.bits <= 16 else 8
            view[...] = noise if item.type.is_float else np.floor(noise * 2**bits)
        buffer.set_host_dirty()
        return buffer

    def _allocate(self, name: str, element: Type, box: Box) -> "hl.Buffer":
        kind = {"int": hl.Int, "uint": hl.UInt, "float": hl.Float, "bfloat": hl.BFloat}[element.code](element.bits)
        if not box:
            return hl.Buffer.make_scalar(kind)
        buffer = hl.Buffer(kind, list(extents(box)), list(self._job.storage_orders.get(name, range(len(box)))))
        buffer.set_min([low for low, _ in box])
        np.asarray(buffer)[...] = 0
        return buffer
