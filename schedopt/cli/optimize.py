"""schedopt optimize"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from schedopt.cli import flags


def optimize(
    pipeline: flags.Pipeline,
    size: flags.Sizes = None,
    image: flags.Inputs = None,
    param: flags.Params = None,
    target: flags.Target = None,
    threads: flags.Threads = None,
    memory_limit: flags.MemoryLimit = None,
    moves: flags.Moves = None,
    locality: flags.Locality = 0.0,
    effort: flags.Effort = 1.0,
    schedule: flags.ScheduleFile = None,
    unscheduled: flags.Unscheduled = False,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Save the schedule here.")] = None,
    stats: Annotated[
        bool, typer.Option("--stats", help="Say what is stored, recomputed and inlined, and why.")
    ] = False,
    frontier: Annotated[
        bool, typer.Option("--frontier", help="Print the trade-off of peak, locality and work.")
    ] = False,
    as_json: flags.Json = False,
) -> None:
    """Find a schedule that takes less memory."""
    from schedopt.api.frontier import frontier_of
    from schedopt.api.optimize import plan_for
    from schedopt.api.source import Source
    from schedopt.cli.output import emit, emit_json, hint, progress
    from schedopt.files import check_destination, replacing
    from schedopt.report import data, tables

    if output:
        check_destination(output)
    with progress("searching"):
        source = Source(pipeline, size, param, target, threads, image, schedule)
        problem = source.problem(source.snapshot.unscheduled() if unscheduled else None)
        plan = plan_for(problem, memory_limit, moves, locality, effort)
        plans = frontier_of(problem, moves, effort) if frontier else []
    if output:
        with replacing(output) as temporary:
            temporary.write_text(str(plan.schedule), encoding="utf-8")
    if as_json:
        emit_json(data.plan_data(plan) | ({"frontier": [data.plan_data(each) for each in plans]} if frontier else {}))
        return
    emit(str(plan))
    if stats:
        emit("", tables.statistics(plan))
    if frontier:
        emit("", tables.frontier(plans))
    if plan.schedule.directives and not output:
        emit("", str(plan.schedule).rstrip())
    hint(f"\nNext: schedopt compare {shlex.quote(pipeline)}" + (f" given {shlex.quote(str(output))}" if output else ""))
