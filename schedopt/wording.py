"""Wording that messages in several layers share."""

from collections.abc import Sequence


def few(items: Sequence[str], most: int = 5, separator: str = ", ") -> str:
    """Lists the first `most` items and counts the rest, as in "a, b and 3 more"."""
    return separator.join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")
