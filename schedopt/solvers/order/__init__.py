"""Searches for the order of a graph's steps.

`solve` finds the lowest peak, `most_local` the shortest reuse distance within a peak, and `least_regret` one order that
suits several sizes. Start with graph.py, which defines the terms that the other files use, and then solver.py.
"""

from schedopt.solvers.order.locality import most_local, trade_off
from schedopt.solvers.order.regret import least_regret
from schedopt.solvers.order.solver import Solution, solve

__all__ = ["Solution", "least_regret", "most_local", "solve", "trade_off"]
