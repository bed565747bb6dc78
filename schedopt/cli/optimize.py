"""The command `schedopt optimize`."""

from pathlib import Path
from typing import Annotated

import typer

from schedopt.cli import flags
from schedopt.errors import RunError

_VERIFY = "Run the plan beside the pipeline as written, and take back what changes the result. Default: with -o."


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
        bool, typer.Option("--frontier", help="Print the trade-off of peak, time and locality.")
    ] = False,
    verify: Annotated[bool | None, typer.Option(help=_VERIFY, show_default=False)] = None,
    reassociate: flags.Reassociate = False,
    replace_schedule: flags.ReplaceSchedule = "last-resort",
    cache: flags.Cache = None,
    as_json: flags.Json = False,
    arena: flags.Arena = False,
) -> None:
    """Find a schedule that takes less memory."""
    from schedopt.api.frontier import frontier_of
    from schedopt.api.optimize import plan_for
    from schedopt.cli.named_schedules import baseline_name
    from schedopt.cli.output import STDOUT, check_reports, emit, emit_json, hint, hint_next, progress, save
    from schedopt.cli.saved import for_generator
    from schedopt.cli.source import Source
    from schedopt.problem.options import Options
    from schedopt.report import data, tables

    check_reports(None, output, as_json=as_json)
    verifies = output is not None if verify is None else verify
    options = Options(memory_limit, moves, locality, effort, verifies, reassociate, replace_schedule, arena, cache)
    with progress("searching and verifying" if verifies else "searching"):
        source = Source(pipeline, size, param, target, threads, image, schedule, unscheduled=unscheduled)
        problem = source.problem()
        plan, plans = plan_for(problem, options), frontier_of(problem, options) if frontier else []
    plan.schedule = for_generator(plan.schedule, source)
    if output and not verifies:
        plan.notes = (*plan.notes, flags.NOT_VERIFIED)
    if output:
        save(output, str(plan.schedule))
    if as_json:
        emit_json(data.plan_data(plan) | ({"frontier": [data.plan_data(each) for each in plans]} if frontier else {}))
        return
    if output == STDOUT:
        hint(str(plan))
        return
    emit(str(plan))
    if stats:
        emit("", tables.statistics(plan))
    if stats and arena:
        emit("", tables.offsets(plan.arena_or_obstacle))
    if frontier:
        emit("", tables.frontier(plans))
    if plan.schedule.directives and not output:
        emit("", str(plan.schedule).rstrip())
    setting = {"size": size, "input": image, "param": param, "target": target, "threads": threads}
    search = {name: value for name, value in vars(options).items() if value != getattr(Options, name)}
    search |= {"memory_limit": memory_limit, "moves": moves, "verify": None, "arena": None}
    search |= {"schedule": schedule, "unscheduled": unscheduled}
    if arena or not _can_run(problem.target):
        saved, searching = ([output], {}) if output else ([], search)
        hint_next("emit", pipeline, *saved, "-o", "pipeline.a", **setting, **searching | {"arena": arena})
    elif output and output.suffix.lower() == ".sched":
        hint_next("compare", pipeline, baseline_name(source), output, **setting)
    else:
        hint_next("compare", pipeline, **setting, **search)


def _can_run(target: str) -> bool:
    from schedopt.api.targets import runnable_target

    try:
        runnable_target(target)
    except RunError:
        return False
    return True
