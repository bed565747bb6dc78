"""Reads the loops of a scheduled pipeline, in the terms that the cost model uses."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping

from schedopt.analysis.bodies import Aligned, Unroll, is_pointwise_reduction
from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.strides import periods
from schedopt.cost.stage import Definition, InnerLoops
from schedopt.ir.expr import postorder
from schedopt.ir.graph import INLINE, Graph, Level, Loop, Stage, depth_first

Nest = list[tuple[Loop, str, float]]  # loops from the inside out, each with the Var that it runs along and its extent
_SMALL_REGION = {"vectorized": 16, "unrolled": 4}


def nest_of(facts: PipelineFacts, name: str, number: int) -> Nest:
    """Reads the loops of a stage from its schedule."""
    stage = _fast_path(facts, name, number)
    loops = {var: (var, float(extent)) for var, extent in facts.extents(name, number).items()}
    open_ended = set(loops)
    for split in stage.splits:
        var, extent = loops.get(split.inner if split.kind == "fuse" else split.old, ("", 1.0))
        if split.kind == "fuse":
            loops[split.old] = var, extent * loops.get(split.outer, ("", 1.0))[1]
        else:
            factor = max(1, facts.regions.intervals.point(facts.bodies.term(split.factor))) if split.factor else 1
            loops[split.inner], loops[split.outer] = (var, min(factor, extent)), (var, math.ceil(extent / factor))
            if split.old in open_ended:
                open_ended.add(split.outer)
    # A vectorized or unrolled loop that no split bounds covers the region of one realization, which must be small.
    for loop in stage.loops:
        if loop.var in open_ended and loop.kind in _SMALL_REGION:
            loops[loop.var] = loops[loop.var][0], min(loops[loop.var][1], _SMALL_REGION[loop.kind])
    return [(loop, *loops[loop.var]) for loop in stage.loops if loop.var in loops]


def _fast_path(facts: PipelineFacts, name: str, number: int) -> Stage:
    stage = facts.graph.funcs[name].stages[number]
    return next((branch for branch in stage.specializations if branch.has_loops("vectorized")), stage)


def _is_guarded(facts: PipelineFacts, definition: Definition) -> bool:
    stage = _fast_path(facts, *definition[:2])
    vectors = {loop.var for loop in stage.loops if loop.kind == "vectorized"}
    return any(split.inner in vectors and split.tail == "GuardWithIf" for split in stage.splits)


def reach(nest: Nest, extents: Mapping[str, int]) -> dict[str, int]:
    """Returns how far some loops reach along each Var."""
    return {var: int(min(most, math.prod(n for _, along, n in nest if along == var))) for var, most in extents.items()}


def inner_loops_of(facts: PipelineFacts, stage: Definition) -> InnerLoops:
    nest, extents = nest_of(facts, stage.name, stage.number), facts.extents(stage.name, stage.number)
    vectors = reach([each for each in nest if each[0].kind == "vectorized"], extents)
    vector = max((var for var in vectors if vectors[var] > 1), key=vectors.__getitem__, default=None)
    place = facts.bodies.of(*stage[:2]).places[0]
    is_across = bool(vector) and all(vector not in index.vars or index.reads for index in place)
    in_block = [each for each in nest if each[0].kind in _SMALL_REGION and (each[1] == vector or not each[0].is_rvar)]
    block, whole = reach(in_block, extents), facts.regions.whole[stage.name].loops[stage.number]
    blocked, block = block, {var: min(count, 16) for var, count in block.items() if count > 1 and var != vector}
    kinds = [loop.kind for loop, var, _ in in_block if var == vector]
    aligned, copies = tuple(_aligned(facts, stage, blocked)), blocked[vector] // vectors[vector] if vector else 1
    has_phases = kinds[:1] == ["unrolled"] and (vector, copies) in aligned
    has_rvar_next = next((each[0].is_rvar for each in nest if each not in in_block), False)
    return InnerLoops(
        vector=vector,
        lanes=blocked[vector] if vector else 1,
        unrolled=tuple(
            Unroll(var, count, int(whole[var][0]) if count == extents[var] else None) for var, count in block.items()
        ),
        reduces_inside=is_across or (has_rvar_next and vector in (None, *facts.graph.funcs[stage.name].args)),
        unrolls_rvars=any(loop.is_rvar and loop.kind == "unrolled" for loop, *_ in nest),
        reduces_across_lanes=is_across,
        is_guarded=_is_guarded(facts, stage),
        piece=vectors[vector] if vector and copies > 1 and not has_phases and blocked[vector] == extents[vector] else 0,
        phases=copies if has_phases else 1,
        aligned=aligned,
        joins_channels=not is_across and len(block) == 1 and _are_packed_channels(facts, stage.name, vectors, *block),
    )


def _aligned(facts: PipelineFacts, stage: Definition, block: Mapping[str, int]) -> Iterator[Aligned]:
    """A block counts as aligned if its Func has `align_bounds`, or is an output whose min Halide knows."""
    func = facts.graph.funcs[stage.name]
    tests = postorder(each.condition for each in func.stages[stage.number].specializations if each.condition)
    for dim, var in enumerate(func.args):
        is_known = any(bound.var == var and not bound.extent for bound in func.bounds)
        if stage.name in facts.graph.outputs:
            is_tested = any(test.name.endswith(f".min.{dim}") for test in tests)
            is_known = is_tested or not facts.unless_fixed(stage.name, "min", dim)
        if is_known and block.get(var, 1) > 1 and (found := periods(facts.bodies.of(*stage).terms, var)):
            yield Aligned(var, max(found))


def _are_packed_channels(facts: PipelineFacts, name: str, vectors: Mapping[str, int], var: str) -> bool:
    args = facts.graph.funcs[name].args
    return vectors[var] > 1 and var in args and name in facts.strides and facts.strides[name][args.index(var)] == 1


def is_inline(graph: Graph, name: str) -> bool:
    """A register tile counts as inlined: it is a reduction that is computed for each block of its reader's vectors."""
    func, level = graph.funcs[name], graph.compute_level(name)
    if not level.func or len(func.stages) < 2 or not is_pointwise_reduction(func) or level.func not in graph.funcs:
        return level == INLINE
    stages = graph.funcs[level.func].stages
    kinds = {loop.kind for stage in stages for loop in stage.loops[: stage.loop_index(level.var) or 0]}
    return "vectorized" in kinds and kinds <= {"vectorized", "unrolled"} and has_loop(graph, name, "vectorized")


def stored_readers(graph: Graph, name: str, stored: Collection[str]) -> list[str]:
    """Returns the `stored` Funcs that read one which is not, directly or through others that are not."""
    return [at for at in depth_first([name], lambda at: () if at in stored else graph.consumers[at]) if at in stored]


def levels_around(graph: Graph, name: str) -> Iterable[tuple[Level, Collection[Loop]]]:
    """Yields each level around a Func from the inside out, with its Func's loops at and outside that level."""
    seen = set()
    while (name := (level := graph.compute_level(name)).func) in graph.consumers and name not in seen:
        seen.add(name)
        stages = [each for stage in graph.funcs[name].stages for each in (stage, *stage.specializations)]
        found = [(stage, stage.loop_index(level.var)) for stage in stages]
        yield level, [loop for stage, index in found if index is not None for loop in stage.loops[index:]]


def is_inside(graph: Graph, name: str, *kinds: str) -> bool:
    return any(loop.kind in kinds for _, loops in levels_around(graph, name) for loop in loops)


def has_loop(graph: Graph, name: str, *kinds: str) -> bool:
    return any(stage.has_loops(*kinds) for stage in graph.funcs[name].stages)
