"""The time of a whole scheduled pipeline. Plans from all the moves, and their author's, are compared by it.

It prices each stage as the placement search would, with the same features and weights. The loops come from the
schedule, and the points computed and the buffers allocated come from Halide's lowered code.
"""

import math
from collections.abc import Mapping

from schedopt.analysis.bodies import TooLarge, Unroll
from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.regions import volume
from schedopt.cost import gpu
from schedopt.cost.machine import Machine
from schedopt.cost.stage import Definition, InnerLoops, stage_cost
from schedopt.cost.tile import CpuCosts
from schedopt.cost.weights import CPU_WEIGHTS
from schedopt.ir.graph import INLINE, ROOT, Graph, Stage
from schedopt.ir.trace import Trace


def estimate_cycles(facts: PipelineFacts, trace: Trace) -> dict[str, float]:
    """Returns the cycles on the clock that each stored Func takes. `facts` are those of the scheduled pipeline."""
    graph, machine = facts.graph, Machine.of(facts.target, facts.case.threads)
    costs = CpuCosts(facts, machine, CPU_WEIGHTS)
    inlined = {name for name in graph.order if graph.compute_level(name) == INLINE and not graph.funcs[name].extern}
    innermost = {name: func.args.index(func.storage_order[0]) for name, func in graph.funcs.items() if func.args}
    allocated: dict[str, float] = {}
    for allocation in trace.allocations().values():
        allocated[allocation.func] = allocated.get(allocation.func, 0) + allocation.bytes / allocation.copies
    cycles = {}
    for name in (name for name in graph.order if name not in inlined and trace.points.get(name)):
        func, around = graph.funcs[name], _enclosing(graph, name)
        whole = sum(volume(loops.values()) for loops in facts.regions.whole[name].loops)
        redundancy = trace.points[name] / whole if math.isfinite(whole) else 1.0
        stages = [Definition(name, at, facts.bodies.inlined_in(name, inlined)) for at in range(len(func.stages))]
        is_whole, realizations = graph.storage_level(name) == ROOT, trace.realizations.get(name, 1)
        size = allocated.get(name, facts.buffer_bytes[name] * (name in graph.outputs))
        if trace.gpu and any(_has_loop(graph, each, "gpu_block", "gpu_thread") for each in (name, *around)):
            operations = redundancy * sum(gpu.stage_operations(facts, stage) for stage in stages)
            launches = realizations * len(stages) * (not any(_has_loop(graph, each, "gpu_block") for each in around))
            cycles[name] = gpu.whole_func_cycles(operations, 2 * size * is_whole, launches)
            continue
        work = redundancy * sum(_stage_cycles(facts, machine, costs, innermost, stage) for stage in stages)
        work += realizations * costs.weights.realization
        if is_whole:
            work += costs.streaming(size) + costs.fresh_buffer(size) * (name not in graph.outputs)
        else:
            beside = sum(
                held for other, held in allocated.items() if graph.storage_level(other) == graph.storage_level(name)
            )
            work += costs.scratch([redundancy * facts.buffer_bytes[name]], beside)
        if any(_has_loop(graph, each, "parallel") for each in around):
            work /= machine.threads
        elif _has_loop(graph, name, "parallel"):
            work = work / machine.threads + realizations * costs.weights.launch
        cycles[name] = float(work)
    for transfer in trace.gpu.transfers if trace.gpu else ():
        cycles[transfer.name] = cycles.get(transfer.name, 0) + transfer.times * gpu.transfer_cycles(transfer.bytes)
    return cycles


def _stage_cycles(
    facts: PipelineFacts, machine: Machine, costs: CpuCosts, innermost: Mapping[str, int], stage: Definition
) -> float:
    ranges = facts.regions.whole[stage.name].loops[stage.number]
    loops = _inner_loops(facts.graph.funcs[stage.name].stages[stage.number], facts.extents(stage.name, stage.number))
    try:
        cycles = float(costs.loops(stage_cost(facts, machine, innermost, stage, loops), ranges))
    except TooLarge:
        return math.inf
    return cycles if math.isfinite(cycles) else 0.0


def _inner_loops(stage: Stage, extents: Mapping[str, int]) -> InnerLoops:
    """Reads the vectorized and unrolled loops from a stage's schedule. A specialization counts as the fast path."""
    stage = next((branch for branch in stage.specializations if branch.has_loops("vectorized")), stage)
    factors = {split.inner: split.factor for split in stage.splits if split.factor and split.factor.op == "const"}
    sizes: dict[str, dict[str, int]] = {"vectorized": {}, "unrolled": {}}
    for loop in stage.loops:
        var = loop.var.partition(".")[0]
        if loop.kind in sizes and var in extents and (loop.kind == "vectorized" or not loop.is_rvar):
            size = int(factors[loop.var].value) if loop.var in factors else min(extents[var], 4)
            sizes[loop.kind][var] = sizes[loop.kind].get(var, 1) * size
    vector, lanes = max(sizes["vectorized"].items(), key=lambda item: item[1], default=(None, 1))
    lanes *= sizes["unrolled"].pop(vector or "", 1)
    serial = [loop for loop in stage.loops if loop.kind not in sizes]
    return InnerLoops(
        vector=vector,
        lanes=lanes,
        unrolled=tuple(Unroll(var, min(size, 16)) for var, size in sizes["unrolled"].items()),
        reduces_inside=serial[0].is_rvar or stage.loops[0].is_rvar,
        unrolls_rvars=any(loop.is_rvar and loop.kind == "unrolled" for loop in stage.loops),
        reduces_across_lanes=any(rvar.var == vector for rvar in stage.rvars),
        is_guarded=False,
    )


def _enclosing(graph: Graph, name: str) -> list[str]:
    found: list[str] = []
    while (name := graph.compute_level(name).func) in graph.consumers and name not in found:
        found.append(name)
    return found


def _has_loop(graph: Graph, name: str, *kinds: str) -> bool:
    return any(stage.has_loops(*kinds) for stage in graph.funcs[name].stages)
