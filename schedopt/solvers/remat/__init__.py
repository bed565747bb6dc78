"""Meeting a memory limit by computing buffers again."""

from schedopt.solvers.order.bounds import peak_floor
from schedopt.solvers.remat.fitter import Fit, fit

__all__ = ["Fit", "fit", "peak_floor"]
