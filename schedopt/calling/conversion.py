"""Tells whether numbers keep their values in another type."""

from typing import Any

import numpy as np

from schedopt.errors import UsageError

_AT_ONCE = 2048  # values, so that checking takes next to no memory


def holds_every_value(source: np.dtype, target: np.dtype) -> bool:
    """NumPy calls the cast from a 64-bit integer to a double safe, but it rounds."""
    rounds = source.kind in "iu" and source.itemsize == 8 and target.kind == "f"
    return np.can_cast(source, target) and not rounds


def check_values(values: np.ndarray, dtype: np.dtype, what: str) -> None:
    """Raises UsageError if converting the values to `dtype` would change one of them."""
    if holds_every_value(values.dtype, dtype):
        return
    for part in np.nditer(values, ("external_loop", "buffered", "zerosize_ok"), buffersize=_AT_ONCE):
        block: Any = part
        with np.errstate(all="ignore"):
            converted = block.astype(dtype)
            is_lost = (converted.astype(block.dtype) != block) | ((converted < 0) != (block < 0))
            is_lost &= converted == converted  # A NaN stays a NaN in any float.
        if is_lost.any():
            raise UsageError(
                f"{what} holds {dtype}, but its array holds {values.dtype} with the value {block[is_lost][0]}, "
                f"which {dtype} does not have; convert the array as you see fit, or change the pipeline"
            )
