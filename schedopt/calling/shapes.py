"""Works out how large the outputs are, for a caller who has only the inputs."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence

from schedopt.calling.signature import Signature
from schedopt.errors import UsageError
from schedopt.ir.case import Box, Scalar, extents
from schedopt.ir.constraints import fields_of, value_of

Required = Callable[[Mapping[str, Box]], Mapping[str, Box]]  # from the outputs' boxes to what they read of each input
_BORDER = 64  # estimates that differ by no more than this differ by a border, and not by a scale
_MOST_SCALE = 5


def output_boxes(
    signature: Signature,
    inputs: Mapping[str, Box],
    params: Mapping[str, Scalar],
    stated: Mapping[str, Sequence[int]],
    required: Required | None,
) -> dict[str, Box]:
    """Returns the box of each output. `stated` may give the first extents of some.

    An extent is the one that is stated, or that the pipeline fixes. Otherwise it stands to the largest input image as
    their estimates do. With no estimates it is the input's, less what a missing boundary condition rules out. Without
    `required`, that last step is left out.
    """
    known, fields = {**params, **fields_of(inputs)}, signature.constraints.fields
    given = [item for item in signature.inputs if item.name in inputs]
    largest = max(
        given, key=lambda item: (min(2, item.image_rank), math.prod(extents(inputs[item.name]))), default=None
    )
    like, expected = (inputs[largest.name], largest.estimates) if largest else ((), ())
    boxes: dict[str, Box] = {}
    borrowed, movable = set[tuple[str, int]](), set[tuple[str, int]]()
    for output in signature.outputs:
        box = []
        for dim, estimate in enumerate(output.estimates):
            low, extent = (
                value_of(fields.get(f"{output.buffers[0]}.{part}.{dim}"), known) for part in ("min", "extent")
            )
            if estimate and dim < len(like):
                estimate = _followed(estimate, expected[dim], like[dim][1])
            extent = next(iter(stated.get(output.name, ())[dim:]), extent or estimate)
            if not extent and dim >= len(like):
                raise UsageError(
                    f"nothing says how large the output {output.name.partition('$')[0]} is along {output.vars[dim]}; "
                    "give its shape (--size on the command line)"
                )
            movable |= {(output.name, dim)} if low is None else set()
            borrowed |= set() if extent else {(output.name, dim)}
            box.append((low or 0, extent) if extent else (like[dim][0] if low is None else low, like[dim][1]))
        boxes[output.name] = tuple(box)
    return within_inputs(boxes, inputs, required, movable, borrowed) if required else boxes


def within_inputs(
    outputs: Mapping[str, Box],
    inputs: Mapping[str, Box],
    required: Required,
    movable: Collection[tuple[str, int]],
    shrinkable: Collection[tuple[str, int]],
) -> dict[str, Box]:
    """Moves and shrinks these dimensions of the outputs until they read nothing past the edges of the inputs."""
    boxes = dict(outputs)

    def changed(dim: int, shift: int, cut: int) -> dict[str, Box]:
        def side(name: str, at: int, low: int, extent: int) -> tuple[int, int]:
            if at != dim:
                return low, extent
            return low + shift * ((name, at) in movable), max(1, extent - cut * ((name, at) in shrinkable))

        return {name: tuple(side(name, at, *old) for at, old in enumerate(box)) for name, box in boxes.items()}

    def overhang(dim: int, shift: int, cut: int) -> tuple[int, int]:
        needed = required(changed(dim, shift, cut))
        pairs = [(box[dim], needed[name][dim]) for name, box in inputs.items() if name in needed and dim < len(box)]
        before = max((have[0] - need[0] for have, need in pairs), default=0)
        return before, max((sum(need) - sum(have) for have, need in pairs), default=0)

    def least(most: int, fits: Callable[[int], bool]) -> int:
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

    for dim in sorted({dim for _, dim in (*movable, *shrinkable)}):
        most = max(box[dim][1] for box in (*boxes.values(), *inputs.values()) if dim < len(box))
        shift = least(most, lambda shift, dim=dim: overhang(dim, shift, 0)[0] <= 0)  # type: ignore[misc]
        cut = least(most, lambda cut, dim=dim, shift=shift: overhang(dim, shift, cut)[1] <= 0)  # type: ignore[misc]
        boxes = changed(dim, shift, cut)
    return boxes


def _followed(estimate: int, expected: int | None, actual: int) -> int | None:
    """Returns an output's extent, when an input that was expected to have one extent has another."""
    if not expected:
        return None
    if abs(estimate - expected) <= min(_BORDER, expected // 8):
        return max(1, actual + estimate - expected)
    is_scaled = expected > 4 and expected / _MOST_SCALE < estimate < expected * _MOST_SCALE
    return max(1, actual * estimate // expected) if is_scaled else estimate
