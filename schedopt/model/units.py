"""The released location of `schedopt.units`."""

from schedopt.units import format_bytes, parse_limit

__all__ = ["format_bytes", "parse_limit"]
