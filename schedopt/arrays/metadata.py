"""What a file says about its numbers."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

# The usual name of an axis, by each of the names that files give it, in lower case.
USUAL_NAMES = {
    **{name: name for name in "xyztc"},
    "time": "t",
    **dict.fromkeys(["ch", "channel", "channels", "band", "bands"], "c"),
}
# The bands that each kind of colour takes. In "inverted" grey, zero is white.
COLOUR_BANDS = {"grey": 1, "inverted": 1, "palette": 1, "rgb": 3, "ycbcr": 3, "lab": 3, "cmyk": 4}
# The names of units in OME-Zarr, which are the ones used here, with their symbols in OME-TIFF.
UNIT_SYMBOLS = {
    "angstrom": "Å", "picometer": "pm", "nanometer": "nm", "micrometer": "µm", "millimeter": "mm",
    "centimeter": "cm", "meter": "m", "kilometer": "km", "inch": "in", "nanosecond": "ns", "microsecond": "µs",
    "millisecond": "ms", "second": "s", "minute": "min", "hour": "h", "day": "d",
}  # fmt: skip
_UNIT_NAMES = {symbol: name for name, symbol in UNIT_SYMBOLS.items()} | {
    "sec": "second",
    "msec": "millisecond",
    **dict.fromkeys(["um", "micron", "microns", "μm", r"\u00B5m"], "micrometer"),
}


class Spacing(NamedTuple):
    """The distance or the time from one element of an axis to the next, and the place of the first."""

    step: float
    unit: str = ""
    origin: float = 0.0


class Resolution(NamedTuple):
    """The pixels in an inch or a centimeter. With the unit "none", it gives only the shape of a pixel."""

    x: float
    y: float
    unit: str = "inch"

    def turned(self) -> "Resolution":
        return Resolution(self.y, self.x, self.unit)


@dataclass(frozen=True, eq=False)
class Metadata:
    """Each field is empty unless the file states it."""

    is_photograph: bool = False  # one picture whose numbers are shares of white, and not measurements
    colours: str = ""  # a key of COLOUR_BANDS
    alpha: int | None = None  # the band that is marked as alpha
    is_premultiplied: bool = False
    palette: np.ndarray | None = None  # 3 x N, of uint16
    bits: int | None = None  # where a sample has fewer than its type
    profile: bytes | None = None  # ICC
    exif: bytes | None = None
    xmp: bytes | None = None
    description: str = ""
    resolution: Resolution | None = None
    spacing: Mapping[str, Spacing] = field(default_factory=dict)  # by the name of the axis
    channel_names: tuple[str, ...] = ()
    geo: Mapping[int, Any] = field(default_factory=dict)  # GeoTIFF's tags, by their numbers
    fill: Any = None  # the value that stands where there is no data
    attributes: Mapping[str, Any] = field(default_factory=dict)
    # What a format's reader notes for its own writer, under the format's name. `storage` is such things as the
    # compression. `extras` is what holds only for an array of the same shape and type, such as a display range.
    storage: Mapping[str, Any] = field(default_factory=dict)
    extras: Mapping[str, Any] = field(default_factory=dict)


class ArrayHeader(NamedTuple):
    """All that describes an array but its numbers."""

    shape: tuple[int, ...]
    dtype: np.dtype
    axes: tuple[str, ...]
    metadata: Metadata

    def renamed(self, axes: Sequence[str]) -> "ArrayHeader":
        names = dict(zip(self.axes, axes, strict=True))
        spacing = {names.get(name, name): item for name, item in self.metadata.spacing.items()}
        return self._replace(axes=tuple(axes), metadata=replace(self.metadata, spacing=spacing))

    def transposed(self, order: Sequence[int]) -> "ArrayHeader":
        return self._replace(shape=tuple(self.shape[at] for at in order), axes=tuple(self.axes[at] for at in order))

    def extent(self, name: str) -> int:
        """Returns the length of a named axis. One that is not there counts as 1."""
        return self.shape[self.axes.index(name)] if name in self.axes else 1


def unit_named(symbol: str) -> str:
    return _UNIT_NAMES.get(symbol, symbol)


def as_json(value: Any) -> Any:
    """Returns attributes with NumPy's values and bytes as the lists, numbers and text that JSON has."""

    def plain(item: Any) -> Any:
        if isinstance(item, bytes):
            return item.decode(errors="replace")
        return item.tolist() if isinstance(item, np.ndarray | np.generic) else str(item)

    return json.loads(json.dumps(value, default=plain))
