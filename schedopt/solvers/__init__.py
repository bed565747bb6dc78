"""Solvers on plain graphs and sizes. They know nothing of Halide."""
