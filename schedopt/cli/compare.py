"""schedopt compare"""

from typing import Annotated

import typer

from schedopt.cli import flags
from schedopt.errors import RunError

_SCHEDULES = (
    "given, optimized, reordered, auto (ours, from scratch), root, adams2019, mullapudi2016, li2018, anderson2021, "
    "or FILE.sched. Default: given and optimized."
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
    as_json: flags.Json = False,
) -> None:
    """Run schedules side by side: peak, time, and whether the outputs match."""
    from schedopt.api import comparison
    from schedopt.cli.named_schedules import Search, makers
    from schedopt.cli.output import emit, emit_json, progress
    from schedopt.cli.source import Source
    from schedopt.report import data, tables

    with progress("reading") as update:
        source = Source(pipeline, size, param, target, threads, image)
        named = makers(source, schedules or [], Search(memory_limit, moves, locality, effort, timeout))
        source.bind_photo()
        rows = comparison.compare(named, timeout, runs, update)
    if as_json:
        emit_json({"pipeline": pipeline, "rows": [data.row_data(row) for row in rows]})
    else:
        emit(*(tables.comparison(rows[start : start + len(named)]) for start in range(0, len(rows), len(named))))
    if all(row.error for row in rows):
        raise RunError("no schedule ran")
    if differing := [row.name for row in rows if row.match and row.match.verdict == "different"]:
        raise RunError(f"the outputs of {', '.join(differing)} differ from the first schedule's")
