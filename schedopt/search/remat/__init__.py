"""Meeting a memory limit by computing buffers again."""

from schedopt.search.order.bounds import peak_floor
from schedopt.search.remat.fitter import Fit, fit

__all__ = ["Fit", "fit", "peak_floor"]
