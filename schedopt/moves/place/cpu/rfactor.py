"""Factors reductions before the search, so that it finds parallel work and register tiles in ordinary Funcs.

A histogram or a sum of a whole image has no Var to share among threads. rfactor gives it one:

    for r in image:                      parallel strip:
        hist[image[r]] += 1      =>          for r in strip: partial[image[r], strip] += 1
                                         for strip: hist[...] += partial[..., strip]

An output that is a reduction cannot be wrapped, so its sums would stay in memory. rfactor with no Vars moves them into
a Func of their own, which can be a register tile.
"""

import math

from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.reductions import commutes, starts_from_zero
from schedopt.ir.graph import Func
from schedopt.schedule.directives import Directive
from schedopt.schedule.names import Labels, MadeLabels
from schedopt.schedule.stage_loops import StageLoops

_FEWEST_SHARED_STEPS = 1 << 16  # Less work does not pay for waking the threads.
_STRIPS_PER_THREAD = 4
_POINTS_PER_THREAD = 64  # With this many points of its own for each thread, a stage needs no help.
_FEWEST_ACCUMULATED_STEPS = 8


def factorings(facts: PipelineFacts, names: list[str], labels: Labels, reassociate: bool) -> list[Directive]:
    """Returns the rfactors that pay among the Funcs in `names`. Float sums keep their order unless `reassociate`."""
    made, directives = MadeLabels(labels.of.values()), []
    for func in map(facts.graph.funcs.__getitem__, names):
        for number, stage in enumerate(func.stages):
            if func.has_effects or stage.specializations or not commutes(func, stage, floats=True):
                continue
            loops = StageLoops(func, number, labels.of[func.name])
            any_order = reassociate or not func.types[0].is_float
            if any_order and (strip := _strip(facts, func, number)):
                outer = loops.split(strip[0], "strip", "in_strip", strip[1])[0]
                loops.add("rfactor", outer, loops.fresh("", "part"))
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


def _is_output_sum(facts: PipelineFacts, func: Func, number: int) -> bool:
    stage, extents = func.stages[number], facts.extents(func.name, number)
    steps = math.prod(extents[rvar.var] for rvar in stage.rvars)
    is_pointwise = len(func.pure_vars(stage)) == len(func.args) > 0 and not stage.predicate
    return func.name in facts.graph.outputs and is_pointwise and steps >= _FEWEST_ACCUMULATED_STEPS
