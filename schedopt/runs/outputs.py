"""Describes the file for an output: its axes follow those of an input, whose metadata and alpha it gets."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from schedopt.arrays import views
from schedopt.arrays.carrying import Sampling, carried
from schedopt.arrays.colours import to_depth
from schedopt.arrays.file_array import FileArray
from schedopt.arrays.formats import locate, needs_named_axes
from schedopt.arrays.metadata import ArrayHeader, Metadata
from schedopt.errors import SchedoptWarning
from schedopt.runs.dimensions import CHANNEL, Dimension, dimensions_of
from schedopt.runs.inputs import FittedInput
from schedopt.runs.photos import MOST_CHANNELS


@dataclass(frozen=True)
class OutputAxis:
    extent: int
    dim: int | None  # of the output, unless this axis is mapped over
    source: int | None  # the same axis of the input, if that has it


@dataclass(frozen=True, eq=False)
class OutputLayout:
    path: Path
    dtype: np.dtype
    dimensions: Sequence[Dimension]
    axes: Sequence[OutputAxis]  # in the file's order
    model: FittedInput | None

    @classmethod
    def of(
        cls, path: Path, names: Sequence[str], extents: Sequence[int], dtype: np.dtype, model: FittedInput | None
    ) -> "OutputLayout":
        """`names` are the output's Vars, and `model` is the input that it takes after."""
        dimensions = _dimensions(names, extents, model)
        sources = dict(zip((dim.role for dim in model.dimensions), model.axes, strict=True)) if model else {}
        own = [OutputAxis(extents[dim], dim, sources.get(role)) for dim, (_, role, _) in enumerate(dimensions)][::-1]
        if model is None:
            return cls(path, dtype, dimensions, own, None)
        mapped = [OutputAxis(model.array.shape[axis], None, axis) for axis in model.mapped]
        # An axis of length 1 that was added to the input is taken off again.
        kept = [
            axis
            for axis in own
            if axis.source is not None or axis.extent > 1 or dimensions[axis.dim or 0].role not in sources
        ]
        is_one_picture = "s" in model.array.axes and not mapped and model.stated is None
        if is_one_picture or any(axis.source is None for axis in kept):
            return cls(path, dtype, dimensions, [*mapped, *(own if is_one_picture else kept)], model)
        return cls(path, dtype, dimensions, sorted([*mapped, *kept], key=lambda axis: axis.source or 0), model)

    @property
    def takes_alpha(self) -> bool:
        """Whether the input's alpha can be put beside the result, which takes an image of the same size."""
        model, bands = self.model, self._extent("s")
        if model is None or model.alpha is None or locate(self.path).format not in ("picture", "tiff"):
            return False
        others = {axis.source: axis.extent for axis, name in zip(self.axes, self._names, strict=True) if name != "s"}
        wanted = {at: extent for at, extent in enumerate(model.array.shape) if model.array.axes[at] != "s"}
        return self.dtype != bool and others == wanted and bands in (1, 3, model.array.header.extent("s"))

    def header(self, sampling: Callable[[int, int], Sampling | None]) -> ArrayHeader:
        """`sampling` takes a dimension of the output and one of the input."""
        model = self.model
        header = ArrayHeader(tuple(axis.extent for axis in self.axes), self.dtype, self._names, Metadata())
        if model is not None:
            known = {
                name: found
                for axis, name in zip(self.axes, header.axes, strict=True)
                if axis.dim is not None and axis.source is not None and name not in ("", "s")
                if axis.extent != model.array.shape[axis.source]
                if (found := sampling(axis.dim, model.axes.index(axis.source)))
            }
            header = header._replace(metadata=carried(model.array.header, header, self.path, known))
        if needs_named_axes(self.path):
            header = header.renamed(self._with_roles(header.axes))
        if self.takes_alpha:
            return _with_alpha(header)
        if model is not None and model.alpha is not None and header.metadata.alpha is None:
            warnings.warn(
                f"{self.path} loses the alpha of {model.array.path}. Add --as-stored to give it to the pipeline.",
                SchedoptWarning,
                2,
            )
        return header

    def arranged(self, file: FileArray) -> FileArray:
        """Returns the part of the new file that the pipeline fills: the mapped axes, then its dimensions in reverse."""
        dims = [axis.dim for axis in self.axes]
        order = [at for at, dim in enumerate(dims) if dim is None]
        own = [dims.index(dim) if dim in dims else None for dim in range(len(self.dimensions))[::-1]]
        return file.rearranged([*order, *own], {at: range(axis.extent) for at, axis in enumerate(self.axes)})

    def copy_alpha(self, file: FileArray) -> None:
        if self.takes_alpha and self.model and self.model.alpha:
            sources = [axis.source for axis, name in zip(self.axes, self._names, strict=True) if name != "s"]
            alpha, at = self.model.alpha.rearranged(sources), file.axes.index("s")
            last = range(file.shape[at] - 1, file.shape[at])
            band = file.rearranged([axis for axis in range(file.ndim) if axis != at], {at: last})
            for key in views.blocks(alpha.data):
                band[key] = to_depth(alpha[key], self.dtype)

    @property
    def _names(self) -> tuple[str, ...]:
        """The input's names. A new axis for a picture's channels holds the samples of its pixels."""
        if self.model is None:
            return ("",) * len(self.axes)
        names = self.model.array.axes
        is_new_s = "x" in names and "y" in names and "s" not in names
        return tuple(
            names[axis.source] if axis.source is not None else "s" * (is_new_s and self._role(axis) == CHANNEL)
            for axis in self.axes
        )

    def _with_roles(self, names: Sequence[str]) -> tuple[str, ...]:
        """Names the axes that the input's file does not, by --axes or else by the pipeline's Vars."""
        kind, stated = locate(self.path).format, (self.model and self.model.stated) or ()
        if "x" in names and "y" in names and kind != "zarr" and not stated:
            return tuple(names)
        by_source = dict(zip(range(self.model.array.ndim)[::-1], stated[::-1], strict=False)) if self.model else {}
        filled = list(names)
        for at, axis in enumerate(self.axes):
            name = self._role(axis) or by_source.get(axis.source or 0, "")
            if name == CHANNEL and axis.extent <= MOST_CHANNELS and (axis.dim is not None or at == len(names) - 1):
                name = "s"
            is_free = not filled[at] or (name in ("x", "y", "s") and filled[at] not in ("x", "y", "z", "t"))
            if is_free and name not in filled and name in ("x", "y", "s", "c", *("zt" if kind != "picture" else "")):
                filled[at] = name
        return tuple(filled)

    def _role(self, axis: OutputAxis) -> str:
        return "" if axis.dim is None else self.dimensions[axis.dim].role

    def _extent(self, name: str) -> int:
        return next((axis.extent for axis, own in zip(self.axes, self._names, strict=True) if own == name), 1)


def _dimensions(names: Sequence[str], extents: Sequence[int], model: FittedInput | None) -> list[Dimension]:
    """Where no Var is named for channels, they lie where the input has them, or else along a short dimension."""
    dimensions = dimensions_of(names, None)
    if model and [dim.var for dim in model.dimensions] == [dim.var for dim in dimensions]:
        return list(model.dimensions)
    if len(names) == 3 and all(dim.role not in (CHANNEL, "z", "t") for dim in dimensions):
        short = [dim for dim in (2, 0) if extents[dim] <= MOST_CHANNELS]
        return dimensions_of(names, (short[0], None) if short else None)
    return dimensions


def _with_alpha(header: ArrayHeader) -> ArrayHeader:
    if "s" not in header.axes:
        header = header._replace(shape=(*header.shape, 1), axes=(*header.axes, "s"))
    shape = tuple(extent + (name == "s") for name, extent in zip(header.axes, header.shape, strict=True))
    return header._replace(shape=shape, metadata=replace(header.metadata, alpha=header.extent("s")))
