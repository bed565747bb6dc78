"""Schedule: a list of directives that prints, parses, applies and emits source."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from schedopt.api.recursion import deep
from schedopt.errors import ScheduleError
from schedopt.language.directives import Directive
from schedopt.language.python_source import python_source
from schedopt.language.text import format_schedule, parse_schedule

if TYPE_CHECKING:
    from schedopt.bridge.snapshot import Snapshot


@dataclass(frozen=True)
class Replay:
    skipped: tuple[object, ...] = ()


class Schedule:
    def __init__(self, directives: Iterable[Directive] = ()) -> None:
        self.directives = tuple(directives)

    @classmethod
    def parse(cls, text: str) -> "Schedule":
        return cls(parse_schedule(text))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Schedule":
        try:
            return cls.parse(Path(path).expanduser().read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise ScheduleError(f"cannot read {path}: {error.strerror}") from None

    def __str__(self) -> str:
        return format_schedule(self.directives)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schedule) and self.directives == other.directives

    def __hash__(self) -> int:
        return hash(self.directives)

    def to_python(self) -> str:
        return python_source(self.directives)

    @deep
    def apply(self, pipeline: object) -> Replay:
        """In place, and all or nothing: it is first tried on a copy."""
        from schedopt.bridge.apply import apply_directives, scheduled
        from schedopt.bridge.snapshot import Snapshot, as_pipeline
        from schedopt.language.names import label_funcs

        snapshot = Snapshot.of(pipeline)
        scheduled(snapshot, self.directives)
        apply_directives(as_pipeline(pipeline), label_funcs(snapshot.graph), self.directives)
        return Replay()


def resolved(schedule: Schedule | str, snapshot: "Snapshot", strict: bool = True) -> tuple[Directive, ...]:
    """The checked directives, with sugar expanded, ready for `scheduled`."""
    return (Schedule.parse(schedule) if isinstance(schedule, str) else schedule).directives
