"""The command `schedopt tune`."""

from pathlib import Path
from typing import Annotated

import typer

from schedopt.cli import flags


def tune(
    pipeline: flags.Pipeline,
    seconds: Annotated[float, typer.Option(help="How long to search. Ctrl-C ends it with the best so far.")] = 60.0,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Save the schedule here.")] = None,
    size: flags.Sizes = None,
    image: flags.Inputs = None,
    param: flags.Params = None,
    target: flags.Target = None,
    threads: flags.Threads = None,
    memory_limit: flags.MemoryLimit = None,
    moves: flags.Moves = None,
    effort: flags.Effort = 1.0,
    schedule: flags.ScheduleFile = None,
    unscheduled: flags.Unscheduled = False,
    candidates: Annotated[int | None, typer.Option(help="Stop after timing this many plans.")] = None,
    reassociate: flags.Reassociate = False,
    replace_schedule: Annotated[
        str, typer.Option(metavar="WHEN", help="When a whole new schedule may win: never, last-resort, if-faster.")
    ] = "if-faster",
    cache: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Keep the runs here, and go on from earlier ones.")
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Search for the fastest schedule by running candidates on this machine."""
    from schedopt.api.tune import tuned_plan
    from schedopt.cli.named_schedules import baseline_name
    from schedopt.cli.output import STDOUT, check_reports, emit, emit_json, hint, hint_next, save
    from schedopt.cli.saved import for_generator
    from schedopt.cli.source import Source
    from schedopt.problem.options import Options
    from schedopt.report import data

    check_reports(None, output, as_json=as_json)
    options = Options(memory_limit, moves, 0.0, effort, True, reassociate, replace_schedule, cache=cache)
    source = Source(pipeline, size, param, target, threads, image, schedule, unscheduled=unscheduled)
    problem = source.problem()
    source.bind_inputs(problem)
    plan = tuned_plan(problem, options, seconds, candidates)
    plan.schedule = for_generator(plan.schedule, source)
    if output:
        save(output, str(plan.schedule))
    if as_json:
        emit_json(data.plan_data(plan) | {"tuning": plan.tuning and data.tuning_data(plan.tuning)})
    elif output == STDOUT:
        hint(str(plan))
    else:
        emit(str(plan), *(["", str(plan.schedule).rstrip()] if plan.schedule.directives and not output else []))
    if output and output.suffix.lower() == ".sched" and not as_json:
        setting = {"size": size, "input": image, "param": param, "target": target, "threads": threads}
        hint_next("compare", pipeline, baseline_name(source), output, **setting)
