"""A schedule as C++ statements, for the function that Halide writes around them in NAME.schedule.h."""

import re
from collections.abc import Mapping, Sequence

from schedopt.bridge.scheduling.helper_source import cpp_helpers
from schedopt.schedule.directives import Directive
from schedopt.schedule.emit.cpp import CppWriter

_FUNCTION = re.compile(r"^inline (.+?) (\w+)(\(.*?\)) \{\n(.*?)^\}$", re.MULTILINE | re.DOTALL)


def schedule_source(
    directives: Sequence[Directive], positions: Mapping[str, int], remarks: Sequence[str], is_bare: bool
) -> str:
    """Returns the statements. `positions` gives each Func's index for get_func, and `remarks` become comments."""
    writer = _FunctionBody(directives, positions, is_bare)
    statements = writer.body()
    # C++ has no functions inside a function, so each helper becomes a lambda.
    helpers = _FUNCTION.sub(r"auto \2 = [&]\3 -> \1 {\n\4};", cpp_helpers(writer.helpers))
    comments = ["// " + line.rstrip("\\ ") for remark in remarks for line in remark.splitlines()]
    lines = [*comments, "using namespace ::Halide;", *helpers.splitlines(), "", *statements]
    return "\n".join([*lines, "pipeline.invalidate_cache();", ""])


class _FunctionBody(CppWriter):
    """Finds Funcs by position, as Halide's own autoschedulers do. Names may differ from one target to the next."""

    def __init__(self, directives: Sequence[Directive], positions: Mapping[str, int], is_bare: bool) -> None:
        super().__init__(directives, is_bare)
        self._positions = positions
        self._subjects = sorted({each.subject for item in directives for each in item.formulas()} & positions.keys())
        self._taken.add("target")

    def finding(self) -> list[str]:
        """Declares `funcs` only if a specialization's condition or a split factor looks up an output by its label."""
        pairs = ", ".join(f"{{{self.text(label)}, {self.lookup(label)}.function()}}" for label in self._subjects)
        return [f"Labelled funcs{{Functions{{{pairs}}}}};"] if "runtime_value" in self.helpers else []

    def lookup(self, label: str) -> str:
        return f"pipeline.get_func({self._positions[label]})"
