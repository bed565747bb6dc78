"""Refuses, before any work, outputs that would overwrite each other, or more than the input that they replace."""

import os
from collections.abc import Sequence
from pathlib import Path

from schedopt.arrays.file_array import FileArray
from schedopt.arrays.formats import check_array_destination, locate
from schedopt.errors import UsageError
from schedopt.files import user_path


def check_destinations(outputs: Sequence[Path]) -> None:
    places = [real_path(path) for path in outputs]
    for path, place in zip(outputs, places, strict=True):
        if sum(place.is_relative_to(other) for other in places) > 1:
            raise UsageError(f"Two outputs would go to {path}. Give each its own file.")
        check_array_destination(path)


def check_replaced_inputs(files: Sequence[FileArray], outputs: Sequence[Path]) -> None:
    """An output may replace an input, but not the other images or levels that the input's file holds."""
    for path in outputs:
        place, inner, _ = locate(path)
        for file in files:
            held = locate(file.path).place
            is_replaced = not inner and real_path(held).is_relative_to(real_path(place))
            if is_replaced and (file.is_partial or real_path(held) != real_path(place)):
                raise UsageError(
                    f"Cannot write {path}: it holds more than the input {file.path}, and the rest would be lost. "
                    "Choose another name."
                )


def real_path(path: Path) -> Path:
    return Path(os.path.realpath(user_path(path)))
