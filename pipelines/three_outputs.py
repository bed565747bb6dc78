"""Three outputs that share nothing but the input: the mean, maximum and minimum of each 3x3 window.

Finishing each output before starting the next keeps one intermediate alive. Starting all three keeps three.
"""

import halide as hl

from .example import DEFAULT_SIZE, Built, Draft, Example, Size
from .handles import Handles
from .idioms import in_strips, slide
from .pixels import RGB8, c, x, y
from .samples import photo_input

COMBINERS = {"mean": lambda a, b, d: (a + b + d) / 3, "brightest": hl.max, "darkest": hl.min}


def build(size: Size = DEFAULT_SIZE, scheduled: bool = True) -> Built:
    return _build(size, scheduled)[0]


def bad_order(size: Size = DEFAULT_SIZE) -> Built:
    """Builds the plain schedule, with all three intermediates forced before the first output."""
    built, intermediates = _build(size, scheduled=True)
    first_output = built.pipeline.outputs()[0]
    for var, extent, earlier in zip((x, y), size, intermediates[1:], strict=True):
        # Halide counts a call in an estimate as a dependency, but never evaluates it.
        first_output.set_estimate(var, 0, hl.select(False, hl.i32(earlier[0, 0, 0]), extent))
    return built


def _build(size: Size, scheduled: bool) -> tuple[Built, list[hl.Func]]:
    draft = Draft()
    image = RGB8.to_float(RGB8.input(draft, "input", size))
    intermediates, outputs = [], {}
    for name, combine in COMBINERS.items():
        rows, window = draft.stage(f"{name}_of_row"), draft.stage(name)
        rows[x, y, c] = combine(image[x - 1, y, c], image[x, y, c], image[x + 1, y, c])
        window[x, y, c] = combine(rows[x, y - 1, c], rows[x, y, c], rows[x, y + 1, c])
        intermediates.append(rows)
        outputs[window] = RGB8.extents(size)
    return draft.finish(outputs, scheduled), intermediates


def expert_schedule(funcs: Handles) -> None:
    """Each output is a pass of its own, with a sliding window of three rows."""
    lanes = 2 * funcs.lanes()
    for name in COMBINERS:
        slide([funcs[f"{name}_of_row"]], in_strips(funcs[name], 64, lanes), lanes, c)


EXAMPLE = Example(
    "three_outputs",
    "Three independent outputs; Halide 21 already orders them well, and bad_order shows the cost if it did not",
    build,
    photo_input,
    {"bad_order": bad_order},
    expert_schedule=expert_schedule,
)
