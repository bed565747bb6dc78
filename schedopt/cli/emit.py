"""schedopt emit"""

import contextlib
import re
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from schedopt.cli import flags
from schedopt.errors import UsageError

if TYPE_CHECKING:
    from schedopt.api.schedule import Schedule
    from schedopt.api.source import Source
    from schedopt.bridge.serialized.snapshot import Snapshot


class Format(StrEnum):
    python = "python"
    cpp = "cpp"
    sched = "sched"
    hlpipe = "hlpipe"
    library = "library"


_BY_SUFFIX = {
    ".py": Format.python,
    **dict.fromkeys((".h", ".hpp", ".cpp", ".cc", ".inc"), Format.cpp),
    ".sched": Format.sched,
    ".hlpipe": Format.hlpipe,
    ".a": Format.library,
    ".lib": Format.library,
}
_OUTPUT = (
    "The suffix says what to write: .py, .h or .cpp for source, .sched, .hlpipe, or .a or .lib for a static library "
    "with its header beside it. Repeat for several. Default: stdout."
)
_NAME = "The function's name. Default: apply_schedule in C++ source, and the file's name in a library."


def emit(
    pipeline: flags.Pipeline,
    exact: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE.sched]", help="Emit exactly this schedule. Default: search for one."),
    ] = None,
    output: Annotated[list[Path] | None, typer.Option("--output", "-o", metavar="FILE", help=_OUTPUT)] = None,
    form: Annotated[Format | None, typer.Option("--format", help="Where no suffix says. Default: python.")] = None,
    name: Annotated[str | None, typer.Option(help=_NAME)] = None,
    best_effort: Annotated[
        bool, typer.Option("--best-effort", help="Pass over what in FILE.sched no longer fits the pipeline.")
    ] = False,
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
    as_json: flags.Json = False,
) -> None:
    """Write a schedule as Python or C++, or the scheduled pipeline as a .hlpipe or a static library."""
    from schedopt.api.optimize import plan_for
    from schedopt.api.schedule import Schedule, identifier
    from schedopt.api.source import Source
    from schedopt.bridge.scheduling.apply import scheduled
    from schedopt.cli.output import STDOUT, emit_json, hint, progress, save
    from schedopt.recursion import deep
    from schedopt.replay.fitting import replayed
    from schedopt.report.data import plan_data

    wanted = _destinations(output or [STDOUT], form)
    if exact and (schedule or memory_limit or moves):
        raise UsageError(f"{exact} is emitted as it is; to search around it, give it as --schedule {exact}")
    if best_effort and not exact:
        raise UsageError("--best-effort replays a saved schedule; name a .sched file after the pipeline")
    if name is not None:
        identifier(name)
    written = Schedule.load(exact) if exact else None
    data: dict[str, object]
    with progress("checking" if exact else "searching") as update:
        source = Source(pipeline, size, param, target, threads, image, schedule)
        base = source.snapshot.unscheduled() if unscheduled else source.snapshot
        if written is None:
            plan = plan_for(source.problem(base), memory_limit, moves, locality, effort)
            chosen, notes, data = plan.schedule, [str(plan)], {"plan": plan_data(plan)}
        else:
            replay = deep(replayed)(base, written.directives, strict=not best_effort, target=target)
            chosen, notes = Schedule(replay.applied), [f"skipped {item}" for item in replay.skipped]
            data = {"skipped": [{"line": item.line, "reason": item.reason} for item in replay.skipped]}
        update("emitting")
        result = deep(scheduled)(base, chosen.directives)[0]
        files = {
            at: content for path, kind in wanted for at, content in _contents(path, kind, chosen, result, source, name)
        }
    printed = files.pop(STDOUT, None)
    _write_all(files)
    if unscheduled and any(kind in (Format.python, Format.cpp, Format.sched) for _, kind in wanted):
        notes.append("This schedule is for the bare algorithm: apply it in place of the pipeline's own.")
    for note in [*notes, *(f"Wrote {path}" for path in files)]:
        hint(note)
    if as_json:
        text = None if printed is None else printed.decode()
        emit_json(
            {"pipeline": pipeline, "files": list(map(str, files)), "source": text, "schedule": str(chosen), **data}
        )
    elif printed is not None:
        save(STDOUT, printed)


def _destinations(paths: list[Path], form: Format | None) -> list[tuple[Path, Format]]:
    from schedopt.cli.output import STDOUT, check_reports

    wanted = []
    for path in paths:
        implied = _BY_SUFFIX.get(path.suffix.lower())
        kind = implied or form or (Format.python if path == STDOUT else None)
        if kind is None:
            raise UsageError(
                f"cannot tell what to write to {path}; end it with {', '.join(_BY_SUFFIX)}, or use --format"
            )
        if form and kind != form and len(paths) == 1:
            raise UsageError(f"{path} is not a name for --format {form}; drop one of the two")
        if path == STDOUT and kind in (Format.hlpipe, Format.library):
            raise UsageError(f"a {kind} is not text; name a file with -o")
        wanted.append((path, kind))
    headers = [path.with_suffix(".h") for path, kind in wanted if kind == Format.library]
    check_reports(None, *paths, *headers, as_json=False)
    return wanted


def _contents(
    path: Path, kind: Format, schedule: "Schedule", result: "Snapshot", source: "Source", name: str | None
) -> list[tuple[Path, bytes]]:
    from schedopt.bridge.environment import target_name
    from schedopt.bridge.runtime.aot import compile_library

    match kind:
        case Format.library:
            stem = re.sub(r"\W", "_", path.stem, flags=re.ASCII)
            function = name or (stem if stem[0].isalpha() else f"pipeline_{stem}")
            library, header = compile_library(result, function, target_name(source.target), source.declared_inputs)
            return [(path, library), (path.with_suffix(".h"), header)]
        case Format.hlpipe:
            return [(path, result.data)]
        case Format.cpp:
            return [(path, schedule.to_cpp(name=name or "apply_schedule").encode())]
    return [(path, (schedule.to_python() if kind == Format.python else str(schedule)).encode())]


def _write_all(files: dict[Path, bytes]) -> None:
    """None is replaced until all are written."""
    from schedopt.files import replacing

    with contextlib.ExitStack() as stack:
        for path, content in files.items():
            stack.enter_context(replacing(path)).write_bytes(content)
