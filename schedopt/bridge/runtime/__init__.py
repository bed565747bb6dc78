"""Compiles and runs pipelines, in child processes wherever Halide may abort."""
