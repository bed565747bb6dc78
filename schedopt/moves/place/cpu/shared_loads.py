"""Orders the steps of a convolution so that its sums share their loads.

Sum y at step r + 1 reads what sum y + 1 read at step r. With both loops unrolled, each value is loaded once:

    for rx:
        unrolled ry, y:     sum[y] += kernel[rx, ry] * image[x + rx, y + ry]

Along the vectors, the steps that share a load lie one vector apart:

    for r / 32, r % 8:
        unrolled r / 8 % 4: sum[x .. x + 64] += taps[r] * signal[x + r]
"""

from collections.abc import Iterator

from schedopt.analysis.bodies import Body, Unroll, inner_loop
from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.reductions import commutes
from schedopt.analysis.strides import stride
from schedopt.cost.machine import Machine
from schedopt.cost.stage import InnerLoops, SharedSteps
from schedopt.schedule.stage_loops import StageLoops

_MOST_ROW_STEPS = 16
_VECTOR_STEPS = 2


def sharing_loops(
    facts: PipelineFacts, machine: Machine, body: Body, natural: InnerLoops, extents: dict[str, int], reassociate: bool
) -> Iterator[InnerLoops]:
    """Yields such loops for a stage whose only inlined reduction is a convolution."""
    term, *others = body.outer_reductions
    func, count = facts.graph.funcs[term.name], machine.vector_registers // 2
    if others or len(func.stages) != 2 or func.stages[1].predicate or func.has_loop_directives:
        return
    any_order = commutes(func, func.stages[1], floats=reassociate)
    loads = [load for load in body.loads if natural.vector in load.vars]
    for at, rvar in enumerate(func.stages[1].rvars):
        loop = inner_loop(term.name, 1, rvar.var)
        indices = [index for load in loads for index in load.args if stride(index, loop) in (1, -1)]
        steps = int(facts.trips[loop])
        for var in (var for var in extents if any(stride(index, var) == 1 for index in indices)):
            if var == natural.vector:
                lanes = min(count, 8) * natural.lanes
                if any_order and steps >= 4 * _VECTOR_STEPS * natural.lanes and lanes <= extents[var]:
                    yield InnerLoops(var, lanes, shared=SharedSteps(at, _VECTOR_STEPS, natural.lanes))
            elif (any_order or not at) and 2 < steps <= _MOST_ROW_STEPS and facts.is_constant_rvar(term.name, loop):
                for vectors, rows in ((1, 8), (2, min(8, count // 2)), (1, 4)):
                    if rows <= extents[var] and vectors * natural.lanes <= extents[natural.vector or ""]:
                        unrolled, shared = (Unroll(var, rows),), SharedSteps(at, steps)
                        yield InnerLoops(natural.vector, vectors * natural.lanes, unrolled, shared=shared)


def write_shared_steps(update: StageLoops, shared: SharedSteps, block: list[str]) -> None:
    """Puts the shared steps just outside the loops of the `block`, and unrolls them."""
    var, offset = update.rvars[shared.rvar], []
    if shared.apart == 1:
        steps = update.names.pop(var)
    else:
        outer, update.names[var] = update.split(var, None, "shared", shared.steps * shared.apart)
        steps, *offset = update.split(var, None, "offset", shared.apart)
        update.names[var] = outer
    update.reorder([*block, steps, *offset, *update.names.values()])
    update.add("unroll", steps)
