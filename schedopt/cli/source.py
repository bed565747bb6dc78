"""Moved to schedopt.api.source."""

from schedopt.api.source import Source

__all__ = ["Source"]
