"""Byte counts and times as people type and read them."""

import operator
import re
from fractions import Fraction

from schedopt.errors import UsageError

_AMOUNT = re.compile(
    r"(\d{1,3}(?:,\d{3}){2,}|\d[\d_]{0,30}(?:\.\d{0,30})?|\.\d{1,30})\s*(%|(?:([kmgt])(i?))?(b|bytes?)?)"
)
_FORMS = "bytes (67108864), a size (64MiB, 64 MB, 1.5G) or a share of the present peak (50%)"


def parse_limit(value: int | float | str, present_peak: int) -> int:
    """Returns a memory limit in bytes. A percentage is a share of `present_peak`.

    KiB and a bare K count in 1024s, as in ulimit and docker, and kB counts in 1000s.
    """
    if isinstance(value, str):
        limit = _parse_text(value, present_peak)
    elif isinstance(value, float) and value.is_integer():
        limit = int(value)
    elif hasattr(value, "__index__") and not isinstance(value, bool):
        limit = operator.index(value)
    else:
        raise UsageError(f"the memory limit {value!r} is not a whole number of bytes; give {_FORMS}")
    if limit < 0:
        raise UsageError(f"the memory limit {value!r} is negative; give {_FORMS}")
    return limit


def _parse_text(text: str, present_peak: int) -> int:
    match = _AMOUNT.fullmatch(text.strip().lower())
    if not match:
        raise UsageError(f"cannot read the memory limit {text!r}; give {_FORMS}")
    digits, unit, prefix, binary, byte = match.groups()
    amount = Fraction(digits.replace(",", "").replace("_", ""))
    if unit == "%":
        return int(amount * present_peak / 100)
    if prefix:
        return int(amount * (1000 if byte and not binary else 1024) ** ("kmgt".index(prefix) + 1))
    if amount.denominator != 1:
        raise UsageError(f"the memory limit {text!r} is not a whole number of bytes; give {_FORMS}")
    return int(amount)


def format_bytes(count: float) -> str:
    """Returns a byte count in the largest binary unit that suits it, such as "1.5 MiB"."""
    if count < 1024:
        return f"{count:.0f} B"
    power = min(4, (int(count).bit_length() - 1) // 10)
    return f"{count / 1024**power:.1f} {'KMGT'[power - 1]}iB"


def format_seconds(seconds: float) -> str:
    """Returns a time in seconds or milliseconds, such as "12.5 ms"."""
    return f"{seconds:,.2f} s" if seconds >= 1 else f"{seconds * 1e3:.{2 if seconds >= 1e-3 else 3}f} ms"
