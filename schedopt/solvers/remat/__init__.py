"""Meets a memory limit by rematerialization: a buffer is dropped, and computed again for its later readers.

A plan here is a sequence of steps in which a step may run more than once. timeline.py measures plans, and front.py
keeps the best ones that the strategies in the other files propose. `fit` picks among them.
"""

from schedopt.solvers.order.bounds import peak_floor
from schedopt.solvers.remat.fitter import Fit, fit

__all__ = ["Fit", "fit", "peak_floor"]
