"""Packs the buffers of a scheduled pipeline into an arena.

The buffers inside a parallel loop are packed first, into one slab. The loop then counts as a single buffer, made of
one slab for each worker, that is live while the loop runs.

    offset 0                                                         arena.bytes
    | pyramid, at root  | slab 0: rows, tile | slab 1: rows, tile | ...        |
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from schedopt.bridge.arena.demands import Demands
from schedopt.errors import PipelineError
from schedopt.ir.arena import Arena, ArenaBuffer, Demand, SitePlan
from schedopt.problem.problem import Candidate
from schedopt.schedule.names import base_name
from schedopt.sizing.param_ranges import ParamRanges
from schedopt.solvers.packing import Item, faults, lower_bound, pack

# A tile that straddles the cells of a coarser Func needs more of it. Such crops are covered if they cost this little.
_MOST_FOR_CROPS = 1.05
_CACHE_LINE = 64
_PADDED_FROM = 64 * _CACHE_LINE  # A slab this large is padded to whole cache lines, so that threads share none.


class _Slab(NamedTuple):
    bytes: int
    lower_bound: int
    members: tuple[tuple[Demand, int, "_Slab"], ...] = ()  # each with its offset, and what one copy of it holds


def lay_out(candidate: Candidate) -> Arena:
    """Returns the arena of a candidate. Raises PipelineError if it takes memory that an arena cannot supply."""
    generous = _laid_out(candidate, with_crops=True)
    if generous.bytes <= _MOST_FOR_CROPS * max(trace.peaks["heap"] for trace in candidate.traces):
        return generous
    plain = _laid_out(candidate, with_crops=False)
    if generous.bytes == plain.bytes:
        return generous
    note = "the arena is for outputs that start at the planned mins, and a crop that needs more gives an error code"
    return replace(plain, notes=(*plain.notes, note))


def _laid_out(candidate: Candidate, *, with_crops: bool) -> Arena:
    problem, lowered = candidate.problem, candidate.lowered
    params = [
        ParamRanges(problem.graph, problem.hints.constraints, case, lowered.deciding_inputs, lambda _: 0)
        for case in problem.cases
    ]
    demands = Demands(
        lowered, [(case, each.ranges) for case, each in zip(problem.cases, params, strict=True)], with_crops=with_crops
    )
    whole = _packed(demands.parts, demands.alignment)
    sites = dict(enumerate(demands.sites)) | dict(_site_plans(whole, 0, demands.sites))
    notes = [
        f"the extern stage {base_name(func.extern)} may allocate memory of its own, which is not in the arena"
        for func in candidate.graph.funcs.values()
        if func.extern
    ]
    if unbounded := [base_name(name) for name in params[0].params if name not in params[0].ranges]:
        notes.append(
            f"the arena is for the planned value of {', '.join(unbounded)}, and a value that needs more gives an "
            "error code; declare a range with set_range to have it covered"
        )
    if demands.stacked_tasks > 1:
        notes.append(
            "its async_ tasks wait for one another, and a waiting thread runs the tasks of other calls too, so "
            "multiply the stack bytes by the number of calls that run at once"
        )
    return Arena(
        bytes=whole.bytes,
        alignment=demands.alignment,
        lower_bound=whole.lower_bound,
        stack_bytes=max(demands.stack_bytes, *(trace.peaks["stack"] for trace in candidate.traces)),
        threads=problem.threads,
        buffers=tuple(sorted(_buffers(whole, 0, (), candidate.labels.of), key=lambda buffer: buffer.start)),
        notes=tuple(dict.fromkeys(notes)),
        sites=tuple(sites.values()),
        stacked_tasks=demands.stacked_tasks,
    )


def arena_or_obstacle(candidate: Candidate) -> Arena | str:
    """Returns the arena of a candidate, or a sentence that says why it can have none."""
    try:
        return lay_out(candidate)
    except PipelineError as error:
        return str(error)


def _packed(demands: Sequence[Demand], alignment: int) -> _Slab:
    insides = [_one_copy(demand, alignment) for demand in demands]
    pairs = list(zip(demands, insides, strict=True))
    items = [Item(demand.start, demand.end, inside.bytes * demand.copies, alignment) for demand, inside in pairs]
    packing = pack(items)
    assert not (wrong := list(faults(items, packing.offsets, packing.size))), wrong
    least = [Item(demand.start, demand.end, inside.lower_bound * demand.copies) for demand, inside in pairs]
    return _Slab(packing.size, lower_bound(least), tuple(zip(demands, packing.offsets, insides, strict=True)))


def _one_copy(demand: Demand, alignment: int) -> _Slab:
    if demand.kind == "buffer":
        return _Slab(size := demand.bytes + -demand.bytes % alignment, size)
    slab = _packed(demand.parts, alignment)
    padding = -slab.bytes % _CACHE_LINE if demand.copies > 1 and slab.bytes >= _PADDED_FROM else 0
    return _Slab(slab.bytes + padding, slab.lower_bound + padding, slab.members)


def _site_plans(slab: _Slab, base: int, begun: Sequence[SitePlan]) -> Iterator[tuple[int, SitePlan]]:
    """Yields each site's number and plan. Offsets in a fork's branch count from the slab around the fork."""
    for demand, offset, inside in slab.members:
        if demand.kind == "buffer":
            yield demand.site, SitePlan("arena", base + offset, inside.bytes)
        elif demand.kind == "loop":
            yield demand.site, begun[demand.site]._replace(offset=base + offset, bytes=inside.bytes)
        yield from _site_plans(inside, base + offset if demand.kind == "branch" else 0, begun)


def _buffers(
    slab: _Slab, base: int, around: tuple[tuple[int, int], ...], labels: Mapping[str, str]
) -> Iterator[ArenaBuffer]:
    for demand, offset, inside in slab.members:
        if demand.kind == "buffer" and inside.bytes:
            func, dot, element = demand.name.partition(".")
            name = labels.get(func, func) + dot + element
            yield ArenaBuffer(name, base + offset, inside.bytes, around, demand.start, demand.end)
        slabs = (*around, (demand.copies, inside.bytes)) if demand.copies > 1 else around
        yield from _buffers(inside, base + offset, slabs, labels)
