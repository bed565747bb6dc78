"""Schedule: a list of directives that prints, parses, applies and emits source."""

from collections.abc import Iterable
from dataclasses import dataclass

from schedopt.api.recursion import deep
from schedopt.language.directives import Directive
from schedopt.language.python_source import python_source
from schedopt.language.text import format_schedule, parse_schedule


@dataclass(frozen=True)
class Replay:
    skipped: tuple[object, ...] = ()


class Schedule:
    def __init__(self, directives: Iterable[Directive] = ()) -> None:
        self.directives = tuple(directives)

    @classmethod
    def parse(cls, text: str) -> "Schedule":
        return cls(parse_schedule(text))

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
