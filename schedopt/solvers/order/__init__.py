"""The order search: the lowest peak, the shortest reuse distance within a peak, and one order for several sizes."""

from schedopt.solvers.order.locality import most_local, trade_off
from schedopt.solvers.order.regret import least_regret
from schedopt.solvers.order.solver import Solution, solve

__all__ = ["Solution", "least_regret", "most_local", "solve", "trade_off"]
