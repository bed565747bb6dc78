"""A schedule as C++ statements, for the function that Halide writes around them in NAME.schedule.h."""

import re
from collections.abc import Mapping, Sequence

from schedopt.schedule.directives import Directive
from schedopt.schedule.emit.cpp import _Cpp
from schedopt.schedule.emit.cpp_helpers import HELPERS

_FUNCTION = re.compile(r"^inline (.+?) (\w+)(\(.*?\)) \{\n(.*?)^\}$", re.MULTILINE | re.DOTALL)


def schedule_source(directives: Sequence[Directive], positions: Mapping[str, int], remarks: Sequence[str]) -> str:
    """`positions` gives, by label, the index of each Func for Pipeline::get_func. `remarks` become comments."""
    writer = _FunctionBody(directives, positions)
    statements = writer.body()
    # C++ has no functions inside a function, so each helper becomes a lambda.
    helpers = [
        _FUNCTION.sub(r"auto \2 = [&]\3 -> \1 {\n\4};", source)
        for name, source in HELPERS.items()
        if name in writer.helpers
    ]
    comments = ["// " + line.rstrip("\\ ") for remark in remarks for line in remark.splitlines()]
    lines = [*comments, "using namespace ::Halide;", *"".join(helpers).splitlines(), "", *statements]
    return "\n".join([*lines, "pipeline.invalidate_cache();", ""])


class _FunctionBody(_Cpp):
    """Finds Funcs by position, as Halide's own autoschedulers do. Names may differ from one target to the next."""

    def __init__(self, directives: Sequence[Directive], positions: Mapping[str, int]) -> None:
        super().__init__(directives)
        self._positions = positions
        self._taken.add("target")

    def lookup(self, label: str) -> str:
        return f"pipeline.get_func({self._positions[label]})"
