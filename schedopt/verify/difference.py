"""Compares two outputs, and tells rounding from wrong pixels."""

from enum import Enum

import numpy as np

from schedopt.ir.case import Box

_ULPS = 16  # what library functions may differ by, between their scalar and vector forms
_REORDERED = 2e-3  # of a value, for a float sum in another order or a fast_ function
_FAINT = 1 / 16  # a value below this share of the typical one may be what is left after cancellation
_ON_THE_EDGE = 0.02  # the share of integers that different rounding may tip over by one


class Rounding(Enum):
    """How the plan's float arithmetic relates to that of the pipeline as written."""

    SAME = "the same operations in the same order"
    APPROXIMATED = "fast_ functions, which differ between scalars and vectors"
    DIFFERENT = "float sums in another order, or a GPU's own division, roots and library functions"


def difference(expected: np.ndarray, actual: np.ndarray, box: Box, rounding: Rounding) -> str:
    """Returns where `actual` is wrong, or an empty string if it is right. `box` is the region that both cover.

    Floats should agree almost to the bit, and integers exactly. Floats get a wider tolerance if the plan rounds in
    another way by design. Where it is DIFFERENT, a few integers may be off by one.
    """
    wrong = expected != actual
    if expected.dtype.kind == "f" and wrong.any():
        sizes = np.abs(expected[np.isfinite(expected)]).astype(np.float64)
        epsilon = float(max(np.finfo(expected.dtype).eps, np.finfo(np.float32).eps))
        share = max(_ULPS * epsilon, _REORDERED * (rounding is not Rounding.SAME))
        floor = share * _FAINT * (float(sizes.mean()) if sizes.size else 0.0)
        wrong = ~np.isclose(actual.astype(np.float64), expected.astype(np.float64), share, floor, equal_nan=True)
    elif rounding is Rounding.DIFFERENT and wrong.sum() <= 1 + _ON_THE_EDGE * wrong.size:
        wrong = np.abs(actual.astype(np.float64) - expected) > 1
    if not wrong.any():
        return ""
    first = np.unravel_index(int(np.argmax(wrong)), wrong.shape)
    at = ", ".join(str(low + int(index)) for (low, _), index in zip(box, first[::-1], strict=True))
    return (
        f"({at}) is {actual[first]!s} under the plan and {expected[first]!s} as written, "
        f"and {int(wrong.sum()):,} of {wrong.size:,} values differ"
    )
