"""One pipeline with its inputs, as data that can cross to another process, and the run that it becomes there."""

import ctypes
import time
from collections.abc import Mapping
from dataclasses import dataclass

import halide as hl
import numpy as np

from schedopt.bridge.native import library_of
from schedopt.bridge.runtime.allocator import counting_heap
from schedopt.bridge.runtime.buffers import allocate
from schedopt.bridge.runtime.calling import Compiled
from schedopt.bridge.serialized.parameters import Settings
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.bridge.stmt.lowered import Lowered
from schedopt.ir.case import Case, extents


@dataclass(frozen=True)
class Job:
    """All that a child process needs to run a pipeline once."""

    data: bytes
    settings: Settings
    target: str
    case: Case
    pixels: Mapping[str, np.ndarray]  # of the bound inputs that have the size of the case; others get noise
    libraries: tuple[str, ...]  # that hold the extern stages

    @classmethod
    def of(cls, lowered: Lowered, target: str, case: Case) -> "Job":
        snapshot, graph = lowered.snapshot, lowered.graph
        bound = snapshot.bound_arrays()
        pixels = {
            name: array for name, array in bound.items() if array.shape[::-1] == extents(case.inputs.get(name, ()))
        }
        symbols = {func.extern for func in graph.funcs.values() if func.extern}
        return cls(
            data=snapshot.data,
            settings=Settings.of(snapshot.parameters),
            target=target,
            case=case,
            pixels=pixels,
            libraries=tuple(sorted(filter(None, map(library_of, symbols)))),
        )


class Run:
    """A job that is compiled and has its buffers. It lives in a child process, since the pipeline may abort."""

    def __init__(self, job: Job) -> None:
        for library in job.libraries:
            ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
        self._job = job
        self._snapshot = Snapshot.load(job.data, job.settings)
        started = time.perf_counter()
        self._compiled = Compiled(self._snapshot, job.target)
        self._compile_seconds = time.perf_counter() - started
        graph = self._snapshot.graph
        self._buffers = self._allocate()
        self._outputs = [self._buffers[buffer] for name in graph.outputs for buffer in graph.buffers_of(name)]
        self._arguments = [*map(self._input, self._compiled.argument_names), *self._outputs]
        self._call = self._compiled.bound(*self._arguments)

    def compile_seconds(self) -> float:
        return self._compile_seconds

    def once(self) -> float:
        """Runs the pipeline, and returns the seconds that it took."""
        started = time.perf_counter()
        self._call()
        for output in self._outputs:
            output.device_sync()
        return time.perf_counter() - started

    def heap_peak(self, runs: int) -> int:
        """The most bytes that the pipeline holds from halide_malloc at once."""
        with counting_heap() as count:
            for _ in range(runs):
                self._call()
        return count.peak_bytes

    def run_with_log(self) -> None:
        """Compiles and runs a debug build, which logs each device allocation to this process's output."""
        self._reporting = Compiled(self._snapshot, f"{self._job.target}-debug")
        for buffer in self._arguments:
            if isinstance(buffer, hl.Buffer) and buffer.has_device_allocation():
                buffer.copy_to_host()
                buffer.device_free()  # the other build may have a runtime of its own
                buffer.set_host_dirty()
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
        buffer = self._buffers[name]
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

    def _allocate(self) -> dict[str, "hl.Buffer"]:
        """A buffer for each input and output, with the case's strides if the constraints allow them."""
        graph, case, constraints = self._snapshot.graph, self._job.case, self._snapshot.hints().constraints
        elements = {name: graph.inputs[name].type for name in case.inputs}
        boxes, wanted = dict(case.inputs), dict(case.strides)
        for name, box in case.outputs.items():
            for buffer, element in zip(graph.buffers_of(name), graph.funcs[name].types, strict=True):
                elements[buffer], boxes[buffer] = element, box
                wanted |= {buffer: case.strides[name]} if name in case.strides else {}
        strides = constraints.strides(boxes, case.params, wanted)
        return {
            name: allocate(elements[name], box, strides[name], constraints.alignments.get(name, 1))
            for name, box in boxes.items()
        }
