"""One pipeline may be compiled several times, for the layouts and sizes that it meets. This says which code suits."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from schedopt.calling.signature import Signature
from schedopt.ir.case import Box, Scalar, extents
from schedopt.ir.constraints import Constraints, fields_of, value_of

FEW_CHANNELS = 4
_FEW_POINTS = 1 << 18  # Copying so small a call into another layout costs less than compiling ever could.
_MANY_POINTS = 1 << 20  # A plan for so many serves any size.
_GROWTH = 16  # A plan for fewer serves calls up to this many times as large.
_LARGE_BYTES = 1 << 28  # From here on, the Funcs between the buffers may need 64-bit offsets.


class Situation(NamedTuple):
    """What the choice of code depends on, for one call."""

    inputs: Mapping[str, Box]
    outputs: Mapping[str, Box]
    params: Mapping[str, Scalar]
    layout: Mapping[str, int]  # the strides and extents that make its buffers planar or interleaved
    is_large: bool
    is_bare: bool = False  # whether it asks for the algorithm without its author's schedule

    @property
    def points(self) -> int:
        return max(math.prod(extents(box)) for box in (*self.inputs.values(), *self.outputs.values()))


class Cover(NamedTuple):
    """A call, and what is known of the memory of the calls like it."""

    inputs: Mapping[str, Box]
    outputs: Mapping[str, Box]
    params: Mapping[str, Scalar]
    deciding: Sequence[str] = ()  # the Params on which the memory depends
    and_smaller: bool = False
    peak: int = 0
    limit: int = 0

    def is_within(self, situation: Situation) -> bool:
        """Returns whether the other call is at least as large as this one."""
        return Cover(*situation[:3], self.deciding, and_smaller=True).includes(Situation(*self[:3], {}, False))

    def includes(self, situation: Situation) -> bool:
        own, asked = ({**each.inputs, **each.outputs} for each in (self, situation))
        pairs = [pair for name in own for pair in zip(extents(asked[name]), extents(own[name]), strict=True)]
        is_size = all(new == old or (self.and_smaller and new < old) for new, old in pairs)
        return is_size and all(situation.params[name] == self.params[name] for name in self.deciding)


class Variant(NamedTuple):
    """A schedule for one layout, and what is known of its memory."""

    layout: Mapping[str, int]
    is_large: bool
    points: int  # that it was planned for
    schedule: str
    peak_bytes: int  # at the size that it was planned for
    before_bytes: int  # the same for the pipeline as written, or with every Func stored if it had no schedule
    first_call: Cover
    covers: Sequence[Cover] = ()  # the calls in which it is known to keep the memory limit
    is_bare: bool = False

    @classmethod
    def of_data(cls, data: Mapping[str, Any]) -> "Variant":
        calls = {"first_call": Cover(*data["first_call"]), "covers": [Cover(*item) for item in data["covers"]]}
        return cls(**{**data, **calls})

    def cover_of(self, situation: Situation) -> Cover | None:
        return min((item for item in self.covers if item.includes(situation)), key=lambda at: at.peak, default=None)

    def accepts(self, situation: Situation) -> bool:
        """Returns whether it can do the call at all, if need be on copies of the arrays."""
        if self.is_bare != situation.is_bare:
            return False
        fields = fields_of({**situation.inputs, **situation.outputs})
        # The buffers of a Tuple, such as out.1, have the box of their output.
        return all(fields.get(re.sub(r"\.\d+(?=\.)", "", name), value) == value for name, value in self.layout.items())

    def suits(self, situation: Situation) -> bool:
        """Returns whether no new variant would be worth its planning and compiling."""
        if situation.points < _FEW_POINTS and not situation.is_large:
            return self.accepts(situation)
        is_sized = self.points >= min(_MANY_POINTS, situation.points / _GROWTH)
        return is_sized and self.accepts(situation) and all(self.merit(situation)[:2])

    def merit(self, situation: Situation) -> tuple[bool, bool, int]:
        return self.is_large >= situation.is_large, self.layout == situation.layout, self.points


def situation_of(
    signature: Signature,
    inputs: Mapping[str, Box],
    outputs: Mapping[str, Box],
    params: Mapping[str, Scalar],
    strides: Mapping[str, Sequence[int]],
) -> Situation:
    """`strides` has those of each buffer, in bytes."""
    layout, reach = dict[str, int](), 0
    for item in signature.arrays:
        box, buffers = {**inputs, **outputs}[item.name], getattr(item, "buffers", [item.name])
        for name in buffers:
            reach = max(reach, sum(abs(step) * (n - 1) for step, n in zip(strides[name], extents(box), strict=True)))
        if box and not any(_has_own_layout(signature.constraints, name, len(box)) for name in buffers):
            # The buffers of a Tuple share the first's layout, and Halide lets only that one constrain their box.
            for field, value in _nearest_layout(box, strides[buffers[0]]).items():
                layout |= {f"{name}.{field}": value for name in (buffers if "stride" in field else buffers[:1])}
    return Situation(inputs, outputs, params, layout, reach >= _LARGE_BYTES)


def _has_own_layout(constraints: Constraints, name: str, rank: int) -> bool:
    """A stride of 1 in the first dimension is only Halide's default."""
    stated = [constraints.fields.get(f"{name}.stride.{dim}") for dim in range(rank)]
    return any(stated[1:]) or (stated[0] is not None and value_of(stated[0], {}) != 1)


def _nearest_layout(box: Box, strides: Sequence[int]) -> dict[str, int]:
    moving = [dim for dim, (_, extent) in enumerate(box) if extent > 1 and strides[dim]]
    dim = min(moving, key=lambda dim: abs(strides[dim]), default=0)
    low, channels = box[dim]
    if dim < 2 or channels > FEW_CHANNELS:
        return {"stride.0": 1}
    return {"stride.0": channels, f"stride.{dim}": 1, f"min.{dim}": low, f"extent.{dim}": channels}
