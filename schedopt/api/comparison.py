"""Runs schedules side by side."""

from schedopt.driver.comparison import Maker, compare, match
from schedopt.results.comparison import Row

__all__ = ["Maker", "Row", "compare", "match"]
