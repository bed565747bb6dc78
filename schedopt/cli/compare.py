"""The command `schedopt compare`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from schedopt.cli import flags
from schedopt.cli.show import Chart, Html, draw
from schedopt.errors import MemoryLimitError, RunError
from schedopt.units import format_bytes, parse_limit

if TYPE_CHECKING:
    from schedopt.problem.options import Options
    from schedopt.results.comparison import Row

_SCHEDULES = (
    "given, optimized, reordered, auto (ours, from scratch), root, expert (a built-in's best hand schedule), "
    "adams2019, mullapudi2016, li2018, anderson2021, or FILE.sched. Default: given and optimized."
)
_FAIL_ABOVE = (
    "Exit with status 3 if a measured or predicted peak is above this. The first of several schedules is the "
    "baseline: it is not judged, and 50% means half of its peak."
)


def compare(
    pipeline: flags.Pipeline,
    schedules: Annotated[list[str] | None, typer.Argument(help=_SCHEDULES, show_default=False)] = None,
    size: flags.Sizes = None,
    image: flags.Inputs = None,
    param: flags.Params = None,
    target: flags.Target = None,
    threads: flags.Threads = None,
    memory_limit: flags.MemoryLimit = None,
    moves: flags.Moves = None,
    locality: flags.Locality = 0.0,
    effort: flags.Effort = 1.0,
    runs: Annotated[int | None, typer.Option(help="Timed runs of each. Default: about a second's worth.")] = None,
    timeout: Annotated[float, typer.Option(help="Seconds for each autoscheduler, and for each one's runs.")] = 300,
    chart: Chart = None,
    html: Html = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Export the table; - is stdout.")] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Export the figures; - is stdout.")] = None,
    fail_above: Annotated[str | None, typer.Option(metavar="SIZE", help=_FAIL_ABOVE)] = None,
    schedule: flags.ScheduleFile = None,
    unscheduled: flags.Unscheduled = False,
    reassociate: flags.Reassociate = False,
    replace_schedule: flags.ReplaceSchedule = "last-resort",
    cache: flags.Cache = None,
    as_json: flags.Json = False,
) -> None:
    """Run schedules side by side: peak, time, and whether the outputs match."""
    from schedopt.cli.named_schedules import compare_named, first_saved
    from schedopt.cli.output import STDOUT, check_reports, emit, emit_json, progress, save
    from schedopt.cli.source import Source
    from schedopt.problem.options import Options
    from schedopt.report import data, export, tables

    check_reports(chart, html, markdown, csv, as_json=as_json)
    options = Options(memory_limit, moves, locality, effort, False, reassociate, replace_schedule, cache=cache)
    if fail_above is not None:
        parse_limit(fail_above, 0)
    with progress("reading") as update:
        saved = first_saved(schedules or [])
        source = Source(pipeline, size, param, target, threads, image, schedule, unscheduled=unscheduled, saved=saved)
        by_size = compare_named(source, schedules or [], options, timeout, runs, update)
    rows = [row for one_size in by_size for row in one_size]
    if as_json:
        emit_json({"pipeline": pipeline, "rows": [data.row_data(row) for row in rows]})
    elif STDOUT not in (html, markdown, csv):
        emit(*map(tables.comparison, by_size))
    if markdown:
        save(markdown, export.markdown(by_size))
    if csv:
        save(csv, export.csv_text(by_size))
    if chart or html:
        _draw(pipeline, by_size, chart, html, memory_limit if fail_above is None else fail_above, options)
    if all(row.error for row in rows):
        raise RunError("no schedule ran")
    if differing := [row.name for row in rows if row.match and row.match.verdict == "different"]:
        raise RunError(f"the outputs of {', '.join(differing)} differ from the first schedule's")
    if fail_above is not None:
        # By default a built-in's variants follow these two, and they are bad on purpose.
        _judge([rows if schedules else rows[:2] for rows in by_size], fail_above)


def _draw(
    title: str,
    by_size: Sequence[Sequence["Row"]],
    chart: Path | None,
    html: Path | None,
    limit_text: str | None,
    options: "Options",
) -> None:
    """Draws the size with the highest peak."""
    from schedopt.report.panel import Panel

    rows = max(by_size, key=lambda rows: max(row.predicted.peak_bytes for row in rows if row.predicted))
    panels = [Panel(row.name, row.predicted, row.plan, row.measured) for row in rows if row.predicted]
    limit = None if limit_text is None else parse_limit(limit_text, panels[0].footprint.peak_bytes)
    draw(title, panels, limit, chart, html, next((row.plan for row in rows if row.plan), None), options, by_size)


def _judge(by_size: Sequence[Sequence["Row"]], limit_text: str) -> None:
    """Raises MemoryLimitError if any schedule but the baseline is measured or predicted above the limit."""
    from schedopt.cli.output import hint
    from schedopt.report.account import threads
    from schedopt.report.tables import case_of

    above = []
    for rows in by_size:
        if failed := [row.name for row in rows if not row.measured]:
            raise RunError(f"--fail-above cannot judge this run, because {', '.join(failed)} failed")
        limit, case = parse_limit(limit_text, rows[0].judged_peak), case_of(rows)
        for row in rows[1:] or rows:
            peak = row.judged_peak
            if peak == row.measured_peak:
                found = f"{row.name} measured {format_bytes(peak)} at {case}"
            else:
                here = "" if row.measured_peak is None else f" (this run held {format_bytes(row.measured_peak)})"
                found = (
                    f"{row.name} is predicted to take {format_bytes(peak)} at {case} on {threads(case.threads)}{here}"
                )
            if peak > limit:
                above.append(f"{found}, {format_bytes(peak - limit)} above the limit of {format_bytes(limit)}")
            else:
                hint(f"{found}, within the limit of {format_bytes(limit)}")
    if above:
        raise MemoryLimitError("; ".join(above))
