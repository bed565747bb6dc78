"""Packing: gives each buffer an offset in one block, so that buffers that are live at once never overlap."""

from schedopt.solvers.packing.problem import Item, Packing, lower_bound
from schedopt.solvers.packing.solver import pack
from schedopt.solvers.packing.validator import faults

__all__ = ["Item", "Packing", "faults", "lower_bound", "pack"]
