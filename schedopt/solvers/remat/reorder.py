"""Searches for a better order of a plan's runs, with its repetitions treated as steps of their own."""

from dataclasses import replace

from schedopt.solvers.order import solve
from schedopt.solvers.remat.timeline import Flow, Rerun
from schedopt.solvers.steps import Buffer, StepProblem

_EFFORT = 0.04
_WORK_PER_RUN = 250


def reordered(flow: Flow, plan: Rerun) -> Rerun:
    """Returns the plan with its runs in the order of lowest peak that a short search finds.

    A reader may end up after a newer copy than the one that it read before. It then takes that one, and the older copy
    is freed sooner.
    """
    flow.work += len(plan.order) * flow.step_work * (_WORK_PER_RUN + min(len(plan.order), 1000) / 2)
    found = solve(_unrolled(flow, plan.order), _EFFORT)
    return flow.plan([plan.order[run] for run in found.order])


def _unrolled(flow: Flow, order: tuple[int, ...]) -> StepProblem:
    """Returns the ordering problem that has a step for each run, and a buffer for each copy."""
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
