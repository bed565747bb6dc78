"""Four feature maps of one photograph, from branches of unequal depth and width."""

import halide as hl

from .example import DEFAULT_SIZE, Built, Draft, Example, Size
from .filters import box_taps, gaussian_taps, separable, sobel, structure_tensor
from .handles import Handles
from .idioms import compute_at, in_strips, share_loop, slide, yi
from .pixels import RGB8, c, total, x, y
from .samples import photo_input


def build(size: Size = DEFAULT_SIZE, scheduled: bool = True) -> Built:
    draft = Draft()
    image = RGB8.to_float(RGB8.input(draft, "input", size))
    grey = draft.stage("grey")
    grey[x, y] = RGB8.luma(image)
    slope_x, slope_y = sobel(draft, grey)
    edges = draft.stage("edges")
    edges[x, y] = hl.hypot(slope_x[x, y], slope_y[x, y])
    outputs = [edges, _blobs(draft, grey), _texture(draft, image), _corners(draft, slope_x, slope_y)]
    return draft.finish(dict.fromkeys(outputs, size), scheduled)


def _blobs(draft: Draft, grey: hl.Func) -> hl.Func:
    """Finds blobs as the difference between two Gaussian blurs."""
    fine = separable(draft, "fine", grey, gaussian_taps(1.0))
    coarse = separable(draft, "coarse", fine, gaussian_taps(1.25))
    blobs = draft.stage("blobs")
    blobs[x, y] = fine[x, y] - coarse[x, y]
    return blobs


def _texture(draft: Draft, image: hl.Func) -> hl.Func:
    """Returns the variance in a 5x5 window, summed over the channels."""
    squared = hl.Func("squared")
    squared[x, y, c] = image[x, y, c] * image[x, y, c]
    mean = separable(draft, "mean", image, box_taps(5))
    mean_square = separable(draft, "mean_square", squared, box_taps(5))
    texture = draft.stage("texture")
    texture[x, y] = total([mean_square[x, y, at] - mean[x, y, at] * mean[x, y, at] for at in range(3)])
    return texture


def _corners(draft: Draft, slope_x: hl.Func, slope_y: hl.Func) -> hl.Func:
    """Returns the smaller eigenvalue of the structure tensor (Shi and Tomasi)."""
    xx, xy, yy = structure_tensor(draft, slope_x, slope_y, box_taps(5))
    corners = draft.stage("corners")
    corners[x, y] = (xx + yy) / 2 - hl.hypot((xx - yy) / 2, xy)
    return corners


def expert_schedule(funcs: Handles) -> None:
    """Each output is a pass of sliding windows. Each makes its own grey image, which is cheaper than storing one."""
    lanes = funcs.lanes()
    names = ("edges", "blobs", "texture", "corners")
    edges, blobs, texture, corners = (in_strips(funcs[name], 144, lanes) for name in names)
    slopes = funcs.matching("slope_.")
    edge_slopes = [slope.clone_in(edges) for slope in slopes]
    # Halide clones a Func only once, so the third copy is a clone of the clone.
    blob_grey = funcs["grey"].clone_in([funcs["fine_columns"], *edge_slopes])
    slide([blob_grey.clone_in(edge_slopes)], edges, 2 * lanes)

    slide([blob_grey, funcs["fine"]], blobs, 2 * lanes)
    compute_at([funcs["fine_columns"], funcs["coarse_columns"]], blobs, yi, 2 * lanes)

    slide([funcs["input_float"].in_([funcs["mean_columns"], funcs["squared"]])], texture, 2 * lanes)
    slide([funcs["grey"], *slopes], corners, 2 * lanes)
    for consumer, pattern in ((texture, "mean.*_columns"), (corners, "tensor_.._columns")):
        compute_at(funcs.matching(pattern), consumer, yi, lanes)
        share_loop(funcs.matching(pattern))


EXAMPLE = Example(
    "features",
    "Edges, blobs, texture and corners: four outputs with uneven branches",
    build,
    photo_input,
    expert_schedule=expert_schedule,
)
