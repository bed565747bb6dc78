"""Moved to schedopt.api.named_schedules."""

from schedopt.api.named_schedules import SearchOptions, makers

__all__ = ["SearchOptions", "makers"]
