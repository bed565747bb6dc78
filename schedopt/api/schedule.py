"""Schedule: a list of directives that prints, parses, applies and emits source."""

import json
import keyword
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from schedopt.errors import ScheduleError, UsageError
from schedopt.files import replacing
from schedopt.recursion import deep
from schedopt.schedule.directives import Directive
from schedopt.schedule.emit.cpp import cpp_source
from schedopt.schedule.emit.python import python_source
from schedopt.schedule.text.format import format_schedule, statements
from schedopt.schedule.text.parse import MAX_CHARACTERS, parse_schedule

if TYPE_CHECKING:
    from schedopt.api.builder import Builder
    from schedopt.bridge.serialized.snapshot import Snapshot
    from schedopt.replay.fitting import Replay


class Schedule:
    """Immutable. `str` gives its text, and `Schedule.parse` reads that back."""

    def __init__(self, directives: Iterable[Directive] = ()) -> None:
        self.directives = tuple(directives)
        if not all(directive.line for directive in self.directives):
            runs = enumerate(statements(self.directives), start=2)  # as printed, below the header
            self.directives = tuple(replace(directive, line=line) for line, run in runs for directive in run)

    @classmethod
    def parse(cls, text: str) -> "Schedule":
        if not isinstance(text, str):
            raise UsageError(f"parse takes text, not a {type(text).__name__}; Schedule.load reads a file")
        return cls(parse_schedule(text))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Schedule":
        try:
            with Path(path).expanduser().open("rb") as file:
                data = file.read(4 * MAX_CHARACTERS + 8)  # enough to be past the limit in any encoding
            return cls.parse(data.decode(json.detect_encoding(data)))
        except OSError as error:
            raise ScheduleError(f"cannot read {path}: {error.strerror}") from None
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise ScheduleError(f"{path}: line {line}: this is not UTF-8 text; save the file as UTF-8") from None
        except ScheduleError as error:
            raise ScheduleError(f"{path}: {error}") from None

    @classmethod
    def builder(cls, pipeline: object = None) -> "Builder":
        """Write a schedule in Python. With `pipeline`, its unnamed Funcs and Vars can be used as well."""
        return cls().edit(pipeline)

    def edit(self, pipeline: object = None) -> "Builder":
        """A builder that starts from these directives."""
        from schedopt.api.builder import Builder

        return Builder(self.directives, pipeline)

    def save(self, path: str | os.PathLike[str]) -> None:
        with replacing(path) as temporary:
            temporary.write_bytes(str(self).encode())

    @deep
    def apply(self, pipeline: object, strict: bool = True) -> "Replay":
        """In place, and all or nothing: it is first checked on a copy. `pipeline` may be a generator, in generate().

        With `strict`, any mismatch raises a ScheduleError that lists them all. Without, they go in `skipped`.
        """
        from schedopt.bridge.loading.generators import pipeline_of, target_of
        from schedopt.bridge.scheduling.apply import apply_in_place
        from schedopt.bridge.serialized.snapshot import Snapshot
        from schedopt.replay.fitting import replayed

        live = pipeline_of(pipeline)
        snapshot = Snapshot.of(live)
        replay = replayed(snapshot, self.directives, strict=strict, target=target_of(pipeline))
        apply_in_place(live, snapshot.graph, replay.applied)
        return replay

    def to_python(self, pipeline: object = None) -> str:
        """Source that defines apply_schedule(pipeline). With `pipeline`, the schedule is checked against it first."""
        return python_source(self._for(pipeline))

    def to_cpp(self, pipeline: object = None, name: str = "apply_schedule") -> str:
        """Source to include, which defines `void name(Halide::Pipeline)`."""
        return cpp_source(self._for(pipeline), identifier(name))

    def _for(self, pipeline: object) -> tuple[Directive, ...]:
        if pipeline is None:
            return self.directives
        from schedopt.bridge.loading.generators import pipeline_of
        from schedopt.bridge.serialized.snapshot import Snapshot

        return resolved(self, Snapshot.of(pipeline_of(pipeline)))

    def __str__(self) -> str:
        return format_schedule(self.directives)

    def __repr__(self) -> str:
        return f"<Schedule of {len(self.directives)} directives>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schedule) and self.directives == other.directives

    def __hash__(self) -> int:
        return hash(self.directives)


def identifier(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or keyword.iskeyword(name):
        raise UsageError(f"{name!r} cannot name a function; use letters, digits and _, and start with a letter")
    return name


@deep
def resolved(
    schedule: object, snapshot: "Snapshot", strict: bool = True, *, partial: bool = False, target: str | None = None
) -> tuple[Directive, ...]:
    """The checked directives, with sugar expanded, ready for `scheduled`.

    `schedule` is a Schedule, a builder, text or a path. With `partial`, a search is to do the rest: a Func that the
    schedule orders or gives loops, and does not place, is put at root.
    """
    from schedopt.replay.fitting import replayed

    return replayed(snapshot, _as_schedule(schedule).directives, strict=strict, partial=partial, target=target).applied


def directives_of(schedule: object) -> tuple[Directive, ...]:
    """Returns the directives of a Schedule, a builder, text or a path, and none for None."""
    return () if schedule is None else _as_schedule(schedule).directives


def _as_schedule(source: object) -> Schedule:
    from schedopt.api.builder import Builder

    if isinstance(source, os.PathLike) or (isinstance(source, str) and re.fullmatch(r"[^\n#]*\.sched", source)):
        return Schedule.load(source)
    if isinstance(source, str):
        return Schedule.parse(source)
    if isinstance(source, Builder):
        return source.build()
    if not isinstance(source, Schedule):
        raise UsageError(f"schedule should be a Schedule, its text or a path, not a {type(source).__name__}")
    return source
