"""Factors reductions before the search, so that it finds parallel work and register tiles in ordinary Funcs.

A histogram or a sum of a whole image has no Var to share among threads. rfactor gives it one:

    for r in image:                      parallel strip:
        hist[image[r]] += 1      =>          for r in strip: partial[image[r], strip] += 1
                                         for strip: hist[...] += partial[..., strip]

A plain sum also keeps a partial sum for each vector lane, in each strip if it has strips. So do the sums of rows, which
would otherwise need a transpose.

An output that is a reduction cannot be wrapped, so its sums would stay in memory. rfactor with no Vars moves them into
a Func of their own, which can be a register tile.

A long dot product of 8- or 16-bit integers gets a partial sum for each vector lane. Each lane takes two neighbouring
products at a step, which is one instruction on most machines.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from schedopt.analysis.facts import PAIR, ROW_LANE, PipelineFacts
from schedopt.analysis.reductions import each_element_commutes, starts_from_zero
from schedopt.analysis.strides import stride
from schedopt.analysis.terms import Term
from schedopt.cost.machine import Machine
from schedopt.ir.expr import INT32
from schedopt.ir.gpu import gpu_api
from schedopt.ir.graph import Func
from schedopt.moves.place.decisions import Factoring
from schedopt.problem.problem import Candidate
from schedopt.problem.roles import Decided
from schedopt.schedule.directives import Directive
from schedopt.schedule.names import MadeLabels
from schedopt.schedule.stage_loops import StageLoops

_FEWEST_SHARED_STEPS = 1 << 16  # Less work does not pay for waking the threads.
_STRIPS_PER_THREAD = 4
_POINTS_PER_THREAD = 64  # With this many points of its own for each thread, a stage needs no help.
_FEWEST_ACCUMULATED_STEPS = 8
_VECTORS_OF_SUMS = 2  # The second hides the latency of the first.
_SUMS_IN_A_TILE = 8  # So many sums that share an operand do that too, and a second vector would be a second pass.
_SHORTEST_DOT_PRODUCT = 128  # A shorter one does not pay for adding up its lanes.


def useful_factorings(
    start: Candidate, facts: PipelineFacts, decided: Decided, reassociate: bool
) -> tuple[Factoring, ...]:
    """Returns the rfactors that pay. Float sums keep their order unless `reassociate` is set."""
    funcs = start.graph.funcs
    if gpu_api(facts.target):  # Its kernels have partial results of their own.
        return ()
    kept = {
        *decided.placed,
        *decided.inline_only,
        *facts.hazards.not_unrolled,
        *(f.compute.func for f in funcs.values()),
    }
    free = [name for name in start.graph.order if name not in kept and not funcs[name].has_loop_directives]
    return tuple(each for name in free for each in _factorings(facts, funcs[name], start.labels.of[name], reassociate))


def factored(
    start: Candidate, facts: PipelineFacts, decided: Decided, factorings: Sequence[Factoring]
) -> tuple[Candidate, PipelineFacts, Decided]:
    """Applies some rfactors, and returns what a search starts from. Raises ScheduleError if Halide refuses one."""
    if not factorings:
        return start, facts, decided
    made, funcs = (
        MadeLabels(start.labels.of.values()),
        {start.labels.of[name]: facts.graph.funcs[name] for name in facts.graph.order},
    )
    directives = [item for each in factorings for item in _directives(funcs[each.label], each, made)]
    result = start.extended(directives)
    graph, touched = result.graph, {label for item in directives for label in (item.func, item.result)}
    facts = result.problem.facts(graph)
    merging = {reader for name in facts.dot_products for reader in graph.consumers[name]}
    lanes = dict.fromkeys(facts.dot_products, "it holds a partial sum for each lane")
    ours = {name for name, label in result.labels.of.items() if label in touched}
    inline_only, never_inline = {**decided.inline_only, **lanes}, {*decided.never_inline, *merging}
    return result, facts, replace(decided, inline_only=inline_only, never_inline=never_inline, ours=ours)


def _factorings(facts: PipelineFacts, func: Func, label: str, reassociate: bool) -> Iterator[Factoring]:
    machine = Machine.of(facts.target, facts.case.threads)
    any_order = reassociate or not any(element.is_float for element in func.types)
    for number, stage in enumerate(func.stages):
        if func.has_effects or stage.specializations or not each_element_commutes(func, stage, floats=True):
            continue
        if any_order and (strip := _strip(facts, func, number)):
            yield Factoring(label, number, "strips", _lanes(facts, machine, func, number), *strip)
        elif _is_narrow_dot_product(facts, func, number):
            yield Factoring(label, number, "pairs", machine.vector_bytes // 2)
        elif any_order and _is_sum_of_rows(facts, func, number) and (lanes := _lanes(facts, machine, func, number)):
            yield Factoring(label, number, "lanes", lanes)
        elif _is_output_sum(facts, func, number) and (any_order or starts_from_zero(func, number)):
            yield Factoring(label, number, "whole")


def _directives(func: Func, factoring: Factoring, made: MadeLabels) -> list[Directive]:
    loops, lanes, kept = StageLoops(func, factoring.stage, factoring.label), factoring.lanes, list[str]()
    first = loops.rvars[0]
    if factoring.kind == "pairs":
        loops.names[first] = loops.split(first, "step", "lane", lanes)[1]
        kept = [loops.split(first, None, PAIR, 2)[0], loops.fresh("", "lane_of_sum")]
    elif lanes:
        loops.names[first], inner = loops.split(first, "step", "lane", lanes)
        kept = [inner, loops.fresh("", ROW_LANE if factoring.kind == "lanes" else "lane_of_sum")]
    if factoring.kind == "strips":
        steps = -(-factoring.steps // lanes) if lanes and factoring.rvar == 0 else factoring.steps
        kept += [loops.split(loops.rvars[factoring.rvar], "strip", "in_strip", steps)[0], loops.fresh("", "part")]
    loops.add("rfactor", *kept)
    return [*loops.directives[:-1], made.named(loops.directives[-1])]


def _strip(facts: PipelineFacts, func: Func, number: int) -> tuple[int, int] | None:
    """Returns the position of the RVar to cut into strips for the threads, and the steps of it in each."""
    stage, extents, threads = func.stages[number], facts.extents(func.name, number), facts.case.threads
    points = math.prod(extents[var] for var in func.pure_vars(stage))
    steps = math.prod(extents[rvar.var] for rvar in stage.rvars)
    bins = facts.buffer_bytes[func.name] / func.point_bytes
    strips = min(_STRIPS_PER_THREAD * threads, int(steps * points / bins / 16))  # Merging must stay the small part.
    long = [(at, extents[rvar.var]) for at, rvar in enumerate(stage.rvars) if extents[rvar.var] >= strips]
    # Without strips, each of the few points of a very long sum would pass over all its operands in main memory.
    is_few = points < _POINTS_PER_THREAD * threads or steps >= max(_FEWEST_SHARED_STEPS, points**2)
    if not _stays(facts, func, number):  # A scatter has no use for vectors, so each point can be a task.
        is_few = points < _STRIPS_PER_THREAD * threads
    is_starved = is_few and steps * points >= _FEWEST_SHARED_STEPS
    if threads == 1 or not is_starved or strips < 2 or not long:
        return None
    return long[-1][0], -(-long[-1][1] // strips)


def _lanes(facts: PipelineFacts, machine: Machine, func: Func, number: int) -> int:
    """Returns how many partial results to keep along the first RVar, or 0 if vectors do not suit it."""
    stage, first = func.stages[number], func.stages[number].rvars[0].var
    extents, loads = facts.extents(func.name, number), facts.bodies.of(func.name, number).loads
    shared = [var for var in func.pure_vars(stage) if any(first in at.vars and var not in at.vars for at in loads)]
    has_register_tile = math.prod(extents[var] for var in shared) >= _SUMS_IN_A_TILE and len(stage.rvars) > 1
    lanes = (1 if has_register_tile else _VECTORS_OF_SUMS) * machine.vector_bytes // func.types[0].size
    is_long = extents[first] >= _FEWEST_ACCUMULATED_STEPS * lanes
    wide = [var for var in func.pure_vars(stage) if extents[var] * func.types[0].size >= machine.vector_bytes]
    dense = {var for var in (first, *wide) for at in loads if at.name != func.name and _is_dense_along(at, var)}
    if dense and first not in dense:  # The vectors are better spent on a Var of its own.
        return 0
    is_plain = _stays(facts, func, number) and not stage.predicate
    return lanes if is_long and is_plain and func.name not in facts.hazards.not_vectorized else 0


def _stays(facts: PipelineFacts, func: Func, number: int) -> bool:
    """Returns whether all the steps of the first RVar write to one place."""
    first = func.stages[number].rvars[0].var
    return all(first not in index.vars for index in facts.bodies.of(func.name, number).places[0])


def _is_sum_of_rows(facts: PipelineFacts, func: Func, number: int) -> bool:
    """Returns whether the operands run along the first RVar, and one of them is read once, so is not worth packing."""
    stage, extents = func.stages[number], facts.extents(func.name, number)
    first, pure = stage.rvars[0].var, {var for var in func.pure_vars(stage) if extents[var] > 1}
    loads = [load for load in facts.bodies.of(func.name, number).loads if load.name != func.name and first in load.vars]
    is_read_once = any(pure <= load.vars and pure.isdisjoint(load.args[0].vars) for load in loads)
    return is_read_once and all(_is_dense_along(load, first) for load in loads)


def _is_narrow_dot_product(facts: PipelineFacts, func: Func, number: int) -> bool:
    stage, extents, first = func.stages[number], facts.extents(func.name, number), func.stages[number].rvars[0].var
    if tuple(func.types) != (INT32,) or stage.values[0].op != "add" or stage.predicate or len(func.stages) != 2:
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
    return bool(load.args) and stride(load.args[0], var) == 1 and all(var not in index.vars for index in load.args[1:])


def _is_output_sum(facts: PipelineFacts, func: Func, number: int) -> bool:
    stage, extents = func.stages[number], facts.extents(func.name, number)
    steps = math.prod(extents[rvar.var] for rvar in stage.rvars)
    is_pointwise = len(func.pure_vars(stage)) == len(func.args) > 0 and not stage.predicate
    return func.name in facts.graph.outputs and is_pointwise and steps >= _FEWEST_ACCUMULATED_STEPS
