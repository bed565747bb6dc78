"""Has Halide lower a pipeline once, for all sizes, and answers questions from the result."""

import re
from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np

from schedopt.bridge.runtime.lowering import statement_text
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.bridge.stmt.dependence import find_size_sources, threads_needed
from schedopt.bridge.stmt.evaluate import Scope, Shape
from schedopt.bridge.stmt.floats import FloatConstants
from schedopt.bridge.stmt.nodes import Block, Call
from schedopt.bridge.stmt.printed_expr import PrintedType, parse
from schedopt.bridge.stmt.simulate import BatchSimulation, Circumstances, Simulation
from schedopt.bridge.stmt.simulate_gpu import GpuSimulation
from schedopt.bridge.stmt.stack import lay_out_stack
from schedopt.bridge.stmt.statement import Statement
from schedopt.bridge.stmt.values import EITHER, Unknown, Value, typed
from schedopt.bridge.stmt.work import count_work
from schedopt.errors import PipelineError
from schedopt.ir.case import Box, Case, dense_strides, extents, is_32_bit
from schedopt.ir.gpu import gpu_api
from schedopt.ir.graph import Graph
from schedopt.ir.trace import Trace


class Lowered:
    """A pipeline's lowered statement for one target, which can be evaluated at any size."""

    def __init__(self, snapshot: Snapshot, target: str, *, is_trial: bool = False) -> None:
        self.snapshot = snapshot
        self.graph = snapshot.graph
        self.target = target
        self.text = statement_text(snapshot, target, is_trial=is_trial)
        _refuse_lost_temporaries(self.text, _names_in(self.graph))
        self.statement = Statement(self.text, _names_in(self.graph))
        lay_out_stack(self.statement.root)
        sources = find_size_sources(self.statement.root)
        # The Params whose values, and the inputs whose pixels, may change the memory.
        self.deciding_inputs = tuple(name for name in self.graph.inputs if self.statement.alias(name) in sources)
        self._threads_needed = threads_needed(self.statement.root)
        self._floats = FloatConstants(self.graph)
        self._externs = {func.extern: func.extern_scalars for func in self.graph.funcs.values() if func.extern}

    @np.errstate(all="ignore")  # narrow integers are meant to wrap
    def trace(self, case: Case) -> Trace:
        """What the pipeline does with memory. Where the case leaves a branch open, the worse one counts."""
        circumstances = self.circumstances(case)
        api = gpu_api(self.target)
        simulation = GpuSimulation(circumstances, self.statement, self.graph, api) if api else Simulation(circumstances)
        simulation.start(self.statement.root, self.scope(case, leave_open=True))
        on_gpu = simulation if isinstance(simulation, GpuSimulation) else None
        work = count_work(self.statement.root, self.scope(case), self.statement.produced)
        return Trace(
            events=tuple(simulation.events),
            peaks=simulation.peaks,
            live_at_peak=on_gpu.device_at_peak if on_gpu else simulation.live_at_peak,
            produced=tuple(self.statement.produced),
            uses={func: frozenset(names) for func, names in self.statement.uses.items()},
            work=dict(work.operations),
            gpu=on_gpu.use() if on_gpu else None,
            points=dict(work.points),
            realizations=dict(work.realizations),
            kept=frozenset(simulation.kept),
        )

    @np.errstate(all="ignore")
    def rough_peaks(self, calls: Case, count: int) -> np.ndarray:
        """The peaks of `count` calls on a CPU, for a case whose numbers may be arrays. `trace` is exact for one."""
        simulation = BatchSimulation(self.circumstances(calls), count)
        simulation.start(self.statement.root, self.scope(calls))
        return simulation.call_peaks

    def circumstances(self, case: Case) -> Circumstances:
        is_specialized = self.graph.is_specialized
        return Circumstances(
            threads=max(case.threads, self._threads_needed),
            externs=self._externs,
            pointer_bytes=4 if is_32_bit(self.target) else 8,
            open_params={self.statement.alias(name) for name in case.params if name in case.assumed and is_specialized},
        )

    @cached_property
    def _queries(self) -> list[Block]:
        return [node for node in self.statement.root.body if isinstance(node, Block) and _answers_a_query(node)]

    @cached_property
    def queried(self) -> set[str]:
        """The buffers that a bounds query answers for. An input is left out if Halide folds away its every read."""
        return {self.statement.real(_buffer_named_in(query.header)) for query in self._queries}

    def required(self, case: Case) -> dict[str, Box]:
        """The region of each input and output that the pipeline would name in answer to a bounds query."""
        regions = self.required_arrays(case)
        return {name: tuple((int(low), int(extent)) for low, extent in box) for name, box in regions.items()}

    @np.errstate(all="ignore")
    def required_arrays(self, case: Case) -> dict[str, list[tuple[Value, Value]]]:
        """Does what `required` does, for a case whose numbers may be arrays."""
        nodes, queries = self.statement.root.body, self._queries
        preamble = Block("plain", body=nodes[: nodes.index(queries[-1])] if queries else [])
        scope = Simulation(Circumstances(externs=self._externs)).run(preamble, self.scope(case))
        regions = {}
        for query in queries:
            inner = Simulation(Circumstances()).run(query, scope)
            try:
                shape = inner.value(next(node.text for node in query.body if isinstance(node, Call)))
            except Unknown:
                continue  # the region depends on the pixels of an input that is not bound
            name = self.statement.real(_buffer_named_in(query.header))
            regions[name] = [(low, extent) for low, extent, _ in shape.dims]
        return regions

    def scope(self, case: Case, *, leave_open: bool = False) -> Scope:
        """The outermost scope. With `leave_open`, the strides and flags that the case only assumes have no value."""
        assumed = case.assumed if leave_open else frozenset()
        values: dict[str, Value] = {}
        for name, value in case.params.items():
            kind = self.graph.inputs[name].type if name in self.graph.inputs else None
            if kind and kind.code != "bfloat":
                values[name] = EITHER if kind.bits == 1 and name in assumed else typed(value, PrintedType(*kind))
        pixels = self.snapshot.bound_arrays()
        owners = {buffer: name for name in case.outputs for buffer in self.graph.buffers_of(name)}
        boxes = {buffer: case.outputs[name] for buffer, name in owners.items()}
        for name, box in {**self.graph.embedded, **case.inputs, **boxes}.items():
            strides = case.strides.get(owners.get(name, name)) or dense_strides(box)
            values[f"{name}.buffer"] = Shape(
                dims=[[low, extent, stride] for (low, extent), stride in zip(box, strides, strict=True)],
                pixels=_fitted(pixels[name], box) if name in pixels and name in self.deciding_inputs else None,
                free_strides=[dim for dim in range(len(box)) if f"{name}.stride.{dim}" in assumed],
            )
        return Scope({self.statement.alias(name): value for name, value in values.items()}, floats=self._floats.value)


def _fitted(pixels: np.ndarray, box: Box) -> np.ndarray:
    """The pixels of a bound input, with their edges repeated if the case makes that input larger."""
    growth = [(0, max(0, wanted - have)) for wanted, have in zip(extents(box)[::-1], pixels.shape, strict=True)]
    return np.pad(pixels, growth, "edge") if any(after for _, after in growth) else pixels


def _answers_a_query(block: Block) -> bool:
    return block.kind == "if" and any(
        isinstance(node, Call) and node.function == "_halide_buffer_init" for node in block.body
    )


def _buffer_named_in(condition: str) -> str:
    return str(parse(condition)[0][3][1].removesuffix(".buffer"))


def _refuse_lost_temporaries(text: str, own_names: Collection[str]) -> None:
    """Halide may drop a loop invariant that a load still uses. It notices only later, as it generates code."""
    # The loops that size a kernel's shared memory on the host have temporaries as their variables.
    defined = set(re.findall(r"\b(?:let |for \()(t\d+)\b", text))
    used = set(re.findall(r'"[^"\n]*"|(?<=[(\[ *])(t\d+)(?=[ ,)\]*])', text)) - {""}
    if lost := used.difference(defined, own_names):
        raise PipelineError(f"Halide's lowered code uses {min(lost)} without defining it, so it would not compile")


def _names_in(graph: Graph) -> set[str]:
    named: Mapping[str, object] = {**graph.funcs, **graph.inputs, **graph.embedded}
    stages = [stage for func in graph.funcs.values() for stage in func.stages]
    parts = {part for stage in stages for loop in stage.loops for part in loop.var.split(".")}
    return {*named, *parts, *(arg for func in graph.funcs.values() for arg in func.args)}
