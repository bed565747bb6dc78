"""Offers the comparison of schedules to the commands, which may import only from `api`."""

from schedopt.driver.comparison import Maker, compare, match
from schedopt.results.comparison import Row

__all__ = ["Maker", "Row", "compare", "match"]
