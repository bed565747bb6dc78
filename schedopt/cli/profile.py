"""The command `schedopt profile`."""

from pathlib import Path
from typing import Annotated

import typer

from schedopt.cli import flags


def profile(
    pipeline: flags.Pipeline,
    schedule: Annotated[
        Path | None, typer.Argument(metavar="[FILE.sched]", help="A saved schedule to run the pipeline under.")
    ] = None,
    size: flags.Sizes = None,
    image: flags.Inputs = None,
    param: flags.Params = None,
    target: flags.Target = None,
    threads: flags.Threads = None,
    timeout: Annotated[float, typer.Option(help="The seconds that compiling and running may take.")] = 300.0,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a page with the time and memory.")] = None,
    as_json: flags.Json = False,
) -> None:
    """Measure each Func's time and memory, and say what is plainly wrong."""
    from schedopt.api.schedule import Schedule
    from schedopt.api.targets import runnable_target
    from schedopt.cli.output import STDOUT, check_reports, emit, emit_json, hint_next, progress, save
    from schedopt.cli.saved import AppliedSchedule
    from schedopt.cli.source import Source
    from schedopt.driver.measuring import check_run_options
    from schedopt.profiling.profiled import profiled
    from schedopt.recursion import deep
    from schedopt.report.profile import profile_data, profile_table

    check_reports(None, html, as_json=as_json)
    check_run_options(None, timeout)
    saved = Schedule.load(schedule) if schedule else None
    with progress("profiling"):
        source = Source(pipeline, size, param, target, threads, image, saved=saved)
        runnable_target(source.target)
        candidate = AppliedSchedule(source, saved).candidate if saved else source.problem().given
        source.bind_inputs(candidate.problem)
        found = deep(profiled)(candidate, timeout)
    if as_json:
        emit_json(profile_data(found))
    elif html != STDOUT:
        emit(profile_table(found))
    if html:
        from schedopt.report.page import page_html
        from schedopt.report.panel import Panel

        panel = Panel(str(schedule or "given"), found.predicted, measured=found.measured)
        save(html, page_html(pipeline, [panel], profile=found))
    if not as_json and html != STDOUT:
        setting = {"size": size, "input": image, "param": param, "target": target, "threads": threads}
        hint_next("tune", pipeline, "-o", "best.sched", **setting)
