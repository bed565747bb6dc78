"""Factors reductions before the search, so that it finds parallel work and register tiles in ordinary Funcs.

A histogram or a sum of a whole image has no Var to share among threads. rfactor gives it one:

    for r in image:                      parallel strip:
        hist[image[r]] += 1      =>          for r in strip: partial[image[r], strip] += 1
                                         for strip: hist[...] += partial[..., strip]

A plain sum also keeps a partial sum for each vector lane of a strip.

An output that is a reduction cannot be wrapped, so its sums would stay in memory. rfactor with no Vars moves them into
a Func of their own, which can be a register tile.

A long dot product of 8- or 16-bit integers gets a partial sum for each vector lane. Each lane takes two neighbouring
products at a step, which is one instruction on most machines.
"""

import math
from dataclasses import replace

from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.reductions import commutes, starts_from_zero
from schedopt.analysis.strides import stride
from schedopt.analysis.terms import Term
from schedopt.cost.machine import Machine
from schedopt.errors import ScheduleError
from schedopt.ir.expr import INT32
from schedopt.ir.graph import Func, Graph
from schedopt.problem.problem import Candidate
from schedopt.problem.roles import Decided
from schedopt.schedule.directives import Directive
from schedopt.schedule.names import Labels, MadeLabels
from schedopt.schedule.stage_loops import StageLoops

_FEWEST_SHARED_STEPS = 1 << 16  # Less work does not pay for waking the threads.
_STRIPS_PER_THREAD = 4
_POINTS_PER_THREAD = 64  # With this many points of its own for each thread, a stage needs no help.
_FEWEST_ACCUMULATED_STEPS = 8
_VECTORS_OF_SUMS = 2  # The second hides the latency of the first.
_SHORTEST_DOT_PRODUCT = 128  # A shorter one does not pay for adding up its lanes.
_PAIR = "pair_of_products"


def factored(
    start: Candidate, facts: PipelineFacts, decided: Decided, reassociate: bool
) -> tuple[Candidate, PipelineFacts, Decided]:
    """Applies the rfactors that pay, and returns what a search starts from. Float sums keep their order by default."""
    funcs = start.graph.funcs
    kept = {
        *decided.placed,
        *decided.inline_only,
        *facts.hazards.not_unrolled,
        *(f.compute.func for f in funcs.values()),
    }
    free = [name for name in start.graph.order if name not in kept and not funcs[name].has_loop_directives]
    directives = _factorings(facts, free, start.labels, reassociate)
    try:
        result = start.extended(directives)
    except ScheduleError:  # Halide could not prove a reduction associative.
        result = start
    if result is start:
        return start, facts, decided
    graph, touched = result.graph, {label for item in directives for label in (item.func, item.result)}
    facts = result.problem.facts(graph)
    facts.dot_products = _paired_rvars(graph)
    merging = {reader for name in facts.dot_products for reader in graph.consumers[name]}
    return (
        result,
        facts,
        replace(
            decided,
            inline_only={
                **decided.inline_only,
                **dict.fromkeys(facts.dot_products, "it holds a partial sum for each lane"),
            },
            never_inline={*decided.never_inline, *merging},
            ours={name for name, label in result.labels.of.items() if label in touched},
        ),
    )


def _factorings(facts: PipelineFacts, names: list[str], labels: Labels, reassociate: bool) -> list[Directive]:
    machine = Machine.of(facts.target, facts.case.threads)
    made, directives = MadeLabels(labels.of.values()), []
    for func in map(facts.graph.funcs.__getitem__, names):
        for number, stage in enumerate(func.stages):
            if func.has_effects or stage.specializations or not commutes(func, stage, floats=True):
                continue
            loops = StageLoops(func, number, labels.of[func.name])
            any_order = reassociate or not func.types[0].is_float
            if any_order and (strip := _strip(facts, func, number)):
                lanes, lane = _lanes_of_strips(facts, machine, func, number), list[str]()
                if lanes:
                    first = stage.rvars[0].var
                    loops.names[first], inner = loops.split(first, "step", "lane", lanes)
                    lane = [inner, loops.fresh("", "lane_of_sum")]
                steps = -(-strip[1] // lanes) if lanes and strip[0] == stage.rvars[0].var else strip[1]
                outer = loops.split(strip[0], "strip", "in_strip", steps)[0]
                loops.add("rfactor", *lane, outer, loops.fresh("", "part"))
            elif _is_narrow_dot_product(facts, func, number):
                first = stage.rvars[0].var
                loops.names[first] = loops.split(first, "step", "lane", machine.vector_bytes // 2)[1]
                loops.add("rfactor", loops.split(first, None, _PAIR, 2)[0], loops.fresh("", "lane_of_sum"))
            elif _is_output_sum(facts, func, number) and (any_order or starts_from_zero(func, number)):
                loops.add("rfactor")
            directives += [made.named(item) if item.name == "rfactor" else item for item in loops.directives]
    return directives


def _strip(facts: PipelineFacts, func: Func, number: int) -> tuple[str, int] | None:
    """Returns the RVar to cut into strips for the threads, and the steps of it in each."""
    stage, extents, threads = func.stages[number], facts.extents(func.name, number), facts.case.threads
    points = math.prod(extents[var] for var in func.pure_vars(stage))
    steps = math.prod(extents[rvar.var] for rvar in stage.rvars)
    bins = facts.buffer_bytes[func.name] / func.point_bytes
    strips = min(_STRIPS_PER_THREAD * threads, int(steps * points / bins / 16))  # Merging must stay the small part.
    long = [rvar.var for rvar in stage.rvars if extents[rvar.var] >= strips]
    is_starved = points < _POINTS_PER_THREAD * threads and steps * points >= _FEWEST_SHARED_STEPS
    if threads == 1 or not is_starved or strips < 2 or not long:
        return None
    return long[-1], -(-extents[long[-1]] // strips)


def _lanes_of_strips(facts: PipelineFacts, machine: Machine, func: Func, number: int) -> int:
    """Returns how many partial results each strip keeps along its first RVar, or 0 if vectors do not suit it."""
    stage, first = func.stages[number], func.stages[number].rvars[0].var
    lanes = _VECTORS_OF_SUMS * machine.vector_bytes // func.types[0].size
    is_long = facts.extents(func.name, number)[first] >= _FEWEST_ACCUMULATED_STEPS * lanes
    is_pointwise = len(func.pure_vars(stage)) == len(func.args) and not stage.predicate
    return lanes if is_long and is_pointwise and func.name not in facts.hazards.not_vectorized else 0


def _is_narrow_dot_product(facts: PipelineFacts, func: Func, number: int) -> bool:
    stage, extents, first = func.stages[number], facts.extents(func.name, number), func.stages[number].rvars[0].var
    if func.types[0] != INT32 or stage.values[0].op != "add" or stage.predicate or len(func.stages) != 2:
        return False
    body = facts.bodies.of(func.name, number)
    loads = [load for load in body.loads if load.name != func.name and first in load.vars]
    return (
        len(func.pure_vars(stage)) == len(func.args) > 0
        and extents[first] >= 32
        and math.prod(extents[rvar.var] for rvar in stage.rvars) >= _SHORTEST_DOT_PRODUCT
        and any(term.op == "mul" and all(arg.reads for arg in term.args) for term in body.terms)
        and all(load.type.size <= 2 and _is_dense_along(load, first) for load in loads)
    )


def _is_dense_along(load: Term, var: str) -> bool:
    return stride(load.args[0], var) == 1 and all(var not in index.vars for index in load.args[1:])


def _is_output_sum(facts: PipelineFacts, func: Func, number: int) -> bool:
    stage, extents = func.stages[number], facts.extents(func.name, number)
    steps = math.prod(extents[rvar.var] for rvar in stage.rvars)
    is_pointwise = len(func.pure_vars(stage)) == len(func.args) > 0 and not stage.predicate
    return func.name in facts.graph.outputs and is_pointwise and steps >= _FEWEST_ACCUMULATED_STEPS


def _paired_rvars(graph: Graph) -> dict[str, str]:
    """Returns the partial sums that were made of dot products, each with its RVar of two steps."""
    return {
        name: rvar.var
        for name, func in graph.funcs.items()
        for stage in func.stages
        for rvar in stage.rvars
        if rvar.var.rpartition(".")[2] == _PAIR
    }
