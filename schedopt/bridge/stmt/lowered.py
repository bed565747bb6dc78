"""Has Halide lower a pipeline once, for all sizes, and answers questions from the result."""

from collections.abc import Mapping
from itertools import accumulate
from operator import mul

from schedopt.bridge.runtime.lowering import statement_text
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.bridge.stmt.evaluate import Scope, Shape, Unknown, Value
from schedopt.bridge.stmt.printed_expr import parse
from schedopt.bridge.stmt.simulate import Simulation
from schedopt.bridge.stmt.simulate_gpu import GpuSimulation
from schedopt.bridge.stmt.statement import Block, Call, Statement
from schedopt.bridge.stmt.work import count_work
from schedopt.ir.case import Box, Case, extents
from schedopt.ir.gpu import gpu_api
from schedopt.ir.graph import Graph
from schedopt.ir.trace import Trace


class Lowered:
    def __init__(self, snapshot: Snapshot, target: str) -> None:
        self.snapshot = snapshot
        self.graph = snapshot.graph
        self._gpu_api = gpu_api(target)
        self.text = statement_text(snapshot, target)
        self.statement = Statement(self.text, _names_in(self.graph))
        self._externs = {func.extern: func.extern_scalars for func in self.graph.funcs.values() if func.extern}

    def trace(self, case: Case) -> Trace:
        simulation: Simulation
        if self._gpu_api:
            simulation = GpuSimulation(case.threads, self._externs, self.statement, self.graph)
            simulation.start(self._scope(case))
            live_at_peak, gpu = simulation.device_at_peak, simulation.use(pooled=self._gpu_api == "cuda")
        else:
            simulation = Simulation(case.threads, self._externs)
            simulation.run(self.statement.root, self._scope(case))
            live_at_peak, gpu = simulation.live_at_peak, None
        return Trace(
            events=tuple(simulation.events),
            peaks=simulation.peaks,
            live_at_peak=live_at_peak,
            produced=tuple(self.statement.produced),
            uses={func: frozenset(names) for func, names in self.statement.uses.items()},
            work=count_work(self.statement.root, self._scope(case)),
            gpu=gpu,
        )

    def required(self, case: Case) -> dict[str, Box]:
        """The region of each input and output that the pipeline would name in answer to a bounds query."""
        return {
            name: tuple((int(low), int(extent)) for low, extent, _ in shape.dims)
            for name, shape in self._query(case).items()
        }

    def _query(self, case: Case) -> dict[str, Shape]:
        nodes = self.statement.root.body
        queries = [node for node in nodes if isinstance(node, Block) and _answers_a_query(node)]
        preamble = Block("plain", body=nodes[: nodes.index(queries[-1])] if queries else [])
        scope = Simulation(1, self._externs).run(preamble, self._scope(case))
        shapes = {}
        for query in queries:
            inner = Simulation(1, {}).run(query, scope)
            tree = parse(next(node.text for node in query.body if isinstance(node, Call)))[0]
            try:
                shapes[self.statement.real(_buffer_named_in(query.header))] = inner.evaluate(tree)
            except Unknown:
                continue  # the region depends on the pixels of an input that is not bound
        return shapes

    def _scope(self, case: Case) -> Scope:
        boxes = {buffer: box for name, box in case.outputs.items() for buffer in self.graph.buffers_of(name)}
        pixels = self.snapshot.bound_arrays()
        values: dict[str, Value] = dict(case.params)
        for name, box in {**self.graph.embedded, **case.inputs, **boxes}.items():
            strides = accumulate(extents(box), mul, initial=1)
            dims = [[low, extent, stride] for (low, extent), stride in zip(box, strides, strict=False)]
            values[f"{name}.buffer"] = Shape(dims, pixels=pixels.get(name))
        return Scope({self.statement.alias(name): value for name, value in values.items()})


def _answers_a_query(block: Block) -> bool:
    return block.kind == "if" and any(
        isinstance(node, Call) and node.function == "_halide_buffer_init" for node in block.body
    )


def _buffer_named_in(condition: str) -> str:
    return str(parse(condition)[0][2][1].removesuffix(".buffer"))


def _names_in(graph: Graph) -> set[str]:
    named: Mapping[str, object] = {**graph.funcs, **graph.inputs, **graph.embedded}
    stages = [stage for func in graph.funcs.values() for stage in func.stages]
    parts = {part for stage in stages for loop in stage.loops for part in loop.var.split(".")}
    return {*named, *parts, *(arg for func in graph.funcs.values() for arg in func.args)}
