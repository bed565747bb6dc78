"""Fits a file to an input of a pipeline.

A photograph is converted to the input's type and channels. Any other array keeps its numbers.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from schedopt.arrays.colours import is_plain, metadata_as_seen
from schedopt.arrays.file_array import FileArray, Once
from schedopt.arrays.metadata import COLOUR_BANDS
from schedopt.calling.signature import dtype_of
from schedopt.errors import SchedoptWarning, UsageError
from schedopt.images import Image, for_bands
from schedopt.ir.case import Box, Hints
from schedopt.ir.expr import postorder
from schedopt.ir.graph import Graph, Input
from schedopt.large_images import ImageFile
from schedopt.runs.dimensions import CHANNEL, Dimension, input_dimensions, matched_axes, with_channels
from schedopt.runs.photos import converted, planes_of
from schedopt.schedule.names import base_name


@dataclass(frozen=True, eq=False)
class FittedInput:
    array: FileArray  # as the pipeline gets it, but with its axes in the file's order
    dimensions: Sequence[Dimension]
    axes: Sequence[int | None]  # the one for each dimension
    alpha: FileArray | None  # a band that goes round the pipeline, with the same axes
    stated: Sequence[str] | None  # the names from --axes

    @property
    def mapped(self) -> list[int]:
        return [axis for axis in range(self.array.ndim) if axis not in self.axes]

    @property
    def box(self) -> Box:
        return tuple((0, 1 if axis is None else self.array.shape[axis]) for axis in self.axes)

    @property
    def arranged(self) -> FileArray:
        """The axes that are mapped over, and then the pipeline's dimensions in reverse."""
        return self.array.rearranged([*self.mapped, *self.axes[::-1]])


def input_names(graph: Graph) -> list[str]:
    return sorted(name for name, item in graph.inputs.items() if item.is_buffer)


def fit_input(
    file: FileArray,
    graph: Graph,
    hints: Hints,
    item: Input,
    stated: Sequence[str] | None,
    *,
    as_stored: bool,
    lends_alpha: bool,
) -> FittedInput:
    """With `as_stored`, not even a photograph is converted. With `lends_alpha`, the outputs can take its alpha."""
    dimensions, name = input_dimensions(graph, hints, item), base_name(item.name)
    channels = next((dimension.channels for dimension in dimensions if dimension.channels), None)
    bands, metadata = file.header.extent("s"), file.metadata
    has_alpha = metadata.alpha == bands - 1 > 0
    alpha = _bands(file, range(bands - 1, bands)) if has_alpha else None
    fits = file.dtype == dtype_of(item.type, name) and item.dimensions == file.ndim
    as_stored |= fits and channels in (None, bands) and only_moves_values(graph)
    if metadata.is_photograph and item.dimensions in (2, 3) and not as_stored:
        if item.dimensions == 3:
            dimensions = with_channels(dimensions)
            array = _converted(file, item, channels or 3)
        elif stated and len(stated) > 2:  # The pipeline is mapped over the channels.
            array = _converted(file, item, COLOUR_BANDS[metadata_as_seen(metadata).colours])
        else:
            grey = _converted(file, item, 1)
            array = grey.rearranged([grey.axes.index(axis) for axis in "yx"])
        alpha = alpha if array.header.extent("s") in (1, 3) else None
    elif has_alpha and channels != bands and (lends_alpha or channels == bands - 1):
        array = replace(_bands(file, range(bands - 1)), metadata=replace(metadata, alpha=None))
    else:
        array, alpha = file, None
    if alpha is not None and alpha.axes != array.axes:
        alpha = alpha.rearranged([alpha.axes.index(axis) for axis in array.axes])
    fitted = FittedInput(array, dimensions, matched_axes(array, dimensions, stated), alpha, stated)
    for dimension, (_, fixed), (_, extent) in zip(dimensions, hints.constrained[item.name], fitted.box, strict=True):
        if dimension.role == CHANNEL and fixed not in (None, extent):
            raise UsageError(f"the input {name} takes {fixed} channels, but {file.path} has {extent}")
    return fitted


def only_moves_values(graph: Graph) -> bool:
    """Returns whether the pipeline is a copy, a crop, a flip or the like, which treats all channels alike.

    Its result still holds a palette's indices, or ink, so it can take those as they are.
    """
    funcs = [graph.funcs[name] for name in graph.order]
    values = [(func, value) for func in funcs for stage in func.stages for value in stage.values]
    return all(len(func.stages) == 1 for func in funcs) and all(
        value.op in ("func", "image")
        and len(value.args) == len(func.args)
        and not any(node.op in ("func", "image") for node in postorder(value.args))
        and all(arg.op == "var" and arg.name == var for arg, var in zip(value.args[2:], func.args[2:], strict=True))
        and (len(func.args) < 3 or func.args[0].lower() != CHANNEL or value.args[0].name == func.args[0])
        for func, value in values
    )


def _bands(file: FileArray, kept: range) -> FileArray:
    return file.rearranged(range(file.ndim), {file.axes.index("s"): kept})


def _converted(file: FileArray, item: Input, channels: int) -> FileArray:
    """Returns a photograph with the type of an input, and as grey, grey and alpha, RGB or RGBA."""
    photo, name = ImageFile(file), base_name(item.name)
    dtype, metadata = dtype_of(item.type, name), for_bands(photo.metadata, channels)
    if (channels > 2) != (photo.bands > 2):
        metadata = replace(metadata, profile=None)
    is_there = channels in (photo.bands, COLOUR_BANDS[photo.metadata.colours])
    if is_plain(file.metadata) and file.dtype == dtype and is_there:
        array = _bands(file, range(channels)) if "s" in file.axes else photo.array
        return replace(array, metadata=metadata)
    if dtype.itemsize < photo.dtype.itemsize:
        warnings.warn(f"{file.path} has 16 bits a channel, and is cut to the {dtype} of {name}", SchedoptWarning, 2)
    planes = photo.planes(lambda samples: converted(planes_of(Image.of(samples), channels), item))
    return FileArray(file.path, np.moveaxis(planes, 0, 2), ("y", "x", "s"), metadata, decode=Once(photo.decode))
