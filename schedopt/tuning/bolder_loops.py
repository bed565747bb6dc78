"""Inner loops that the search leaves out, since the cost model cannot tell when they pay and they make more code."""

import math
from collections.abc import Iterator, Mapping

from schedopt.analysis.bodies import Body, Unroll
from schedopt.cost.stage import Definition, InnerLoops
from schedopt.moves.place.cpu.arrangements import Arrangements
from schedopt.moves.place.cpu.backend import CpuBackend
from schedopt.moves.place.cpu.inner_loops import InnerLoopChooser
from schedopt.moves.place.cpu.layouts import NARROWEST_VECTOR, scatters
from schedopt.moves.place.space import Space

_MOST_TERMS = 2400  # after widening and unrolling
_ROWS = (2, 4)
_LONG = 32


class _BolderArrangements(Arrangements):
    """Adds vectors of twice and half the width, and blocks of a few rows, which share the loads of a stencil.

    They pass the same checks as the search's own.
    """

    def _plain(self, stage: Definition, body: Body, innermost: Mapping[str, int]) -> Iterator[InnerLoops]:
        facts, func, extents = self._facts, self._facts.graph.funcs[stage.name], self._facts.extents(*stage[:2])
        pure, usual = func.pure_vars(func.stages[stage.number]), list(super()._plain(stage, body, innermost))
        yield from usual
        for loops in (each for each in usual if each.vector in pure and not each.piece and each.turned is None):
            bolder = [
                loops._replace(lanes=lanes)
                for lanes in (2 * loops.lanes, loops.lanes // 2)
                if NARROWEST_VECTOR <= lanes <= extents[loops.vector or ""]
            ]
            rows = [var for var in pure if var != loops.vector and extents[var] >= _LONG][:1]
            if rows and rows[0] not in loops.block and not scatters(facts, stage.name, stage.number):
                bolder += [loops._replace(unrolled=(*loops.unrolled, Unroll(rows[0], count))) for count in _ROWS]
            for each in bolder:
                copies = self._machine.vectors(each.lanes, 4) * math.prod(loop.copies for loop in each.unrolled)
                if copies * len(body.terms) <= _MOST_TERMS and self._sums.can_unroll(stage, body, each):
                    yield each


class BolderChooser(InnerLoopChooser):
    _ARRANGEMENTS = _BolderArrangements

    @classmethod
    def beside(cls, space: Space, backend: CpuBackend) -> "BolderChooser":
        return cls(space.facts, backend.costs.machine, backend.costs, space.setting.restrictions, space.reassociate)
