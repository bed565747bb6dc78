"""The time of a pipeline under any schedule, such as its author's. Plans from all the moves are compared by it.

It reads the schedule into the groups, inner loops and tiles that the search itself proposes, and has CpuCosts price
them. Halide's lowered code then corrects how many points each Func computes, how often, and in how many bytes.
"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Collection

import numpy as np

from schedopt.analysis.bodies import TooLarge, is_pointwise_reduction
from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.intervals import Ranges
from schedopt.analysis.regions import volume
from schedopt.cost import gpu
from schedopt.cost.machine import Machine
from schedopt.cost.scheduled_loops import (
    has_loop,
    inner_loops_of,
    is_inline,
    is_inside,
    levels_around,
    nest_of,
    reach,
    stored_readers,
)
from schedopt.cost.stage import Definition, StageCost, stage_cost
from schedopt.cost.tile import CpuCosts, GroupLoops, centred
from schedopt.cost.weights import CPU_WEIGHTS
from schedopt.ir.graph import INLINE, ROOT, Graph, Level, depth_first
from schedopt.ir.trace import Trace

_GPU_LOOPS = ("gpu_block", "gpu_thread")
_TINY_BYTES = 1024


def estimate_cycles(facts: PipelineFacts, trace: Trace) -> dict[str, float]:
    """Returns the cycles on the clock that each stored Func takes. `facts` are those of the scheduled pipeline."""
    graph = facts.graph
    inlined = {name for name in graph.order if is_inline(graph, name) and not graph.funcs[name].extern}
    inlined |= facts.dot_products.keys()
    cycles: dict[str, float] = {}
    for name in (name for name in reversed(graph.order) if name not in inlined and trace.points.get(name)):
        if name in cycles:
            continue  # It was priced as a member of a group.
        on_device = is_inside(graph, name, *_GPU_LOOPS) or has_loop(graph, name, *_GPU_LOOPS)
        try:
            with np.errstate(all="ignore"):
                found = (_kernel if on_device else _group)(facts, trace, inlined, name)
            cycles |= {each: value if math.isfinite(value) else 0.0 for each, value in found.items()}
        except TooLarge:
            cycles[name] = math.inf
    for name, least in _inlined_regions(facts, trace, inlined, cycles.keys()).items():
        cycles[name] = max(cycles[name], least)
    whole = {
        each.func: each.bytes
        for each in trace.live_at_peak
        if each.func in cycles and graph.storage_level(each.func) == ROOT
    }
    if not trace.gpu and any(whole.values()):
        faults = CpuCosts(facts, Machine.of(facts.target, facts.case.threads), CPU_WEIGHTS).whole_buffer_faults(
            [whole.values()]
        )
        cycles |= {name: cycles[name] + faults * size / sum(whole.values()) for name, size in whole.items()}
    for transfer in trace.gpu.transfers if trace.gpu else ():
        cycles[transfer.name] = cycles.get(transfer.name, 0) + transfer.times * gpu.transfer_cycles(transfer.bytes)
    return cycles


def _inlined_regions(
    facts: PipelineFacts, trace: Trace, inlined: set[str], stored: Collection[str]
) -> dict[str, float]:
    """Returns the least cycles of each stored Func that inlines a scan, or a reduction that it reads at several places.

    Halide computes a whole region of those for each point, and only the lowered code shows how large it is.
    """
    graph, least = facts.graph, defaultdict[str, float](float)
    step = CPU_WEIGHTS.cycles({"scalar_load": 1, "scalar_op": 1, "scalar_store": 1, "iteration": 1})
    for name in (name for name in graph.order if name in inlined and len(graph.funcs[name].stages) > 1):
        readers = stored_readers(graph, name, stored)
        for reader in () if trace.gpu else readers:
            stages = _definitions(facts, inlined, reader)
            with contextlib.suppress(TooLarge):
                is_scattered = any(facts.bodies.of(*stage).has_scattered_reduction for stage in stages)
                if is_scattered or not is_pointwise_reduction(graph.funcs[name]):
                    lanes = max(inner_loops_of(facts, stage).lanes for stage in stages)
                    is_shared = has_loop(graph, reader, "parallel") or is_inside(graph, reader, "parallel")
                    at_once = lanes * (facts.case.threads if is_shared else 1) * len(readers)
                    least[reader] += trace.points.get(name, 0) * step / at_once
    return least


def _kernel(facts: PipelineFacts, trace: Trace, inlined: set[str], name: str) -> dict[str, float]:
    graph, stages = facts.graph, _definitions(facts, inlined, name)
    whole = sum(volume(loops.values()) for loops in facts.regions.whole[name].loops)
    redundancy = trace.points[name] / whole if math.isfinite(whole) else 1.0
    operations = redundancy * sum(gpu.stage_operations(facts, stage) for stage in stages)
    launches = 0 if is_inside(graph, name, "gpu_block") else trace.realizations.get(name, 1) * len(stages)
    moved = 2 * facts.buffer_bytes[name] if graph.storage_level(name) == ROOT else 0
    return {name: gpu.whole_func_cycles(operations, moved, launches)}


def _group(facts: PipelineFacts, trace: Trace, inlined: set[str], output: str) -> dict[str, float]:
    """Prices a Func, and the members that its threads compute for its tiles."""
    graph, funcs = facts.graph, facts.graph.funcs
    costs = CpuCosts(facts, Machine.of(facts.target, facts.case.threads), CPU_WEIGHTS)

    def is_member(name: str) -> bool:
        is_within = name not in inlined and any(level.func == output for level, _ in levels_around(graph, name))
        return (
            is_within
            and not has_loop(graph, name, "parallel", "gpu_block")
            and is_inside(graph, name, "parallel") == is_shared
        )

    is_shared = has_loop(graph, output, "parallel") or is_inside(graph, output, "parallel")
    reached = depth_first(funcs[output].reads, lambda at: funcs[at].reads if at in inlined or is_member(at) else ())
    members = sorted((at for at in reached if is_member(at) and trace.points.get(at)), key=facts.rank.__getitem__)[::-1]
    innermost = {name: func.args.index(func.storage_order[0]) for name, func in funcs.items() if func.args}
    stages = {
        name: [
            stage_cost(facts, costs.machine, innermost, stage, inner_loops_of(facts, stage))
            for stage in _definitions(facts, inlined, name)
        ]
        for name in (output, *members)
    }
    buffers = [each for each in trace.allocations().values() if each.func in members]
    # A few values on the stack have constant bounds and no allocation, so their loop is no tile.
    tiny = {each.func for each in buffers if each.memory == "stack" and each.bytes <= _TINY_BYTES * each.copies}
    stored = set(members) - tiny
    levels = {level.var for name in stored if (level := _tile_level(graph, name, output)).func == output}
    allocating = {level.var for name in stored if (level := graph.storage_level(name)).func == output}
    tiles, points = [], defaultdict[str, float](float)
    for number, whole in enumerate(facts.regions.whole[output].loops):
        nest = nest_of(facts, output, number)
        # A tile is one step of the outermost loop that stores a member, or else of the innermost parallel loop.
        tasks = {at: extent for at, (loop, _, extent) in enumerate(nest) if loop.kind == "parallel"}
        storing = [at for at, (loop, *_) in enumerate(nest) if {loop.var, loop.name} & levels]
        sizes = reach(nest[: max(storing, default=min(tasks, default=len(nest)))], facts.extents(output, number))
        ranges = centred(whole, sizes)
        tile = costs.tile(GroupLoops(stages, (), innermost), number, ranges)
        count = volume(whole.values()) / volume(ranges.values())
        outermost = min(
            (at for at, (loop, *_) in enumerate(nest) if {loop.var, loop.name} & allocating), default=len(nest)
        )
        allocations = count if allocating == levels else min(count, math.prod(each[2] for each in nest[outermost:]))
        if not trace.kept.isdisjoint(stored):  # The stack of a task keeps them from one tile to the next.
            allocations = min(allocations, math.prod(tasks.values()))
        tiles.append((tile, count, allocations, math.prod(tasks.values()) if tasks else None))
        points[output] += _stores(stages[output][number], whole)
        for name, computed in tile.computed.items():
            points[name] += count * sum(map(_stores, stages[name], computed.loops))
    times, cycles = trace.realizations.get(output, 1), defaultdict[str, float](float)
    held = [each.bytes / each.copies for each in buffers]
    for tile, count, allocations, tasks_of_stage in tiles:
        live = min(sum(held), tile.live) if allocations == count else sum(held)
        faults = allocations * costs.page_faults(tile, held, live, padding=1) if tile.stored else 0
        work = {output: count * (tile.cycles - sum(tile.work.values()) + costs.scratch(tile, live)) + faults}
        work[output] *= trace.points[output] / points[output]
        for name, each in tile.work.items():
            step = costs.weights.realization if funcs[name].store == INLINE else costs.weights.sliding_step
            step = costs.weights.iteration if name in tiny else step
            further = max(0, trace.realizations.get(name, 1) - count * times) / len(tiles)
            work[name] = count * each * trace.points[name] / points[name] + further * step
        total = sum(work.values())
        clock = total / costs.machine.threads if is_inside(graph, output, "parallel") else total
        clock = clock if tasks_of_stage is None else times * costs.on_the_clock(total / times, tasks_of_stage)
        for name, share in work.items():
            cycles[name] += float(clock * share / total) if total else 0.0
    cycles[output] += (
        costs.whole_buffer(output) if graph.storage_level(output) == ROOT else times * costs.weights.realization
    )
    return cycles


def _tile_level(graph: Graph, name: str, output: str) -> Level:
    """Returns where a member would be stored if it were not hoisted, unless that is only a row of the output."""
    func = graph.funcs[name]
    level = func.compute if func.store == INLINE else func.store
    return graph.storage_level(name) if level.func != output or level.var in graph.funcs[output].args else level


def _stores(cost: StageCost, ranges: Ranges) -> float:
    return volume(ranges.values()) / (cost.loops.lanes if cost.loops.reduces_across_lanes else 1)


def _definitions(facts: PipelineFacts, inlined: set[str], name: str) -> list[Definition]:
    inside = facts.bodies.inlined_in(name, inlined)
    return [Definition(name, number, inside) for number in range(len(facts.graph.funcs[name].stages))]
