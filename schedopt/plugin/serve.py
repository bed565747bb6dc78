"""Answers one request of the plugin, which starts this in a process of its own."""

import os
import sys
import warnings
from dataclasses import replace

from schedopt.api.arguments import problem_of
from schedopt.api.optimize import plan_for
from schedopt.api.plan import Plan
from schedopt.api.tune import tuned_plan
from schedopt.bridge.plugin.exchange import Request, read_request, write_error, write_schedule
from schedopt.bridge.scheduling.standalone import all_funcs
from schedopt.errors import SchedoptError, SchedoptWarning
from schedopt.files import temporary_file_errors, tidy_on_signals
from schedopt.plugin.arena import leave_plan
from schedopt.plugin.options import read_parameters
from schedopt.plugin.source import schedule_source
from schedopt.problem.options import NEVER, Options
from schedopt.problem.problem import Problem
from schedopt.recursion import deep
from schedopt.report.account import time_account
from schedopt.schedule.made_for import overlap_rule
from schedopt.schedule.names import label_funcs
from schedopt.units import format_bytes

_WORTH_A_SEARCH = 256 << 10  # bytes


@tidy_on_signals()
def main() -> None:
    """The arguments are two file descriptors: the request's, and the answer's."""
    warnings.showwarning = lambda message, *_, **__: _tell(f"warning: {message}")
    warnings.simplefilter("default", SchedoptWarning)  # The build's environment may have turned warnings off.
    try:
        with temporary_file_errors():
            _exchange(*map(int, sys.argv[1:]))
    except SchedoptError as error:  # The answer could not be written.
        sys.exit(f"schedopt: {error}")


def _exchange(request_descriptor: int, answer_descriptor: int) -> None:
    with os.fdopen(request_descriptor, "rb") as question, os.fdopen(answer_descriptor, "wb") as answer:
        try:
            plan, source = deep(lambda: _answer(read_request(question)))()
        except SchedoptError as error:
            write_error(answer, str(error))
        else:
            write_schedule(answer, plan.candidate.snapshot, source)


def _answer(request: Request) -> tuple[Plan, str]:
    """Returns the plan and its C++ source, and tells the user what was found."""
    options, threads, sizes, schedule, unscheduled, plans, seconds = read_parameters(request.options, request.target)
    snapshot = request.snapshot.unscheduled() if unscheduled else request.snapshot
    problem = problem_of(snapshot, sizes, None, request.target, threads, schedule)
    plan = tuned_plan(problem, options, seconds) if seconds else plan_for(problem, options)
    if plans:
        leave_plan(plans, request.whole_target, plan)
    plan.notes = (*plan.notes, *_whole_schedule_notes(plan, problem, options))
    remarks = [str(plan).splitlines()[0], time_account(plan), *(f"note: {note}" for note in plan.notes)]
    for remark in remarks:
        _tell(remark)
    remarks += [f"warning: {message}" for message in plan.record.assumptions]
    if plan.replaces_schedule or (unscheduled and request.snapshot.graph.is_scheduled):
        remarks.append("This schedule is for the bare algorithm. Apply it in place of the pipeline's own.")
    remarks.append(overlap_rule(plan.in_place))
    base = plan.candidate.problem.snapshot
    labels = label_funcs(base.graph)
    indices = {name: index for index, name in enumerate(all_funcs(base.pipeline()))}
    positions = {label: indices[name] for name, label in labels.of.items() if name in indices}
    return plan, schedule_source(
        labels.defined(plan.schedule.directives), positions, remarks, not base.graph.is_scheduled
    )


def _whole_schedule_notes(plan: Plan, problem: Problem, options: Options) -> list[str]:
    """With no limit, a hand schedule is only reordered. Its author should hear if a whole one would be much smaller."""
    is_declined = options.moves is not None or options.replace_schedule == NEVER or problem.pinned
    if is_declined or "place" in plan.moves or plan.after.peak_bytes < _WORTH_A_SEARCH:
        return []
    try:
        peak = plan_for(problem.bare, replace(options, verify=False, arena=False)).after.peak_bytes
    except SchedoptError:  # The plan itself is sound, so the build goes on.
        return []
    note = f"a whole new schedule would take {format_bytes(peak)}; set autoscheduler.unscheduled=true to have it"
    return [note] if 2 * peak <= plan.after.peak_bytes else []


def _tell(message: str) -> None:
    print(f"schedopt: {message}", file=sys.stderr)
