"""Works out how large the outputs are, for a caller who has only the inputs."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence

from schedopt.calling.signature import Follower, Output, Signature
from schedopt.calling.variants import FEW_CHANNELS
from schedopt.errors import UsageError
from schedopt.ir.case import Box, Scalar, extents
from schedopt.ir.constraints import fields_of, value_of

Required = Callable[[Mapping[str, Box]], Mapping[str, Box]]  # from the outputs' boxes to what they read of each input
_BORDER = 64  # estimates that differ by no more than this differ by a border, and not by a crop


def output_boxes(
    signature: Signature,
    inputs: Mapping[str, Box],
    params: Mapping[str, Scalar],
    stated: Mapping[str, Sequence[int]],
    required: Required | None,
) -> dict[str, Box]:
    """Returns the box of each output. `stated` may give the first extents of some.

    An extent is the one that is stated, or that the pipeline fixes. Otherwise it follows the dimension of the largest
    input that is read along it, as their estimates do. With no estimates it covers that input, less what a missing
    boundary condition rules out. Without `required`, that last step is left out.
    """
    known, fields = {**params, **fields_of(inputs)}, signature.constraints.fields
    sides: dict[str, list[tuple[int, int]]] = {output.name: [] for output in signature.outputs}
    adjustable = []
    for output in signature.outputs:
        for dim in range(output.rank):
            low, fixed = (
                value_of(fields.get(f"{output.buffers[0]}.{part}.{dim}"), known) for part in ("min", "extent")
            )
            followers = _followers(signature, inputs, output, dim)
            extent = next(
                iter(stated.get(output.name, ())[dim:]), fixed or _estimated(signature, inputs, output, dim, followers)
            )
            if not extent and not followers:
                raise UsageError(
                    f"nothing says how large the output {output.name.partition('$')[0]} is along {output.vars[dim]}; "
                    "give its shape (--size on the command line)"
                )
            spans = [_span(inputs, item) for item in followers]
            sides[output.name].append(
                (low or 0, extent) if extent else (spans[0][0] if low is None else low, spans[0][1])
            )
            # An input of another size must hold what is read. To cut the output down to it would hide a mistake.
            alike = [item[:2] for item, span in zip(followers, spans, strict=True) if span[1] == spans[0][1]]
            adjustable += [(output.name, dim, alike, low is None, not extent)] if alike else []
    boxes = {name: tuple(box) for name, box in sides.items()}
    # Each output has a border of its own, so the others are asked only for their middle points.
    middles = {
        name: tuple((low + n // 2, 1) if n > FEW_CHANNELS else (low, n) for low, n in box)
        for name, box in boxes.items()
    }
    for name, dim, alike, may_move, may_shrink in adjustable:
        if required:
            alone = {name: boxes[name]}
            boxes |= within_inputs(
                alone, dim, inputs, alike, lambda box: required(middles | dict(box)), may_move, may_shrink
            )
    return boxes


def _followers(signature: Signature, inputs: Mapping[str, Box], output: Output, dim: int) -> list[Follower]:
    """Returns the dimensions of the inputs that say how large a dimension of an output is, the most telling first."""
    read = [item for each in output.followers for item in each if item.input in inputs]

    def weight(name: str) -> tuple[int, int]:
        return min(2, len({item.dim for item in read if item.input == name})), math.prod(extents(inputs[name]))

    own = [item for item in output.followers[dim] if item.input in inputs]
    largest = max(inputs, key=weight, default="")
    is_free = not any(item[:2] == (largest, dim) for item in read)
    if not own and largest and len(inputs[largest]) == output.rank and is_free and dim not in output.scattered:
        return [Follower(largest, dim, None)]  # as for the channels of a colour conversion
    return sorted(own, key=lambda item: weight(item.input), reverse=True)


def _span(inputs: Mapping[str, Box], item: Follower) -> tuple[int, int]:
    """Returns the min and extent of the output that cover the input."""
    (low, extent), slope = inputs[item.input][item.dim], item.slope or 1
    return math.floor(low / slope), max(1, math.ceil(extent / slope - 1e-3))


def _estimated(
    signature: Signature, inputs: Mapping[str, Box], output: Output, dim: int, followers: Sequence[Follower]
) -> int | None:
    """Returns the extent that the estimates give, when an input that was expected to have one extent has another."""
    if not (estimate := output.estimates[dim]) or not followers:
        return estimate
    name, at, slope = followers[0]
    if not (expected := signature.buffer(name).estimates[at]):
        return None
    actual, pace = inputs[name][at][1], slope or 1
    if abs(estimate - expected / pace) <= min(_BORDER, expected / pace // 8) + (pace > 1):
        return max(1, math.floor(estimate + (actual - expected) / pace))
    is_read = any(output.followers[dim])
    return max(1, actual * estimate // expected) if is_read and slope is None else estimate


def within_inputs(
    outputs: Mapping[str, Box],
    dim: int,
    inputs: Mapping[str, Box],
    bounding: Collection[tuple[str, int]],
    required: Required,
    may_move: bool = True,
    may_shrink: bool = True,
) -> dict[str, Box]:
    """Moves and shrinks a dimension of the outputs, until they read nothing past the `bounding` ones of the inputs."""

    def changed(shift: int, cut: int) -> dict[str, Box]:
        return {
            name: tuple((low + shift, max(1, n - cut)) if at == dim else (low, n) for at, (low, n) in enumerate(box))
            for name, box in outputs.items()
        }

    def overhang(shift: int, cut: int) -> tuple[int, int]:
        needed = required(changed(shift, cut))
        pairs = [(inputs[name][at], needed[name][at]) for name, at in bounding if name in needed]
        before = max((have[0] - need[0] for have, need in pairs), default=0)
        return before, max((sum(need) - sum(have) for have, need in pairs), default=0)

    most = max((box[dim][1] for box in outputs.values() if dim < len(box)), default=0)
    if max(overhang(0, 0)) <= 0:
        return dict(outputs)
    shift = _least(max(most, _BORDER) * may_move, lambda shift: overhang(shift, 0)[0] <= 0)
    return changed(shift, _least(most * may_shrink, lambda cut: overhang(shift, cut)[1] <= 0))


def _least(most: int, fits: Callable[[int], bool]) -> int:
    """Returns the least number up to `most` that fits, or 0 if none does. Borders are narrow, so it starts low."""
    too_few, enough = -1, 0
    while not fits(enough):
        if enough >= most:
            return 0
        too_few, enough = enough, min(most, 2 * enough + 1)
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if fits(middle) else (middle, enough)
    return enough
