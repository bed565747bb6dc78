"""Reads Halide's lowered statement, and evaluates its allocations at a given size."""
