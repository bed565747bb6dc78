"""Writes a schedule as Python or C++ that needs only Halide."""
