"""Takes the elements out of xarray's objects, and puts their labels on a result."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from schedopt.errors import SchedoptWarning
from schedopt.streaming.boxes import points
from schedopt.streaming.storage import ArrayAccess

_SIZE_DEPENDENT = {"transform", "res", "GeoTransform"}  # as rasterio and rioxarray name them


def is_labelled(array: Any) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(array, xarray.DataArray | xarray.Variable)


def unlabelled(array: Any) -> Any:
    """Returns the array inside an xarray object. Asking for its `data` would load a whole file."""
    if not is_labelled(array):
        return array
    variable = getattr(array, "variable", array)
    return variable._data if isinstance(variable._data, np.ndarray) or variable.chunks else InFile(variable)


class InFile:
    """An xarray Variable that reads its file as it is sliced. Writing to it would change only a copy in memory."""

    def __init__(self, variable: Any) -> None:
        self._variable, self.shape, self.dtype = variable, variable.shape, variable.dtype
        chunks = [variable.encoding.get("preferred_chunks", {}).get(dim) for dim in variable.dims]
        self.chunks = tuple(chunks) if all(chunks) else None

    def __getitem__(self, index: Any) -> np.ndarray:
        return np.asarray(self._variable[index])


def with_labels(result: Any, name: str, output: ArrayAccess, inputs: Sequence[tuple[Any, ArrayAccess]]) -> Any:
    """Returns `result` with the labels of the largest input that has any, as far as they still hold."""
    models = [(array, access) for array, access in inputs if is_labelled(array)]
    if not models:
        return result
    model, access = max(models, key=lambda item: points(item[1].box))
    axes: dict[int, int] = {}  # The axes that are mapped over correspond, and so do the dimensions, from the innermost.
    for part in (lambda item: item.order[: item.mapped], lambda item: item.order[item.mapped :]):
        axes.update(zip(part(output)[::-1], part(access)[::-1], strict=False))
    dims = [model.dims[axes[axis]] if axis in axes else f"dim_{axis}" for axis in range(result.ndim)]
    sizes = dict(zip(dims, result.shape, strict=True))
    resized = [dim for dim, size in sizes.items() if size != model.sizes.get(dim, size)]
    coords = {key: item.variable for key, item in getattr(model, "coords", {}).items() if set(item.dims) <= set(dims)}
    stale = {key for key, item in coords.items() if set(item.dims) & set(resized)}
    if resized:
        stale |= _SIZE_DEPENDENT & model.attrs.keys()
        stale |= {key for key, item in coords.items() if _SIZE_DEPENDENT & item.attrs.keys()}
    if stale:
        listed, along = (", ".join(sorted(map(str, names))) for names in (stale, resized))
        warnings.warn(f"{name} has another size along {along}, so it does not keep {listed}", SchedoptWarning, 2)
    coords, attrs = ({key: item for key, item in each.items() if key not in stale} for each in (coords, model.attrs))
    return sys.modules["xarray"].DataArray(result, coords, dims, name, attrs)
