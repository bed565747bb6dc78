"""Binds arrays to the inputs of a snapshot."""

from collections.abc import Mapping

import halide as hl
import numpy as np

from schedopt.bridge.serialized.snapshot import Snapshot


def bind(snapshot: Snapshot, arrays: Mapping[str, np.ndarray]) -> None:
    """`arrays` have NumPy's order of axes. They are copied, since Halide would not keep them alive."""
    for name, array in arrays.items():
        snapshot.parameters[name].set_buffer(hl.Buffer(np.require(array, requirements=["C", "W"])).copy())
