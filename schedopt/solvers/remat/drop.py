"""Lowers the peak by dropping a buffer that is idle there, and computing it again where it is next read.

    before:  a  b  c  PEAK  d(b)            b is held across the peak
    after:   a  b  c  PEAK  b  d(b)         b is dropped, but now its input a is held
    or:      a  b  c  PEAK  a  b  d(b)      neither is held

So each drop considers ever longer chains of producers, and is ranked by the net bytes saved for the work added.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from schedopt.solvers.remat.timeline import Flow, Rerun, Timeline

_LONGEST_CHAIN = 48
_WIDEST_CHAIN = 8  # A chain is given up once it would keep more inputs than this alive.


@dataclass(frozen=True)
class Drop:
    worth: float  # bytes saved at the peak for each unit of work added
    position: int
    steps: tuple[int, ...]  # the steps to run again just before `position`


def drops(flow: Flow, plan: Rerun, count: int, batch: int = 1) -> list[Rerun]:
    """Returns the plans that the `count` most promising drops make.

    Each plan also includes the `batch` - 1 best drops, so that a large graph needs fewer rounds.
    """
    timeline = Timeline(flow, plan)
    least_cost = 1e-6 * (max(flow.cost) or 1)
    found = [
        drop
        for buffer, reading, was_read in timeline.idle_at(plan.top)
        for drop in _drops_of(timeline, buffer, reading, was_read, least_cost)
    ]
    found.sort(key=lambda drop: (-drop.worth, -drop.position))
    along = found[: min(batch, len(found)) - 1]
    plans = []
    for drop in found[len(along) : len(along) + count]:
        plans.append(flow.plan(_inserted(plan.order, [*along, drop], set())))
        # A step that is repeated later anyway can be brought forward at no cost.
        later = {next((run for run in timeline.runs[step] if run >= drop.position), -1) for step in drop.steps} - {-1}
        if later:
            plans.append(flow.plan(_inserted(plan.order, [*along, drop], later)))
    return plans


def _drops_of(timeline: Timeline, buffer: int, reading: int, was_read: bool, least_cost: float) -> list[Drop]:
    """Returns up to three ways to drop a buffer, each with its own chain of producers.

    They are the chain that saves most for its cost, the one that saves most, and the longest one that is tried when no
    input may live any longer than it does now.
    """
    flow = timeline.flow
    # A copy that nobody has read is only moved, which adds no work.
    moved = 0 if was_read else flow.cost[flow.writer[buffer]]
    found: list[Drop] = []
    for horizon in (timeline.plan.top, reading):
        # The saving must be net, so a buffer is never dropped only to hold an input that is as large.
        chains = [
            (saved / (max(cost - moved, 0) + least_cost * len(steps)), saved, steps)
            for saved, cost, steps in _chains(timeline, buffer, reading, horizon)
            if saved > 0
        ]
        if chains:
            picked = (max(chains), max(chains, key=lambda chain: chain[1])) if horizon < reading else chains[-1:]
            found += [Drop(worth, reading, tuple(sorted(steps))) for worth, _, steps in picked]
    return list(dict.fromkeys(found))


def _chains(timeline: Timeline, buffer: int, reading: int, horizon: int) -> Iterator[tuple[int, float, list[int]]]:
    """Yields ever longer chains of producers, each as the bytes saved at the peak, the cost and the steps.

    An input that is freed before the position `horizon` must be held longer or computed again. Each chain extends the
    last by the producer of the input that costs most to hold.
    """
    flow, top = timeline.flow, timeline.plan.top
    steps: list[int] = []
    cost, saved = 0.0, flow.size[buffer]
    held = {buffer: 0}  # inputs that must live longer, and the bytes that this adds at the peak
    while options := [index for index in held if flow.repeatable[flow.writer[index]]]:
        step = flow.writer[max(options, key=held.__getitem__)]
        steps.append(step)
        cost += flow.cost[step]
        saved += sum(held.pop(index, 0) for index in flow.writes[step])
        for index in flow.reads[step]:
            if index not in held and flow.writer[index] not in steps:
                _, end = timeline.life(index, reading)
                if end < horizon:
                    held[index] = flow.size[index] if end < top else 0
                    saved -= held[index]
        flow.work += 4 + 2 * len(flow.reads[step])
        yield saved, cost, steps.copy()
        if len(steps) == _LONGEST_CHAIN or len(held) > _WIDEST_CHAIN:
            return


def _inserted(order: tuple[int, ...], chosen: list[Drop], removed: set[int]) -> list[int]:
    """Returns `order` with the steps of the chosen drops added, and the runs at the positions `removed` left out."""
    added: defaultdict[int, set[int]] = defaultdict(set)
    for drop in chosen:
        added[drop.position].update(drop.steps)
    sequence = list(order)
    for position in sorted({*added, *removed}, reverse=True):
        sequence[position : position + (position in removed)] = sorted(added[position])
    return sequence
