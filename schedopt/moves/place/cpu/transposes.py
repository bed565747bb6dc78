"""Turns a square of a buffer in registers, for a stage whose vectors go across that buffer's rows.

unrolled y:                                     unrolled x: rows[x] = image[y .. y + 8, x]
    out[x .. x + 8, y] = gather(image)    =>    unrolled x: turned[x, y .. y + 8] = rows[x]     # shuffles
                                                unrolled y: out[x .. x + 8, y] = turned[x .. x + 8, y]
"""

from collections.abc import Iterator, Mapping

from schedopt.analysis.bodies import Body, Unroll, is_pointwise_reduction
from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.strides import linear_part, stride
from schedopt.analysis.terms import Term
from schedopt.cost.machine import Machine
from schedopt.cost.stage import Definition, InnerLoops, dense_dims
from schedopt.moves.place.backend import Written
from schedopt.moves.place.cpu.layouts import storage_order
from schedopt.problem.roles import is_input_wrapper
from schedopt.schedule.directives import Directive
from schedopt.schedule.names import MadeLabels, arg_label
from schedopt.schedule.stage_loops import GUARD

_SIDE = 8


def transposed_blocks(
    facts: PipelineFacts, machine: Machine, stage: Definition, natural: InnerLoops, innermost: Mapping[str, int]
) -> Iterator[InnerLoops]:
    """Yields blocks along the Var in which a gathered load is dense. They use whole cache lines at once."""
    body, extents, vector = facts.bodies.of(*stage), facts.extents(*stage[:2]), natural.vector or ""
    for load in body.loads:
        dense = dense_dims(facts, machine, load.name, innermost)
        var, slope = (dense and vector in load.vars and linear_part(load.args[dense[-1]])) or ("", 0)
        if var in facts.graph.funcs[stage.name].args and var != vector and slope == 1 and extents[var] >= 4 * _SIDE:
            yield (loops := natural._replace(unrolled=(Unroll(var, _SIDE),)))
            if len(dense) == 1 and extents[vector] >= _SIDE and _can_turn(facts, stage, body, load, (vector, var)):
                yield loops._replace(lanes=_SIDE, turned=body.loads.index(load))
            return


def write_turned(
    facts: PipelineFacts, stage: Definition, loops: InnerLoops, labels: Mapping[str, str], made: MadeLabels
) -> Written:
    """Writes the two wrappers through which the square goes."""
    load = facts.bodies.of(*stage).loads[loops.turned or 0]
    func, reader = facts.graph.funcs[_source(facts, stage, load) or ""], labels[stage.name]
    across, along = (next(dim for dim, at in enumerate(load.args) if var in at.vars) for var in loops.block)
    rows, columns, label = arg_label(func, func.args[across]), arg_label(func, func.args[along]), labels[func.name]
    written, block = Written(), arg_label(facts.graph.funcs[stage.name], loops.vector or "")
    for innermost in (along, across):
        wrapper = made.named(Directive(label, "in_", (reader,)))
        label = wrapper.result
        written.directives += [
            wrapper,
            Directive(label, "compute_at", (reader, block)),
            *storage_order(func, innermost, label),
            *(Directive(label, "bound_storage", (var, _SIDE)) for var in (rows, columns)),
            Directive(label, "vectorize", (columns, _SIDE, GUARD)),
            Directive(label, "unroll", (rows, _SIDE, GUARD)),
        ]
        written.reasons[label] = f"a square of it is turned in registers for each block of {reader}"
    return written


def _can_turn(facts: PipelineFacts, stage: Definition, body: Body, load: Term, block: tuple[str, str]) -> bool:
    """The load must be its buffer's only one, and each Var of the block must walk one dimension of its own."""
    moves = [[stride(index, var) for var in block] for index in load.args if not index.vars.isdisjoint(block)]
    is_square = sorted(moves, key=str) in ([[0, 1], [1, 0]], [[-1, 0], [0, 1]]) and not load.clamped_vars
    is_alone = sum(each.name == load.name for each in body.loads) == 1 and load.name not in body.looked_up
    is_alone &= load.name not in facts.bodies.terms.cancelled
    is_pure = len(facts.graph.funcs[stage.name].stages) == 1
    is_square &= not body.is_masked(load.name, block)
    return is_square and is_alone and is_pure and _source(facts, stage, load) is not None


def _source(facts: PipelineFacts, stage: Definition, load: Term) -> str | None:
    """Returns the Func that the stage itself calls for a load, if that can be wrapped."""
    for func in map(facts.graph.funcs.__getitem__, facts.graph.funcs[stage.name].reads):
        is_input = func.name in stage.inlined and is_input_wrapper(func) and func.stages[0].values[0].name == load.name
        may_be_wrapped = func.wrappers or (len(func.stages) > 1 and is_pointwise_reduction(func))
        is_plain = len(func.types) == 1 and func.storage_order == func.args and not func.extern
        if is_plain and not may_be_wrapped and (func.name == load.name or is_input):
            return func.name
    return None
