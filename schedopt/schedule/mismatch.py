"""A directive that does not fit a pipeline, and why."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from schedopt.schedule.directives import Directive, nearest
from schedopt.schedule.text.format import format_statement
from schedopt.wording import few

_LISTED = 12


@dataclass(frozen=True)
class Mismatch:
    directive: Directive
    reason: str
    moves_to_root: bool = False  # a replay that passes over this directive computes its Func at root

    @property
    def line(self) -> int:
        return self.directive.line

    def __str__(self) -> str:
        written = format_statement([self.directive])
        return f"line {self.line}: {written if len(written) <= 100 else written[:96] + ' ...'}: {self.reason}"


def listed(names: Sequence[str]) -> str:
    """Returns the first few names, joined by commas."""
    return few(names, _LISTED)


def no_such_func(label: str, known: Collection[str], lost: Sequence[Mismatch]) -> str:
    """Returns why there is no such Func, with a hint. `lost` holds the directives that were passed over earlier."""
    if maker := next((item for item in lost if item.directive.result == label), None):
        return f"it depends on line {maker.line}, which makes {label}"
    base = label.partition("#")[0]
    if alike := sorted(other for other in known if other.partition("#")[0] == base):
        return f"there is no Func {label}; the Funcs called {base} are {listed(alike)}, numbered as they were made"
    return f"there is no Func {label}; {nearest(label, known) or 'the pipeline has ' + listed(sorted(known))}"
