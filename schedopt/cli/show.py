"""schedopt show"""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from schedopt.cli import flags
from schedopt.errors import MemoryLimitError, UsageError

if TYPE_CHECKING:
    from schedopt.api.plan import Plan
    from schedopt.problem.problem import Problem

Chart = Annotated[Path | None, typer.Option(metavar="FILE", help="Draw live bytes and lifetimes, as .svg or .png.")]
Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a page that explains the memory.")]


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
    as_json: flags.Json = False,
) -> None:
    """Show each buffer's lifetime, and what is live at the peak. Runs nothing."""
    from schedopt.api.analyze import footprints
    from schedopt.api.source import Source
    from schedopt.cli.output import STDOUT, check_reports, emit, emit_json, hint, progress
    from schedopt.recursion import deep
    from schedopt.report.data import footprint_data
    from schedopt.report.tables import lifetimes

    check_reports(chart, html, as_json=as_json)
    if (memory_limit, moves) != (None, None) and not (chart or html):
        raise UsageError("in show, --memory-limit and --moves apply to the pictures; add --chart or --html")
    with progress("lowering"):
        problem = Source(pipeline, size, param, target, threads, image).problem()
        # With no schedule, a plan is set against every Func at root, so the table shows that too.
        at_root = bool(chart or html) and not given_only and not problem.is_author_scheduled
        found = deep(lambda: problem.reference.footprints)() if at_root else footprints(problem)
    if at_root:
        hint("The pipeline has no schedule; this is with every Func stored at root.")
    if as_json:
        emit_json(footprint_data(found[0]) if len(found) == 1 else [footprint_data(each) for each in found])
    elif html != STDOUT:
        emit(*map(lifetimes, found))
    if chart or html:
        _draw(pipeline, problem, chart, html, memory_limit, moves, given_only)
    elif not as_json:
        hint(f"\nNext: schedopt optimize {shlex.quote(pipeline)}")


def _draw(
    title: str,
    problem: "Problem",
    chart: Path | None,
    html: Path | None,
    memory_limit: str | None,
    moves: str | None,
    given_only: bool,
) -> None:
    from schedopt.api.analyze import footprints
    from schedopt.api.optimize import plan_for
    from schedopt.cli.output import progress, save, save_chart
    from schedopt.report.page import page_html
    from schedopt.report.panel import Panel, before_and_after
    from schedopt.units import parse_limit

    plan, missed = None, None
    if not given_only:
        try:
            with progress("searching"):
                plan = plan_for(problem, memory_limit, moves, 0.0, 1.0)
        except MemoryLimitError as error:  # The picture of the smallest plan shows what stands in the way.
            plan, missed = error.plan, error
    if plan:
        panels = before_and_after(plan, "given" if problem.is_author_scheduled else "root", "optimized")
    else:
        panels = [Panel("given", max(footprints(problem), key=lambda footprint: footprint.peak_bytes))]
    limit = None if memory_limit is None else parse_limit(memory_limit, panels[0].footprint.peak_bytes)
    if chart:
        save_chart(chart, panels, limit)
    if html:
        save(html, page_html(title, panels, limit, frontier_around(plan, moves, 1.0) if plan else []))
    if missed:
        raise missed


def frontier_around(plan: "Plan", moves: str | None, effort: float) -> list["Plan"]:
    """The frontier of the moves that were open to `plan`: all of them would take minutes on a large pipeline."""
    from schedopt.api.frontier import frontier_of, undominated
    from schedopt.cli.output import progress
    from schedopt.driver.options import read_moves

    problem = plan.candidate.problem
    allowed = read_moves(moves, is_scheduled=problem.is_author_scheduled, has_limit=plan.memory_limit is not None)
    with progress("tracing the frontier"):
        return undominated([plan, *frontier_of(problem, allowed, effort)])
