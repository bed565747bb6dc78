"""Cheaper ways to time a trial: on a crop if runs are slow, and one group alone if compiling is.

Each is used only while the untuned time that it gives agrees with a whole run's. A winner is always timed whole.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from schedopt.bridge.runtime.job import Job
from schedopt.errors import SchedoptError
from schedopt.tuning.bench import lane_count
from schedopt.tuning.heats import Entrant, Heat, HeatResult, Timing
from schedopt.tuning.parts import Part, can_cut
from schedopt.tuning.proposals import Proposals
from schedopt.tuning.trials import Trial

_QUICK_RUN, _QUICK_COMPILE = 0.04, 1.2  # seconds
_LEAST_CROP = 512  # rows for each thread, which is the tallest tile
_CROP_AGREES, _PART_AGREES = 1.25, 2.5  # factors; a profile's share of a group is itself rough
_PARTS_IN_A_ROW, _TRIALS_A_LANE = 2, 3
_LARGEST_PART = 0.5  # of the stored Funcs
_LEAST_SHARE = 0.04  # of the time

# This turns the times of a part into ratios for the whole pipeline, each with its error.
WholeRatios = Callable[[dict[Trial, Timing]], dict[Trial, tuple[float, float]]]


class PartHeat(NamedTuple):
    heat: Heat
    trials: list[Trial]
    whole_ratios: WholeRatios


class Shortcuts:
    def __init__(self, whole: Job, proposals: Proposals) -> None:
        self._whole, self._proposals = whole, proposals
        self.yardstick, self.crop_share = whole, 1.0  # for timing whole schedules, and its share of the output
        self._has_tried_a_crop, self._parts_in_a_row = False, 0
        self._visits, self._unfaithful = Counter[str](), set[str]()

    def crop_heat(self, heat: Heat, run_seconds: float) -> tuple[Heat, Callable[[HeatResult | str], None]] | None:
        """Returns, once, the heat that shows whether a crop is faithful, and what to call with its result."""
        case = self._whole.case
        has_tried, self._has_tried_a_crop = self._has_tried_a_crop, True
        boxes, least = set(case.outputs.values()), _LEAST_CROP * case.threads
        if has_tried or len(boxes) > 1 or not (long := [at for box in boxes for at in box if at[1] >= 2 * least]):
            return None
        [box], (low, extent) = boxes, long[-1]
        rows, dim = (
            max(least, int(extent * _QUICK_RUN / run_seconds)),
            max(at for at, each in enumerate(box) if each == long[-1]),
        )
        if 2 * rows > extent:
            return None
        outputs = dict.fromkeys(case.outputs, (*box[:dim], (low, rows), *box[dim + 1 :]))
        job = replace(self._whole, case=replace(case, outputs=outputs))

        def ended(result: HeatResult | str) -> None:
            timing = None if isinstance(result, str) else result.outcomes[0]
            if isinstance(timing, Timing) and _agree(
                timing.yardstick_seconds * extent / rows, run_seconds, _CROP_AGREES
            ):
                self.yardstick, self.crop_share = job, rows / extent

        return replace(heat, yardstick=job, entrants=(None,)), ended

    def part_heat(
        self, heat: Heat, most: float, compile_seconds: float, run_seconds: float, is_hurried: bool
    ) -> PartHeat | None:
        """Returns a heat of other loops for one hot group of the leader, or None if it is the turn of whole runs."""
        leader, self._parts_in_a_row = self._proposals.fastest()[0], self._parts_in_a_row + 1
        is_their_turn = is_hurried or self._parts_in_a_row <= _PARTS_IN_A_ROW
        if compile_seconds > _QUICK_COMPILE and is_their_turn and leader.decisions:
            around = self._proposals.neighbourhoods[leader.is_bare]
            hot = [name for name in leader.decisions.roots if around.share(name) >= _LEAST_SHARE]
            for output in sorted(set(hot) - self._unfaithful, key=lambda at: (1 + self._visits[at]) / around.share(at)):
                self._unfaithful.add(output)  # until its times show otherwise
                if found := self._heat_for(
                    heat, leader, output, int(min(most, _TRIALS_A_LANE * lane_count())), run_seconds
                ):
                    self._visits[output] += 1
                    return found
        self._parts_in_a_row = 0
        return None

    def _heat_for(self, heat: Heat, leader: Trial, output: str, count: int, run_seconds: float) -> PartHeat | None:
        decisions, around = leader.decisions, self._proposals.neighbourhoods[leader.is_bare]
        assert decisions is not None
        space, stored = around.prices.space(decisions), len(decisions.funcs) - len(decisions.inlined)
        if len(space.fusion(decisions, output).funcs) > _LARGEST_PART * stored or not can_cut(space, decisions, output):
            return None
        trials = list(islice(self._proposals.picks(self._proposals.variants(leader, output)), count))
        try:
            part = Part(space, decisions, output)
            job = part.job(dict(decisions.groups)[output], self._whole)
            entrants = [
                Entrant.of(part.under(dict(each.decisions.groups)[output])) for each in trials if each.decisions
            ]
        except SchedoptError:
            return None

        def whole_ratios(timings: dict[Trial, Timing]) -> dict[Trial, tuple[float, float]]:
            share = min(each.yardstick_seconds for each in timings.values()) / (leader.ratio * run_seconds)
            if not _agree(share, around.share(output), _PART_AGREES):
                return {}
            self._unfaithful.discard(output)
            share = min(1, share)
            return {
                trial: (leader.ratio * (1 + share * (each.ratio - 1)), share * each.error)
                for trial, each in timings.items()
            }

        heat = replace(heat, yardstick=job, entrants=tuple(entrants), seconds_each=heat.seconds_each / 2, to_beat=1.0)
        return PartHeat(heat, trials, whole_ratios) if trials else None


def _agree(first: float, second: float, factor: float) -> bool:
    return max(first, second) <= factor * min(first, second)
