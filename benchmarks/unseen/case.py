"""What the unseen pipelines share."""

from collections.abc import Callable
from typing import NamedTuple

import halide as hl

x, y, z, c, xi, yi, task = hl.vars("x y z c xi yi task")
U8, U16, F32 = hl.UInt(8), hl.UInt(16), hl.Float(32)
FLOATS = hl.get_host_target().natural_vector_size(F32)
BYTES = 4 * FLOATS


class Case(NamedTuple):
    build: Callable[[bool], hl.Func]  # Its argument says whether to apply the hand schedule.
    size: tuple[int, ...]
    reassociate: bool = False  # whether the hand schedule reorders a float sum

    @property
    def name(self) -> str:
        return self.build.__name__

    def pipeline(self, by_hand: bool) -> hl.Pipeline:
        return hl.Pipeline(self.build(by_hand).set_estimates([(0, extent) for extent in self.size]))


def image(name: str, element: hl.Type, *extents: int) -> hl.ImageParam:
    found = hl.ImageParam(element, len(extents), name)
    found.set_estimates([(0, extent) for extent in extents])
    return found


def product(name: str, weights: hl.ImageParam, rows: hl.Func | hl.ImageParam, depth: int) -> hl.Func:
    total, k = hl.Func(name), hl.RDom([(0, depth)])
    total[x, y] = 0.0
    total[x, y] += weights[x, k.x] * rows[k.x, y]
    return total


def in_registers(total: hl.Func, reader: hl.Func, loop: hl.Var) -> None:
    """Keeps the sums for one block of the reader in registers, with vectors along their first Var."""
    lanes, rows = total.args()[:2]
    total.compute_at(reader, loop).vectorize(lanes).unroll(rows)
    total.update().reorder(lanes, rows, *total.rvars()).vectorize(lanes).unroll(rows)
