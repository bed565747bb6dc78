"""The command `schedopt emit`."""

import contextlib
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from schedopt.cli import flags
from schedopt.errors import UsageError
from schedopt.recursion import deep

if TYPE_CHECKING:
    from schedopt.api.schedule import Schedule


class Format(StrEnum):
    """The kinds of file that emit writes."""

    python = "python"
    cpp = "cpp"
    sched = "sched"
    hlpipe = "hlpipe"
    library = "library"
    object = "object"
    function = "function"


_BY_SUFFIX = {
    ".py": Format.python,
    **dict.fromkeys((".h", ".hpp", ".cpp", ".cc", ".inc"), Format.cpp),
    ".sched": Format.sched,
    ".hlpipe": Format.hlpipe,
    ".a": Format.library,
    ".lib": Format.library,
    ".so": Format.function,
    ".o": Format.object,
    ".obj": Format.object,
}
_OUTPUT = (
    "The suffix says what to write: .py, .h or .cpp for source, .sched, .hlpipe, .a or .lib for a static library, "
    ".o or .obj for an object file, each with its header beside it, or .so for schedopt.load. Repeat for several. "
    "Default: stdout."
)
_TARGET = "A Halide target. Several, as in x86-64-linux-avx2,x86-64-linux, give code that picks the first that can run."
_VERIFY = "Run the schedule beside the pipeline as written before anything is written."
_ARENA = (
    "Add NAME_arena_bytes() and NAME_in_arena(), which runs in one block that the caller gives it and never calls "
    "malloc. The memory limit is then on that block and the stack."
)
_AXES = "For a .so, the axes of the function's arrays, named by the output's Vars: yxc for photographs."
_MACHINE_CODE = (Format.library, Format.object)
_NAME = "The function's name. Default: apply_schedule in C++ source, and the file's name in machine code."


@deep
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
    target: Annotated[str | None, typer.Option(help=_TARGET)] = None,
    threads: flags.Threads = None,
    memory_limit: flags.MemoryLimit = None,
    moves: flags.Moves = None,
    locality: flags.Locality = 0.0,
    effort: flags.Effort = 1.0,
    schedule: flags.ScheduleFile = None,
    unscheduled: flags.Unscheduled = False,
    verify: Annotated[bool, typer.Option(help=_VERIFY)] = True,
    reassociate: flags.Reassociate = False,
    replace_schedule: flags.ReplaceSchedule = "last-resort",
    cache: flags.Cache = None,
    as_json: flags.Json = False,
    arena: Annotated[bool, typer.Option("--arena", help=_ARENA)] = False,
    axes: Annotated[str | None, typer.Option(help=_AXES)] = None,
) -> None:
    """Write a schedule as Python or C++, or the scheduled pipeline as a .hlpipe, a library or an object file."""
    from schedopt.api.emit import arenas_for, check_fallbacks, machine_code, read_targets
    from schedopt.api.optimize import plan_for
    from schedopt.api.schedule import Schedule, identifier
    from schedopt.cli.output import STDOUT, emit_json, hint, progress, save
    from schedopt.cli.saved import AppliedSchedule, for_generator
    from schedopt.cli.source import Source
    from schedopt.compiling.compile import function_like
    from schedopt.problem.options import Options
    from schedopt.report.account import arena_notes
    from schedopt.report.data import arena_data, plan_data
    from schedopt.verify import verify as verified

    options = Options(memory_limit, moves, locality, effort, verify, reassociate, replace_schedule, arena, cache)
    wanted = _destinations(output or [STDOUT], form)
    if exact and (schedule or memory_limit or moves):
        raise UsageError(f"{exact} is emitted as it is; to search around it, give it as --schedule {exact}")
    if axes and all(kind != Format.function for _, kind in wanted):
        raise UsageError("--axes describes the arrays of a Python function; add -o NAME.so, or leave it out")
    if arena and any(kind == Format.function for _, kind in wanted):
        raise UsageError("an arena is for C and C++; emit it as a .a or a .o")
    if best_effort and not exact:
        raise UsageError("--best-effort replays a saved schedule; name a .sched file after the pipeline")
    if name is not None:
        identifier(name)
    targets = [] if target is None else read_targets(target)
    saved = Schedule.load(exact) if exact else None
    data: dict[str, Any]
    with progress("checking" if exact else "searching") as update:
        first = targets[0] if targets else None
        source = Source(pipeline, size, param, first, threads, image, schedule, unscheduled=unscheduled, saved=saved)
        if saved is None:
            plan = plan_for(source.problem(), options)
            plan.schedule = for_generator(plan.schedule, source)
            chosen, candidate, limit = plan.schedule, plan.candidate, plan.memory_limit
            account, notes, data = [str(plan)], [], {"plan": plan_data(plan)}
        else:
            applied = AppliedSchedule(source, saved, strict=not best_effort)
            chosen, candidate, limit = applied.schedule, applied.candidate, None
            account = [f"skipped {item}" for item in applied.skipped]
            notes = list(verified(candidate, may_need_more=True)) if verify else []
            data = {"skipped": [{"line": item.line, "reason": item.reason} for item in applied.skipped]}
        notes += [*([] if verify else [flags.NOT_VERIFIED]), *check_fallbacks(candidate, targets[1:], limit)]
        arenas = arenas_for(candidate, None if saved else plan.arena, targets[1:], limit) if arena else []
        if arenas:
            notes += arena_notes(arenas[0]) if saved else []
            data |= arena_data(max(arenas, key=lambda each: each.bytes))
        update("emitting")
        files: dict[Path, bytes] = {}
        for path, kind in wanted:
            if kind in _MACHINE_CODE:
                files |= machine_code(
                    source.declared_inputs,
                    candidate,
                    path,
                    name,
                    targets,
                    as_objects=kind == Format.object,
                    arenas=arenas,
                )
            elif kind == Format.function:
                # Another layout needs a search of its own, unless the schedule is to be emitted as it is.
                function = function_like(candidate, axes, options if axes and not saved else None, limit)
                files[path] = function.library(name or path.stem, target)
            else:
                files[path] = candidate.snapshot.data if kind == Format.hlpipe else _text(chosen, kind, name).encode()
    printed = files.pop(STDOUT, None)
    _write_all(files)
    is_bare = source.snapshot.graph.is_scheduled and not candidate.problem.is_author_scheduled
    is_bare &= not candidate.problem.is_bare  # The plan of such a problem has a note of its own.
    if is_bare and any(kind in (Format.python, Format.cpp, Format.sched) for _, kind in wanted):
        notes.append("this schedule is for the bare algorithm, so apply it in place of the pipeline's own")
    if source.threads is None and target is not None and not target.startswith("host"):
        count = candidate.problem.threads
        notes.append(f"the peak is for this machine's {count} threads; give the device's count as --threads")
    for note in [*account, *(f"Note: {note}." for note in notes), *(f"Wrote {path}" for path in files)]:
        hint(note)
    if as_json:
        text = None if printed is None else printed.decode()
        data |= {"files": list(map(str, files)), "source": text, "schedule": str(chosen), "notes": notes}
        emit_json({"pipeline": pipeline, **data})
    elif printed is not None:
        save(STDOUT, printed)


def _destinations(paths: list[Path], form: Format | None) -> list[tuple[Path, Format]]:
    """Returns what to write to each path. Raises UsageError for one that is unclear or cannot be written."""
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
        if path == STDOUT and kind in (Format.hlpipe, Format.function, *_MACHINE_CODE):
            raise UsageError(f"--format {kind} is not text; name a file with -o")
        wanted.append((path, kind))
    headers = [path.with_suffix(".h") for path, kind in wanted if kind in _MACHINE_CODE]
    check_reports(None, *paths, *headers, as_json=False)
    return wanted


def _text(schedule: "Schedule", kind: Format, name: str | None) -> str:
    if kind == Format.cpp:
        return schedule.to_cpp(name=name or "apply_schedule")
    return schedule.to_python() if kind == Format.python else str(schedule)


def _write_all(files: dict[Path, bytes]) -> None:
    """Writes the files, and replaces none of the old ones until all have been written."""
    from schedopt.files import replacing

    with contextlib.ExitStack() as stack:
        for path, content in files.items():
            stack.enter_context(replacing(path)).write_bytes(content)
