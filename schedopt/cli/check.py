"""The command `schedopt check`."""

from pathlib import Path
from typing import Annotated

import typer

from schedopt.cli import flags
from schedopt.errors import MemoryLimitError
from schedopt.recursion import deep
from schedopt.units import format_bytes, parse_limit

_LIMIT = "Such as 64MiB. Default: the limit that the schedule was made for, if it had one."


@deep
def check(
    pipeline: flags.Pipeline,
    file: Annotated[Path, typer.Argument(metavar="FILE.sched", help="A saved schedule.", show_default=False)],
    memory_limit: Annotated[str | None, typer.Option(metavar="SIZE", help=_LIMIT)] = None,
    size: flags.Sizes = None,
    param: flags.Params = None,
    target: flags.Target = None,
    threads: flags.Threads = None,
    unscheduled: flags.Unscheduled = False,
    as_json: flags.Json = False,
) -> None:
    """Check that a saved schedule still applies and still fits. Runs nothing.

    The sizes, Params, threads, target and limit are those that the file was made for, unless a flag gives others.
    The exit status is 1 if the schedule no longer applies, and 3 if its predicted peak is above the limit.
    """
    from schedopt.api.schedule import Schedule
    from schedopt.cli.output import emit, emit_json, progress
    from schedopt.cli.saved import AppliedSchedule
    from schedopt.cli.source import Source
    from schedopt.report.account import live_at_peak, setting, told_apart
    from schedopt.report.data import totals_data

    if memory_limit is not None:
        parse_limit(memory_limit, 0)
    saved = Schedule.load(file)
    with progress("lowering"):
        source = Source(pipeline, size, param, target, threads, unscheduled=unscheduled, saved=saved)
        applied = AppliedSchedule(source, saved)
        footprints, limit = applied.candidate.footprints, applied.limit(memory_limit)
    worst = max(footprints, key=lambda footprint: footprint.peak_bytes)
    peak, saved_peak = worst.peak_bytes, saved.made_for and saved.made_for.peak
    fits = limit is None or peak <= limit
    since = "" if saved_peak in (None, peak) else f" (it was {told_apart(saved_peak or 0, peak)[0]} when it was saved)"
    if as_json:
        figures = {"peak_bytes": peak, "saved_peak_bytes": saved_peak, "memory_limit": limit, "fits": fits}
        cases = list(map(totals_data, footprints))
        emit_json({"pipeline": pipeline, "target": applied.candidate.problem.target, **figures, "cases": cases})
    elif fits:
        verdict = "It has no limit to meet" if limit is None else f"It meets the limit of {format_bytes(limit)}"
        emit(f"{file} applies, with a predicted peak of {format_bytes(peak)} {setting(worst)}{since}. {verdict}.")
    if limit is not None and not fits:
        found, wanted = told_apart(peak, limit)
        raise MemoryLimitError(
            f"{file} takes a predicted {found} {setting(worst)}{since}, above the limit of {wanted}, with "
            f"{live_at_peak(worst)} live at its peak; make it again with `schedopt optimize`, or raise the limit"
        )
