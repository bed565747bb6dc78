"""Reads arrays that are not photographs, for the commands that run a pipeline whole to measure or check it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from schedopt.arrays.formats import open_array
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.bridge.streaming.algorithm import dtype_of
from schedopt.calling.conversion import check_values
from schedopt.errors import UsageError
from schedopt.runs.inputs import fit_input, input_names
from schedopt.schedule.names import base_name


def are_photographs(paths: Sequence[Path]) -> bool:
    def is_photograph(path: Path) -> bool:
        with open_array(path) as file:
            return file.metadata.is_photograph

    return all(map(is_photograph, paths))


def sample_arrays(snapshot: Snapshot, paths: Sequence[Path]) -> dict[str, np.ndarray]:
    """Returns what `schedopt run` would give the inputs, in the order of their names, for its first frame."""
    graph, names, arrays = snapshot.graph, input_names(snapshot.graph), {}
    if len(paths) > len(names):
        listed = ", ".join(map(base_name, names)) or "none"
        raise UsageError(f"{len(paths)} input files were given, but the pipeline's inputs are: {listed}")
    for name, path in zip(names, paths, strict=False):
        item = graph.inputs[name]
        with open_array(path) as file:
            fitted = fit_input(file, graph, snapshot.hints(), item, None, as_stored=False, lends_alpha=False)
            values, dtype = fitted.arranged[(0,) * len(fitted.mapped)], dtype_of(item.type, name)
        check_values(values, dtype, f"the input {base_name(name)}")
        arrays[name] = values.astype(dtype, copy=False)
    return arrays
