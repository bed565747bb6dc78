"""Searching the order of a plan's runs, repetitions included."""

from dataclasses import replace

from schedopt.solvers.order import solve
from schedopt.solvers.remat.timeline import Flow, Rerun
from schedopt.solvers.steps import Buffer, StepProblem

_EFFORT = 0.04
_WORK_PER_RUN = 250


def reordered(flow: Flow, plan: Rerun) -> Rerun:
    """A reader that ends up after a newer copy takes that one instead, which only shortens lives."""
    flow.work += len(plan.order) * flow.step_work * (_WORK_PER_RUN + min(len(plan.order), 1000) / 2)
    found = solve(_unrolled(flow, plan.order), _EFFORT)
    return flow.plan([plan.order[run] for run in found.order])


def _unrolled(flow: Flow, order: tuple[int, ...]) -> StepProblem:
    """Each run becomes a step, and each copy a buffer."""
    latest: dict[int, int] = {}
    readers: dict[tuple[int, int], list[int]] = {}
    steps = []
    for run, step in enumerate(order):
        for buffer in flow.reads[step]:
            readers[buffer, latest[flow.writer[buffer]]].append(run)
        readers.update(((buffer, run), []) for buffer in flow.writes[step])
        original = flow.problem.steps[step]
        steps.append(replace(original, after=tuple(latest[first] for first in original.after)))
        latest[step] = run
    kept = {(buffer, latest[flow.writer[buffer]]) for buffer in flow.kept}
    buffers = [Buffer(flow.size[copy[0]], copy[1], tuple(read), copy in kept) for copy, read in readers.items()]
    return StepProblem(tuple(steps), tuple(buffers))
