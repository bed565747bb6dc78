"""Works out which of an input's metadata still holds for a result, and scales what depends on the size."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from schedopt.arrays.metadata import ArrayHeader, Metadata, Spacing
from schedopt.errors import SchedoptWarning

PIXEL_SCALE, TIE_POINTS, TRANSFORMATION, RATIONAL_POLYNOMIALS, GDAL_METADATA = 33550, 33922, 34264, 50844, 42112
_STATISTICS = re.compile(r'\s*<Item name="STATISTICS_[^>]*>[^<]*</Item>')


class Sampling(NamedTuple):
    """Where a result's elements lie along an axis of the input: element i starts at `start + step * i`."""

    start: float = 0.0
    step: float = 1.0


def carried(source: ArrayHeader, result: ArrayHeader, path: Path, known: Mapping[str, Sampling]) -> Metadata:
    """Returns the metadata for `result`. `known` says how the axes whose length has changed are sampled.

    What depends on an axis that has changed in an unknown way is dropped, with a warning.
    """
    old = source.metadata
    if _outline(source) == _outline(result):
        return replace(old, geo=_geo_of_other_values(old.geo, keeps_bands=True))
    same_bands = source.extent("s") == result.extent("s")
    same_channels = source.extent("c") == result.extent("c")
    new = replace(
        old,
        geo=_geo_of_other_values(old.geo, keeps_bands=same_bands),
        channel_names=old.channel_names if same_channels else (),
        extras={},
    )
    if not same_bands:
        new = _with_bands(new, source.extent("s"), result.extent("s"))
    if result.dtype != source.dtype:
        new = _with_type(new, result.dtype, path)
    gone = {name for name in source.axes if name not in result.axes}
    changed = {name for name in source.axes if name not in gone and source.extent(name) != result.extent(name)} - {""}
    if old.attributes and (changed - {"s", "c"} or (not any(source.axes) and source.shape != result.shape)):
        _warn(f"{path} has another size than its input, whose attributes it keeps. Check those that give sizes.")
    samplings = {name: known.get(name) if name in changed else Sampling() for name in {"x", "y", *old.spacing} - gone}
    return _resampled(new, samplings, path)


def _resampled(metadata: Metadata, samplings: Mapping[str, Sampling | None], path: Path) -> Metadata:
    """`samplings` leaves out the axes that are gone."""
    spacing = {name: _respaced(item, own) for name, item in metadata.spacing.items() if (own := samplings.get(name))}
    lost = [f"spacing along {name}" for name in metadata.spacing if name in samplings.keys() - {*spacing, "c", "s"}]
    x, y, resolution, geo = samplings.get("x"), samplings.get("y"), metadata.resolution, metadata.geo
    if x is None or y is None:
        lost += [what for what, value in (("resolution", resolution), ("map position", geo)) if value]
        resolution, geo = None, {}
    elif not x == y == Sampling():
        lost += ["sensor model"] * (RATIONAL_POLYNOMIALS in geo)
        resolution = resolution and resolution._replace(x=resolution.x / x.step, y=resolution.y / y.step)
        geo = _geo_resampled(geo, x, y)
    if lost:
        _warn(f"{path} has another size than its input, so it loses the input's {' and '.join(lost)}.")
    return replace(metadata, spacing=spacing, resolution=resolution, geo=geo)


def _outline(header: ArrayHeader) -> tuple[Any, ...]:
    """Returns the type and the axes, but not whether the samples of a pixel lie together."""
    others = [pair for pair in zip(header.axes, header.shape, strict=True) if pair[0] != "s"]
    return header.dtype, header.extent("s"), others


def _with_bands(metadata: Metadata, before: int, bands: int) -> Metadata:
    """A photograph stays one, so its second or fourth band is alpha. Other bands have no known meaning."""
    is_photograph = metadata.is_photograph and bands <= 4
    is_rgb = metadata.colours == "rgb"
    keeps_profile = (is_photograph or bands in (1, 3)) and (is_rgb if bands > 2 else before <= 2)
    return replace(
        metadata,
        is_photograph=is_photograph,
        colours=("rgb" if bands > 2 else "grey") if is_photograph else "",
        alpha=bands - 1 if is_photograph and bands in (2, 4) else None,
        is_premultiplied=False,
        palette=None,
        profile=metadata.profile if keeps_profile else None,
    )


def _with_type(metadata: Metadata, dtype: np.dtype, path: Path) -> Metadata:
    fill = metadata.fill
    if fill is not None and not _holds(dtype, fill):
        _warn(f"{path} holds {dtype}, so it loses the input's value for missing data, which is {fill}.")
        fill = None
    attributes = {name: item for name, item in metadata.attributes.items() if name != "_FillValue"}
    if fill is not None and "_FillValue" in metadata.attributes:
        attributes["_FillValue"] = dtype.type(fill)
    colours = "grey" if metadata.colours == "palette" else metadata.colours
    return replace(metadata, colours=colours, palette=None, bits=None, fill=fill, attributes=attributes)


def _holds(dtype: np.dtype, value: Any) -> bool:
    with np.errstate(all="ignore"):
        return np.array_equal(np.asarray(value).astype(dtype), value, equal_nan=dtype.kind == "f")


def _respaced(spacing: Spacing, sampling: Sampling) -> Spacing:
    return Spacing(spacing.step * sampling.step, spacing.unit, spacing.origin + spacing.step * sampling.start)


def _geo_of_other_values(geo: Mapping[int, Any], *, keeps_bands: bool) -> dict[int, Any]:
    """GDAL keeps its notes on each band in one tag, with statistics that a result does not share."""
    notes = {GDAL_METADATA: _STATISTICS.sub("", geo[GDAL_METADATA])} if GDAL_METADATA in geo and keeps_bands else {}
    return {tag: value for tag, value in geo.items() if tag != GDAL_METADATA} | notes


def _geo_resampled(geo: Mapping[int, Any], x: Sampling, y: Sampling) -> dict[int, Any]:
    new = {tag: value for tag, value in geo.items() if tag != RATIONAL_POLYNOMIALS}
    if TRANSFORMATION in geo:
        to_input = [[x.step, 0, 0, x.start], [0, y.step, 0, y.start], [0, 0, 1, 0], [0, 0, 0, 1]]
        new[TRANSFORMATION] = tuple((np.reshape(geo[TRANSFORMATION], (4, 4)) @ to_input).flat)
    if PIXEL_SCALE in geo:
        across, down, *rest = geo[PIXEL_SCALE]
        new[PIXEL_SCALE] = (across * x.step, down * y.step, *rest)
    if TIE_POINTS in geo:
        points = np.array(geo[TIE_POINTS], float).reshape(-1, 6)  # Each is a pixel, and then its place on the map.
        points[:, :2] = (points[:, :2] - (x.start, y.start)) / (x.step, y.step)
        if PIXEL_SCALE in geo and len(points) == 1:  # Many readers expect the one point to be the corner.
            points[0, 3:5] -= points[0, :2] * new[PIXEL_SCALE][:2] * (1, -1)
            points[0, :2] = 0
        new[TIE_POINTS] = tuple(points.flat)
    return new


def _warn(message: str) -> None:
    warnings.warn(message, SchedoptWarning, 3)
