"""The command `schedopt show`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from schedopt.cli import flags
from schedopt.errors import MemoryLimitError, UsageError
from schedopt.recursion import deep

if TYPE_CHECKING:
    from schedopt.api.plan import Plan
    from schedopt.problem.options import Options
    from schedopt.report.panel import Panel
    from schedopt.results.comparison import Row

Chart = Annotated[Path | None, typer.Option(metavar="FILE", help="Draw live bytes and lifetimes, as .svg or .png.")]
Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a page that explains the memory.")]


@deep
def show(
    pipeline: flags.Pipeline,
    size: flags.Sizes = None,
    image: flags.Inputs = None,
    param: flags.Params = None,
    target: flags.Target = None,
    threads: flags.Threads = None,
    chart: Chart = None,
    html: Html = None,
    memory_limit: Annotated[
        str | None, typer.Option(metavar="SIZE", help="The limit to mark in the pictures, and to optimize for.")
    ] = None,
    moves: flags.Moves = None,
    given_only: Annotated[
        bool, typer.Option("--given-only", help="Leave the optimized plan out of the pictures.")
    ] = False,
    schedule: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Show the pipeline under this saved schedule.")
    ] = None,
    unscheduled: flags.Unscheduled = False,
    cache: flags.Cache = None,
    as_json: flags.Json = False,
) -> None:
    """Show each buffer's lifetime, what is live at the peak, and the offsets in an arena. Runs nothing."""
    from schedopt.api.optimize import plan_for
    from schedopt.api.schedule import Schedule
    from schedopt.arena.layout import arena_or_obstacle
    from schedopt.cli.output import STDOUT, check_reports, emit, emit_json, hint, hint_next, progress
    from schedopt.cli.saved import AppliedSchedule
    from schedopt.cli.source import Source
    from schedopt.problem.options import Options
    from schedopt.report.data import arena_data, footprint_data
    from schedopt.report.panel import Panel, before_and_after
    from schedopt.report.tables import lifetimes, offsets
    from schedopt.units import parse_limit

    check_reports(chart, html, as_json=as_json)
    draws = bool(chart or html)
    if (memory_limit, moves) != (None, None) and not draws:
        raise UsageError("in show, --memory-limit and --moves apply to the pictures; add --chart or --html")
    if schedule and moves:
        raise UsageError(f"{schedule} is shown as it is, so nothing is searched; leave out --moves")
    options = Options(memory_limit, moves, cache=cache)
    saved = Schedule.load(schedule) if schedule else None
    with progress("lowering"):
        source = Source(pipeline, size, param, target, threads, image, unscheduled=unscheduled, saved=saved)
        problem = source.problem()
        # With no schedule, a plan is set against every Func at root, so the table shows that too.
        at_root = not problem.is_author_scheduled and (unscheduled or (draws and not given_only))
        applied = AppliedSchedule(source, saved) if saved else None
        plain = problem.reference if at_root else problem.given
        shown = applied.candidate if applied else plain
        found, arena = shown.footprints, arena_or_obstacle(shown)
    if at_root and not applied:
        hint("The pipeline has no schedule; this is with every Func stored at root.")
    if as_json:
        data = [footprint_data(each) | arena_data(arena) for each in found]
        emit_json(data[0] if len(data) == 1 else data)
    elif html != STDOUT:
        emit(*map(lifetimes, found), *(["", offsets(arena)] if found[0].lifetimes and not found[0].gpu else []))
    if not draws:
        setting = {"size": size, "param": param, "target": target, "threads": threads, "unscheduled": unscheduled}
        if not as_json:
            hint_next(
                *(("check", pipeline, schedule) if saved else ("optimize", pipeline)),
                **setting,
                input=None if saved else image,
            )
        return
    worst = max(range(len(found)), key=lambda index: found[index].peak_bytes)
    baseline = "root" if at_root else "given"
    panels, plan, missed = [Panel(str(schedule or baseline), found[worst], own_arena=arena)], None, None
    if applied and not given_only:
        panels.insert(0, Panel(baseline, plain.footprints[worst]))
    elif not given_only:
        try:
            with progress("searching"):
                plan = plan_for(problem, options)
        except MemoryLimitError as error:  # The picture of the smallest plan shows what stands in the way.
            plan, missed = error.plan, error
        panels = before_and_after(plan, baseline, "optimized")
    if applied:
        limit = applied.limit(memory_limit)
    else:
        limit = None if memory_limit is None else parse_limit(memory_limit, panels[0].footprint.peak_bytes)
    draw(pipeline, panels, limit, chart, html, plan, options)
    if missed:
        raise missed


def draw(
    title: str,
    panels: Sequence["Panel"],
    limit: int | None,
    chart: Path | None,
    html: Path | None,
    plan: "Plan | None",
    options: "Options",
    comparisons: Sequence[Sequence["Row"]] = (),
) -> None:
    """Writes the chart and the page, if they were asked for. The page also holds the frontier around `plan`."""
    from schedopt.api.frontier import frontier_around
    from schedopt.cli.output import progress, save
    from schedopt.report.chart import memory_chart
    from schedopt.report.page import page_html

    if chart:
        drawing = memory_chart(panels, limit)
        save(chart, drawing.png() if chart.suffix.lower() == ".png" else drawing.svg())
    if html:
        with progress("tracing the frontier"):
            frontier = frontier_around(plan, options) if plan else []
        save(html, page_html(title, panels, limit, frontier, comparisons))
