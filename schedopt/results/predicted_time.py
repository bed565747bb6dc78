"""What the cost model expects of a plan's time."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class PredictedTime:
    """The seconds of each stored Func on a typical processor, in the size case with the most points."""

    before: dict[str, float]  # in the pipeline as written
    after: dict[str, float]
    before_is_root: bool  # As written, it inlines too much to be lowered quickly, so `before` stores every Func whole.

    @property
    def ratio(self) -> float:
        before, after = math.fsum(self.before.values()), math.fsum(self.after.values())
        return after / before if before and after else 1.0
