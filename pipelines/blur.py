"""A 5x5 binomial blur in integers."""

import halide as hl

from .example import DEFAULT_SIZE, Built, Draft, Example, Size
from .handles import Handles
from .idioms import in_strips, slide
from .pixels import RGB8, c, repeat_edges, total, x, y
from .samples import photo_input

TAPS = {-2: 1, -1: 4, 0: 6, 1: 4, 2: 1}


def build(size: Size = DEFAULT_SIZE, scheduled: bool = True) -> Built:
    draft = Draft()
    image = repeat_edges(RGB8.input(draft, "input", size))
    rows, blurred = draft.stage("blurred_rows"), draft.stage("blurred")
    rows[x, y, c] = total([tap * hl.u16(image[x + at, y, c]) for at, tap in TAPS.items()])
    blurred[x, y, c] = hl.u8((total([tap * rows[x, y + at, c] for at, tap in TAPS.items()]) + 128) / 256)
    return draft.finish({blurred: RGB8.extents(size)}, scheduled)


def expert_schedule(funcs: Handles) -> None:
    """The blurred rows slide down strips of each channel."""
    lanes = funcs.lanes(16)
    slide([funcs["blurred_rows"]], in_strips(funcs["blurred"], 128, lanes), lanes, c)


EXAMPLE = Example("blur", "A separable 5x5 blur in integers", build, photo_input, expert_schedule=expert_schedule)
