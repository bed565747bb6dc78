"""Reads the texts that --size and --param take."""

import re

from schedopt.errors import UsageError
from schedopt.sizing.sizes import MAX_EXTENT, LeadingExtents

_EXTENTS = re.compile(r"\d{1,12}(\s*[x×*,]\s*\d{1,12})*", re.IGNORECASE)  # noqa: RUF001


def read_size(text: str) -> LeadingExtents | dict[str, tuple[int, ...]]:
    """Reads 1920x1080, which sizes every output, or NAME=1920x1080,NAME=3x3, which sizes single buffers."""
    if "=" in text:
        pairs = [part.partition("=") for part in re.split(r",(?=[^,=]+=)", text)]
        return {name.strip(): tuple(_extents(value)) for name, _, value in pairs}
    return _extents(text)


def read_assignment(text: str) -> tuple[str, str]:
    """Splits NAME=VALUE."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals):
        raise UsageError(f"cannot read the parameter {text!r}; write NAME=VALUE, as in radius=3")
    return name, value


def read_number(name: str, text: str) -> float:
    """Reads the value of the scalar Param `name`: a number, true or false."""
    number = {"true": "1", "false": "0"}.get(text.lower(), text)
    try:
        return int(number) if number.lstrip("+-").isdigit() else float(number)
    except ValueError:
        raise UsageError(f"cannot read the parameter '{name}={text}'; write NAME=NUMBER, as in radius=3") from None


def _extents(text: str) -> LeadingExtents:
    found = LeadingExtents(map(int, re.findall(r"\d+", text))) if _EXTENTS.fullmatch(text.strip()) else None
    if not found or not all(1 <= extent <= MAX_EXTENT for extent in found):
        raise UsageError(f"cannot read the size {text!r}; write extents from 1 to {MAX_EXTENT:,}, as in 1920x1080")
    return found
