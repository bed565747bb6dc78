"""Gives a hand schedule the Funcs of a pipeline by name, and the facts about its target."""

import contextlib
import itertools
import re
from collections.abc import Mapping

import halide as hl


class Handles:
    """The Funcs and inputs of one pipeline. `handles["blurred"]` is the Func that was given that name."""

    def __init__(self, pipeline: hl.Pipeline, inputs: Mapping[str, hl.ImageParam], target: hl.Target) -> None:
        self.inputs, self._target = inputs, target
        self._funcs: dict[str, hl.Func] = {}
        # Halide does not say how many Funcs there are. It raises an error after the last.
        with contextlib.suppress(hl.HalideError):
            for func in map(pipeline.get_func, itertools.count()):
                self._funcs[self.name_of(func)] = func

    def __getitem__(self, name: str) -> hl.Func:
        return self._funcs[name]

    @staticmethod
    def name_of(func: hl.Func) -> str:
        """Returns the name without the $1, $2 and so on that Halide adds when a process uses a name again."""
        return re.sub(r"\$\d+", "", func.name())

    def matching(self, pattern: str) -> list[hl.Func]:
        """Returns the Funcs whose whole names match a regular expression, producers first."""
        return [func for name, func in self._funcs.items() if re.fullmatch(pattern, name)]

    def lanes(self, bits: int = 32) -> int:
        """Returns how many elements of this many bits fill one of the target's vectors."""
        return int(self._target.natural_vector_size(hl.Int(bits)))
