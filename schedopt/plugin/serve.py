"""Answers one request of the plugin, which starts this in a process of its own."""

import os
import sys
import warnings

from schedopt.api.arguments import problem_of
from schedopt.api.optimize import plan_for
from schedopt.api.plan import Plan
from schedopt.bridge.plugin.exchange import Request, read_request, write_error, write_schedule
from schedopt.bridge.scheduling.standalone import all_funcs
from schedopt.driver.competition import ReplaceSchedule
from schedopt.errors import SchedoptError
from schedopt.files import temporary_file_errors, tidy_on_signals
from schedopt.plugin.arena import leave_plan
from schedopt.plugin.options import read_options
from schedopt.plugin.source import schedule_source
from schedopt.recursion import deep
from schedopt.schedule.names import label_funcs


@tidy_on_signals()
def main() -> None:
    """The arguments are two file descriptors: the request's, and the answer's."""
    warnings.showwarning = lambda message, *_, **__: _tell(f"warning: {message}")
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
    options = read_options(request.options, request.target)
    threads, partial_schedule = options.pop("threads"), options.pop("schedule", None)
    plans = options.pop("arena", None)
    problem = problem_of(request.snapshot, None, None, request.target, threads, partial_schedule)
    # The plugin overwrites the caller's schedule, so nothing is lost by preferring a whole new one that is faster.
    plan = plan_for(problem, **options, replace_schedule=ReplaceSchedule.IF_FASTER, arena=plans is not None)
    if plans:
        leave_plan(plans, request.whole_target, plan)
    remarks = [str(plan).splitlines()[0], *(f"note: {note}" for note in plan.notes)]
    for remark in remarks:
        _tell(remark)
    if plan.replaces_schedule:
        remarks.append("This schedule is for the bare algorithm. Apply it in place of the pipeline's own.")
    base = plan.candidate.problem.snapshot
    labels = label_funcs(base.graph)
    indices = {name: index for index, name in enumerate(all_funcs(base.pipeline()))}
    positions = {label: indices[name] for name, label in labels.of.items() if name in indices}
    return plan, schedule_source(labels.defined(plan.schedule.directives), positions, remarks)


def _tell(message: str) -> None:
    print(f"schedopt: {message}", file=sys.stderr)
