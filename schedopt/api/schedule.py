"""Schedule: a list of directives that prints, parses, applies and emits source."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from schedopt.api.builder import Builder
from schedopt.bridge.scheduling.helper_source import cpp_helpers, python_helpers
from schedopt.errors import ScheduleError, UsageError
from schedopt.files import replacing, user_path
from schedopt.recursion import deep
from schedopt.schedule.directives import Directive
from schedopt.schedule.emit.cpp import cpp_source
from schedopt.schedule.emit.python import python_source
from schedopt.schedule.emit.writer import KEYWORDS
from schedopt.schedule.made_for import MadeFor, overlap_rule
from schedopt.schedule.text.format import format_directives, statements
from schedopt.schedule.text.header import format_header, names_a_version
from schedopt.schedule.text.parse import MAX_CHARACTERS, parse_schedule

if TYPE_CHECKING:
    from schedopt.bridge.serialized.snapshot import Snapshot
    from schedopt.replay.fitting import Replay


class Schedule:
    """An immutable list of directives. `str` gives its text, and `Schedule.parse` reads that back.

    `made_for` says which pipeline, sizes and machine a search made it for, and is None in a hand-written schedule.
    Two schedules are equal if their directives are.
    """

    def __init__(self, directives: Iterable[Directive] = (), made_for: MadeFor | None = None) -> None:
        self.directives = tuple(directives)
        self.made_for = made_for
        if not all(directive.line for directive in self.directives):
            runs = enumerate(statements(self.directives), start=len(format_header(made_for)) + 1)
            self.directives = tuple(replace(directive, line=line) for line, run in runs for directive in run)

    @classmethod
    def parse(cls, text: str) -> "Schedule":
        if not isinstance(text, str):
            raise UsageError(f"parse takes text, not a {type(text).__name__}; Schedule.load reads a file")
        return cls(*parse_schedule(text))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Schedule":
        try:
            with user_path(path).open("rb") as file:
                data = file.read(4 * MAX_CHARACTERS + 8)  # enough to be past the limit in any encoding
            schedule = cls.parse(text := data.decode(json.detect_encoding(data)))
            if not (schedule.directives or schedule.made_for or names_a_version(text)):
                raise ScheduleError("it holds no schedule, and may have been cut short; save it again")
            return schedule
        except UsageError as error:
            raise ScheduleError(str(error)) from None
        except OSError as error:
            raise ScheduleError(f"cannot read {path}: {error.strerror}") from None
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise ScheduleError(f"{path}: line {line}: this is not UTF-8 text; save the file as UTF-8") from None
        except ScheduleError as error:
            raise ScheduleError(f"{path}: {error}") from None

    @classmethod
    def builder(cls, pipeline: object = None) -> Builder["Schedule"]:
        """Returns an empty builder. With `pipeline`, it also takes that pipeline's unnamed Funcs and Vars."""
        return cls().edit(pipeline)

    def edit(self, pipeline: object = None) -> Builder["Schedule"]:
        """Returns a builder that starts from these directives."""
        made_for = self.made_for and replace(self.made_for, peak=None, in_place=None)  # An edit may change both.
        return Builder(self.directives, pipeline, partial(Schedule, made_for=made_for))

    def save(self, path: str | os.PathLike[str]) -> None:
        with replacing(path) as temporary:
            temporary.write_bytes(str(self).encode())

    @deep
    def apply(self, pipeline: object, strict: bool = True) -> "Replay":
        """Schedules `pipeline` in place, or leaves it untouched: everything is first checked on a copy.

        `pipeline` may also be a generator, inside its generate(). With `strict`, any mismatch raises a ScheduleError
        that lists them all. Without it, the directives that do not fit are passed over and listed in `skipped`.
        """
        from schedopt.bridge.loading.generators import pipeline_of, target_of
        from schedopt.bridge.scheduling.apply import apply_in_place
        from schedopt.bridge.scheduling.standalone import forget_compiled_code
        from schedopt.bridge.serialized.snapshot import Snapshot
        from schedopt.replay.fitting import replayed

        live = pipeline_of(pipeline)
        snapshot = Snapshot.of(live)
        self.check_base(snapshot, strict=strict)
        replay = replayed(snapshot, self.directives, strict=strict, target=target_of(pipeline))
        apply_in_place(live, snapshot.graph, replay.applied)
        forget_compiled_code(pipeline)
        return replay

    def base_of(self, snapshot: "Snapshot") -> "Snapshot":
        """Returns the pipeline without its author's schedule if this schedule takes its place, and else as it is."""
        return snapshot.unscheduled() if self._is_bare and snapshot.graph.is_scheduled else snapshot

    def check_base(self, snapshot: "Snapshot", *, strict: bool = True) -> None:
        """Raises ScheduleError unless the pipeline has a schedule of its own just when `made_for` expects one."""
        if self.made_for is not None and self.directives:
            self.made_for.check_base(snapshot.graph, strict=strict)

    def to_python(self, pipeline: object = None) -> str:
        """Returns source that defines apply_schedule(pipeline). With `pipeline`, the schedule is checked first."""
        return python_source(self._for(pipeline), python_helpers, self._remark(), self._is_bare)

    def to_cpp(self, pipeline: object = None, name: str = "apply_schedule") -> str:
        """Returns source to include, which defines `void name(Halide::Pipeline)`."""
        return cpp_source(self._for(pipeline), identifier(name), cpp_helpers, self._remark(), self._is_bare)

    @property
    def _is_bare(self) -> bool:
        return self.made_for is not None and self.made_for.bare

    def _remark(self) -> str:
        if self.made_for is None:
            return ""
        lines = ["It is for the bare algorithm, and takes the place of any other schedule."] * self.made_for.bare
        lines += [] if self.made_for.in_place is None else [overlap_rule(self.made_for.in_place)]
        return " ".join(lines)

    def _for(self, pipeline: object) -> tuple[Directive, ...]:
        if pipeline is None:
            return self.directives
        from schedopt.bridge.loading.generators import pipeline_of
        from schedopt.bridge.serialized.snapshot import Snapshot

        return resolved(self, Snapshot.of(pipeline_of(pipeline)))

    def __str__(self) -> str:
        # With no header the text is of version 1, which has no `likewise`.
        lines = format_directives(self.directives, abbreviates=self.made_for is not None)
        return "".join(f"{line}\n" for line in (*format_header(self.made_for), *lines))

    def __repr__(self) -> str:
        return f"<Schedule of {len(self.directives)} directives>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schedule) and self.directives == other.directives

    def __hash__(self) -> int:
        return hash(self.directives)


def identifier(name: str) -> str:
    """Returns `name`, or raises UsageError if a function cannot be called that."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise UsageError(f"{name!r} cannot name a function; use letters, digits and _, and start with a letter")
    if name in KEYWORDS:
        raise UsageError(f"{name!r} cannot name a function, since it is a keyword of C, C++ or Python; choose another")
    return name


@deep
def resolved(schedule: Schedule, snapshot: "Snapshot", *, target: str | None = None) -> tuple[Directive, ...]:
    """Returns the directives with each `recompute` turned into clones. Raises ScheduleError if one does not fit."""
    from schedopt.replay.fitting import replayed

    schedule.check_base(snapshot)
    return replayed(snapshot, schedule.directives, strict=True, target=target).applied


def directives_of(schedule: object) -> tuple[Directive, ...]:
    """Returns the directives of a Schedule, a builder, text or a path, and none for None."""
    return () if schedule is None else as_schedule(schedule).directives


def as_schedule(source: object) -> Schedule:
    """Returns the Schedule that a builder, text or a path stands for."""

    if isinstance(source, os.PathLike) or (isinstance(source, str) and re.fullmatch(r"[^\n#]*\.sched", source)):
        return Schedule.load(source)
    if isinstance(source, str):
        return Schedule.parse(source)
    if isinstance(source, Builder):
        return source.build()
    if not isinstance(source, Schedule):
        raise UsageError(f"schedule should be a Schedule, its text or a path, not a {type(source).__name__}")
    return source
